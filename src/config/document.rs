//! Typed access to the TOML tree, with errors that name a line and never quote a value.
//!
//! Serde's messages repeat the offending value, which may be a secret; hence no derive here.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use uuid::Uuid;

use super::sources::{Sources, Unreadable, line_at};

pub struct Mistake {
    pub line: usize,
    pub message: String,
}

pub struct Document<'a> {
    text: &'a str,
    folder: &'a Path,
    sources: RefCell<Sources>,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str, path: &'a Path, sources: Sources) -> Self {
        Self {
            text,
            folder: path.parent().unwrap_or(path),
            sources: sources.into(),
        }
    }

    /// Hands the top-level table, which may hold only `keys`, to `read`.
    pub fn read<T>(
        &self,
        keys: &[&str],
        read: impl FnOnce(&Table) -> Result<T, Mistake>,
    ) -> Result<T, Mistake> {
        let root = DeTable::parse(self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let rest = self.text.get(offset..).unwrap_or_default();
            let advice = if rest.starts_with(['\u{a0}', '“', '”', '‘', '’']) {
                "Retype the no-break space or curly quote that was pasted here"
            } else {
                "Text goes in \"quotes\", or in 'single quotes' if it holds a backslash"
            };
            self.fault(
                offset,
                format!("invalid TOML: {}. {advice}", error.message()),
            )
        })?;
        let root = Spanned::new(0..0, DeValue::Table(root.into_inner()));
        let root = Field {
            key: "the top level",
            value: &root,
            document: self,
        };
        read(&root.table(keys)?)
    }

    pub fn locate(&self, path: &str) -> PathBuf {
        self.folder.join(path)
    }

    pub fn read_file(&self, path: &Path) -> Result<String, Unreadable> {
        self.sources.borrow_mut().read(path)
    }

    pub fn into_sources(self) -> Sources {
        self.sources.into_inner()
    }

    fn fault(&self, offset: usize, message: impl Display) -> Mistake {
        Mistake {
            line: line_at(self.text.as_bytes(), offset),
            message: message.to_string(),
        }
    }
}

/// A table whose keys are all known.
pub struct Table<'a> {
    field: Field<'a>,
    entries: Vec<Field<'a>>,
}

impl<'a> Table<'a> {
    pub fn document(&self) -> &'a Document<'a> {
        self.field.document
    }

    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.entries.iter().find(|field| field.key == key)
    }

    /// `example` is a value to show if the key is missing.
    pub fn require(&self, key: &str, example: &str) -> Result<&Field<'a>, Mistake> {
        self.get(key).ok_or_else(|| {
            let table = self.field.key;
            self.fault(format!(
                "this {table} has no `{key}`; add {key} = {example}"
            ))
        })
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.get(key).map(read).transpose()
    }

    /// A switch that is off unless set.
    pub fn flag(&self, key: &str) -> Result<bool, Mistake> {
        self.get(key).map_or(Ok(false), |field| {
            let flag = field.value.get_ref().as_bool();
            flag.ok_or_else(|| field.must_be("true or false, without quotes"))
        })
    }

    /// The tables of `[[key]]`, each of which may hold only `keys`.
    pub fn tables(&self, key: &str, keys: &[&str]) -> Result<Vec<Self>, Mistake> {
        let items = self.get(key).map(Field::items).unwrap_or_default();
        items.iter().map(|item| item.table(keys)).collect()
    }

    pub fn require_new_name<'n>(
        &self,
        name: &str,
        mut taken: impl Iterator<Item = &'n Arc<str>>,
    ) -> Result<(), Mistake> {
        if taken.any(|taken| **taken == *name) {
            let kind = self.field.key;
            let message = format!("duplicate {kind} name {name:?}; give each {kind} its own");
            return Err(self.fault_at("name", message));
        }
        Ok(())
    }

    pub fn fault(&self, message: impl Display) -> Mistake {
        self.field.fault(message)
    }

    /// A fault on the line of `key`, or of the table if the key is absent.
    pub fn fault_at(&self, key: &str, message: impl Display) -> Mistake {
        self.get(key).unwrap_or(&self.field).fault(message)
    }
}

/// One value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
    document: &'a Document<'a>,
}

impl<'a> Field<'a> {
    pub fn document(&self) -> &'a Document<'a> {
        self.document
    }

    pub fn fault(&self, message: impl Display) -> Mistake {
        self.document.fault(self.value.span().start, message)
    }

    pub fn must_be(&self, what: impl Display) -> Mistake {
        self.fault(format!("`{}` must be {what}", self.key))
    }

    /// The entries of a table, whatever their keys; `None` for any other value.
    pub fn entries(&self) -> Option<Vec<Self>> {
        let entries = self.value.get_ref().as_table()?.iter();
        let field = |(key, value): (&'a Spanned<std::borrow::Cow<'a, str>>, _)| Self {
            key: key.get_ref(),
            value,
            document: self.document,
        };
        Some(entries.map(field).collect())
    }

    pub fn table(&self, keys: &[&str]) -> Result<Table<'a>, Mistake> {
        let known = || keys.join(", ");
        let entries = self
            .entries()
            .ok_or_else(|| self.must_be(format!("a table, with keys from: {}", known())))?;
        match entries.iter().find(|entry| !keys.contains(&entry.key)) {
            Some(entry) => Err(entry.fault(format!(
                "unknown key `{}`; {} takes: {}",
                entry.key,
                self.key,
                known()
            ))),
            None => Ok(Table {
                field: *self,
                entries,
            }),
        }
    }

    /// The items of a list. Any other value is a list of one.
    pub fn items(&self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(items) => items.iter().map(|value| Self { value, ..*self }).collect(),
            None => vec![*self],
        }
    }

    /// A string, less the spaces that get pasted along with it.
    pub fn string(&self) -> Option<&'a str> {
        self.value.get_ref().as_str().map(str::trim)
    }

    /// A TOML date as it is written, or a string.
    pub fn date_text(&self) -> Option<String> {
        let date = self.value.get_ref().as_datetime().map(ToString::to_string);
        date.or_else(|| self.string().map(Into::into))
    }

    pub fn text(&self) -> Result<&'a str, Mistake> {
        match self.string() {
            Some("") => Err(self.fault(format!("`{}` is empty; fill it in", self.key))),
            Some(text) => Ok(text),
            None => Err(self.must_be("text in quotes")),
        }
    }

    /// Text that is safe in a header, a metric's label and a log line.
    pub fn name(&self) -> Result<Arc<str>, Mistake> {
        let name = self.text()?;
        let fits = |c: char| match c {
            _ if c.is_ascii() => c.is_ascii_alphanumeric() || " -_.@".contains(c),
            // An accent may be a character of its own, and is then no letter.
            _ => !c.is_control() && !c.is_whitespace(),
        };
        if name.chars().count() > 100 || !name.chars().all(fits) {
            return Err(self.must_be("at most 100 letters, digits, spaces and - _ . @"));
        }
        Ok(name.into())
    }

    /// An id in Entra. A GUID takes the spelling that Entra gives it in tokens.
    pub fn id(&self) -> Result<Arc<str>, Mistake> {
        let text = self.text()?;
        let id = match Uuid::try_parse(text) {
            Ok(guid) if text.contains('-') => guid.to_string(),
            _ => text.to_owned(),
        };
        if !id
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            return Err(self.must_be("an id as Entra shows it on the application's Overview page"));
        }
        Ok(id.into())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let text = self.string().unwrap_or_default();
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(text));
        chosen.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = choices
                .iter()
                .map(|(name, _)| format!("{name:?}"))
                .collect();
            self.must_be(format!("one of {}", names.join(", ")))
        })
    }

    pub fn count(&self, max: u32) -> Result<u32, Mistake> {
        let integer = self.value.get_ref().as_integer();
        integer
            .and_then(|integer| u32::from_str_radix(integer.as_str(), integer.radix()).ok())
            .filter(|count| (1..=max).contains(count))
            .ok_or_else(|| self.must_be(format!("a whole number from 1 to {max}, without quotes")))
    }

    pub fn duration(&self, max: Duration) -> Result<Duration, Mistake> {
        match self.pause(max)? {
            short if short < Duration::from_millis(1) => Err(self.must_be("at least \"1ms\"")),
            duration => Ok(duration),
        }
    }

    /// A duration that may be zero.
    pub fn pause(&self, max: Duration) -> Result<Duration, Mistake> {
        match self.string().map(humantime::parse_duration) {
            Some(Ok(duration)) if duration <= max => Ok(duration),
            Some(Ok(_)) => Err(self.must_be(format!("at most \"{}d\"", max.as_secs() / 86_400))),
            _ => Err(self.must_be("a duration with its unit, such as \"90s\", \"5m\" or \"1d\"")),
        }
    }
}

pub(super) const DAY: Duration = Duration::from_hours(24);
