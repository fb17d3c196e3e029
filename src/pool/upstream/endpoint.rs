//! Where a pool's calls go, and how each is addressed.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use http::{HeaderValue, Method, Request, Uri, header};
use url::Position;

use super::transport::Transport;
use crate::config::{PoolConfig, PoolKind, is_loopback};
use crate::dataverse::Operation;
use crate::dataverse::soap::User;
use crate::pool::call::{Call, Patience};
use crate::protocol::Protocol;
use crate::wire::BadTarget;
use crate::wire::gzip::GZIP;

/// The host, the token, the length and the coding.
const OWN_HEADERS: usize = 4;

pub struct Upstream {
    pub config: Arc<PoolConfig>,
    pub protocol: Protocol,
    pub transport: Arc<Transport>,
    host: HeaderValue,
    /// Compression pays only where there is a network to cross.
    remote: bool,
}

impl Upstream {
    pub fn new(config: Arc<PoolConfig>) -> Self {
        let url = config.url.url();
        let remote = !is_loopback(url);
        let keep_idle = match config.kind {
            PoolKind::Dataverse => Duration::from_secs(60),
            // Node, Apache and uvicorn all close after five seconds.
            PoolKind::Http => Duration::from_secs(4),
        };
        let origin = config.url.origin().parse().unwrap_or_default();
        let tls = config.trust.client_config().into();
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        Self {
            protocol: Protocol::of(&config),
            transport: Transport::new(origin, !remote, tls, keep_idle),
            host: HeaderValue::try_from(authority).expect("a parsed URL's host is ASCII"),
            remote,
            config,
        }
    }

    pub fn uri(&self, call: &Call) -> Result<Uri, BadTarget> {
        call.target.below(self.config.url.path()).map(Uri::from)
    }

    pub fn request(&self, call: &Call, uri: Uri, token: Option<&HeaderValue>) -> Request<Body> {
        let (body, length) = self.body(call);
        let mut request = Request::new(body);
        *request.method_mut() = call.method.clone();
        *request.uri_mut() = uri;
        let headers = request.headers_mut();
        headers.reserve(call.headers.len() + OWN_HEADERS);
        for (name, value) in &call.headers {
            headers.append(name, value.clone());
        }
        // IIS answers 411 to an empty POST without a length.
        if length > 0 || matches!(call.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, length.into());
        }
        // Links must be readable, and a stored answer must suit whoever polls for it.
        if self.protocol.has_links() || call.patience == Patience::Job {
            headers.remove(header::ACCEPT_ENCODING);
        }
        let whole_body = call.method != Method::HEAD && !headers.contains_key(header::RANGE);
        if self.protocol.has_links() && self.remote && whole_body {
            headers.insert(header::ACCEPT_ENCODING, GZIP);
        }
        self.sign(request, self.protocol_of(call), call.operation, token)
    }

    pub fn protocol_of(&self, call: &Call) -> Protocol {
        self.protocol.at(call.target.as_str())
    }

    /// With its length. A user that the call's headers or the pool's name goes into an envelope.
    fn body(&self, call: &Call) -> (Body, u64) {
        let user =
            || User::named_by(&call.headers).or_else(|| User::named_by(&self.config.headers));
        match call.envelope.as_ref().and_then(|it| it.edit_for(user()?)) {
            Some((old, new)) => call.body.body_with(old, new.into()),
            None => (call.body.body(), call.body.len()),
        }
    }

    pub(super) fn sign(
        &self,
        mut request: Request<Body>,
        protocol: Protocol,
        operation: Operation,
        token: Option<&HeaderValue>,
    ) -> Request<Body> {
        let headers = request.headers_mut();
        headers.insert(header::HOST, self.host.clone());
        protocol.complete_headers(operation, &self.config.headers, headers);
        if let Some(token) = token {
            headers.insert(header::AUTHORIZATION, token.clone());
        }
        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::schedule::Priority;
    use crate::wire::Repeat;
    use crate::wire::{Payload, Target};

    fn asks_for_gzip(url: &str, header: (header::HeaderName, &'static str)) -> bool {
        let toml = format!(
            "pool = [{{ name = 'p', url = '{url}', credential = [{{ managed_identity = true }}] }}]
            caller = [{{ name = 'c', key = '0123456789abcdef0123456789abcdef' }}]"
        );
        let pool = Config::parse(&toml, "dvgate.toml").unwrap().pools.remove(0);
        let call = Call {
            method: Method::GET,
            target: Target::parse("/api/data/v9.2/accounts").unwrap(),
            headers: [(header.0, HeaderValue::from_static(header.1))]
                .into_iter()
                .collect(),
            body: Payload::default(),
            envelope: None,
            caller: "c".into(),
            priority: Priority::Interactive,
            unmarked: false,
            operations: 1,
            affinity: None,
            repeat: Repeat::Safe,
            patience: Patience::Direct,
            operation: Operation::Record,
        };
        let request = Upstream::new(pool).request(&call, Uri::default(), None);
        let coding = request.headers().get(header::ACCEPT_ENCODING);
        coding
            .inspect(|coding| assert_eq!(*coding, "gzip"))
            .is_some()
    }

    #[tokio::test]
    async fn gzip_is_asked_of_a_remote_service_for_a_whole_body_whatever_the_caller_takes() {
        assert!(asks_for_gzip(
            "https://org.invalid",
            (header::ACCEPT_ENCODING, "br")
        ));
        assert!(!asks_for_gzip(
            "https://org.invalid",
            (header::RANGE, "bytes=0-9")
        ));
        assert!(!asks_for_gzip(
            "http://localhost",
            (header::ACCEPT_ENCODING, "gzip")
        ));
    }
}
