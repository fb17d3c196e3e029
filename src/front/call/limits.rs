//! The largest request that the gateway takes.

use std::time::Duration;

use http::Request;

use crate::wire::memory::{MemoryPermit, Use};
use crate::wire::{Code, Problem};

/// hyper's own limit, past which it answers 414 itself.
pub const MAX_URL: usize = 64 << 10;
pub const MAX_HEADERS: usize = 128 << 10;
pub const MAX_BODY: u64 = 256 << 20;
pub const MAX_SPLIT_BODY: u64 = 1 << 30;

/// A head up to this size needs no memory beyond its connection's own.
const USUAL_HEAD: usize = 16 << 10;

/// A head cannot go to disk, so a large one is refused while memory is short.
pub fn admit_head<B>(request: &Request<B>) -> Result<MemoryPermit, Problem> {
    let lines = request.headers().iter();
    let headers: usize = lines
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum();
    if headers > MAX_HEADERS {
        return Err(Code::HeadersTooLarge.because("the headers are larger than 128 KiB"));
    }
    let url = request
        .uri()
        .path_and_query()
        .map_or(0, |it| it.as_str().len());
    MemoryPermit::try_new((url + headers).saturating_sub(USUAL_HEAD), Use::SmallBody).ok_or_else(|| {
        Code::QueueFull
            .because("the call was not executed: too many calls with over 16 KiB of URL and headers are waiting")
            .retry_after(Duration::from_secs(1))
    })
}
