//! Tells callers apart without keeping their names.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// One caller's place in the order in which callers take turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Lane(u64);

impl Lane {
    pub fn of(caller: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(caller))
    }

    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}
