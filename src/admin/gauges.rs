//! The pools' gauges, read off their status at each scrape.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::Gauge;

use crate::pool::{CredentialState, Pools};
use crate::schedule::Priority;

pub struct PoolGauges(pub Arc<Pools>);

impl fmt::Debug for PoolGauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PoolGauges")
    }
}

impl Collector for PoolGauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let pools: Vec<_> = self.0.all().iter().map(|pool| pool.status()).collect();
        let mut gauge = encoder.encode_descriptor("in_flight", "Calls in flight.", None, Gauge)?;
        for pool in &pools {
            for credential in &pool.credentials {
                let labels = [
                    ("pool", &*pool.config.name),
                    ("credential", &*credential.name),
                ];
                gauge
                    .encode_family(&labels)?
                    .encode_gauge(&credential.load.in_flight)?;
            }
        }
        let mut gauge = encoder.encode_descriptor("queue_depth", "Waiting calls.", None, Gauge)?;
        for pool in &pools {
            for priority in Priority::ALL {
                let labels = [
                    ("pool", &*pool.config.name),
                    ("priority", priority.as_str()),
                ];
                gauge
                    .encode_family(&labels)?
                    .encode_gauge(&(pool.waiting[priority] as u64))?;
            }
        }
        let mut gauge = encoder.encode_descriptor(
            "credential_state",
            "1 for the state that a credential is in.",
            None,
            Gauge,
        )?;
        for pool in &pools {
            for credential in &pool.credentials {
                for state in CredentialState::ALL {
                    let labels = [
                        ("pool", &*pool.config.name),
                        ("credential", &*credential.name),
                        ("state", state.as_str()),
                    ];
                    gauge
                        .encode_family(&labels)?
                        .encode_gauge(&u32::from(credential.state() == state))?;
                }
            }
        }
        Ok(())
    }
}
