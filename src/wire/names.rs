//! The names of the gateway's own headers and paths.

use http::HeaderName;

/// What the name of each of the gateway's own headers starts with.
pub const HEADER_PREFIX: &str = "dvgate-";
pub const JOBS_PATH: &str = "/_dvgate/jobs";

// In requests.
pub static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub static KEY: HeaderName = HeaderName::from_static("dvgate-key");
pub static PRIORITY: HeaderName = HeaderName::from_static("dvgate-priority");
pub static IDEMPOTENT: HeaderName = HeaderName::from_static("dvgate-idempotent");
pub static ASYNC: HeaderName = HeaderName::from_static("dvgate-async");
pub static SPLIT_ON: HeaderName = HeaderName::from_static("dvgate-split-on");
pub static PARALLELISM: HeaderName = HeaderName::from_static("dvgate-parallelism");
pub static ON_ERROR: HeaderName = HeaderName::from_static("dvgate-on-error");
pub static BATCH_SIZE: HeaderName = HeaderName::from_static("dvgate-batch-size");
pub static LABEL: HeaderName = HeaderName::from_static("dvgate-label");
#[rustfmt::skip]
pub static IN_REQUESTS: [&HeaderName; 10] = [
    &IDEMPOTENCY_KEY, &KEY, &PRIORITY, &IDEMPOTENT, &ASYNC, &SPLIT_ON, &PARALLELISM, &ON_ERROR,
    &BATCH_SIZE, &LABEL,
];

// In answers.
pub static CREDENTIAL: HeaderName = HeaderName::from_static("dvgate-credential");
pub static MERGED: HeaderName = HeaderName::from_static("dvgate-merged");
pub static ERROR: HeaderName = HeaderName::from_static("dvgate-error");
pub static UPSTREAM_STATUS: HeaderName = HeaderName::from_static("dvgate-upstream-status");
pub static BODY: HeaderName = HeaderName::from_static("dvgate-body");
pub static JOB_STATE: HeaderName = HeaderName::from_static("dvgate-job-state");
pub static RATE_REMAINING: HeaderName = HeaderName::from_static("dvgate-rate-remaining");
pub static QUOTA_REMAINING: HeaderName = HeaderName::from_static("dvgate-quota-remaining");
