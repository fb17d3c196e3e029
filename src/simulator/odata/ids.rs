//! The order in which SQL Server keeps ids.

use serde_json::Value;
use uuid::Uuid;

/// An id's bytes, from the one that counts most to the one that counts least.
const PRECEDENCE: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct IdRank(u128);

impl IdRank {
    pub const FIRST: Self = Self(u128::MIN);
    pub const LAST: Self = Self(u128::MAX);

    pub fn of(id: Uuid) -> Self {
        let bytes = id.as_bytes();
        Self(u128::from_be_bytes(PRECEDENCE.map(|index| bytes[index])))
    }

    pub fn of_value(value: &Value) -> Option<Self> {
        let text = value.as_str().filter(|text| text.len() == 36)?;
        Uuid::try_parse(text).ok().map(Self::of)
    }
}
