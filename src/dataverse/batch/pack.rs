//! Sends many calls as one `$batch`, and takes its reply apart.

use http::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use memchr::memmem::Finder;

use super::BatchError;
use super::head::{self, Head};
use super::reader::{Piece, Reader};
use crate::dataverse::content::{content_type, is_multipart};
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
pub enum OnError {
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
    on_error: OnError,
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
    if on_error == OnError::Continue {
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

/// The answer to one request of a batch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct BatchAnswer {
    /// The parts that arrived whole, in order, up to the first that did not.
    pub parts: Vec<PartAnswer>,
    /// If not, nothing is known of the requests that have no part here: they may have run.
    pub complete: bool,
}

impl BatchAnswer {
    /// `None` if the answer is not multipart, and so is about the batch as a whole.
    pub fn read(headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let content_type = content_type(headers).filter(|found| is_multipart(found))?;
        let Ok(boundary) = head::boundary(content_type) else {
            return Some(Self::default());
        };
        // Once a part goes unread, later ones would be matched to the wrong requests.
        let (mut parts, mut open, mut begun) = (Vec::new(), None, 0);
        let mut collect = |piece: Piece| match piece {
            Piece::Envelope(head) if !head.get("content-type").is_some_and(is_multipart) => {
                begun += 1
            }
            Piece::Message(head) if begun == parts.len() + 1 => open = PartAnswer::from_head(head),
            Piece::Body(bytes) => open
                .iter_mut()
                .for_each(|part| part.body.extend_from_slice(bytes)),
            Piece::End => parts.extend(open.take().map(PartAnswer::without_last_line_end)),
            Piece::Doubt(BatchError::TooLong | BatchError::Nested | BatchError::AmbiguousType) => {
                begun += 1
            }
            _ => {}
        };
        let mut reader = Reader::new(boundary);
        reader.push(body, &mut collect);
        let closed = reader.finish(&mut collect);
        Some(Self {
            complete: closed && begun == parts.len(),
            parts,
        })
    }
}

impl PartAnswer {
    pub(super) fn from_head(head: Head) -> Option<Self> {
        let headers = head.split_first().1.fields().filter_map(|(name, value)| {
            HeaderName::from_bytes(name)
                .ok()
                .zip(HeaderValue::from_bytes(value).ok())
        });
        // A header map panics beyond some 24,000 names.
        Some(Self {
            status: head.status()?,
            headers: headers.take(1000).collect(),
            body: Vec::new(),
        })
    }

    fn without_last_line_end(mut self) -> Self {
        self.body.truncate(head::without_line_end(&self.body).len());
        self
    }
}
