//! Sends the cheap read whose delay shows the scheduler how crowded the database is.

use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use http::StatusCode;
use tracing::info;

use super::reservation::Reservation;
use crate::background::{restarting, unless_panicked};
use crate::dataverse::{DELAY_PROBE, Refusal};
use crate::pool::dispatcher::{Dispatcher, Permit};
use crate::pool::handle::Pool;
use crate::schedule::ProbeResult;

/// Sends a probe whenever the pool's scheduler asks for one, for as long as the pool lives.
pub fn start_probing(pool: &Arc<Pool>) {
    let (dispatcher, pool) = (pool.dispatcher.clone(), Arc::downgrade(pool));
    tokio::spawn(restarting("database probe", move || {
        keep_probing(dispatcher.clone(), pool.clone())
    }));
}

async fn keep_probing(dispatcher: Dispatcher, pool: Weak<Pool>) {
    while let Some(permit) = dispatcher.next_probe().await {
        // The scheduler sends no other probe until it has a result, so even a panic gives one.
        let result = unless_panicked(probe(&pool, permit)).await;
        let result = result.flatten().unwrap_or(ProbeResult::Failed);
        dispatcher.update(|s, now| s.probed(now, result));
    }
}

async fn probe(pool: &Weak<Pool>, permit: Permit) -> Option<ProbeResult> {
    let setup = pool.upgrade()?.setup.load_full();
    let (mut reservation, token) = Reservation::open(&setup, permit, Instant::now())?;
    let (token, credential) = (token?, reservation.credential.clone());
    reservation.permit.spend();
    let request = setup.upstream.own_request(DELAY_PROBE);
    let asked = setup
        .upstream
        .ask(request, Default::default(), &token.authorization);
    let (answer, delay) = asked.await.ok()?;

    let (status, headers) = (answer.status(), answer.headers());
    let throttle = match Refusal::classify("/", status, headers, answer.body(), SystemTime::now()) {
        Some(Refusal::Throttled(throttle)) => Some(throttle),
        _ => None,
    };
    reservation.answered(headers, throttle);
    match status {
        _ if status.is_success() => Some(ProbeResult::Answered(delay)),
        StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            let (pool, credential) = credential.names();
            let status = status.as_u16();
            info!(
                pool,
                credential,
                status,
                "cannot read `organizations`; throughput alone steers bulk work"
            );
            Some(ProbeResult::Refused)
        }
        _ => None,
    }
}
