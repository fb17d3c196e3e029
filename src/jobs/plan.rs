//! Which items of a split may go next, and together. No I/O.
//!
//! Items that name the same record form a line. Only the head of a line may be sent, and one that
//! does not succeed takes the rest of its line with it, so that old data never lands on new.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use bytes::Bytes;

use super::backoff::Backoff;
use crate::records::key::RecordKey;
use crate::wire::Target;

/// The most that one upstream call carries, unless a single item is larger.
const PACK_BYTES: usize = 2 << 20;

/// About what an item takes in memory beside its own bytes: its place here, its part and its answer.
pub const ITEM_OVERHEAD: usize = 1024;

#[derive(Debug)]
pub struct SplitItem {
    pub index: u32,
    pub target: Target,
    pub body: Bytes,
    pub records: Vec<RecordKey>,
    pub backoff: Backoff,
    /// Pieces travel together only within one share of a pack that was divided.
    pub share: u32,
}

impl SplitItem {
    pub fn bytes(&self) -> usize {
        ITEM_OVERHEAD + self.target.as_str().len() + self.body.len()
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
    shares: u32,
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
            shares: 0,
        }
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.bytes
    }

    /// Items must be added in their order.
    pub fn add(&mut self, piece: SplitItem) {
        let index = piece.index;
        for &record in &piece.records {
            self.lines.entry(record).or_default().push_back(index);
        }
        self.hold(piece);
        self.advance(vec![index]);
    }

    /// Notes an item that went wrong before this run.
    pub fn add_broken(&mut self, piece: &SplitItem) {
        self.broken.extend(&piece.records);
    }

    /// Up to `most` items that may travel in one call.
    pub fn take(&mut self, most: usize) -> Vec<SplitItem> {
        let mut pack: Vec<SplitItem> = Vec::new();
        let mut bytes = 0;
        while pack.len() < most
            && let Some(next) = self.next()
        {
            bytes += next.bytes();
            if pack
                .first()
                .is_some_and(|first| first.share != next.share || bytes > PACK_BYTES)
            {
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
    pub fn put_back(&mut self, piece: SplitItem) {
        self.ready.insert(piece.index);
        self.hold(piece);
    }

    /// Returns taken items that must not all travel together again.
    pub fn divide(&mut self, pieces: Vec<SplitItem>) {
        let half = pieces.len() / 2;
        for (position, mut piece) in pieces.into_iter().enumerate() {
            if position == 0 || position == half {
                self.shares += 1;
            }
            piece.share = self.shares;
            self.put_back(piece);
        }
    }

    pub fn finish(&mut self, piece: &SplitItem, succeeded: bool) {
        if !succeeded {
            self.add_broken(piece);
        }
        let heads = self.leave_lines(piece);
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
            } else if let Some(piece) = self.remove(index) {
                self.add_broken(&piece);
                self.skipped.push(index);
                candidates.extend(self.leave_lines(&piece));
            }
        }
    }

    /// Returns the new heads of the lines that `piece` headed.
    fn leave_lines(&mut self, piece: &SplitItem) -> Vec<u32> {
        let mut heads = Vec::new();
        for record in &piece.records {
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

    fn hold(&mut self, piece: SplitItem) {
        self.bytes += piece.bytes();
        self.waiting.insert(piece.index, piece);
    }

    fn remove(&mut self, index: u32) -> Option<SplitItem> {
        self.ready.remove(&index);
        let piece = self.waiting.remove(&index)?;
        self.bytes -= piece.bytes();
        Some(piece)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::config::Config;

    fn pieces(rng: &mut Rng) -> Vec<SplitItem> {
        let text = "[[pool]]\nname = 'p'\nkind = 'http'\nurl = 'http://localhost'\n\
                    [[caller]]\nname = 'c'\nkey = '0123456789abcdef0123456789abcdef'";
        let config = Config::parse(text, "dvgate.toml").unwrap();
        let piece = |index| SplitItem {
            index,
            target: Target::parse("/", &config.pools[0]).unwrap(),
            body: Bytes::new(),
            records: [rng.i64(0..6), rng.i64(6..30)].map(RecordKey)[..rng.usize(..3)].to_vec(),
            backoff: Backoff::default(),
            share: 0,
        };
        (0..40).map(piece).collect()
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
            let mut unread = VecDeque::from(pieces(&mut rng));
            let records: Vec<_> = unread.iter().map(|piece| piece.records.clone()).collect();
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
                        .for_each(|piece| plan.add(piece)),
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
                        for piece in calls.swap_remove(rng.usize(..calls.len())) {
                            match rng.u8(..20) {
                                0..4 => plan.put_back(piece),
                                luck => {
                                    plan.finish(&piece, luck > 4);
                                    assert!(
                                        succeeded.insert(piece.index, luck > 4).is_none(),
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
