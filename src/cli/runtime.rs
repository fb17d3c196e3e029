//! The threads that a command runs on.

use std::panic::resume_unwind;
use std::thread;

use tokio::runtime::Builder;

use crate::os;

/// What Linux gives a main thread. Windows gives an eighth of it.
const STACK_BYTES: usize = 8 << 20;

pub fn run<T: Send>(command: impl AsyncFnOnce() -> anyhow::Result<T> + Send) -> anyhow::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES);
        let running = thread.spawn_scoped(scope, || run_here(command))?;
        running.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn run_here<T>(command: impl AsyncFnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    // A waiting caller holds a descriptor, and the usual soft limit is 1024.
    if let Err(error) = os::open_file_limit(u64::MAX) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let mut builder = match thread::available_parallelism()?.get() {
        // On a single core, work stealing only costs.
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // Each has a stack and a heap of its own, and a burst of bodies on disk would start 512.
    let runtime = builder.max_blocking_threads(32).enable_all().build()?;
    let outcome = runtime.block_on(command());
    runtime.shutdown_background();
    outcome
}
