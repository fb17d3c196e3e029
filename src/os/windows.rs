//! On Windows.

use std::fs::{File, OpenOptions};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};
use tokio::sync::Notify;

use super::Stop;

/// What the service manager asks for.
pub static SERVICE_STOP: Notify = Notify::const_new();
pub static SERVICE_RELOAD: Notify = Notify::const_new();

/// Full control for the owner, the system and administrators, by ids that no language changes.
const OWNER_ONLY: [&str; 3] = ["*S-1-3-4:F", "*S-1-5-18:F", "*S-1-5-32-544:F"];

/// A file that exists keeps its rights, since an administrator may have added a service's account.
pub(super) fn private(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let is_new = !path.try_exists()?;
    let file = options.open(path)?;
    if is_new {
        let windows = env::var_os("SystemRoot").map_or(r"C:\Windows".into(), PathBuf::from);
        let restricted = Command::new(windows.join(r"System32\icacls.exe"))
            .arg(std::path::absolute(path)?)
            .args(["/inheritance:r", "/grant:r"])
            .args(OWNER_ONLY)
            .output()?;
        // As on a FAT drive, which knows no owners.
        if !restricted.status.success() {
            tracing::warn!(path = %path.display(), "cannot shut other users out of a file");
        }
    }
    Ok(file)
}

/// NTFS journals a rename, and a folder cannot be synced.
pub fn sync_folder_of(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Windows has none that matters.
pub fn open_file_limit(_: u64) -> io::Result<u64> {
    Ok(u64::MAX)
}

/// Ctrl-C, Ctrl-Break, a closed console and the service manager, which no longer end the process.
pub struct StopSignals(CtrlC, CtrlBreak, CtrlClose);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(ctrl_c()?, ctrl_break()?, ctrl_close()?))
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.0.recv() => Stop::Interrupt,
            _ = self.1.recv() => Stop::Terminate,
            _ = self.2.recv() => Stop::Terminate,
            () = SERVICE_STOP.notified() => Stop::Terminate,
        }
    }
}

/// `sc control NAME paramchange`.
pub struct ReloadSignals;

impl ReloadSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn next(&mut self) {
        SERVICE_RELOAD.notified().await;
    }
}
