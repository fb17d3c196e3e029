//! Which calls go first.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    Interactive,
    Bulk,
}

impl Priority {
    /// Most urgent first.
    pub const ALL: [Self; 2] = [Self::Interactive, Self::Bulk];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Interactive => "interactive",
            Self::Bulk => "bulk",
        }
    }
}

/// Pairs of values, one for each priority, are arrays indexed by it.
impl<T> Index<Priority> for [T; 2] {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        &self[priority as usize]
    }
}

impl<T> IndexMut<Priority> for [T; 2] {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self[priority as usize]
    }
}
