//! What differs between Unix and Windows: signals, private files, syncing a folder, open files.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fs::File;
use std::io;
use std::path::Path;

pub use self::system::*;

/// What a shell expects of a command that was interrupted.
pub const INTERRUPTED: u8 = 130;

/// Why the process is to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Ctrl-C.
    Interrupt,
    /// A supervisor asks.
    Terminate,
}

/// Opens a file to read and write, creating it if need be. Other users are shut out of it.
pub fn open_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    private(
        options.read(true).write(true).create(true).truncate(false),
        path,
    )
}

/// The same for a file that must not exist yet.
pub fn create_private(path: &Path) -> io::Result<File> {
    private(File::options().write(true).create_new(true), path)
}
