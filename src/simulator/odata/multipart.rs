//! `multipart/mixed`, read as leniently as real clients need and written as the service writes it.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use uuid::Uuid;

use crate::simulator::message::{Error, Reply, Request};

pub struct Part {
    pub headers: HeaderMap,
    pub content: Bytes,
}

/// The boundary, if the headers describe a multipart body.
pub fn boundary(headers: &HeaderMap) -> Option<String> {
    let mut parameters = headers.get("content-type")?.to_str().ok()?.split(';');
    parameters
        .next()
        .filter(|kind| kind.trim().eq_ignore_ascii_case("multipart/mixed"))?;
    let value = parameters.find_map(|parameter| parameter.trim().strip_prefix("boundary="))?;
    Some(value.trim_matches('"').to_owned())
}

/// A body in which the boundary never appears has no parts, and that is no error.
pub fn parts(body: &Bytes, boundary: &str) -> Result<Vec<Part>, Error> {
    let delimiter = format!("--{boundary}");
    let mut parts = Vec::new();
    let (mut part_start, mut offset) = (None, 0);
    for line in body.split_inclusive(|&byte| byte == b'\n') {
        let line_start = offset;
        offset += line.len();
        let ending = line.trim_ascii_end().strip_prefix(delimiter.as_bytes());
        let Some(ending @ (b"" | b"--")) = ending else {
            continue;
        };
        if let Some(start) = part_start.replace(offset) {
            parts.push(part(body.slice(start..line_start))?);
        }
        if ending == b"--" {
            return Ok(parts);
        }
    }
    match part_start {
        Some(_) => Err(malformed("it lacks its closing boundary")),
        None => Ok(parts),
    }
}

/// Headers, a blank line, and the content.
fn part(mut bytes: Bytes) -> Result<Part, Error> {
    let mut headers = HeaderMap::new();
    loop {
        let line = take_line(&mut bytes)?;
        if line.is_empty() {
            return Ok(Part {
                headers,
                content: bytes,
            });
        }
        let header = line.split_once(':').and_then(|(name, value)| {
            HeaderName::try_from(name)
                .ok()
                .zip(HeaderValue::try_from(value.trim()).ok())
        });
        let (name, value) = header.ok_or_else(|| malformed("a header is not valid"))?;
        headers
            .try_append(name, value)
            .map_err(|_| malformed("a part has too many headers"))?;
    }
}

/// The content of an `application/http` part. Its URL may hold raw spaces.
pub fn request(content: &Bytes) -> Result<Request, Error> {
    let mut bytes = content.slice_ref(content.trim_ascii());
    let line = take_line(&mut bytes)?;
    let start = line
        .rsplit_once(" HTTP/1.")
        .and_then(|(start, _)| start.split_once(' '));
    let start = start.and_then(|(method, target)| Some((method.parse().ok()?, target.to_owned())));
    let (method, target) = start.ok_or_else(|| malformed("a request line is not valid"))?;
    let Part {
        headers,
        content: body,
    } = part(bytes)?;
    Ok(Request {
        method,
        target,
        headers,
        body,
    })
}

fn take_line(bytes: &mut Bytes) -> Result<String, Error> {
    let length = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
    let line = bytes.split_to(length);
    let line = str::from_utf8(&line).map_err(|_| malformed("a line is not UTF-8"))?;
    Ok(line.trim_end().to_owned())
}

pub fn malformed(cause: &str) -> Error {
    Error::new(
        400,
        "0x80048d19",
        format!("The batch request is not valid: {cause}."),
    )
}

/// A reply as a part, with the MIME headers that announce it.
pub fn reply_part(reply: &Reply, content_id: Option<&str>) -> Vec<u8> {
    let mut head =
        "Content-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n".to_owned();
    if let Some(id) = content_id {
        head += &format!("Content-ID: {id}\r\n");
    }
    head += &match reply.status.as_u16() {
        429 => "\r\nHTTP/1.1 429 Unknown Status Code\r\n".to_owned(),
        _ => format!("\r\nHTTP/1.1 {}\r\n", reply.status),
    };
    head += "OData-Version: 4.0\r\n";
    for (name, value) in &reply.headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        head += &format!("{}: {value}\r\n", spelling(name));
    }
    [head.as_bytes(), b"\r\n", &reply.body].concat()
}

/// Clients search the text of a part for these, in this letter case.
fn spelling(name: &HeaderName) -> &str {
    const KNOWN: [&str; 6] = [
        "Content-Type",
        "ETag",
        "Location",
        "OData-EntityId",
        "Preference-Applied",
        "Retry-After",
    ];
    let known = KNOWN.into_iter().find(|known| name == known);
    known.unwrap_or(name.as_str())
}

/// Joins parts under a new boundary. Returns the content type and the body.
pub fn join(boundary_prefix: &str, parts: &[Vec<u8>]) -> (String, Vec<u8>) {
    let boundary = format!("{boundary_prefix}_{}", Uuid::new_v4());
    let delimiter = format!("--{boundary}");
    let mut body = Vec::new();
    for part in parts {
        body.extend([delimiter.as_bytes(), b"\r\n", part, b"\r\n"].concat());
    }
    body.extend([delimiter.as_bytes(), b"--"].concat());
    (format!("multipart/mixed; boundary={boundary}"), body)
}
