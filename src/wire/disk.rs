//! The room on a file system, and how much of it one caller may take.

use std::io;
use std::path::Path;

const LARGEST_RESERVE: u64 = 256 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub size: u64,
    pub free: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("the gateway's disk is nearly full")]
    Full,
    #[error("the caller holds its share of the gateway's disk")]
    Share,
}

/// How many times the room that stays spare one caller may hold. It can never take the last of it.
#[derive(Clone, Copy, Debug)]
pub enum Portion {
    NewWork = 2,
    AcceptedWork = 8,
}

impl Disk {
    pub fn of(path: &Path) -> io::Result<Self> {
        let stats = fs4::statvfs(path)?;
        Ok(Self {
            size: stats.total_space(),
            free: stats.available_space(),
        })
    }

    /// What new work never gets, so that accepted jobs can finish, be cancelled and expire.
    pub fn reserve(self) -> u64 {
        LARGEST_RESERVE.min(self.size / 8)
    }

    /// Whether a caller that holds `held` bytes may have `wanted` more.
    pub fn admit(self, held: u64, wanted: u64, portion: Portion) -> Result<(), NoRoom> {
        let left = self
            .free
            .checked_sub(self.reserve() + wanted)
            .ok_or(NoRoom::Full)?;
        match held + wanted <= left.saturating_mul(portion as u64) {
            true => Ok(()),
            false => Err(NoRoom::Share),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_greedy_caller_leaves_a_third_for_the_next_and_none_gets_the_reserve() {
        let mut disk = Disk {
            size: 800 << 20,
            free: 640 << 20,
        };
        let mut fill = || {
            let mut held = 0;
            while disk.admit(held, 1 << 20, Portion::NewWork).is_ok() {
                (held, disk.free) = (held + (1 << 20), disk.free - (1 << 20));
            }
            held >> 20
        };
        assert_eq!([(); 7].map(|()| fill()), [360, 120, 40, 13, 4, 2, 0]);
        assert_eq!(disk.admit(0, 2 << 20, Portion::NewWork), Err(NoRoom::Full));
    }
}
