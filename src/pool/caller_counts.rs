//! What each caller has sent through each pool.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type Labels = [(&'static str, Arc<str>); 2];
type ByName<T> = HashMap<Arc<str>, T>;

#[derive(Clone, Default)]
pub struct CallerCounts {
    operations: Family<Labels, Counter>,
    merged_calls: Family<Labels, Counter>,
    /// By pool and caller. Unlike a `Family`, it can be listed.
    series: Arc<RwLock<ByName<ByName<Series>>>>,
}

pub struct Series {
    pub operations: Counter,
    pub merged_calls: Counter,
}

impl CallerCounts {
    pub fn register(registry: &mut Registry) -> Self {
        let counts = Self::default();
        let help = "Calls, batch parts and bulk rows sent upstream";
        registry.register("operations", help, counts.operations.clone());
        let help = "Calls that shared a request";
        registry.register("merged_calls", help, counts.merged_calls.clone());
        counts
    }

    pub fn add(
        &self,
        pool: &Arc<str>,
        caller: &Arc<str>,
        to: fn(&Series) -> &Counter,
        count: usize,
    ) {
        let add = |series: &Series| {
            to(series).inc_by(count as u64);
        };
        if let Some(series) = self.series.read().get(pool).and_then(|it| it.get(caller)) {
            return add(series);
        }
        let labels = [("pool", pool.clone()), ("caller", caller.clone())];
        let series = Series {
            operations: self.operations.get_or_create_owned(&labels),
            merged_calls: self.merged_calls.get_or_create_owned(&labels),
        };
        add(&series);
        let mut all = self.series.write();
        all.entry(pool.clone())
            .or_default()
            .insert(caller.clone(), series);
    }

    /// By caller, over all pools, since the start.
    pub fn operations(&self) -> ByName<u64> {
        let mut sums = ByName::default();
        for (caller, series) in self.series.read().values().flatten() {
            *sums.entry(caller.clone()).or_default() += series.operations.get();
        }
        sums
    }
}
