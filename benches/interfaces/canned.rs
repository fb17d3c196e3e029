//! An upstream that reads each request to its end and gives a ready-made answer.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use axum::Router;
use axum::body::Body;
use axum::response::AppendHeaders;
use axum::routing::post;
use axum::serve::ListenerExt;
use http_body_util::BodyExt;
use tokio::net::TcpListener;

use crate::content::Content;

const TOKEN: &str = r#"{"token_type":"Bearer","expires_in":3599,"access_token":"token"}"#;

pub struct Canned {
    pub address: SocketAddr,
    pub answer: Arc<ArcSwap<Content>>,
}

impl Canned {
    pub async fn start() -> Result<Self> {
        let answer = Arc::<ArcSwap<Content>>::default();
        let current = answer.clone();
        let routes = Router::new().fallback(async move |mut body: Body| {
            while let Some(Ok(_)) = body.frame().await {}
            let answer = current.load();
            let body = Body::from(answer.bytes.clone());
            (AppendHeaders(answer.headers.clone()), body)
        });
        let address = serve_with_tokens(routes).await?;
        Ok(Self { address, answer })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

pub async fn serve_with_tokens(routes: Router) -> Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let token = post(([("content-type", "application/json")], TOKEN));
    let routes = routes.route("/tenant/oauth2/v2.0/token", token);
    let listener = listener.tap_io(|tcp| drop(tcp.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(address)
}
