//! The input file: checked to its end, then read again in chunks.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::IgnoredAny;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::destination::Destination;
use super::mistake::Mistakes;
use super::reader::{Reader, Record};
use super::text::TextFile;
use super::totals;

/// A chunk ends once its items have this many bytes.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Input {
    pub text: TextFile,
    pub reader: Reader,
    pub count: u64,
    digest: Sha256,
}

/// Where the chunks of a run start and end, in records from the file's start.
pub struct Cuts {
    pub start: u64,
    pub end: u64,
    /// The end of a chunk that an earlier run has cut.
    pub first_end: Option<u64>,
    /// A chunk ends here too.
    pub also_at: u64,
    pub most: u64,
}

impl Input {
    pub fn check(
        text: TextFile,
        reader: Reader,
        destination: &Destination,
    ) -> anyhow::Result<Self> {
        let (mut digest, mut count, mut last) = (Sha256::new(), 0, None);
        let mut mistakes = Mistakes::default();
        let mut unseen: Vec<_> = destination.template.field_names().collect();
        let mut first_fields = None;
        reader.read(text.read()?, |found| {
            count += 1;
            let Ok(record) = found.map_err(|found| mistakes.add(found)) else {
                return Ok(());
            };
            // What a CSV file means also depends on its options and its table.
            digest.update(reader.sheet().map_or(record.original(), |_| &record.item));
            digest.update([0]);
            if !unseen.is_empty() {
                let fields: BTreeMap<String, Option<IgnoredAny>> =
                    serde_json::from_slice(&record.item).unwrap_or_default();
                unseen.retain(|name| fields.get(*name).is_none_or(Option::is_none));
                first_fields.get_or_insert_with(|| Vec::from_iter(fields.into_keys()));
            }
            last = Some(record);
            Ok(())
        })?;
        mistakes.refuse_any()?;
        if let (Some(name), Some(fields)) = (unseen.first(), first_fields) {
            let fields = reader.sheet().map_or(&fields, |sheet| &sheet.header.names);
            bail!(
                "the URL needs the field {name:?}, which no record has a value for; the first has {fields:?}"
            );
        }
        if let Some(last) = last.filter(|_| reader.sheet().is_some()) {
            ensure!(
                !totals::are_in(&last, &reader, &text)?,
                "row {} holds the totals of the rows above; remove it, or move it up if it is a record",
                last.row
            );
        }
        Ok(Self {
            text,
            reader,
            count,
            digest,
        })
    }

    /// Names these records sent by this `call`.
    pub fn fingerprint(&self, call: &[u8]) -> String {
        BASE64_STANDARD.encode(self.digest.clone().chain_update(call).finalize())
    }

    /// Reads ahead on another thread.
    pub fn chunks(self: Arc<Self>, cuts: Cuts) -> mpsc::Receiver<anyhow::Result<Vec<Record>>> {
        let (sender, receiver) = mpsc::channel(1);
        let runtime = Handle::current();
        std::thread::spawn(move || {
            let cut = self.cut(&cuts, |chunk| {
                // The next chunk waits until this one is taken, so memory holds only two.
                runtime.block_on(async {
                    sender.reserve().await?.send(Ok(chunk));
                    Ok(sender.reserve().await.map(drop)?)
                })
            });
            if let Err(error) = cut {
                // If the run has already stopped, nobody is left to tell.
                let _ = sender.blocking_send(Err(error
                    .context("the file changed, or became unreadable, while it was being sent")));
            }
        });
        receiver
    }

    fn cut(
        &self,
        cuts: &Cuts,
        mut each: impl FnMut(Vec<Record>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut chunk, mut bytes, mut position) = (Vec::new(), 0, 0);
        self.reader.read(self.text.read()?, |found| {
            position += 1;
            let (Ok(record), true) = (found, position <= self.count) else {
                bail!("record {position} is not the one that was checked");
            };
            if position <= cuts.start || position > cuts.end {
                return Ok(());
            }
            bytes += record.item.len();
            chunk.push(record);
            let is_full = chunk.len() as u64 == cuts.most || bytes >= CHUNK_BYTES;
            let ends_here = match cuts.first_end.filter(|&end| position <= end) {
                Some(end) => position == end,
                None => is_full || position == cuts.also_at || position == cuts.end,
            };
            if ends_here {
                bytes = 0;
                each(mem::take(&mut chunk))?;
            }
            Ok(())
        })?;
        ensure!(position == self.count, "it ends after {position} records");
        Ok(())
    }
}
