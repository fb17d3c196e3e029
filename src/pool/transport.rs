//! Kept-alive HTTP/1.1 connections to one upstream.
//!
//! Connecting and sending are separate steps, so a failure always tells whether the request left.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::body::Body;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::rt::{Read, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tower::ServiceExt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds what hyper buffers per connection, and so the size of an answer's head.
const BUFFER: usize = 256 << 10;

pub(super) struct Transport {
    origin: Uri,
    route: Route,
    /// A connection idle for longer is dropped before the upstream can close it under a write.
    keep_idle: Duration,
    /// The most recently used last. Never longer than the peak of calls in flight.
    idle: Mutex<Vec<(Instant, SendRequest<Body>)>>,
}

enum Route {
    Direct(HttpsConnector<HttpConnector>),
    Proxied(HttpsConnector<Tunnel<HttpConnector>>),
}

/// How a request failed to get an answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum SendError {
    #[error("the connection closed before the request was sent")]
    Unsent,
    #[error(transparent)]
    Lost(hyper::Error),
}

impl Transport {
    /// `HTTPS_PROXY` and `NO_PROXY` apply to an https origin that is not `local`.
    pub fn new(origin: Uri, local: bool, tls: Arc<ClientConfig>, keep_idle: Duration) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Azure's load balancers silently forget a connection that is quiet for four minutes.
        tcp.set_keepalive(Some(Duration::from_secs(60)));

        let may_proxy = !local && origin.scheme() == Some(&http::uri::Scheme::HTTPS);
        let route = match Matcher::from_env().intercept(&origin).filter(|_| may_proxy) {
            None => Route::Direct((tcp, tls).into()),
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(login) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(login.clone());
                }
                Route::Proxied((tunnel, tls).into())
            }
        };
        Self {
            origin,
            route,
            keep_idle,
            idle: Mutex::default(),
        }
    }

    pub async fn connection(self: &Arc<Self>, now: Instant) -> Result<Connection, BoxError> {
        let sender = match self.take_idle(now) {
            Some(sender) => sender,
            // Boxed, to keep a TLS handshake's state out of every waiting call's future.
            None => Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, self.connect()))
                .await
                .map_err(|_| "connecting timed out")??,
        };
        Ok(Connection {
            sender,
            transport: self.clone(),
        })
    }

    fn take_idle(&self, now: Instant) -> Option<SendRequest<Body>> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.pop())
            .find(|(since, sender)| now - *since < self.keep_idle && sender.is_ready())
            .map(|(_, sender)| sender)
    }

    async fn connect(&self) -> Result<SendRequest<Body>, BoxError> {
        let origin = self.origin.clone();
        match &self.route {
            Route::Direct(connector) => handshake(connector.clone().oneshot(origin).await?).await,
            Route::Proxied(connector) => handshake(connector.clone().oneshot(origin).await?).await,
        }
    }
}

async fn handshake(
    socket: impl Read + Write + Unpin + Send + 'static,
) -> Result<SendRequest<Body>, BoxError> {
    let (mut sender, driver) = http1::Builder::new()
        .max_buf_size(BUFFER)
        // Some legacy servers match header names by case.
        .title_case_headers(true)
        .handshake(socket)
        .await?;
    tokio::spawn(driver);
    sender.ready().await?;
    Ok(sender)
}

/// One connection, for one call. Dropping it closes it.
pub(super) struct Connection {
    sender: SendRequest<Body>,
    transport: Arc<Transport>,
}

impl Connection {
    pub async fn send(&mut self, request: Request<Body>) -> Result<Response<Incoming>, SendError> {
        let answer = self.sender.try_send_request(request).await;
        answer.map_err(|mut error| match error.take_message() {
            Some(_) => SendError::Unsent,
            None => SendError::Lost(error.into_error()),
        })
    }

    /// Keeps the connection for another call, once the answer has been read to its end.
    pub fn recycle(self, now: Instant) {
        self.transport.idle.lock().push((now, self.sender));
    }
}
