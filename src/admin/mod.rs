//! The operators' listener: metrics, health and the status page.

mod gauges;
mod reloads;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::encoding::text::encode;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::gauges::PoolGauges;
pub use self::reloads::Reloads;
use crate::jobs::Jobs;
use crate::pool::Pools;

pub struct Admin {
    registry: Registry,
    jobs: Jobs,
    draining: CancellationToken,
}

impl Admin {
    pub fn new(
        mut registry: Registry,
        pools: Arc<Pools>,
        jobs: Jobs,
        draining: CancellationToken,
    ) -> Self {
        registry.register_collector(Box::new(PoolGauges(pools)));
        Self {
            registry,
            jobs,
            draining,
        }
    }
}

pub async fn serve(listener: TcpListener, admin: Admin, stop: CancellationToken) {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(admin));
    stop.run_until_cancelled(axum::serve(listener, routes).into_future())
        .await;
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match admin.draining.is_cancelled() {
        true => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        false if !admin.jobs.store().is_ready() => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the store\n")
        }
        false => (StatusCode::OK, "ready\n"),
    }
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Result<impl IntoResponse, StatusCode> {
    const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let mut text = String::new();
    encode(&mut text, &admin.registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}
