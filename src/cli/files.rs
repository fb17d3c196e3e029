//! Changes to files that a crash leaves either done or undone.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use serde::de::DeserializeOwned;
use tempfile::TempPath;

use crate::os;

pub fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let write = || {
        // One name for every draft, so that the next save clears up after a killed one.
        let draft = path.with_added_extension("new");
        let mut file = os::open_private(&draft)?;
        file.set_len(0)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        os::sync_folder_of(path)
    };
    write().with_context(|| format!("writing {}", path.display()))
}

pub fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    let mut from = TempPath::try_from_path(from)?;
    from.disable_cleanup(true);
    from.persist_noclobber(to)?;
    os::sync_folder_of(to)
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let content = unless_missing(fs::read(path))?;
    Ok(content.map(|it| serde_json::from_slice(&it)).transpose()?)
}

pub fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
