//! The largest request that the gateway takes.

use http::HeaderMap;

use crate::wire::{Code, Problem};

/// hyper's own limit, past which it answers 414 itself.
pub const MAX_URL: usize = 64 << 10;
pub const MAX_HEADERS: usize = 128 << 10;
pub const MAX_BODY: u64 = 256 << 20;
pub const MAX_SPLIT_BODY: u64 = 1 << 30;

pub fn check_headers(headers: &HeaderMap) -> Result<(), Problem> {
    let lines = headers.iter();
    let size: usize = lines
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum();
    if size > MAX_HEADERS {
        return Err(Code::HeadersTooLarge.because("the headers are larger than 128 KiB"));
    }
    Ok(())
}
