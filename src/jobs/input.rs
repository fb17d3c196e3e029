//! Writes a new job's body to the store, and takes its fingerprint on the way.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use super::context::Context;
use super::parsing;
use super::split::frames;
use crate::dataverse::{Links, RequestRewriter};
use crate::records::json::{SplitError, SplitOn};
use crate::store::Input;
use crate::wire::{Code, Payload, Problem, memory};

const FRAMES_A_WRITE: usize = 64 << 10;
/// The most that copying a body into the store holds at a time.
const COPY_BYTES: u64 = 768 << 10;

pub struct InputWriter {
    pub context: Arc<Context>,
    /// Without one, only the fingerprint is taken.
    pub input: Option<Input>,
    pub fingerprint: Option<Sha256>,
}

impl InputWriter {
    /// The ranges in `tracing` are stored, but may differ in a repeat.
    pub async fn whole(mut self, body: &Payload, tracing: &[Range<u64>]) -> Result<Self, Problem> {
        let _room = memory::for_work(body.len().min(COPY_BYTES) as usize).await;
        let mut copied = 0;
        for range in tracing {
            self.copy(body.slice(copied..range.start)).await?;
            let fingerprint = self.fingerprint.take();
            self.copy(body.slice(range.clone())).await?;
            (self.fingerprint, copied) = (fingerprint, range.end);
        }
        self.copy(body.slice(copied..u64::MAX)).await?;
        self.finish().await
    }

    async fn copy(&mut self, body: Payload) -> Result<(), Problem> {
        let mut chunks = body.chunks();
        while let Some(chunk) = chunks.try_next().await.map_err(unreadable)? {
            self.append(&chunk).await?;
        }
        Ok(())
    }

    /// Also returns the number of items. `links` are rewritten in each.
    pub async fn items(
        self,
        body: &Payload,
        on: SplitOn,
        links: Option<Links>,
    ) -> Result<(Self, u32), Problem> {
        let framer = Framer {
            writer: self,
            links,
            frames: Vec::new(),
        };
        let (
            count,
            Framer {
                mut writer, frames, ..
            },
        ) = parsing::each_item(body, on, framer, Framer::push)
            .await
            .map_err(unreadable)?;
        let count = count.map_err(|error| match error {
            SplitError::Input(error) if error.is_too_large() => Code::BodyTooLarge.because(error),
            SplitError::Input(error) => Code::BadRequest.because(error),
            SplitError::Io(error) => unreadable(error),
            SplitError::Stopped(problem) => problem,
        })?;
        writer.append(&frames).await?;
        Ok((writer.finish().await?, count as u32))
    }

    async fn append(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        self.fingerprint
            .iter_mut()
            .for_each(|hash| hash.update(bytes));
        match &mut self.input {
            Some(input) => input
                .append(bytes)
                .await
                .map_err(|error| self.context.refused(error)),
            None => Ok(()),
        }
    }

    async fn finish(mut self) -> Result<Self, Problem> {
        if let Some(input) = &mut self.input {
            input
                .finish()
                .await
                .map_err(|error| self.context.refused(error))?;
        }
        Ok(self)
    }
}

struct Framer {
    writer: InputWriter,
    links: Option<Links>,
    /// Not yet written.
    frames: Vec<u8>,
}

impl Framer {
    /// Blocks.
    fn push(&mut self, item: &[u8]) -> Result<(), Problem> {
        frames::append(&mut self.frames, item.len(), |frames| match &self.links {
            Some(links) => {
                let mut rewriter = RequestRewriter::json(links.clone());
                rewriter
                    .push(item, frames)
                    .and(rewriter.finish(frames))
                    .map(drop)
            }
            None => {
                frames.extend_from_slice(item);
                Ok(())
            }
        })
        .map_err(|error| Code::BadRequest.because(error))?;
        if self.frames.len() >= FRAMES_A_WRITE {
            Handle::current().block_on(self.writer.append(&std::mem::take(&mut self.frames)))?;
        }
        Ok(())
    }
}

fn unreadable(error: impl std::fmt::Display) -> Problem {
    tracing::warn!(%error, "cannot read a request's body back");
    Problem::store_unavailable()
}
