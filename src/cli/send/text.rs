//! A file's text in UTF-8, as often as it is needed.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub struct TextFile {
    pub path: PathBuf,
    pub file: File,
    /// For a file without a byte-order mark. `None` is UTF-8, whose faults are left to be found.
    pub encoding: Option<&'static Encoding>,
}

impl TextFile {
    pub fn open(path: &Path, encoding: Option<&'static Encoding>) -> anyhow::Result<Self> {
        ensure!(
            path.metadata()?.is_file(),
            "this is not a regular file, and it has to be read twice"
        );
        Ok(Self {
            path: path.to_owned(),
            file: File::open(path)?,
            encoding: encoding.filter(|&encoding| encoding != UTF_8),
        })
    }

    /// From the start. Readers share one position, so each must end before the next begins.
    pub fn read(&self) -> io::Result<impl Read> {
        (&self.file).rewind()?;
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(self.encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(&self.file))
    }

    pub fn extension(&self) -> String {
        let extension = self.path.extension().unwrap_or_default();
        extension.to_string_lossy().to_lowercase()
    }
}
