//! An API that must see one call at a time. It echoes each call, and counts those that overlap.

use serde_json::json;

use super::faults::Fault;
use super::message::{Ending, Reply, Request};
use super::odata::FAILING_VALUE;
use super::pause::pause;
use super::settings::Settings;
use super::world::World;

const CALLS_KEPT: usize = 10_000;

pub async fn handle(world: &World, settings: &Settings, request: &Request) -> Ending {
    {
        let counts = &mut world.counts.lock().legacy;
        counts.overlaps += u64::from(counts.in_flight > 0);
        counts.in_flight += 1;
    }
    let fault = world.faults.lock().draw(request, None);
    let ending = Fault::around(fault, run(world, settings, request)).await;
    world.counts.lock().legacy.in_flight -= 1;
    ending
}

async fn run(world: &World, settings: &Settings, request: &Request) -> Reply {
    let now = world.now();
    world
        .legacy_calls
        .lock()
        .push(request, None, now, CALLS_KEPT);
    let sequence = {
        let counts = &mut world.counts.lock().legacy;
        counts.calls += 1;
        counts.calls
    };
    pause(request.latency(settings)).await;
    let body = String::from_utf8_lossy(&request.body);
    let status = if body.contains(FAILING_VALUE) {
        400
    } else {
        200
    };
    let echo = json!({
        "sequence": sequence,
        "method": request.method.as_str(),
        "target": request.target,
        "body": body,
    });
    Reply::json(status, &echo)
}
