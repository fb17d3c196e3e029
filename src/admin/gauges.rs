//! The gauges, read off the gateway at each scrape. So they cost a call nothing, and a credential
//! that is removed leaves none behind.

use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, fs};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::Watched;
use super::watched::Readiness;
use crate::config::Expiry;
use crate::pool::{CredentialState, CredentialStatus, PoolStatus};
use crate::schedule::{Constraint, Priority};

type Label<'a> = (&'static str, &'a str);

struct Gauge<T> {
    name: &'static str,
    help: &'static str,
    read: Read<T>,
}

enum Read<T> {
    /// One series, or none while the figure is not known.
    One(fn(&T) -> Option<f64>),
    /// A series for each value of one more label.
    By(&'static str, fn(&T) -> Vec<(&'static str, f64)>),
}

const OF_PROCESS: &[Gauge<Gauges>] = &[
    Gauge {
        name: "build_info",
        help: "Always 1; the label holds the version",
        read: Read::By("version", |_| vec![(env!("CARGO_PKG_VERSION"), 1.0)]),
    },
    Gauge {
        name: "start_time_seconds",
        help: "When the process started, in Unix time",
        read: Read::One(|it| Some(it.started.duration_since(UNIX_EPOCH).ok()?.as_secs() as f64)),
    },
    Gauge {
        name: "resident_memory_bytes",
        help: "Memory that the process holds",
        read: Read::One(|_| resident_bytes()),
    },
    Gauge {
        name: "ready",
        help: "1 while /readyz answers 200",
        read: Read::One(|it| Some((it.watched.readiness() == Readiness::Ready).into())),
    },
];

const OF_POOL: &[Gauge<PoolStatus>] = &[
    Gauge {
        name: "pool_slots",
        help: "Calls that can be in flight on the credentials that are ready",
        read: Read::One(|pool| Some(pool.slots().into())),
    },
    Gauge {
        name: "bulk_window",
        help: "The bulk calls that may be in flight now",
        read: Read::One(|pool| pool.bulk_window.map(f64::from)),
    },
    Gauge {
        name: "queue_depth",
        help: "Calls waiting for a slot",
        read: Read::By("priority", |pool| {
            let depth = |of: Priority| (of.as_str(), pool.waiting[of] as f64);
            Priority::ALL.map(depth).into()
        }),
    },
    Gauge {
        name: "binding_limit",
        help: "1 for the limit that holds the waiting calls back",
        read: Read::By("limit", |pool| {
            let binds = |limit: Constraint| (limit.as_str(), (pool.binding == Some(limit)).into());
            Constraint::ALL.map(binds).into()
        }),
    },
];

const OF_CREDENTIAL: &[Gauge<CredentialStatus>] = &[
    Gauge {
        name: "credential_state",
        help: "1 for the state that a credential is in",
        read: Read::By("state", |it| {
            let holds = |state: CredentialState| (state.as_str(), (it.state() == state).into());
            CredentialState::ALL.map(holds).into()
        }),
    },
    Gauge {
        name: "in_flight",
        help: "Calls in flight",
        read: Read::One(|it| Some(it.load.in_flight.into())),
    },
    Gauge {
        name: "slots",
        help: "The limit in force on calls in flight",
        read: Read::One(|it| Some(it.load.slots.into())),
    },
    Gauge {
        name: "bench_remaining_seconds",
        help: "Time until a throttled credential is used again",
        read: Read::One(|it| Some(it.load.benched_for.unwrap_or_default().as_secs_f64())),
    },
    Gauge {
        name: "token_remaining_seconds",
        help: "Time until the token in use expires",
        read: Read::One(|it| Some(it.token_expires_in?.as_secs_f64())),
    },
    Gauge {
        name: "request_budget",
        help: "The limit in force on requests in the window",
        read: Read::One(|it| it.load.requests.limit),
    },
    Gauge {
        name: "request_budget_remaining",
        help: "Requests that the window still holds",
        read: Read::One(|it| it.load.requests.remaining()),
    },
    Gauge {
        name: "execution_budget_seconds",
        help: "The limit in force on the latency of the calls in the window",
        read: Read::One(|it| it.load.execution.limit),
    },
    Gauge {
        name: "execution_budget_remaining_seconds",
        help: "Latency that the window still holds",
        read: Read::One(|it| it.load.execution.remaining()),
    },
];

const OF_EXPIRY: &[Gauge<Expiry>] = &[Gauge {
    name: "expiry_timestamp_seconds",
    help: "When a secret or a certificate ends, in Unix time",
    read: Read::One(|it| Some(it.at.as_second() as f64)),
}];

pub struct Gauges {
    watched: Watched,
    started: SystemTime,
}

impl Gauges {
    pub fn new(watched: Watched) -> Self {
        let started = SystemTime::now();
        Self { watched, started }
    }
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let statuses = self.watched.pools();
        let (mut pools, mut credentials) = (Vec::new(), Vec::new());
        for pool in &statuses {
            let label = ("pool", &*pool.config.name);
            pools.push((pool, vec![label]));
            for credential in &pool.credentials {
                credentials.push((credential, vec![label, ("credential", &*credential.name)]));
            }
        }
        let expiries: Vec<_> = self.watched.front.config().expiries().collect();
        let expiries = expiries.iter().map(|it| {
            let (pool, name) = it.of.as_ref().map_or(("", ""), |(pool, name)| (pool, name));
            (it, vec![("pool", pool), ("credential", name)])
        });
        write(&mut encoder, OF_EXPIRY, &expiries.collect::<Vec<_>>())?;
        write(&mut encoder, OF_PROCESS, &[(self, Vec::new())])?;
        write(&mut encoder, OF_POOL, &pools)?;
        write(&mut encoder, OF_CREDENTIAL, &credentials)
    }
}

fn write<T>(
    encoder: &mut DescriptorEncoder,
    gauges: &[Gauge<T>],
    subjects: &[(&T, Vec<Label>)],
) -> fmt::Result {
    for Gauge { name, help, read } in gauges {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let mut series = |labels: &[Label], value: f64| match labels {
            [] => family.encode_gauge(&value),
            _ => family.encode_family(&labels)?.encode_gauge(&value),
        };
        for (subject, labels) in subjects {
            match *read {
                Read::One(read) => read(subject).map_or(Ok(()), |value| series(labels, value))?,
                Read::By(key, read) => {
                    for (case, value) in read(subject) {
                        series(&[labels, &[(key, case)][..]].concat(), value)?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Only Linux tells.
fn resident_bytes() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let (_, rest) = status.split_once("VmRSS:")?;
    let kibibytes: f64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0)
}
