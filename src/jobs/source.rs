//! Turns a split's stored items into pieces to send, leaving out what an earlier run has ended.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::Method;

use super::backoff::Backoff;
use super::frames::Frames;
use super::plan::SplitItem;
use super::request::Request;
use super::run::Run;
use crate::config::{PoolConfig, PoolKind};
use crate::dataverse::bulk;
use crate::records::key;
use crate::records::template::{Template, UnclosedField, UrlDialect};
use crate::store::{ItemState, StoredBody};
use crate::wire::{Code, Problem, Target};

/// The states of so many items are read at a time.
const WINDOW: u32 = 4096;

pub enum Next {
    SplitItem(SplitItem),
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
        let counts = run.job.counts();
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
            match (self.shape.piece(index, item), ended) {
                (Ok(piece), None) => return Some(Next::SplitItem(piece)),
                (Err(problem), None) => return Some(Next::Unfit(index, problem)),
                (Ok(piece), Some(_)) => return Some(Next::Broken(piece)),
                (Err(_), Some(_)) => {}
            }
        }
    }
}

/// How an item becomes a call.
pub struct Shape {
    pool: Arc<PoolConfig>,
    template: Template,
    pub bulk: bool,
    has_body: bool,
    dialect: UrlDialect,
    method: Method,
}

impl Shape {
    pub fn new(request: &Request, pool: Arc<PoolConfig>) -> Result<Self, UnclosedField> {
        let dataverse = pool.kind == PoolKind::Dataverse;
        let dialect = if dataverse {
            UrlDialect::OData
        } else {
            UrlDialect::Plain
        };
        Ok(Self {
            template: Template::parse(&request.target, dialect)?,
            bulk: dataverse
                && request.method == Method::POST
                && bulk::Message::of(&request.target).is_some(),
            has_body: match request.method {
                Method::GET | Method::HEAD => false,
                Method::DELETE => !dataverse,
                _ => true,
            },
            dialect,
            method: request.method.clone(),
            pool,
        })
    }

    pub fn has_fields(&self) -> bool {
        self.template.has_fields()
    }

    fn piece(&self, index: u32, item: Bytes) -> Result<SplitItem, Problem> {
        let target = self
            .template
            .fill(&item)
            .map_err(|error| Code::BadRequest.because(error))?;
        Ok(SplitItem {
            index,
            records: key::of_item(self.dialect, &self.method, &self.template, &target, &item),
            target: Target::parse(&target, &self.pool)
                .map_err(|error| Code::BadRequest.because(error))?,
            body: if self.has_body { item } else { Bytes::new() },
            backoff: Backoff::default(),
            share: 0,
        })
    }
}
