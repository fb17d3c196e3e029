//! What callers were told, to hold against what the upstream did.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

/// What an answer promises of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    Once,
    Never,
    AtMostOnce,
}

impl Promise {
    /// `None` is an answer that was not heard.
    pub fn of(status: Option<u16>) -> Self {
        match status {
            Some(200..=299) => Self::Once,
            Some(400 | 401 | 403 | 429 | 503) => Self::Never,
            Some(424 | 500) | None => Self::AtMostOnce,
            Some(status) => panic!("a write was answered {status}"),
        }
    }
}

/// One record of one request. No two writes have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub series: u32,
    pub index: u32,
}

impl Name {
    pub fn text(self) -> String {
        format!("{}-{}", self.series, self.index)
    }

    pub fn record(self) -> Value {
        json!({ "name": self.text() })
    }

    pub fn of(record: &Value) -> Self {
        let (series, index) = record["name"].as_str().unwrap().split_once('-').unwrap();
        Self {
            series: series.parse().unwrap(),
            index: index.parse().unwrap(),
        }
    }
}

#[derive(Default)]
pub struct Ledger {
    /// With the kind of request that each was made to.
    promises: HashMap<Name, (Promise, &'static str)>,
    series: u32,
    in_order: HashSet<u32>,
    /// Answers to calls on a pool, by status.
    pub heard: BTreeMap<u16, u64>,
    /// Calls on a pool that the caller gave up, or whose answer broke off before its status.
    pub unheard: u64,
    /// The items of jobs, by their final state.
    pub items: BTreeMap<String, u64>,
}

impl Ledger {
    pub fn names(&mut self, count: u32) -> Vec<Name> {
        self.series += 1;
        let series = self.series;
        (0..count).map(|index| Name { series, index }).collect()
    }

    pub fn promise(&mut self, name: Name, promise: Promise, kind: &'static str) {
        assert!(self.promises.insert(name, (promise, kind)).is_none());
    }

    pub fn promise_order(&mut self, names: &[Name]) {
        self.in_order.insert(names[0].series);
    }

    pub fn tally(&self) -> BTreeMap<Promise, usize> {
        let mut tally = BTreeMap::new();
        for (promise, _) in self.promises.values() {
            *tally.entry(*promise).or_default() += 1;
        }
        tally
    }

    /// The promises that the writes broke. Those of one series must be listed as they happened.
    pub fn broken(&self, written: impl IntoIterator<Item = Name>) -> Vec<String> {
        let (mut times, mut latest) = (HashMap::<_, u32>::new(), HashMap::new());
        let mut broken = Vec::new();
        for name in written {
            *times.entry(name).or_default() += 1;
            if !self.promises.contains_key(&name) {
                broken.push(format!("{name:?} was written, and never asked for"));
            }
            let before = latest.insert(name.series, name.index);
            if self.in_order.contains(&name.series) && before > Some(name.index) {
                broken.push(format!("{name:?} was written out of order"));
            }
        }
        for (name, (promise, kind)) in &self.promises {
            match (promise, times.get(name).unwrap_or(&0)) {
                (Promise::Once, 1) | (Promise::Never, 0) | (Promise::AtMostOnce, 0 | 1) => {}
                (_, times) => broken.push(format!(
                    "{name:?} ({kind}) was promised {promise:?} and written {times} times"
                )),
            }
        }
        broken
    }
}
