//! The room that a SQLite store has. A PostgreSQL server's disk cannot be seen from here.

use super::error::Result;
use super::handle::Store;
use crate::wire::Disk;

/// The bytes of the file.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    pub used: u64,
    /// Left by expired jobs. The file does not shrink, but uses these before it grows.
    pub reusable: u64,
}

impl Store {
    pub fn disk(&self) -> Option<Disk> {
        let file = self.0.file.as_ref()?;
        let disk = Disk::of(file).ok()?;
        let mut log = file.clone().into_os_string();
        log.push("-wal");
        // What is in the log has yet to be copied into the file.
        let logged = std::fs::metadata(log).map_or(0, |log| log.len());
        Some(Disk {
            free: disk.free.saturating_sub(logged),
            ..disk
        })
    }

    pub async fn pages(&self) -> Result<Pages> {
        let sql = "SELECT page_size * (page_count - freelist_count), page_size * freelist_count
                   FROM pragma_page_size, pragma_page_count, pragma_freelist_count";
        let (used, reusable): (i64, i64) = self.read().sql(sql).one().await?;
        Ok(Pages {
            used: used.unsigned_abs(),
            reusable: reusable.unsigned_abs(),
        })
    }
}
