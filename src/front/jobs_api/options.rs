//! The headers that make a call a job.

use std::num::NonZeroU32;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::config::PoolConfig;
use crate::dataverse::pack::MOST_PARTS;
use crate::front::call::options::{choice, flag};
use crate::jobs::{OnError, Pace, Split};
use crate::protocol::Protocol;
use crate::wire::{Code, Problem, names};

const LONGEST_LABEL: usize = 200;

pub struct JobOptions {
    /// If not, the caller waits for the answer.
    pub ticket: bool,
    pub key: Option<HeaderValue>,
    pub label: Option<String>,
    pub split: Option<Split>,
}

impl JobOptions {
    /// `None` for a direct call.
    pub fn read(
        headers: &HeaderMap,
        pool: &PoolConfig,
        protocol: Protocol,
    ) -> Result<Option<Box<Self>>, Problem> {
        let split = headers
            .get(&names::SPLIT_ON)
            .map(|on| split(on, headers))
            .transpose()?;
        let asks_for_ticket = flag(headers, &names::ASYNC)? || split.is_some();
        if asks_for_ticket && !protocol.has_tickets() {
            return Err(Code::BadRequest.because(
                "a SOAP call cannot have a ticket or be split; drop Dvgate-Async and Dvgate-Split-On, or use the Web API",
            ));
        }
        let ticket = asks_for_ticket || (pool.always_async && protocol.has_tickets());
        let key = headers.get(&names::IDEMPOTENCY_KEY).cloned();
        if key.as_ref().is_some_and(HeaderValue::is_empty) {
            // Most likely a variable that was never set, which would make all calls one.
            return Err(Code::BadRequest.because("the header Idempotency-Key is empty"));
        }
        let label = headers
            .get(&names::LABEL)
            .filter(|it| !it.is_empty())
            .map(|label| {
                let text = String::from_utf8_lossy(label.as_bytes());
                text.chars().take(LONGEST_LABEL).collect()
            });
        Ok((ticket || key.is_some()).then(|| {
            Box::new(Self {
                ticket,
                key,
                label,
                split,
            })
        }))
    }
}

fn split(on: &HeaderValue, headers: &HeaderMap) -> Result<Split, Problem> {
    let on = String::from_utf8_lossy(on.as_bytes()).parse();
    let words = [OnError::Continue, OnError::Stop].map(|each| (each.as_str(), each));
    Ok(Split {
        on: on.map_err(|error| {
            Code::BadRequest.because(format_args!("in the header Dvgate-Split-On: {error}"))
        })?,
        on_error: choice(headers, &names::ON_ERROR, &words)?.unwrap_or(OnError::Continue),
        pace: Pace {
            parallelism: count(headers, &names::PARALLELISM, 1_000_000)?,
            batch_size: count(headers, &names::BATCH_SIZE, MOST_PARTS)?,
        },
        links: None,
    })
}

fn count(
    headers: &HeaderMap,
    name: &HeaderName,
    most: usize,
) -> Result<Option<NonZeroU32>, Problem> {
    let parse = |value: &HeaderValue| {
        let count = value
            .to_str()
            .ok()
            .and_then(|text| text.parse::<NonZeroU32>().ok());
        count
            .filter(|count| count.get() as usize <= most)
            .ok_or_else(|| {
                Code::BadRequest.because(format_args!(
                    "the header {name} must be a number from 1 to {most}"
                ))
            })
    };
    headers.get(name).map(parse).transpose()
}
