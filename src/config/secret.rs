//! Secrets, and the three ways to write one.

use std::env;
use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::document::{Field, Mistake};
use super::sources::{Unreadable, read_text};

/// Text that shows in no `Debug` output and is wiped when dropped.
#[derive(Debug, Clone)]
pub struct Secret(SecretString);

impl Secret {
    /// Leaves out what editors and clipboards add: a byte-order mark, spaces and line ends.
    pub fn new(text: &str) -> Self {
        Self(text.trim_start_matches('\u{feff}').trim().into())
    }

    /// Blocks.
    pub fn read(path: &Path) -> Result<Self, Unreadable> {
        read_text(path).map(|text| Self::new(&text))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose()
            .as_bytes()
            .ct_eq(other.expose().as_bytes())
            .into()
    }
}

impl Eq for Secret {}

impl Field<'_> {
    /// A secret of one line.
    pub(super) fn secret(&self) -> Result<Secret, Mistake> {
        let secret = self
            .string()
            .map_or_else(|| self.elsewhere(), |text| Ok(Secret::new(text)))?;
        let flaw = match secret.expose() {
            "" => "is empty; fill it in",
            text if text.contains(char::is_control) => {
                "holds a line break or a control character; keep only the value itself"
            }
            _ => return Ok(secret),
        };
        Err(self.fault(format!("`{}` {flaw}", self.key)))
    }

    /// PEM text: written like a secret, but a plain string is a path unless it is itself PEM.
    pub(super) fn pem(&self) -> Result<Secret, Mistake> {
        let pem = match self.string() {
            Some(text) if text.contains("-----BEGIN") => Secret::new(text),
            Some(_) => self.file()?,
            None => self.elsewhere()?,
        };
        let lines: Vec<_> = pem.expose().lines().map(str::trim).collect();
        Ok(Secret::new(&lines.join("\n")))
    }

    /// A path, or the variable that holds one.
    pub(super) fn path(&self) -> Result<PathBuf, Mistake> {
        let path = match (self.string(), self.entries().as_deref()) {
            (Some(_), _) => Secret::new(self.text()?),
            (_, Some(entries)) if entries.iter().any(|it| it.key == "env") => self.elsewhere()?,
            _ => return Err(self.must_be("a path in quotes, or { env = \"NAME\" }")),
        };
        Ok(self.document().locate(path.expose()))
    }

    fn elsewhere(&self) -> Result<Secret, Mistake> {
        match self.entries().as_deref() {
            Some([place]) if place.key == "env" => place.variable(),
            Some([default, place] | [place, default])
                if (place.key, default.key) == ("env", "default") =>
            {
                place
                    .variable()
                    .or_else(|_| default.text().map(Secret::new))
            }
            Some([place]) if place.key == "file" => place.file(),
            _ => Err(self.must_be("text in quotes, { env = \"NAME\" } or { file = \"path\" }")),
        }
    }

    fn variable(&self) -> Result<Secret, Mistake> {
        let name = self.text()?;
        let value = env::var(name).map(|value| Secret::new(&value));
        value
            .ok()
            .filter(|value| !value.expose().is_empty())
            .ok_or_else(|| {
                // Anything unlike a variable's name may be the secret itself, in the wrong place.
                let conventional = |c| matches!(c, 'A'..='Z' | '0'..='9' | '_');
                let shown = if name.chars().all(conventional) {
                    name
                } else {
                    "named here"
                };
                self.fault(format!(
                    "the environment variable {shown} is not set; export it before starting dvgate"
                ))
            })
    }

    fn file(&self) -> Result<Secret, Mistake> {
        let path = self.document().locate(self.text()?);
        let text = self.document().read_file(&path);
        text.map(|text| Secret::new(&text))
            .map_err(|cause| self.fault(format!("{}: {cause}", path.display())))
    }
}
