//! Sends many calls as one `$batch`.

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use memchr::memmem::Finder;

use crate::dataverse::text::{after, is_one_of};
use crate::dataverse::{Privilege, is_batch};

/// The most requests that the service takes in one batch.
pub const MOST_PARTS: usize = 1000;

/// Headers about the exchange as a whole, which go on the outer request only.
const OUTER: &[&str] = &[
    "user-agent",
    "traceparent",
    "tracestate",
    "x-ms-client-request-id",
    "x-ms-correlation-id",
];
/// Headers about the transfer of the body that the items came in.
const STALE: &[&str] = &[
    "content-length",
    "content-type",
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
    pub target: &'a str,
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

/// Packs calls so that each means what it would alone, with this `method` and these `headers`.
pub fn pack(
    pool_url: &str,
    method: &Method,
    headers: &HeaderMap,
    items: &[Item],
    after_failure: AfterFailure,
) -> Packed {
    let mut outer = HeaderMap::new();
    let mut inner = Vec::new();
    for (name, value) in headers {
        let raw_name: &[u8] = name.as_ref();
        // The service ignores impersonation inside a part.
        if is_one_of(raw_name, OUTER)
            || Privilege::of_header(raw_name, value.as_bytes()) == Some(Privilege::Impersonation)
        {
            outer.append(name, value.clone());
        } else if !is_one_of(raw_name, STALE) {
            inner.extend([raw_name, b": ", value.as_bytes(), b"\r\n"].concat());
        }
    }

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
        "--{boundary}\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n\r\n{method} {base}"
    );
    let mut body = Vec::new();
    for item in items {
        let label: &[u8] = if item.body.is_empty() {
            b""
        } else {
            b"Content-Type: application/json\r\n"
        };
        let target = item.target.as_bytes();
        for piece in [
            opening.as_bytes(),
            target,
            b" HTTP/1.1\r\n",
            label,
            &inner,
            b"\r\n",
            item.body,
            b"\r\n",
        ] {
            body.extend_from_slice(piece);
        }
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    Packed {
        headers: outer,
        body,
    }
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
