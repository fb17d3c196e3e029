//! Turns a split's stored items into calls, leaving out what an earlier run has ended.

use std::collections::VecDeque;

use super::frames::Frames;
use super::plan::SplitItem;
use super::shape::Shape;
use crate::jobs::run::handle::Run;
use crate::store::{ItemState, StoredBody};
use crate::wire::{Payload, Problem, TempError, memory};

/// The states of so many items are read at a time.
const WINDOW: u32 = 4096;

pub enum Next {
    Item(SplitItem),
    /// Its URL cannot be filled, so it fails unsent.
    Unfit(u32, Problem),
    /// Ended before this run without succeeding.
    Broken(SplitItem),
    End,
}

pub struct Source {
    frames: Frames,
    shape: Shape,
    index: u32,
    /// The items from `index` up to `known_until` that have ended.
    ended: VecDeque<(u32, ItemState)>,
    known_until: u32,
}

impl Source {
    pub fn new(run: &Run, input: StoredBody, shape: Shape) -> Self {
        let counts = run.counts();
        Self {
            frames: Frames::new(input),
            shape,
            index: 0,
            ended: VecDeque::new(),
            known_until: if counts.pending == counts.total {
                u32::MAX
            } else {
                0
            },
        }
    }

    async fn shaped(&self, index: u32, item: Payload) -> Result<SplitItem, Problem> {
        if let Some(json) = item.in_memory() {
            return self.shape.item(index, item.clone(), json);
        }
        let _turn = memory::for_large_item().await;
        let json = item
            .start(item.len() as usize)
            .await
            .map_err(TempError::from)?;
        self.shape.item(index, item, &json)
    }

    /// Returns nothing if the run stopped first.
    pub async fn next(&mut self, run: &Run) -> Option<Next> {
        loop {
            let index = self.index;
            if index == self.known_until {
                self.known_until += WINDOW;
                let window = index..self.known_until;
                let states = run.read(|| run.store().item_states(&run.job, window.clone()));
                self.ended = states.await?.into();
            }
            let Some(item) = self.frames.next(run).await? else {
                return Some(Next::End);
            };
            self.index += 1;
            let ended = self.ended.pop_front_if(|(ended, _)| *ended == index);
            if matches!(ended, Some((_, ItemState::Succeeded))) {
                continue;
            }
            match (self.shaped(index, item).await, ended) {
                (Ok(item), None) => return Some(Next::Item(item)),
                (Err(problem), None) => return Some(Next::Unfit(index, problem)),
                (Ok(item), Some(_)) => return Some(Next::Broken(item)),
                (Err(_), Some(_)) => {}
            }
        }
    }
}
