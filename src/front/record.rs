//! Counts each request once, and writes its line of the access log.

use std::sync::Arc;
use std::time::Instant;

use axum::response::Response;
use http::{HeaderMap, Method, Request, Uri};
use parking_lot::Mutex;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use super::Front;
use crate::config::Config;
use crate::pool::headers::trace_id;

/// nginx's status for a caller that hung up before its answer.
const HUNG_UP: u16 = 499;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Labels {
    pub pool: Option<Arc<str>>,
    pub caller: Option<Arc<str>>,
    pub status: u16,
}

pub struct Metrics {
    requests: Family<Labels, Counter>,
    /// A family cannot list its members.
    seen: Mutex<Vec<Labels>>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let requests = Family::default();
        registry.register(
            "requests",
            "Callers' requests, by the status of the answer",
            requests.clone(),
        );
        let seen = Mutex::default();
        Self { requests, seen }
    }
}

impl Front {
    /// The requests since the start, by pool, caller and status.
    pub fn requests(&self) -> Vec<(Labels, u64)> {
        let Metrics { requests, seen } = &self.metrics;
        let count = |labels: &Labels| (labels.clone(), requests.get_or_create(labels).get());
        seen.lock().iter().map(count).collect()
    }
}

/// Takes effect when it is dropped, so a request that is abandoned counts too.
pub struct Record<'a> {
    pub pool: Option<Arc<str>>,
    pub caller: Option<Arc<str>>,
    status: u16,
    line: Option<Box<Line>>,
    metrics: &'a Metrics,
}

struct Line {
    started: Instant,
    method: Method,
    uri: Uri,
    trace_id: Option<String>,
    answer: HeaderMap,
}

impl<'a> Record<'a> {
    pub fn start<B>(metrics: &'a Metrics, config: &Config, request: &Request<B>) -> Self {
        let line = || Line {
            started: Instant::now(),
            method: request.method().clone(),
            uri: request.uri().clone(),
            trace_id: trace_id(request.headers()).map(String::from),
            answer: HeaderMap::new(),
        };
        Self {
            pool: None,
            caller: None,
            status: HUNG_UP,
            line: config.access_log.then(line).map(Box::new),
            metrics,
        }
    }

    pub fn finish(mut self, response: &Response) {
        self.status = response.status().as_u16();
        if let Some(line) = &mut self.line {
            line.answer.clone_from(response.headers());
        }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if let Some(line) = &self.line {
            let header = |name| line.answer.get(name).and_then(|value| value.to_str().ok());
            // The query is left out: it holds filters on people's data, and tickets' secrets.
            tracing::info!(
                target: "dvgate::access",
                method = line.method.as_str(),
                path = line.uri.path(),
                status = self.status,
                milliseconds = line.started.elapsed().as_micros() as f64 / 1e3,
                pool = self.pool.as_deref(),
                caller = self.caller.as_deref(),
                credential = header("dvgate-credential"),
                error = header("dvgate-error"),
                service_request_id = header("x-ms-service-request-id"),
                trace_id = line.trace_id,
                "request"
            );
        }
        let labels = Labels {
            pool: self.pool.take(),
            caller: self.caller.take(),
            status: self.status,
        };
        let earlier = self.metrics.requests.get_or_create(&labels).inc();
        if earlier == 0 {
            self.metrics.seen.lock().push(labels);
        }
    }
}
