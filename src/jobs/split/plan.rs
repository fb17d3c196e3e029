//! Which items of a split may go next, and together. No I/O.
//!
//! Items that name the same record form a line. Only the head of a line may be sent, and one that
//! does not succeed takes the rest of its line with it, so that old data never lands on new.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use crate::jobs::run::retries::Retries;
use crate::records::key::RecordKey;
use crate::wire::{Payload, Target};

/// The most that one upstream call carries, unless a single item is larger.
const PACK_BYTES: usize = 2 << 20;

/// About what an item takes in memory beside its own bytes: its place here, its part and its answer.
pub const ITEM_OVERHEAD: usize = 1024;

#[derive(Debug)]
pub struct SplitItem {
    pub index: u32,
    pub target: Target,
    pub body: Payload,
    pub records: Vec<RecordKey>,
    pub retries: Retries,
    /// Items of a batch that was halved are packed only with those of the same half.
    pub half: u32,
}

impl SplitItem {
    pub fn bytes(&self) -> usize {
        ITEM_OVERHEAD + self.target.as_str().len() + self.body.len() as usize
    }

    /// Empty if the body is on disk. Such an item goes alone.
    pub fn body_in_memory(&self) -> &[u8] {
        self.body.in_memory().map_or(&[], |bytes| bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// No item overtakes another.
    Strict,
    /// Items overtake those that wait for their record.
    ByRecord,
}

#[derive(Debug)]
pub struct Plan {
    order: Order,
    waiting: BTreeMap<u32, SplitItem>,
    /// Those of `waiting` that head all their lines.
    ready: BTreeSet<u32>,
    lines: HashMap<RecordKey, VecDeque<u32>>,
    broken: HashSet<RecordKey>,
    skipped: Vec<u32>,
    bytes: usize,
    halves: u32,
}

impl Plan {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            waiting: BTreeMap::new(),
            ready: BTreeSet::new(),
            lines: HashMap::new(),
            broken: HashSet::new(),
            skipped: Vec::new(),
            bytes: 0,
            halves: 0,
        }
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.bytes
    }

    /// Items must be added in their order.
    pub fn add(&mut self, item: SplitItem) {
        let index = item.index;
        for &record in &item.records {
            self.lines.entry(record).or_default().push_back(index);
        }
        self.hold(item);
        self.advance(vec![index]);
    }

    /// Notes an item that went wrong before this run.
    pub fn add_broken(&mut self, item: &SplitItem) {
        self.broken.extend(&item.records);
    }

    /// Up to `most` items that may travel in one call.
    pub fn take(&mut self, most: usize) -> Vec<SplitItem> {
        let mut pack: Vec<SplitItem> = Vec::new();
        let mut bytes = 0;
        while pack.len() < most
            && let Some(next) = self.next()
        {
            bytes += next.bytes();
            let is_on_disk = |item: &SplitItem| item.body.in_memory().is_none();
            if pack.first().is_some_and(|first| {
                first.half != next.half
                    || bytes > PACK_BYTES
                    || is_on_disk(first)
                    || is_on_disk(next)
            }) {
                break;
            }
            pack.extend(self.remove(next.index));
        }
        pack
    }

    fn next(&self) -> Option<&SplitItem> {
        let next = self.waiting.get(self.ready.first()?)?;
        let overtakes = self.waiting.keys().next() != Some(&next.index);
        (self.order == Order::ByRecord || !overtakes).then_some(next)
    }

    /// Returns a taken item that was not executed. It is still the head of its lines.
    pub fn put_back(&mut self, item: SplitItem) {
        self.ready.insert(item.index);
        self.hold(item);
    }

    /// Returns taken items that must not all travel together again.
    pub fn divide(&mut self, items: Vec<SplitItem>) {
        let middle = items.len() / 2;
        for (position, mut item) in items.into_iter().enumerate() {
            if position == 0 || position == middle {
                self.halves += 1;
            }
            item.half = self.halves;
            self.put_back(item);
        }
    }

    pub fn finish(&mut self, item: &SplitItem, succeeded: bool) {
        if !succeeded {
            self.add_broken(item);
        }
        let heads = self.leave_lines(item);
        self.advance(heads);
    }

    pub fn skipped(&self) -> usize {
        self.skipped.len()
    }

    /// The items skipped since the last call.
    pub fn take_skipped(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.skipped)
    }

    fn advance(&mut self, mut candidates: Vec<u32>) {
        while let Some(index) = candidates.pop() {
            let Some(SplitItem { records, .. }) = self.waiting.get(&index) else {
                continue;
            };
            let heads = |record| self.lines.get(record).and_then(VecDeque::front) == Some(&index);
            if !records.iter().all(heads) {
                continue;
            }
            if !records.iter().any(|record| self.broken.contains(record)) {
                self.ready.insert(index);
            } else if let Some(item) = self.remove(index) {
                self.add_broken(&item);
                self.skipped.push(index);
                candidates.extend(self.leave_lines(&item));
            }
        }
    }

    /// Returns the new heads of the lines that `item` headed.
    fn leave_lines(&mut self, item: &SplitItem) -> Vec<u32> {
        let mut heads = Vec::new();
        for record in &item.records {
            if let Some(line) = self.lines.get_mut(record) {
                line.pop_front();
                match line.front() {
                    Some(&head) => heads.push(head),
                    None => drop(self.lines.remove(record)),
                }
            }
        }
        heads
    }

    fn hold(&mut self, item: SplitItem) {
        self.bytes += item.bytes();
        self.waiting.insert(item.index, item);
    }

    fn remove(&mut self, index: u32) -> Option<SplitItem> {
        self.ready.remove(&index);
        let item = self.waiting.remove(&index)?;
        self.bytes -= item.bytes();
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn items(rng: &mut Rng) -> Vec<SplitItem> {
        let item = |index| SplitItem {
            index,
            target: Target::parse("/").unwrap(),
            body: Payload::default(),
            records: [rng.i64(0..6), rng.i64(6..30)].map(RecordKey)[..rng.usize(..3)].to_vec(),
            retries: Retries::default(),
            half: 0,
        };
        (0..40).map(item).collect()
    }

    #[test]
    fn an_item_goes_only_after_the_earlier_ones_of_its_records_and_each_ends_once() {
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let order = if rng.bool() {
                Order::Strict
            } else {
                Order::ByRecord
            };
            let mut unread = VecDeque::from(items(&mut rng));
            let records: Vec<_> = unread.iter().map(|item| item.records.clone()).collect();
            let before = |index: u32| {
                let (records, own) = (&records, &records[index as usize]);
                (0..index).filter(move |&i| records[i as usize].iter().any(|it| own.contains(it)))
            };
            let (mut plan, mut calls) = (Plan::new(order), Vec::<Vec<SplitItem>>::new());
            let mut succeeded = HashMap::new();
            for _ in 0..2000 {
                match rng.u8(..3) {
                    0 => unread
                        .pop_front()
                        .into_iter()
                        .for_each(|item| plan.add(item)),
                    1 if order == Order::ByRecord || calls.is_empty() => {
                        let pack = plan.take(rng.usize(1..8));
                        for SplitItem { index, .. } in &pack {
                            assert!(
                                before(*index).all(|i| succeeded.get(&i) == Some(&true)),
                                "{seed}"
                            );
                            let is_ahead = |i| {
                                succeeded.contains_key(&i) || pack.iter().any(|it| it.index == i)
                            };
                            assert!(
                                order == Order::ByRecord || (0..*index).all(is_ahead),
                                "{seed}"
                            );
                        }
                        calls.extend((!pack.is_empty()).then_some(pack));
                    }
                    _ if calls.is_empty() => {}
                    _ if rng.u8(..5) == 0 => plan.divide(calls.swap_remove(0)),
                    _ => {
                        for item in calls.swap_remove(rng.usize(..calls.len())) {
                            match rng.u8(..20) {
                                0..4 => plan.put_back(item),
                                luck => {
                                    plan.finish(&item, luck > 4);
                                    assert!(
                                        succeeded.insert(item.index, luck > 4).is_none(),
                                        "{seed}"
                                    );
                                }
                            }
                        }
                    }
                }
                for index in plan.take_skipped() {
                    assert!(
                        before(index).any(|i| succeeded.get(&i) == Some(&false)),
                        "{seed}"
                    );
                    assert!(succeeded.insert(index, false).is_none(), "{seed}");
                }
            }
            assert_eq!(
                (succeeded.len(), plan.waiting_bytes(), plan.lines.len()),
                (40, 0, 0),
                "{seed}"
            );
        }
    }
}
