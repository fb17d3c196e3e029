//! Calls a gateway as the caller `tester`, and reads its admin port.

use std::net::SocketAddr;

use futures_util::future::join_all;
use http::Method;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::KEY;

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    /// Sends no key, follows no redirect and never retries.
    pub http: reqwest::Client,
}

impl Client {
    pub fn new(address: SocketAddr, admin_address: SocketAddr) -> Self {
        // Both ends of a burst's connections are in this process, and the usual soft limit is 1024.
        rlimit::increase_nofile_limit(16_384).unwrap();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        Self {
            address,
            admin_address,
            http: http.build().unwrap(),
        }
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.address)
    }

    /// A path that does not start with a slash is below the Web API's root.
    pub fn url(&self, path: &str) -> String {
        let root = if path.starts_with('/') {
            ""
        } else {
            "/api/data/v9.2/"
        };
        format!("{}{root}{path}", self.origin())
    }

    pub fn call(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, self.url(path)).bearer_auth(KEY)
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.call(Method::GET, path)
    }

    pub fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.call(Method::POST, path).json(body)
    }

    /// Sends `count` GETs at once and returns their statuses.
    pub async fn burst(&self, count: usize, path: &str) -> Vec<u16> {
        let status = async |_| self.get(path).send().await.unwrap().status().as_u16();
        join_all((0..count).map(status)).await
    }

    /// Writes a request line and the key, unchanged by any client library. `rest` holds further
    /// header lines, the blank line and the body.
    pub async fn open(&self, line: &str, rest: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address).await.unwrap();
        let request = format!(
            "{line} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\nConnection: close\r\n{rest}"
        );
        socket.write_all(request.as_bytes()).await.unwrap();
        socket
    }

    /// The whole answer to [`Self::open`].
    pub async fn raw(&self, line: &str, rest: &str) -> String {
        let mut answer = String::new();
        self.open(line, rest)
            .await
            .read_to_string(&mut answer)
            .await
            .unwrap();
        answer
    }

    pub async fn admin(&self, path: &str) -> Response {
        let url = format!("http://{}{path}", self.admin_address);
        self.http.get(url).send().await.unwrap()
    }

    /// The sum of the series that have the name `selector[0]` and hold the other strings.
    pub async fn metric(&self, selector: &[&str]) -> f64 {
        let text = self.admin("/metrics").await.text().await.unwrap();
        let selected = |line: &&str| {
            line.split(['{', ' ']).next() == Some(selector[0])
                && selector.iter().all(|part| line.contains(part))
        };
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        text.lines().filter(selected).map(value).sum()
    }
}

/// A header of an answer, or the empty string.
pub fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response
        .headers()
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

/// The status and the gateway's own error code.
pub fn code_of(response: &Response) -> (u16, &str) {
    (response.status().as_u16(), header(response, "dvgate-error"))
}

/// The body of a `$batch` whose boundary is `b`. Each part is a request line, headers and a body.
pub fn batch_body(parts: &[&str]) -> String {
    let envelope = "--b\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary";
    let parts: String = parts
        .iter()
        .map(|part| format!("{envelope}\r\n\r\n{part}\r\n"))
        .collect();
    parts + "--b--\r\n"
}

pub fn batch(client: &Client, parts: &[&str]) -> RequestBuilder {
    let request = client.call(Method::POST, "$batch").body(batch_body(parts));
    request.header("Content-Type", "multipart/mixed; boundary=b")
}
