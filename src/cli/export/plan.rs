//! What an export has still to read.
//!
//! Ids are far from evenly spread, and the service alone knows their order. So the rows are surveyed
//! from both ends, a page of ids at a time, and each such page bounds a range that can be read
//! beside the others. The ranges leave no id out and share none, however the table changes.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize)]
pub enum Plan {
    /// Each page leads to the next.
    Pages {
        next: String,
        pages_read: u64,
    },
    Ranges(Ranges),
    Done {
        delta_link: Option<String>,
    },
}

impl Plan {
    pub fn pages_from(first: String) -> Self {
        Self::Pages {
            next: first,
            pages_read: 0,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ranges {
    pub id_column: String,
    /// What lies between the two ends of the survey, until they meet.
    pub unsurveyed: Option<Range>,
    pub unread: Vec<Range>,
}

/// Of ids, in the service's order.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub start: Bound<Uuid>,
    pub end: Bound<Uuid>,
}

impl Range {
    pub const ALL: Self = Self {
        start: Unbounded,
        end: Unbounded,
    };

    pub fn after(self, id: Uuid) -> Self {
        Self {
            start: Excluded(id),
            ..self
        }
    }

    pub fn before(self, id: Uuid) -> Self {
        Self {
            end: Excluded(id),
            ..self
        }
    }

    pub fn starting_with(self, id: Uuid) -> Self {
        Self {
            start: Included(id),
            ..self
        }
    }

    pub fn ending_with(self, id: Uuid) -> Self {
        Self {
            end: Included(id),
            ..self
        }
    }

    /// Cuts off what a page from each end has covered, and returns those ranges and the rest.
    /// Each end has its page's last id, unless that page reached the other page or the other end.
    pub fn cut(self, front: Option<Uuid>, back: Option<Uuid>) -> (Vec<Self>, Option<Self>) {
        match (front, back) {
            (None, _) => (vec![self], None),
            (Some(front), None) => (vec![self.ending_with(front), self.after(front)], None),
            (Some(front), Some(back)) => (
                vec![self.ending_with(front), self.starting_with(back)],
                Some(self.after(front).before(back)),
            ),
        }
    }
}
