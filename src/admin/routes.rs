//! What the admin port answers.

use std::sync::Arc;

use axum::extract::State;
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{StatusCode, header};

use super::status::GatewayStatus;
use super::watched::Readiness;
use super::{Admin, exposition};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Path, media type and content.
#[rustfmt::skip]
const PAGE: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page/main.js", SCRIPT, include_str!("page/main.js")),
    ("/page/pool.js", SCRIPT, include_str!("page/pool.js")),
    ("/page/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/page/elements.js", SCRIPT, include_str!("page/elements.js")),
];

/// Trusted types make the browser refuse any script that would turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn all(admin: Arc<Admin>) -> Router {
    let mut routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/status", get(status));
    for (path, media_type, content) in PAGE {
        routes = routes.route(path, get(([(header::CONTENT_TYPE, media_type)], content)));
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    routes
        .fallback((
            StatusCode::NOT_FOUND,
            "This is the admin port: /, /status, /metrics, /healthz and /readyz. Calls go to `listen`.\n",
        ))
        .layer(map_response(move |response: Response| {
            std::future::ready((headers.clone(), response))
        }))
        .with_state(admin)
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match admin.watched.readiness() {
        Readiness::Starting => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the store\n"),
        Readiness::Ready => (StatusCode::OK, "ready\n"),
        Readiness::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    let text = exposition::text(&admin.registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, exposition::MEDIA_TYPE)], text))
}

async fn status(State(admin): State<Arc<Admin>>) -> Json<GatewayStatus> {
    Json(GatewayStatus::of(&admin))
}
