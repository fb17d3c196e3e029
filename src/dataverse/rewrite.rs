//! Chooses how a body is rewritten, and does it as a stream.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};

use super::batch::{self, BatchError, BatchLinks, BatchSummary, Side};
use super::content::{content_type, is_encoded, is_json, is_upload};
use super::links::JsonLinks;
use super::soap::{self, JsonEndpoints, XmlEndpoints};
use super::{Links, is_batch, target};

#[derive(Debug)]
enum Format {
    Json(JsonLinks),
    Batch(Box<BatchLinks>),
}

/// Points the links in an answer's body at the gateway, in bounded memory.
#[derive(Debug)]
pub struct AnswerRewriter {
    links: Links,
    format: AnswerFormat,
}

#[derive(Debug)]
enum AnswerFormat {
    OData(Format),
    Organization(JsonEndpoints),
    Soap(XmlEndpoints),
}

impl AnswerRewriter {
    /// `None` if the body holds no links, and must pass as it is.
    pub fn new(links: Links, target: &str, headers: &HeaderMap) -> Option<Self> {
        let content_type = content_type(headers)?;
        // Without `$value` a file comes as base64 in JSON, which has a context link like any other.
        let format = if target::is_raw_value(target.as_bytes()) || is_encoded(headers) {
            return None;
        } else if soap::is_endpoint(target) {
            AnswerFormat::Soap(XmlEndpoints::default())
        } else if !is_json(content_type) {
            let boundary = batch::boundary(content_type)
                .ok()
                .filter(|_| is_batch(target))?;
            let batch = BatchLinks::new(boundary, Side::Answer);
            AnswerFormat::OData(Format::Batch(batch.into()))
        } else if target::is_current_organization(target) {
            AnswerFormat::Organization(JsonEndpoints::default())
        } else {
            AnswerFormat::OData(Format::Json(JsonLinks::default()))
        };
        Some(Self { links, format })
    }

    /// Appends to `out` as much as can be decided so far.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) {
        match &mut self.format {
            AnswerFormat::OData(format) => format.push(&self.links, chunk, out),
            AnswerFormat::Organization(endpoints) => endpoints.push(chunk),
            AnswerFormat::Soap(endpoints) => endpoints.push(&self.links.to, chunk, out),
        }
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        match self.format {
            AnswerFormat::OData(Format::Json(json)) => json.finish(out),
            // What would make a request doubtful is no reason to withhold an answer.
            AnswerFormat::OData(Format::Batch(batch)) => drop(batch.finish(&self.links, out)),
            AnswerFormat::Organization(endpoints) => {
                let mut json = JsonLinks::default();
                json.push(&self.links, &endpoints.finish(&self.links.to), out);
                json.finish(out);
            }
            AnswerFormat::Soap(endpoints) => endpoints.finish(out),
        }
    }
}

/// Points the links in a request's body at the service and, in the same pass, finds out what the
/// parts of a `$batch` ask for. Nothing may be sent before [`Self::finish`] has succeeded.
#[derive(Debug)]
pub struct RequestRewriter {
    links: Links,
    format: Format,
}

impl RequestRewriter {
    /// `None` if the body holds no links, and must pass as it is. Never `None` for a `$batch`.
    pub fn new(
        links: Links,
        method: &Method,
        target: &str,
        headers: &HeaderMap,
    ) -> Result<Option<Self>, BatchError> {
        let is_encoded = is_encoded(headers);
        if !is_batch(target) {
            let names = headers.keys().map(AsRef::as_ref);
            let is_file = is_upload(method.as_str().as_bytes(), target.as_bytes(), names);
            let has_links = !is_encoded && !is_file && content_type(headers).is_none_or(is_json);
            return Ok(has_links.then(|| Self::json(links)));
        }
        if is_encoded {
            return Err(BatchError::Encoded);
        }
        if headers.get_all(CONTENT_TYPE).iter().count() > 1 {
            return Err(BatchError::AmbiguousType);
        }
        let boundary = batch::boundary(content_type(headers).unwrap_or_default())?;
        Ok(Some(Self {
            links,
            format: Format::Batch(Box::new(BatchLinks::new(boundary, Side::Request))),
        }))
    }

    /// For a body known to be JSON or JSON Lines, whatever its label.
    pub fn json(links: Links) -> Self {
        Self {
            links,
            format: Format::Json(JsonLinks::default()),
        }
    }

    /// Appends to `out` as much as can be decided so far.
    pub fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<(), BatchError> {
        self.format.push(&self.links, chunk, out);
        match &self.format {
            Format::Json(_) => Ok(()),
            Format::Batch(batch) => batch.summary_so_far().map(drop),
        }
    }

    /// The summary, if the body was a `$batch`.
    pub fn finish(self, out: &mut Vec<u8>) -> Result<Option<BatchSummary>, BatchError> {
        match self.format {
            Format::Json(json) => {
                json.finish(out);
                Ok(None)
            }
            Format::Batch(batch) => batch.finish(&self.links, out).map(Some),
        }
    }
}

impl Format {
    fn push(&mut self, links: &Links, chunk: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Json(json) => json.push(links, chunk, out),
            Self::Batch(batch) => batch.push(links, chunk, out),
        }
    }
}

/// Room for what a chunk is rewritten to, though its links may grow.
pub fn room_for(chunk: &[u8]) -> Vec<u8> {
    Vec::with_capacity(chunk.len() + chunk.len() / 8 + 128)
}
