//! Kept-alive HTTP/1.1 connections to one upstream.
//!
//! Connecting and sending are separate steps, so a failure always tells whether the request left.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body::{Frame, SizeHint};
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

use super::early_answer::ReadableAfterReset;
use crate::outage::Outage;
use crate::wire::Coalesced;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds what hyper buffers for a connection, and so the size of an answer's head.
const BUFFER: usize = 64 << 10;
const SWEEP_EVERY: Duration = Duration::from_millis(250);

type Sender = SendRequest<Body>;

/// How a request failed to get an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("the connection closed before the request left")]
    Unsent,
    #[error("the connection was lost")]
    Lost,
}

pub struct Transport {
    pub unreachable: Outage,
    origin: Uri,
    connector: Connector,
    /// The most recently used last. Never longer than the peak of calls in flight.
    idle: Mutex<Vec<(Instant, Sender)>>,
}

enum Connector {
    Direct(HttpsConnector<HttpConnector>),
    Proxied(HttpsConnector<Tunnel<HttpConnector>>),
}

impl Transport {
    /// `HTTPS_PROXY` and `NO_PROXY` apply to an https origin that is not `local`.
    pub fn new(origin: Uri, local: bool, tls: Arc<ClientConfig>, keep_idle: Duration) -> Arc<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // Azure's load balancers silently forget a connection that is quiet for four minutes.
        tcp.set_keepalive(Some(Duration::from_secs(60)));

        let may_proxy = !local && origin.scheme() == Some(&http::uri::Scheme::HTTPS);
        let connector = match Matcher::from_env().intercept(&origin).filter(|_| may_proxy) {
            None => Connector::Direct((tcp, tls).into()),
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                if let Some(login) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(login.clone());
                }
                Connector::Proxied((tunnel, tls).into())
            }
        };
        let transport = Arc::new(Self {
            unreachable: Outage::new(),
            origin,
            connector,
            idle: Mutex::default(),
        });
        tokio::spawn(sweep(Arc::downgrade(&transport), keep_idle));
        transport
    }

    pub async fn connection(self: &Arc<Self>) -> Result<PooledConnection, BoxError> {
        let connection = match self.take_idle() {
            Some(connection) => connection,
            // Boxed, to keep a TLS handshake's state out of every waiting call's future.
            None => Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, self.connect()))
                .await
                .map_err(|_| "connecting timed out")??,
        };
        Ok(PooledConnection {
            connection,
            transport: self.clone(),
        })
    }

    fn take_idle(&self) -> Option<Sender> {
        let mut idle = self.idle.lock();
        let newest_first = std::iter::from_fn(|| idle.pop());
        newest_first
            .map(|(_, connection)| connection)
            .find(Sender::is_ready)
    }

    async fn connect(&self) -> Result<Sender, BoxError> {
        let origin = self.origin.clone();
        match &self.connector {
            Connector::Direct(tls) => handshake(tls.clone().oneshot(origin).await?).await,
            Connector::Proxied(tls) => handshake(tls.clone().oneshot(origin).await?).await,
        }
    }
}

async fn handshake(socket: impl Read + Write + Unpin + Send + 'static) -> Result<Sender, BoxError> {
    let (mut connection, work) = http1::Builder::new()
        .max_buf_size(BUFFER)
        // Some legacy servers match header names by case.
        .title_case_headers(true)
        .handshake(Coalesced(ReadableAfterReset::new(socket)))
        .await?;
    tokio::spawn(work);
    connection.ready().await?;
    Ok(connection)
}

/// Closes idle connections before the upstream can close one under a write.
async fn sweep(transport: Weak<Transport>, keep_idle: Duration) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(transport) = transport.upgrade() else {
            return;
        };
        let now = Instant::now();
        transport
            .idle
            .lock()
            .retain(|(since, _)| now - *since < keep_idle);
    }
}

/// A connection on loan for one call.
pub struct PooledConnection {
    connection: Sender,
    transport: Arc<Transport>,
}

impl PooledConnection {
    /// The connection is kept for another call once the answer has been read to its end.
    pub async fn send(mut self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let answer = self.connection.try_send_request(request).await;
        let answer = answer.map_err(|mut error| match error.take_message() {
            Some(_) => SendError::Unsent,
            None => SendError::Lost,
        })?;
        Ok(answer.map(|incoming| {
            if http_body::Body::is_end_stream(&incoming) {
                self.hand_back();
                return Body::empty();
            }
            let connection = Some(self);
            Body::new(Arriving {
                incoming,
                connection,
            })
        }))
    }

    fn hand_back(self) {
        let idle = (Instant::now(), self.connection);
        self.transport.idle.lock().push(idle);
    }
}

struct Arriving {
    incoming: Incoming,
    connection: Option<PooledConnection>,
}

impl http_body::Body for Arriving {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self {
            incoming,
            connection,
        } = self.get_mut();
        let frame = ready!(Pin::new(incoming).poll_frame(cx));
        if let Some(connection) = connection.take_if(|_| frame.is_none()) {
            connection.hand_back();
        }
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}
