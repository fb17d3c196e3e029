//! Reading the files that settings come from, and noticing when they change.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

const MAX_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("the file does not exist")]
    Missing,
    #[error("the file cannot be read: {0}")]
    Io(io::Error),
    #[error("the file is larger than 16 MiB")]
    TooLarge,
    #[error("the file is UTF-16, as Windows PowerShell writes by default; save it as UTF-8")]
    Utf16,
    #[error("line {line} of the file is not UTF-8 text; save it as UTF-8")]
    NotUtf8 { line: usize },
}

/// The files that a configuration was read from, with what each held at the time.
#[derive(Clone, Default)]
pub struct Sources(Vec<(PathBuf, Option<[u8; 32]>)>);

impl Sources {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path.as_path())
    }

    /// Whether any file now reads differently, has appeared or has gone. Blocks.
    ///
    /// Comparing content sees through swapped symlinks and coarse timestamps.
    pub fn changed(&self) -> bool {
        self.0
            .iter()
            .any(|(path, seen)| fingerprint(&read_text(path)) != *seen)
    }

    pub(super) fn read(&mut self, path: &Path) -> Result<String, Unreadable> {
        let text = read_text(path);
        // A pipe can be read only once.
        if path.is_file() || !path.exists() {
            self.0.push((path.into(), fingerprint(&text)));
        }
        text
    }
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.paths()).finish()
    }
}

fn fingerprint(text: &Result<String, Unreadable>) -> Option<[u8; 32]> {
    text.as_ref().ok().map(|text| Sha256::digest(text).into())
}

pub(super) fn read_text(path: &Path) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Unreadable::Missing,
            _ => Unreadable::Io(error),
        })?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    if let [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [_, 0, _, 0, ..] | [0, _, 0, _, ..] = bytes[..] {
        return Err(Unreadable::Utf16);
    }
    String::from_utf8(bytes).map_err(|error| Unreadable::NotUtf8 {
        line: line_at(error.as_bytes(), error.utf8_error().valid_up_to()),
    })
}

pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&b| b == b'\n').count()
}
