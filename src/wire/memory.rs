//! The memory that the bodies of the whole process may take.
//!
//! A body that may have to wait, for the upstream or for its reader, takes a [`MemoryPermit`] and
//! goes to disk if there is none. Work that needs its bytes in memory, and ends by itself, waits for
//! its turn instead.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

const FOR_BODIES: usize = 48 << 20;
const FOR_WORK: usize = 32 << 20;

static TAKEN: AtomicUsize = AtomicUsize::new(0);
static WORK: Semaphore = Semaphore::const_new(FOR_WORK);
static LARGE_ITEM: Semaphore = Semaphore::const_new(1);

/// What memory is wanted for. Each use leaves some for those before it.
#[derive(Clone, Copy, Debug)]
pub enum Use {
    SmallBody,
    LargeBody,
    /// Items of a split, which can be read later instead.
    ReadAhead,
}

impl Use {
    fn ceiling(self) -> usize {
        match self {
            Self::SmallBody => FOR_BODIES,
            Self::LargeBody => FOR_BODIES - (8 << 20),
            Self::ReadAhead => FOR_BODIES - (16 << 20),
        }
    }
}

/// So many bytes of the budget, until it is dropped.
#[derive(Debug, Default)]
pub struct MemoryPermit(usize);

impl MemoryPermit {
    pub fn try_new(bytes: usize, purpose: Use) -> Option<Self> {
        let mut permit = Self::default();
        permit.try_resize(bytes, purpose).then_some(permit)
    }

    /// Shrinking always succeeds.
    pub fn try_resize(&mut self, bytes: usize, purpose: Use) -> bool {
        let resized = |taken: usize| {
            let after = taken - self.0 + bytes;
            (bytes < self.0 || after <= purpose.ceiling()).then_some(after)
        };
        let fits = bytes == self.0 || TAKEN.try_update(Relaxed, Relaxed, resized).is_ok();
        if fits {
            self.0 = bytes;
        }
        fits
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        if self.0 > 0 {
            TAKEN.fetch_sub(self.0, Relaxed);
        }
    }
}

pub type WorkPermit = SemaphorePermit<'static>;

/// Its holder must not wait for a caller, for an upstream, or for a second such permit.
pub async fn for_work(bytes: usize) -> Option<WorkPermit> {
    WORK.acquire_many(bytes.min(FOR_WORK) as u32).await.ok()
}

/// The right to hold one large item of a split whole, on the terms of [`for_work`].
pub async fn for_large_item() -> Option<WorkPermit> {
    LARGE_ITEM.acquire().await.ok()
}

/// Keeps `guard` for as long as any part of `bytes` is in use, as in a socket's buffer.
pub fn guarded(bytes: impl AsRef<[u8]> + Send + 'static, guard: impl Send + 'static) -> Bytes {
    struct Guarded<B, G> {
        bytes: B,
        _guard: G,
    }
    impl<B: AsRef<[u8]>, G> AsRef<[u8]> for Guarded<B, G> {
        fn as_ref(&self) -> &[u8] {
            self.bytes.as_ref()
        }
    }
    Bytes::from_owner(Guarded {
        bytes,
        _guard: guard,
    })
}

/// For bytes that have no permit: the receiver resolves once they are no longer in use.
pub fn watched(bytes: Bytes) -> (Bytes, oneshot::Receiver<()>) {
    let (in_use, freed) = oneshot::channel();
    (guarded(bytes, in_use), freed)
}
