//! Rows in memory, with a journal for rolling back.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::ids::IdRank;
use super::path::{Key, id_column};

#[derive(Clone, Default)]
pub struct Row {
    pub id: Uuid,
    pub version: u64,
    pub fields: Fields,
    /// The sets and ids of related rows, by navigation property.
    pub links: BTreeMap<String, Vec<(String, Uuid)>>,
    pub files: BTreeMap<String, File>,
}

impl Row {
    pub fn new(set: &str, id: Uuid) -> Self {
        Self {
            id,
            fields: Fields::from_iter([(id_column(set), id.to_string().into())]),
            ..Self::default()
        }
    }

    pub fn field(&self, column: &str) -> &Value {
        self.fields.get(column).unwrap_or(&Value::Null)
    }

    pub fn etag(&self) -> String {
        format!("W/\"{}\"", self.version)
    }
}

#[derive(Default)]
pub struct Tables {
    tables: BTreeMap<String, Table>,
    journal: Vec<Undo>,
    /// Counts writes, to number versions and to place new rows after old ones.
    clock: u64,
    /// Unfinished uploads, by row and column.
    pub(super) uploads: HashMap<(Uuid, String), Upload>,
}

enum Undo {
    Restore(String, u64, Option<Row>),
    Uncount(String),
}

impl Tables {
    pub fn get(&self, set: &str, id: Uuid) -> Option<&Row> {
        let table = self.tables.get(set)?;
        table.rows.get(table.positions.get(&IdRank::of(id))?)
    }

    /// Rows with their positions, oldest first.
    pub fn scan(&self, set: &str, from: u64) -> impl Iterator<Item = (u64, &Row)> + use<'_> {
        let table = self.tables.get(set).into_iter();
        table.flat_map(move |table| {
            table
                .rows
                .range(from..)
                .map(|(&position, row)| (position, row))
        })
    }

    /// The rows from the `first` id to the `last`, in the database's order.
    pub(super) fn by_id(
        &self,
        set: &str,
        (first, last): (IdRank, IdRank),
    ) -> impl DoubleEndedIterator<Item = &Row> + use<'_> {
        let table = self.tables.get(set).filter(|_| first <= last);
        table.into_iter().flat_map(move |table| {
            let positions = table.positions.range(first..=last);
            positions.filter_map(|(_, position)| table.rows.get(position))
        })
    }

    /// That of the latest write.
    pub(super) fn version(&self) -> u64 {
        self.clock
    }

    pub(super) fn deleted_after(
        &self,
        set: &str,
        version: u64,
    ) -> impl Iterator<Item = (u64, Uuid)> + use<'_> {
        let deleted = self.tables.get(set).into_iter().flat_map(|it| &it.deleted);
        deleted.filter_map(move |(&id, &at)| (at > version).then_some((at, id)))
    }

    pub fn sizes(&self) -> BTreeMap<String, u64> {
        let size = |table: &Table| table.rows.len() as u64 + table.discarded;
        let tables = self.tables.iter();
        tables
            .map(|(set, table)| (set.clone(), size(table)))
            .collect()
    }

    /// Anything but an object makes a row with an id alone.
    pub fn seed(&mut self, set: &str, fields: Value) -> Uuid {
        let given = fields[id_column(set)]
            .as_str()
            .and_then(|id| id.parse().ok());
        let id = given.unwrap_or_else(Uuid::new_v4);
        let mut row = Row::new(set, id);
        if let Value::Object(fields) = fields {
            row.fields.extend(fields);
        }
        self.put(set, row);
        self.commit();
        id
    }

    /// Any columns serve as an alternate key: they are indexed when first used as one.
    pub(super) fn find(&mut self, set: &str, key: &Key) -> Option<&Row> {
        let values = match key {
            Key::Id(id) => return self.get(set, *id),
            Key::Alternate(values) => values,
        };
        let Table { rows, indexes, .. } = self.tables.get_mut(set)?;
        let columns = values.keys().cloned().collect();
        let index = indexes.entry(columns).or_insert_with_key(|columns| {
            let entry = |(&position, row)| (index_key_of(row, columns), position);
            rows.iter().map(entry).collect()
        });
        let wanted = index_key(values.values());
        let (_, position) = index
            .range((wanted.clone(), 0)..(wanted, u64::MAX))
            .next()?;
        rows.get(position)
    }

    pub(super) fn put(&mut self, set: &str, mut row: Row) {
        self.clock += 1;
        row.version = self.clock;
        let existing = self.table(set).positions.get(&IdRank::of(row.id)).copied();
        self.write(set, existing.unwrap_or(self.clock), Some(row));
    }

    pub(super) fn remove(&mut self, set: &str, id: Uuid) {
        if let Some(&position) = self.table(set).positions.get(&IdRank::of(id)) {
            self.write(set, position, None);
        }
    }

    /// Counts a new row that is not kept.
    pub(super) fn discard(&mut self, set: &str) {
        self.table(set).discarded += 1;
        self.journal.push(Undo::Uncount(set.to_owned()));
    }

    pub(super) fn savepoint(&self) -> usize {
        self.journal.len()
    }

    pub(super) fn roll_back(&mut self, savepoint: usize) {
        for undo in self.journal.split_off(savepoint).into_iter().rev() {
            match undo {
                Undo::Restore(set, position, row) => drop(self.table(&set).replace(position, row)),
                Undo::Uncount(set) => self.table(&set).discarded -= 1,
            }
        }
    }

    /// Returns how many writes now stand.
    pub(super) fn commit(&mut self) -> u64 {
        let writes = self.journal.len() as u64;
        for undo in self.journal.drain(..) {
            let Undo::Restore(set, position, before) = undo else {
                continue;
            };
            let table = self.tables.entry(set).or_default();
            match (table.rows.get(&position), before) {
                (Some(row), _) => drop(table.deleted.remove(&row.id)),
                (None, Some(row)) => {
                    self.clock += 1;
                    table.deleted.insert(row.id, self.clock);
                }
                (None, None) => {}
            }
        }
        writes
    }

    fn write(&mut self, set: &str, position: u64, row: Option<Row>) {
        let before = self.table(set).replace(position, row);
        self.journal
            .push(Undo::Restore(set.to_owned(), position, before));
    }

    fn table(&mut self, set: &str) -> &mut Table {
        self.tables.entry(set.to_owned()).or_default()
    }
}

#[derive(Default)]
struct Table {
    rows: BTreeMap<u64, Row>,
    positions: BTreeMap<IdRank, u64>,
    /// The version at which each row that is gone was deleted.
    deleted: HashMap<Uuid, u64>,
    /// Keys with the positions of their rows, by the key's columns.
    indexes: HashMap<Vec<String>, BTreeSet<(String, u64)>>,
    discarded: u64,
}

impl Table {
    fn replace(&mut self, position: u64, row: Option<Row>) -> Option<Row> {
        let before = self.rows.remove(&position);
        if let Some(before) = &before {
            self.positions.remove(&IdRank::of(before.id));
            for (columns, index) in &mut self.indexes {
                index.remove(&(index_key_of(before, columns), position));
            }
        }
        if let Some(row) = row {
            self.positions.insert(IdRank::of(row.id), position);
            for (columns, index) in &mut self.indexes {
                index.insert((index_key_of(&row, columns), position));
            }
            self.rows.insert(position, row);
        }
        before
    }
}

fn index_key_of(row: &Row, columns: &[String]) -> String {
    index_key(columns.iter().map(|column| row.field(column)))
}

/// The database compares text without regard to case.
pub fn index_key<'a>(values: impl Iterator<Item = &'a Value>) -> String {
    values
        .cloned()
        .collect::<Value>()
        .to_string()
        .to_lowercase()
}

pub(super) type Fields = Map<String, Value>;

#[derive(Clone)]
pub struct File {
    pub(super) name: String,
    pub content: Bytes,
}

pub struct Upload {
    pub(super) token: String,
    pub(super) holder: Uuid,
    pub(super) name: String,
    pub(super) received: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum FileForm {
    Raw,
    /// In the `value` of a JSON object, as when the path lacks `$value`.
    Base64,
}
