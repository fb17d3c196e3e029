//! Serves the admin port, and samples what its page charts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use super::gauges::Gauges;
use super::watched::{Admin, Watched};
use super::{history, routes};
use crate::front::Connections;
use crate::wire::descriptors;

/// Also ends a kept-alive connection that has gone quiet.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_HEAD: usize = 32 << 10;

impl Admin {
    pub fn new(mut registry: Registry, watched: Watched) -> Self {
        registry.register_collector(Box::new(Gauges::new(watched.clone())));
        Self {
            watched,
            registry,
            started: Instant::now(),
            history: Mutex::default(),
            callers: Mutex::default(),
        }
    }

    /// Serves until `stop`, which comes after the drain so that a drain can be watched.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let admin = Arc::new(self);
        let work = async { tokio::join!(admin.sample(), admin.accept(listener, &stop)) };
        stop.run_until_cancelled(work).await;
    }

    async fn sample(&self) {
        let mut ticks = tokio::time::interval(history::STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (pools, now) = (self.watched.pools(), Instant::now());
            self.history.lock().record(&pools, now);
            self.callers.lock().record(&self.watched.front, now);
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener, stop: &CancellationToken) {
        let service = TowerToHyperService::new(routes::all(self.clone()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(LARGEST_HEAD);
        let connections = Connections::new(descriptors::for_admin());
        loop {
            let (tcp, peer) = connections.accept(&listener).await;
            let connection = http.serve_connection(TokioIo::new(tcp), service.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                tokio::select! {
                    _ = connection => {}
                    () = peer.shed() => {}
                }
            }));
        }
    }
}
