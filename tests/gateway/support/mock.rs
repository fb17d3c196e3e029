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
    /// `answer` is given each request's number, from zero, and the request. The gateway's probes of
    /// the database come at any moment, so they are answered apart and not counted.
    pub async fn start(
        answer: impl Fn(usize, &Request<Bytes>) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = seen.clone();
        let routes = Router::new().fallback(async move |request: Request<Body>| {
            if request.uri().path().ends_with("/organizations") {
                return reply(200, &[], r#"{"value":[]}"#);
            }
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

/// One of the service's own errors.
pub fn odata_error(code: &str, message: &str) -> String {
    serde_json::json!({ "error": { "code": code, "message": message } }).to_string()
}

/// The answer to a `$batch`, with a status and a body for each part.
pub fn multipart(status: u16, parts: &[(u16, String)]) -> Response<Body> {
    let part = |(status, body): &(u16, String)| {
        format!(
            "--r\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 {status} X\r\nRetry-After: 1\r\n\r\n{body}\r\n"
        )
    };
    let body = parts.iter().map(part).collect::<String>() + "--r--\r\n";
    reply(
        status,
        &[("content-type", "multipart/mixed; boundary=r")],
        body,
    )
}
