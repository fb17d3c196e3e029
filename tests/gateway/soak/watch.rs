//! Follows the run as it goes: the simulator's logs keep only their last entries.

use std::fs;
use std::time::Duration;

use dvgate::dataverse::DELAY_PROBE;
use dvgate::simulator::{Received, Simulator};

use super::ledger::Name;
use crate::support::Process;

#[derive(Default)]
pub struct Watch {
    /// What the legacy API ran, in its order.
    pub serial_writes: Vec<Name>,
    /// The gateway's own `WhoAmI` calls, which are no caller's.
    pub probes: u64,
    /// Bytes, at each look.
    memory: Vec<usize>,
    last_legacy_call: Duration,
    last_request: Duration,
}

impl Watch {
    pub fn look(&mut self, simulator: &Simulator, gateway: &Process) {
        let calls = since(&mut self.last_legacy_call, simulator.legacy_calls());
        let name = |call: &Received| Name::of(&serde_json::from_slice(&call.body).unwrap());
        self.serial_writes.extend(calls.iter().map(name));
        let requests = since(&mut self.last_request, simulator.requests());
        // A job that reads `WhoAmI` in an outage names no version, and is counted like any call.
        let probes = requests
            .iter()
            .filter(|it| it.headers.contains_key("odata-version"))
            .filter(|it| it.target.ends_with("WhoAmI") || it.target.ends_with(DELAY_PROBE));
        self.probes += probes.count() as u64;
        self.memory.push(gateway.memory("RssAnon"));
    }

    /// The median of each quarter of the run, in MiB.
    pub fn memory(&self) -> Vec<f64> {
        let median = |samples: &[usize]| {
            let mut samples = samples.to_vec();
            samples.sort_unstable();
            (samples[samples.len() / 2] * 10 / (1 << 20)) as f64 / 10.0
        };
        let quarters = self.memory.chunks_exact(self.memory.len() / 4);
        quarters.take(4).map(median).collect()
    }
}

fn since(last: &mut Duration, mut log: Vec<Received>) -> Vec<Received> {
    log.retain(|entry| entry.at > *last);
    *last = log.last().map_or(*last, |entry| entry.at);
    log
}

/// What each of the process's file descriptors stands for, such as `socket:[1234]`.
pub fn descriptors(process: &Process) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.map(|path| path.display().to_string()).collect()
}
