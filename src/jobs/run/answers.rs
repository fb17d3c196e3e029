//! Keeps the answers to a job's items, within the memory budget and the room in the store.

use std::time::Duration;

use tracing::error;

use super::handle::Run;
use super::retries::Retries;
use crate::jobs::admission::Refusal;
use crate::jobs::stored;
use crate::pack::{BufferedAnswer, Outcome};
use crate::store::{INLINE_BYTES, Item, ItemState, Step};
use crate::wire::{Code, memory};

/// A body up to this size was paid for when its job was accepted.
const PREPAID_BODY: u64 = 256;
/// The most that copying an answer into chunks holds at a time.
const COPY_BYTES: usize = 1 << 20;

/// An item's index, its new state, and its answer if it has ended.
pub type Conclusion = (u32, ItemState, Option<BufferedAnswer>);

impl Run {
    /// Records what came of items that were started, or were not.
    pub async fn conclude(&self, were_started: bool, mut items: Vec<Conclusion>) {
        let sizes = |items: &[Conclusion]| -> Vec<u64> {
            items
                .iter()
                .filter_map(|(.., answer)| Some(answer.as_ref()?.body.len()))
                .collect()
        };
        let unpaid: u64 = sizes(&items)
            .into_iter()
            .filter(|&size| size > PREPAID_BODY)
            .sum();
        let admitted = match unpaid {
            0 => None,
            _ => Some(
                self.context
                    .admission
                    .admit_answers(&self.job.caller.as_str().into(), unpaid)
                    .await,
            ),
        };
        if let Some(Err(refusal)) = &admitted {
            items
                .iter_mut()
                .for_each(|item| self.drop_body(item, *refusal));
        }
        let (inline, chunked): (Vec<_>, Vec<_>) = sizes(&items)
            .into_iter()
            .partition(|&size| size <= INLINE_BYTES as u64);
        // The database's driver copies each row once more.
        let in_memory = 2 * inline.iter().sum::<u64>() as usize + chunked.len().min(1) * COPY_BYTES;
        let _room = memory::for_work(in_memory).await;

        let mut rows = Vec::with_capacity(items.len());
        for (index, state, answer) in items {
            rows.push(match answer {
                Some(answer) => self.ended(index, state, &answer).await,
                None => Item::unanswered(index, state),
            });
        }
        if were_started {
            self.record(Step::Sent(rows.into())).await;
        } else if rows.iter().any(|it| it.state != ItemState::Pending) {
            self.record(Step::Unsent(rows.into())).await;
        } else {
            self.save_last_error().await;
        }
    }

    /// How an item ends, or the pause before it is sent again.
    pub async fn settle(
        &self,
        retries: &mut Retries,
        outcome: Outcome,
    ) -> Result<(ItemState, BufferedAnswer), Duration> {
        if let Outcome::Later(_, answer) = &outcome {
            self.last_error.set_answer(answer).await;
        }
        retries.settle(outcome)
    }

    /// A read fails, so that a retry fetches it again. A write keeps its state.
    fn drop_body(&self, (_, state, answer): &mut Conclusion, refusal: Refusal) {
        let Some(large) = answer.take_if(|it| it.body.len() > PREPAID_BODY) else {
            return;
        };
        *answer = Some(if self.only_reads() {
            *state = ItemState::Failed;
            Code::StoreUnavailable
                .because(format_args!("the answer could not be kept: {refusal}"))
                .into()
        } else {
            large.without_body()
        });
    }

    /// The item with its answer in the store.
    pub async fn ended(&self, index: u32, state: ItemState, answer: &BufferedAnswer) -> Item {
        if state != ItemState::Succeeded {
            self.last_error.set_answer(answer).await;
        }
        let kept = stored::keep(answer, self.store(), self.claim, index).await;
        let answer =
            kept.inspect_err(|error| error!(job = %self.job.id, %error, "an answer is lost"));
        Item {
            index,
            state,
            answer: answer.ok(),
        }
    }
}
