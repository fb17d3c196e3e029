//! An upstream that answers as a test tells it to, for what the simulator would never say.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Mock {
    /// `answer` is given each request's number, from zero, and the request.
    pub async fn start(
        answer: impl Fn(usize, &Request<Bytes>) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = seen.clone();
        let routes = Router::new().fallback(async move |request: Request<Body>| {
            let (head, body) = request.into_parts();
            let request = Request::from_parts(head, to_bytes(body, usize::MAX).await.unwrap());
            let mut log = log.lock();
            let response = answer(log.len(), &request);
            log.push(request);
            response
        });
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Self {
            url,
            seen,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().clone()
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
    let head = Response::builder().status(status);
    let head = headers
        .iter()
        .fold(head, |head, (name, value)| head.header(*name, *value));
    head.body(body.into()).unwrap()
}
