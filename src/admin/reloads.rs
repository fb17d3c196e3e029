//! How reloads of the configuration have gone.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone)]
pub struct Reloads {
    succeeded: Counter,
    failed: Counter,
    last_succeeded: Gauge,
}

impl Reloads {
    pub fn register(registry: &mut Registry) -> Self {
        let reloads = Family::<_, Counter>::default();
        let this = Self {
            succeeded: reloads.get_or_create_owned(&[("result", "success")]),
            failed: reloads.get_or_create_owned(&[("result", "failure")]),
            last_succeeded: Gauge::default(),
        };
        this.last_succeeded.set(1);
        registry.register("config_reloads", "Reloads of the configuration", reloads);
        registry.register(
            "config_last_reload_successful",
            "0 while the file on disk is bad and older settings are in force",
            this.last_succeeded.clone(),
        );
        this
    }

    pub fn record(&self, success: bool) {
        match success {
            true => self.succeeded.inc(),
            false => self.failed.inc(),
        };
        self.last_succeeded.set(success.into());
    }

    pub(super) fn last_succeeded(&self) -> bool {
        self.last_succeeded.get() == 1
    }
}
