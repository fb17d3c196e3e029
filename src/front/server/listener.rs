//! Accepts callers' connections and serves HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Scheme;
use http::{Request, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connections::{Connections, Peer};
use super::malformed::Explained;
use super::socket::{Progress, Socket};
use super::streams::{Streams, Timed};
use crate::front::call::limits::{MAX_HEADERS, MAX_URL};
use crate::front::handler::Front;
use crate::wire::{Coalesced, descriptors};

/// Longer than Azure's load balancers keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long a connection lasts if it shows no key.
const KEYLESS_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a connection that has had its time may take to close in good order.
const LAST_WORDS: Duration = Duration::from_secs(5);
/// About what an HTTP/2 stream keeps beside the bytes that it has sent.
const STREAM_BYTES: usize = 1 << 10;
/// Room for a head that is over its limits, so that the refusal can say which.
const MAX_HEAD: usize = MAX_URL + MAX_HEADERS + (64 << 10);

/// Listens with a backlog that holds a burst of new connections, as far as the system allows.
pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(cfg!(unix))?;
    // Connections inherit these. Azure forgets a flow that is quiet for four minutes.
    let options = SockRef::from(&socket);
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
    // Else the kernel holds megabytes for each stalled reader, on the container's account.
    #[cfg(target_os = "linux")]
    options.set_tcp_notsent_lowat(256 << 10)?;
    socket.bind(address)?;
    socket.listen(16_384)
}

/// Serves until `drain` is cancelled, and then until the calls already accepted are answered.
pub async fn serve(listener: TcpListener, front: Arc<Front>, drain: CancellationToken) {
    let (connections, tasks) = (
        Connections::new(descriptors::for_callers()),
        TaskTracker::new(),
    );
    while let Some((tcp, peer)) = drain
        .run_until_cancelled(connections.accept(&listener))
        .await
    {
        let connection = Connection {
            front: front.clone(),
            peer,
            progress: Progress::default(),
            streams: Streams::default(),
            drain: drain.child_token(),
        };
        tasks.spawn(async move {
            tokio::select! {
                biased;
                () = connection.peer.shed() => {}
                () = connection.open(tcp) => {}
                () = connection.expire() => {}
            }
        });
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}

fn protocols(streams: Streams) -> auto::Builder<Streams> {
    let mut http = auto::Builder::new(streams);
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
    front: Arc<Front>,
    peer: Arc<Peer>,
    progress: Progress,
    streams: Streams,
    /// Has the connection finish its calls and close.
    drain: CancellationToken,
}

impl Connection {
    /// Resolves once the connection has outlived its time without a key, or idle on HTTP/2.
    async fn expire(&self) {
        sleep(KEYLESS_TIMEOUT).await;
        loop {
            let idle_until = self.streams.idle_since().map(|since| since + IDLE_TIMEOUT);
            if self.peer.has_key() && idle_until.is_none_or(|end| end > Instant::now()) {
                sleep_until(idle_until.unwrap_or_else(|| Instant::now() + IDLE_TIMEOUT)).await;
                continue;
            }
            self.drain.cancel();
            sleep(LAST_WORDS).await;
            // A call may have crossed the notice.
            let is_still_idle = idle_until.is_some()
                && self.streams.idle_since().map(|since| since + IDLE_TIMEOUT) == idle_until;
            if !self.peer.has_key() || is_still_idle {
                return;
            }
        }
    }

    async fn open(&self, tcp: TcpStream) {
        // A peer that is already gone fails here and again at the first read.
        let _ = tcp.set_nodelay(true);
        let socket = Socket::new(tcp, self.peer.clone(), self.progress.clone());
        let Some(tls) = self.front.tls() else {
            return Box::pin(self.serve(socket, Scheme::HTTP)).await;
        };
        // One record is all that a stalled reader keeps outside the memory budget.
        let one_record = |tls: &mut rustls::ServerConnection| tls.set_buffer_limit(Some(16 << 10));
        match Box::pin(TlsAcceptor::from(tls).accept_with(socket, one_record)).await {
            Ok(stream) => Box::pin(self.serve(Box::new(stream), Scheme::HTTPS)).await,
            Err(error) => tracing::debug!(%error, "TLS handshake failed"),
        }
    }

    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        scheme: Scheme,
    ) {
        let service = service_fn(|request: Request<Incoming>| {
            let (front, peer, progress) =
                (self.front.clone(), self.peer.clone(), self.progress.clone());
            let scheme = scheme.clone();
            progress.head_complete();
            async move {
                let is_http2 = request.version() == Version::HTTP_2;
                match is_http2 {
                    true => peer.weigh(STREAM_BYTES)?,
                    false => peer.reuses_buffer(),
                }
                let response = front.answer(request, &scheme, &peer).await;
                // Answers that are ready together are then written back to back, so a reader on
                // this host is woken once for them all.
                tokio::task::yield_now().await;
                if is_http2 {
                    return io::Result::Ok(response.map(Timed::body));
                }
                progress.expect_next_head();
                Ok(response)
            }
        });
        let http = protocols(self.streams.clone());
        let mut connection = pin!(http.serve_connection(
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
