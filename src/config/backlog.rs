//! A caller's `backlog`: the most that it may have unfinished.

use bytesize::ByteSize;

use super::document::{Field, Mistake};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BacklogLimit {
    pub jobs: u32,
    /// Of the jobs' bodies.
    pub bytes: ByteSize,
}

impl Default for BacklogLimit {
    fn default() -> Self {
        Self {
            jobs: 1_000_000,
            bytes: ByteSize::gib(10),
        }
    }
}

impl BacklogLimit {
    pub(super) fn read(field: &Field) -> Result<Self, Mistake> {
        let (table, default) = (field.table(&["jobs", "bytes"])?, Self::default());
        Ok(Self {
            jobs: table
                .read("jobs", |jobs| jobs.count(u32::MAX))?
                .unwrap_or(default.jobs),
            bytes: table.read("bytes", size)?.unwrap_or(default.bytes),
        })
    }
}

fn size(field: &Field) -> Result<ByteSize, Mistake> {
    let size = match field.string() {
        Some(text) => text.trim().parse().ok(),
        None => field
            .count(u32::MAX)
            .ok()
            .map(|bytes| ByteSize(bytes.into())),
    };
    size.filter(|size| size.0 > 0)
        .ok_or_else(|| field.must_be("a size such as \"500MB\" or \"10GiB\""))
}
