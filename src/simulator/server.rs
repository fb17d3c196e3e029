//! The listener: reads whole requests, routes them and puts their endings on the wire.

use std::{
    io::{self, Write},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use flate2::{Compression, write::GzEncoder};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{
    entra, legacy,
    message::{Ending, Error, Reply, Request},
    service,
    soap::is_soap,
    world::World,
};

/// Room for a burst of connections that arrive faster than they are accepted.
const BACKLOG: u32 = 4096;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn run(listener: TcpListener, world: Arc<World>, stop: CancellationToken) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                let connection = serve(stream, world.clone());
                tokio::spawn(stop.child_token().run_until_cancelled_owned(connection));
            }
            // Out of file descriptors, most likely; some connection will close.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn serve(stream: TcpStream, world: Arc<World>) -> hyper::Result<()> {
    let service = service_fn(|request| {
        // In a task of its own, a call runs to its end even if the client hangs up.
        let call = tokio::spawn(answer(world.clone(), request));
        async { call.await? }
    });
    http1::Builder::new()
        .serve_connection(TokioIo::new(stream), service)
        .await
}

/// An error makes hyper close the connection.
async fn answer(
    world: Arc<World>,
    request: http::Request<Incoming>,
) -> io::Result<http::Response<Body>> {
    let (head, body) = request.into_parts();
    let max_body = world.settings.load().max_body.get();
    let body = match Limited::new(body, max_body).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => {
            let error = Error::new(413, "", "The request body is too large.");
            return Ok(whole(error.into()));
        }
        Err(error) => return Err(io::Error::other(error)),
    };
    let target = head.uri.path_and_query().map(ToString::to_string);
    let request = Request {
        method: head.method,
        target: target.unwrap_or_default(),
        headers: head.headers,
        body,
    };
    match route(&world, &request).await {
        Ending::Whole(reply) => Ok(whole(compressed(reply, &request)?)),
        Ending::Cut(reply) => Ok(cut(reply)),
        Ending::Dropped => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

async fn route(world: &World, request: &Request) -> Ending {
    let settings = world.settings.load_full();
    let origin = match &settings.public_url {
        Some(url) => url.trim_end_matches('/').to_owned(),
        None => format!("http://{}", request.header("host").unwrap_or_default()),
    };
    let path = request.path().trim_start_matches('/');
    Ending::Whole(match path.split_once('/').unwrap_or((path, "")) {
        (first, _) if first == "api" || is_soap(request) => {
            return service::handle(world, &settings, &origin, request).await;
        }
        ("legacy", _) => return legacy::handle(world, &settings, request).await,
        ("_simulator", "stats") => Reply::json(200, &world.stats()),
        ("_simulator", "identity") => entra::managed_identity(world, &settings, request).await,
        (tenant, rest) => entra::handle(world, &settings, &origin, tenant, rest, request).await,
    })
}

fn compressed(mut reply: Reply, request: &Request) -> io::Result<Reply> {
    let accepted = request.header("accept-encoding").unwrap_or_default();
    let is_file = reply.headers.contains_key("x-ms-file-size");
    if !accepted.contains("gzip") || reply.body.is_empty() || is_file {
        return Ok(reply);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&reply.body)?;
    reply.body = encoder.finish()?.into();
    Ok(reply
        .with("content-encoding", "gzip")
        .with("vary", "Accept-Encoding"))
}

fn whole(reply: Reply) -> http::Response<Body> {
    let mut response = http::Response::new(Body::from(reply.body));
    *response.status_mut() = reply.status;
    *response.headers_mut() = reply.headers;
    response
}

fn cut(reply: Reply) -> http::Response<Body> {
    let half = reply.body.slice(..reply.body.len() / 2);
    let failure = async {
        // hyper flushes what it has only while the body keeps it waiting.
        sleep(Duration::from_millis(5)).await;
        Err(io::Error::from(io::ErrorKind::ConnectionAborted))
    };
    let chunks = stream::iter([Ok(half)]).chain(stream::once(failure));
    whole(reply).map(|_| Body::from_stream(chunks))
}
