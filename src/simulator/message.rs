//! Requests and replies held whole in memory, so that a call and a `$batch` part look alike.

use std::{borrow::Cow, fmt::Display, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use serde::Serialize;
use serde_json::json;

use super::settings::{LATENCY_HEADER, Settings};

pub struct Request {
    pub method: Method,
    /// The path and query, not decoded.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Request {
    pub fn path(&self) -> &str {
        let split = self.target.split_once('?');
        split.map_or(&self.target, |(path, _)| path)
    }

    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        form_field(self.query().as_bytes(), name)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// The value of one preference in `Prefer`, empty if it has none.
    pub fn preference(&self, name: &str) -> Option<&str> {
        let lines = self.headers.get_all("prefer").iter();
        lines
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(','))
            .map(|item| item.split_once('=').unwrap_or((item, "")))
            .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().trim_matches('"'))
    }

    pub fn is_read(&self) -> bool {
        self.method.is_safe()
    }

    pub fn latency(&self, settings: &Settings) -> Duration {
        let asked = self.header(LATENCY_HEADER).map(humantime::parse_duration);
        asked.and_then(Result::ok).unwrap_or(settings.latency)
    }
}

pub fn form_field<'a>(form: &'a [u8], name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(form).find_map(|(key, value)| (key == name).then_some(value))
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn empty(status: u16) -> Self {
        Self {
            status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            headers: HeaderMap::new(),
            body: Bytes::new(),
        }
    }

    pub fn new(status: u16, content_type: impl Display, body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..Self::empty(status).with("content-type", content_type)
        }
    }

    pub fn json(status: u16, body: &impl Serialize) -> Self {
        Self::serialized(status, "application/json; charset=utf-8", body)
    }

    pub fn odata(status: u16, body: &impl Serialize) -> Self {
        Self::serialized(status, "application/json; odata.metadata=minimal", body)
    }

    fn serialized(status: u16, content_type: &str, body: &impl Serialize) -> Self {
        let body = serde_json::to_vec(body).expect("every map here has text keys");
        Self::new(status, content_type, body)
    }

    /// Appends a header, unless the value has characters that no header can hold.
    pub fn with(mut self, name: &'static str, value: impl Display) -> Self {
        if let Ok(value) = HeaderValue::try_from(value.to_string()) {
            self.headers.append(HeaderName::from_static(name), value);
        }
        self
    }
}

/// How a call ends on the wire.
pub enum Ending {
    Whole(Reply),
    /// The connection breaks halfway through the body.
    Cut(Reply),
    /// The connection closes without a word.
    Dropped,
}

/// An OData error.
#[derive(Debug)]
pub struct Error {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Error {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(400, "0x80060888", message)
    }

    pub fn unknown_segment(segment: &str) -> Self {
        let message = format!("Resource not found for the segment '{segment}'.");
        Self::new(404, "0x80060888", message)
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let body = json!({ "error": { "code": error.code, "message": error.message } });
        Self::odata(error.status, &body)
    }
}

/// Whole seconds, rounded up, as `Retry-After` wants them.
pub fn whole_seconds(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000_000)
}
