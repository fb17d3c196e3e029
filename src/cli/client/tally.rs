//! Counts failures by their reason.

use serde::{Deserialize, Serialize};

use super::reason::Reason;

const MOST_GROUPS: usize = 50;

#[derive(Clone, Serialize, Deserialize)]
pub struct Group {
    /// That of the first row.
    pub reason: Reason,
    pub first_row: u64,
    pub count: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tally(Vec<Group>);

impl Tally {
    pub fn add(&mut self, row: u64, reason: &Reason) {
        let has_room = self.0.len() < MOST_GROUPS;
        match self.0.iter_mut().find(|it| are_alike(&it.reason, reason)) {
            Some(group) => group.count += 1,
            None if has_room => self.0.push(Group {
                reason: reason.clone(),
                first_row: row,
                count: 1,
            }),
            None => {}
        }
    }

    /// The largest first.
    pub fn groups(&self) -> Vec<&Group> {
        let mut groups = Vec::from_iter(&self.0);
        groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        groups
    }
}

/// Words with digits are left out of the comparison: they are a record's own ids and values.
fn are_alike(one: &Reason, other: &Reason) -> bool {
    fn words(reason: &Reason) -> impl Iterator<Item = &str> {
        let words = reason.message.split_whitespace();
        words.filter(|word| !word.contains(|it: char| it.is_ascii_digit()))
    }
    one.status == other.status && one.code == other.code && words(one).eq(words(other))
}
