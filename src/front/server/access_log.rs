//! Counts each request once, and writes its line of the access log.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::response::Response;
use foldhash::HashMap;
use http::{HeaderMap, HeaderName, Method, Request, Uri};
use parking_lot::RwLock;
use prometheus_client::encoding::{EncodeLabelSet, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

use crate::config::Config;
use crate::jobs::JobId;
use crate::pool::Effort;
use crate::wire::headers::trace_id;
use crate::wire::names;

/// nginx's status for a caller that hung up before its answer.
const HUNG_UP: u16 = 499;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Labels {
    pub pool: Option<Arc<str>>,
    pub caller: Option<Arc<str>>,
    pub status: u16,
}

/// Counts requests. Unlike a `Family` it can list its counts, which the status page shows.
#[derive(Clone, Debug, Default)]
pub struct RequestCounts(Arc<RwLock<HashMap<Labels, Counter>>>);

impl RequestCounts {
    pub fn register(registry: &mut Registry) -> Self {
        let counts = Self::default();
        let help = "Callers' requests, by the status of the answer";
        registry.register("requests", help, counts.clone());
        counts
    }

    /// Since the start.
    pub fn all(&self) -> Vec<(Labels, u64)> {
        let counts = self.0.read();
        counts
            .iter()
            .map(|(labels, count)| (labels.clone(), count.get()))
            .collect()
    }

    fn count(&self, labels: Labels) {
        let counted = self.0.read().get(&labels).map(Counter::inc);
        if counted.is_none() {
            self.0.write().entry(labels).or_default().inc();
        }
    }
}

impl EncodeMetric for RequestCounts {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let counts = self.0.read();
        counts
            .iter()
            .try_for_each(|(labels, count)| count.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Counter
    }
}

/// Takes effect when it is dropped, so a request that is abandoned counts too.
pub struct AccessRecord<'a> {
    pub pool: Option<Arc<str>>,
    pub caller: Option<Arc<str>>,
    status: u16,
    line: Option<Box<LogLine>>,
    counts: &'a RequestCounts,
}

struct LogLine {
    started: Instant,
    method: Method,
    uri: Uri,
    trace_id: Option<String>,
    answer: HeaderMap,
    effort: Option<Effort>,
    job: Option<JobId>,
}

impl<'a> AccessRecord<'a> {
    pub fn start<B>(counts: &'a RequestCounts, config: &Config, request: &Request<B>) -> Self {
        let line = || LogLine {
            started: Instant::now(),
            method: request.method().clone(),
            uri: request.uri().clone(),
            trace_id: trace_id(request.headers()).map(String::from),
            answer: HeaderMap::new(),
            effort: None,
            job: None,
        };
        Self {
            pool: None,
            caller: None,
            status: HUNG_UP,
            line: config.access_log.then(line).map(Box::new),
            counts,
        }
    }

    pub fn took(&mut self, effort: impl FnOnce() -> Effort) {
        if let Some(line) = &mut self.line {
            line.effort = Some(effort());
        }
    }

    pub fn became(&mut self, job: JobId) {
        if let Some(line) = &mut self.line {
            line.job = Some(job);
        }
    }

    pub fn finish(mut self, response: &Response) {
        self.status = response.status().as_u16();
        if let Some(line) = &mut self.line {
            line.answer.clone_from(response.headers());
        }
    }
}

impl Drop for AccessRecord<'_> {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            let header =
                |name: &HeaderName| line.answer.get(name).and_then(|value| value.to_str().ok());
            // The query is left out: it holds filters on people's data, and tickets' secrets.
            tracing::info!(
                target: "dvgate::access",
                method = line.method.as_str(),
                path = line.uri.path(),
                status = self.status,
                milliseconds = milliseconds(line.started.elapsed()),
                queue_milliseconds = line.effort.map(|it| milliseconds(it.queue)),
                upstream_milliseconds = line.effort.map(|it| milliseconds(it.upstream)),
                attempts = line.effort.map(|it| it.attempts),
                job = line.job.map(tracing::field::display),
                pool = self.pool.as_deref(),
                caller = self.caller.as_deref(),
                credential = header(&names::CREDENTIAL),
                error = header(&names::ERROR),
                service_request_id = header(&HeaderName::from_static("x-ms-service-request-id")),
                trace_id = line.trace_id,
                "request"
            );
        }
        let labels = Labels {
            pool: self.pool.take(),
            caller: self.caller.take(),
            status: self.status,
        };
        self.counts.count(labels);
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}
