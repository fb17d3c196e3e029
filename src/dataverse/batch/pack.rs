//! Sends many calls as one `$batch`.

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;

use crate::dataverse::text::after;
use crate::dataverse::{Privilege, is_batch};

/// The most requests that the service takes in one batch.
pub const MOST_PARTS: usize = 1000;

/// Headers about the exchange as a whole. They go on the outer request if all its calls agree.
const OUTER: &[&str] = &[
    "user-agent",
    "traceparent",
    "tracestate",
    "x-ms-client-request-id",
    "x-ms-correlation-id",
];
/// Headers about the transfer that a call came by.
const STALE: &[&str] = &[
    "content-length",
    "content-encoding",
    "accept-encoding",
    "expect",
    "host",
];

/// What the service does after a part fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AfterFailure {
    /// The failed part is the last in the reply, and later ones do not run.
    Stop,
    Continue,
}

/// One call to pack. `target` must be a valid path and query, as for a call of its own.
#[derive(Debug, Clone, Copy)]
pub struct Item<'a> {
    pub method: &'a Method,
    pub target: &'a str,
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

/// The headers and body to `POST` to [`batch_target`].
#[derive(Debug)]
pub struct Packed {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// The `$batch` of the Web API version that `target` belongs to; `None` if it cannot be packed.
pub fn batch_target(target: &str) -> Option<String> {
    const ROOT: &str = "/api/data/";
    let version = after(target.as_bytes(), ROOT)?
        .iter()
        .position(|byte| b"/?".contains(byte))?;
    let root = target.get(..=ROOT.len() + version)?;
    (root.ends_with('/') && !is_batch(target)).then(|| format!("{root}$batch"))
}

/// Packs calls so that each means what it would alone. All must act as the same user.
pub fn pack(pool_url: &str, items: &[Item], after_failure: AfterFailure) -> Packed {
    let mut outer = HeaderMap::new();
    for (name, value) in items.iter().take(1).flat_map(|first| first.headers) {
        let is_shared = || items.iter().all(|it| it.headers.get(name) == Some(value));
        // The service ignores impersonation inside a part.
        if Privilege::names_a_user(name) || OUTER.contains(&name.as_str()) && is_shared() {
            outer.append(name, value.clone());
        }
    }
    let on_outer: Vec<_> = outer.keys().cloned().collect();

    let (boundary, content_type) = fresh_boundary(items);
    outer.insert(CONTENT_TYPE, content_type);
    outer.insert(ACCEPT, HeaderValue::from_static("application/json"));
    outer.insert("odata-version", HeaderValue::from_static("4.0"));
    outer.insert("odata-maxversion", HeaderValue::from_static("4.0"));
    if after_failure == AfterFailure::Continue {
        outer.insert(
            "prefer",
            HeaderValue::from_static("odata.continue-on-error"),
        );
    }

    let base = pool_url.trim_end_matches('/');
    let opening = format!(
        "--{boundary}\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n"
    );
    let mut body = Vec::new();
    let mut write = |pieces: &[&[u8]]| pieces.iter().for_each(|it| body.extend_from_slice(it));
    for item in items {
        let line = [
            &opening,
            item.method.as_str(),
            " ",
            base,
            item.target,
            " HTTP/1.1\r\n",
        ];
        write(&line.map(str::as_bytes));
        for (name, value) in item.headers {
            let is_idle = name == CONTENT_TYPE && item.body.is_empty();
            if !is_idle && !on_outer.contains(name) && !STALE.contains(&name.as_str()) {
                write(&[spelled(name).as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
            }
        }
        write(&[b"\r\n", item.body, b"\r\n"]);
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Packed {
        headers: outer,
        body,
    }
}

/// Nothing says that the service reads the names in a part in any letter case.
fn spelled(name: &HeaderName) -> &str {
    const USUAL: &[&str] = &[
        "Accept",
        "Content-Type",
        "If-Match",
        "If-None-Match",
        "Prefer",
    ];
    let usual = USUAL
        .iter()
        .find(|it| it.eq_ignore_ascii_case(name.as_str()));
    usual.map_or(name.as_str(), |it| it)
}

/// A boundary that no item holds, and the `Content-Type` that declares it.
fn fresh_boundary(items: &[Item]) -> (String, HeaderValue) {
    loop {
        let boundary = format!("batch_{}", uuid::Uuid::new_v4());
        let finder = Finder::new(&boundary);
        if items.iter().all(|item| finder.find(item.body).is_none())
            && let Ok(content_type) = format!("multipart/mixed; boundary={boundary}").try_into()
        {
            return (boundary, content_type);
        }
    }
}
