//! `dvgate backup`: a copy of a SQLite store that is safe to restore.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use tempfile::Builder;

use crate::config::{Config, StoreLocation};
use crate::{os, store};

/// Copy a SQLite store, also while the gateway runs
#[derive(clap::Args)]
pub struct Args {
    /// Where to write the copy; it must not exist yet
    file: PathBuf,
    /// The configuration file
    #[arg(long, short, value_name = "FILE", default_value = "dvgate.toml")]
    config: PathBuf,
}

pub async fn run(Args { file, config }: Args) -> anyhow::Result<ExitCode> {
    let StoreLocation::Sqlite(source) = Config::load_store(&config)? else {
        bail!(
            "the store is in PostgreSQL; back it up with pg_dump, as \"Backup\" in docs/operations.md describes"
        );
    };
    ensure!(
        source.exists(),
        "there is no store at {} yet",
        source.display()
    );
    ensure!(
        !file.exists(),
        "{} exists already; name a new file",
        file.display()
    );
    let write = async {
        // Only a copy that is whole, and marked as a copy, gets the name.
        let path = std::path::absolute(&file)?;
        let folder = path.parent().unwrap_or(&path);
        let draft = Builder::new()
            .prefix(".dvgate-backup-")
            .make_in(folder, os::create_private)?;
        store::back_up(&source, draft.path()).await?;
        draft.persist_noclobber(&path)?.sync_all()?;
        anyhow::Ok(os::sync_folder_of(&path)?)
    };
    write
        .await
        .with_context(|| format!("cannot copy {} to {}", source.display(), file.display()))?;
    println!(
        "Wrote {}. Later jobs and idempotency keys are not in it.\n\
         Once it is restored, every write that has not succeeded by now is `unknown`.",
        file.display()
    );
    Ok(ExitCode::SUCCESS)
}
