//! What a job is to send, as it is stored. It holds no key, token or header of the pool's own.

use std::num::NonZeroU32;
use std::sync::Arc;

use http::{HeaderMap, Method};
use serde::{Deserialize, Serialize};

use super::stored::{read_headers, write_headers};
use crate::config::PoolConfig;
use crate::dataverse::Operation;
use crate::dataverse::soap::Envelope;
use crate::pool::{Call, Patience};
use crate::protocol::Protocol;
use crate::schedule::{Affinity, Priority};
use crate::wire::{Payload, Repeat, Target};

/// How the items of a split travel. What is left open, the gateway chooses.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    pub parallelism: Option<NonZeroU32>,
    pub batch_size: Option<NonZeroU32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct JobRequest {
    #[serde(with = "method")]
    pub method: Method,
    /// In a split, a template.
    pub target: String,
    #[serde(skip)]
    pub headers: HeaderMap,
    pub affinity: Option<Affinity>,
    pub repeat: Repeat,
    pub public_base: Arc<str>,
    pub pace: Pace,
    /// The body is a `$batch` that succeeds or fails as one.
    #[serde(default)]
    pub atomic: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The parts or rows of its body, if there are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operations: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Arc<Envelope>>,
}

impl JobRequest {
    pub fn of(call: &Call, public_base: Arc<str>, pace: Pace) -> Self {
        Self {
            method: call.method.clone(),
            target: call.target.as_str().to_owned(),
            headers: call.headers.clone(),
            affinity: call.affinity,
            repeat: call.repeat,
            public_base,
            pace,
            atomic: call.operation == Operation::AtomicBatch,
            label: None,
            operations: Some(call.operations).filter(|&count| count > 1),
            envelope: call.envelope.clone(),
        }
    }

    /// As its caller wrote it.
    pub fn url(&self) -> String {
        format!("{}{}", self.public_base, self.target)
    }

    /// A line of JSON, then the headers, whose values need not be text.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.push(b'\n');
        bytes.extend(write_headers(&self.headers));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (json, headers) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
        Some(Self {
            headers: read_headers(headers),
            ..serde_json::from_slice(json).ok()?
        })
    }

    /// A job is a SOAP call only if it was inspected as one.
    pub fn protocol(&self, pool: &PoolConfig) -> Protocol {
        match self.envelope {
            Some(_) => Protocol::of(pool).at(&self.target),
            None => Protocol::of(pool),
        }
    }

    pub fn call(&self, protocol: Protocol, caller: &str, target: Target, body: Payload) -> Call {
        Call {
            method: self.method.clone(),
            operation: match &self.envelope {
                Some(envelope) => Protocol::operation_in(envelope, self.repeat),
                None if self.atomic => Operation::AtomicBatch,
                None => protocol.operation(&self.method, target.as_str(), self.repeat),
            },
            envelope: self.envelope.clone(),
            target,
            headers: self.headers.clone(),
            body,
            caller: caller.into(),
            priority: Priority::Bulk,
            unmarked: false,
            operations: self.operations.unwrap_or(1),
            affinity: self.affinity,
            repeat: self.repeat,
            patience: Patience::Job,
        }
    }
}

mod method {
    use http::Method;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(method: &Method, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(method.as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Method, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}
