//! File columns: uploads in one request or in chunks, and downloads by range.

use std::collections::hash_map::Entry;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::json;
use uuid::Uuid;

use super::path::Key;
use super::tables::{Fields, File, FileForm, Row, Upload};
use super::transaction::Transaction;
use crate::simulator::message::{Error, Reply, Request};

const CHUNK_SIZE: usize = 4 << 20;
const MAX_FILE_SIZE: usize = 128 << 20;

impl Transaction<'_> {
    pub(super) fn upload(
        &mut self,
        set: &str,
        key: &Key,
        column: &str,
        request: &Request,
    ) -> Result<Reply, Error> {
        let row = self.existing(set, key)?;
        if let Some(token) = request.parameter("sessiontoken") {
            return match self.receive_chunk(row.id, column, &token, request)? {
                Some(file) => self.store(set, row, column, file),
                None => Ok(Reply::empty(206)),
            };
        }
        let name = request.header("x-ms-file-name").map(Into::into);
        let name = name.or_else(|| request.parameter("x-ms-file-name"));
        let name = name
            .ok_or_else(|| Error::bad_request("x-ms-file-name is missing."))?
            .into_owned();
        if request.header("x-ms-transfer-mode") != Some("chunked") {
            let content = request.body.clone();
            return self.store(set, row, column, File { name, content });
        }

        let token = Uuid::new_v4().simple().to_string();
        let location = format!(
            "{}/{column}?sessiontoken={token}",
            self.session.link(set, row.id)
        );
        let upload = Upload {
            token,
            holder: self.session.user.id,
            name,
            received: Vec::new(),
        };
        self.tables
            .uploads
            .insert((row.id, column.to_owned()), upload);
        Ok(Reply::empty(200)
            .with("location", location)
            .with("accept-ranges", "bytes")
            .with("x-ms-chunk-size", CHUNK_SIZE))
    }

    /// Returns the file once its last chunk has come. A chunk may be sent again, but not skipped.
    fn receive_chunk(
        &mut self,
        id: Uuid,
        column: &str,
        token: &str,
        request: &Request,
    ) -> Result<Option<File>, Error> {
        let mut entry = match self.tables.uploads.entry((id, column.to_owned())) {
            Entry::Occupied(entry) if entry.get().token == token => entry,
            _ => return Err(Error::bad_request("The session token is not valid.")),
        };
        let upload = entry.get_mut();
        self.session.check_holder(upload.holder)?;
        let (range, total) = request
            .header("content-range")
            .and_then(content_range)
            .filter(|(range, total)| range.start <= upload.received.len() && range.end <= *total)
            .filter(|(range, _)| range.len() == request.body.len() && range.len() <= CHUNK_SIZE)
            .ok_or_else(|| Error::bad_request("Content-Range does not describe the next chunk."))?;
        check_size(total)?;
        upload.received.truncate(range.start);
        upload.received.extend_from_slice(&request.body);
        Ok((range.end == total)
            .then(|| entry.remove())
            .map(|upload| File {
                name: upload.name,
                content: upload.received.into(),
            }))
    }

    fn store(
        &mut self,
        set: &str,
        mut row: Row,
        column: &str,
        mut file: File,
    ) -> Result<Reply, Error> {
        check_size(file.content.len())?;
        if self.session.settings.discard_rows {
            file.content = Bytes::new();
        }
        let fields = Fields::from_iter([(format!("{column}_name"), file.name.clone().into())]);
        row.files.insert(column.to_owned(), file);
        self.save(set, row, fields)?;
        Ok(Reply::empty(204))
    }

    pub(super) fn download(
        &mut self,
        set: &str,
        key: &Key,
        column: &str,
        form: FileForm,
        request: &Request,
    ) -> Result<Reply, Error> {
        let row = self.existing(set, key)?;
        let no_file = || {
            Error::new(
                404,
                "0x80040217",
                format!("No file in the column '{column}'."),
            )
        };
        let file = row.files.get(column).ok_or_else(no_file)?;
        let size = file.content.len();
        let range = request.header("range").map(|range| {
            let range = requested_range(range, size);
            range.ok_or_else(|| Error::new(416, "", "The range is not within the file."))
        });
        let range = range.transpose()?;
        let status = if range.is_some() { 206 } else { 200 };
        let content = file.content.slice(range.clone().unwrap_or(0..size));

        let mut reply = match form {
            FileForm::Raw => Reply::new(status, "application/octet-stream", content),
            FileForm::Base64 => Reply::odata(status, &json!({ "value": STANDARD.encode(content) }))
                .with(
                    "location",
                    format_args!("{}/{column}", self.session.link(set, row.id)),
                ),
        };
        if let Some(Range { start, end }) = range {
            reply = reply.with(
                "content-range",
                format_args!("bytes {start}-{}/{size}", end - 1),
            );
        }
        Ok(reply
            .with(
                "content-disposition",
                format_args!("inline; filename={}", file.name),
            )
            .with("x-ms-file-name", &file.name)
            .with("x-ms-file-size", size)
            .with("mimetype", "application/octet-stream"))
    }
}

fn check_size(size: usize) -> Result<(), Error> {
    if size > MAX_FILE_SIZE {
        return Err(Error::new(
            400,
            "0x80044a02",
            "Attachment file size is too big.",
        ));
    }
    Ok(())
}

/// `bytes 0-9/100`
fn content_range(header: &str) -> Option<(Range<usize>, usize)> {
    let (range, total) = header.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    let end = last.parse::<usize>().ok()?.checked_add(1)?;
    Some((first.parse().ok()?..end, total.parse().ok()?))
}

/// `bytes=0-9` or `bytes=90-`
fn requested_range(header: &str, size: usize) -> Option<Range<usize>> {
    let (first, last) = header.strip_prefix("bytes=")?.split_once('-')?;
    let end = match last {
        "" => size,
        _ => last.parse::<usize>().ok()?.saturating_add(1).min(size),
    };
    Some(first.parse().ok()?..end).filter(|range| !range.is_empty())
}
