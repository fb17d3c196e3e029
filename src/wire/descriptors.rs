//! How the limit on open files is divided, so that no use of them can starve another.
//!
//! What is not given out here is left for the upstreams, the store and the configuration.

/// Beyond this, memory runs out first.
const MOST: u64 = 1 << 20;

fn limit() -> usize {
    // Asking for no more than there is only reads the limit.
    crate::os::open_file_limit(0).unwrap_or(MOST).min(MOST) as usize
}

pub fn for_callers() -> usize {
    limit() / 2
}

pub fn for_temp_files() -> usize {
    limit() / 4
}

pub fn for_admin() -> usize {
    (limit() / 16).clamp(1, 256)
}
