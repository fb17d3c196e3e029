//! Accepts callers' connections and serves HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use http::{Request, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::malformed::Explained;
use super::socket::{Progress, Socket};
use crate::front::call::limits::{MAX_HEADERS, MAX_URL};
use crate::front::handler::Front;
use crate::wire::Coalesced;

/// Longer than Azure's load balancers keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Room for a head that is over its limits, so that the refusal can say which.
const MAX_HEAD: usize = MAX_URL + MAX_HEADERS + (64 << 10);

/// Listens with a backlog that holds a burst of new connections, as far as the system allows.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(16_384)
}

/// Serves until `drain` is cancelled, and then until the calls already accepted are answered.
pub async fn serve(listener: TcpListener, front: Arc<Front>, drain: CancellationToken) {
    let http = Arc::new(protocols());
    let connections = TaskTracker::new();
    while let Some(accepted) = drain.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((tcp, _)) => {
                let connection = Connection {
                    http: http.clone(),
                    front: front.clone(),
                    progress: Progress::default(),
                    drain: drain.child_token(),
                };
                connections.spawn(connection.open(tcp));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // Out of file descriptors, most likely. New callers wait in the backlog meanwhile.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

fn protocols() -> auto::Builder<TokioExecutor> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_HEAD);
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(60))
        .max_concurrent_streams(1024)
        .max_header_list_size(MAX_HEAD as u32);
    http
}

struct Connection {
    http: Arc<auto::Builder<TokioExecutor>>,
    front: Arc<Front>,
    progress: Progress,
    drain: CancellationToken,
}

impl Connection {
    async fn open(self, tcp: TcpStream) {
        // A peer that is already gone fails here and again at the first read.
        let _ = tcp.set_nodelay(true);
        let socket = Socket::new(tcp, self.progress.clone());
        let Some(tls) = self.front.tls() else {
            return Box::pin(self.serve(socket, Scheme::HTTP)).await;
        };
        match Box::pin(TlsAcceptor::from(tls).accept(socket)).await {
            Ok(stream) => Box::pin(self.serve(Box::new(stream), Scheme::HTTPS)).await,
            Err(error) => tracing::debug!(%error, "TLS handshake failed"),
        }
    }

    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        scheme: Scheme,
    ) {
        let service = service_fn(|request: Request<Incoming>| {
            let (front, progress) = (self.front.clone(), self.progress.clone());
            let scheme = scheme.clone();
            progress.head_complete();
            async move {
                let one_at_a_time = request.version() < Version::HTTP_2;
                let response = front.answer(request, &scheme).await;
                // Answers that are ready together are then written back to back, so a reader on
                // this host is woken once for them all.
                tokio::task::yield_now().await;
                if one_at_a_time {
                    progress.expect_next_head();
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = pin!(self.http.serve_connection(
            Coalesced(Explained::new(TokioIo::new(stream), self.progress.clone())),
            service
        ));
        let ended = match self.drain.run_until_cancelled(connection.as_mut()).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "connection ended");
        }
    }
}
