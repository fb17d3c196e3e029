//! Turns a row of a CSV file into the JSON that the service takes.

use std::io::{self, Read};

use percent_encoding::percent_encode_byte;

use super::mistake::Mistake;
use crate::records::csv::{Cell, Header, Kind, Notation, Row, Rows, SheetError, ShownMarks};

const LONGEST_SHOWN: usize = 60;

/// A column of the file.
#[derive(Clone)]
pub struct Column {
    pub index: usize,
    /// What the service calls it.
    pub name: String,
    pub kind: Kind,
}

/// A property whose value names a record.
pub struct Link {
    pub property: String,
    /// Links that fill the same column of the table exclude each other.
    pub fills: String,
    pub set: String,
    /// An alternate key's columns, or the id's, which has no name.
    pub key: Vec<Column>,
}

pub struct Sheet {
    pub header: Header,
    pub values: Vec<Column>,
    pub links: Vec<Link>,
    /// How a row of a bulk message names itself, unless it has its id.
    pub own_key: Option<Link>,
    pub id_index: Option<usize>,
    pub notation: Notation,
    /// The text of a cell that clears its column.
    pub null: Option<String>,
}

enum Content<T> {
    Empty,
    Null,
    Value(T),
}

impl Sheet {
    pub fn item(&self, row: &Row) -> Result<Vec<u8>, Vec<Mistake>> {
        self.header.check(row).map_err(|error| {
            let (row, message) = (row.number, error.to_string());
            vec![Mistake {
                row,
                column: None,
                message,
            }]
        })?;
        let (mut item, mut mistakes) = (Object::default(), Vec::new());
        for column in &self.values {
            match self.cell(row, column) {
                Ok(content) => item.add(&column.name, content),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        mistakes.extend(self.add_links(row, &mut item).err());
        if mistakes.is_empty() {
            Ok(item.finish())
        } else {
            Err(mistakes)
        }
    }

    fn add_links(&self, row: &Row, item: &mut Object) -> Result<(), Mistake> {
        let has_id = |index| !self.header.cell(row, index).trim().is_empty();
        let own_key = self
            .own_key
            .iter()
            .filter(|_| !self.id_index.is_some_and(has_id));
        let mut chosen: Vec<(&Link, Content<Cell>)> = Vec::new();
        for link in self.links.iter().chain(own_key) {
            let rival = chosen
                .iter_mut()
                .find(|(other, _)| other.fills == link.fills);
            match (self.address(row, link)?, rival) {
                (Content::Empty, _) | (Content::Null, Some(_)) => {}
                (content, None) => chosen.push((link, content)),
                (content, Some(rival @ (_, Content::Null))) => *rival = (link, content),
                (_, Some(_)) => {
                    let message =
                        format!("another cell sets {} too; empty one of them", link.fills);
                    return Err(self.mistake(row, &link.key[0], message));
                }
            }
        }
        for (link, content) in chosen {
            item.add(&link.property, content);
        }
        Ok(())
    }

    /// Such as `accounts(accountnumber='A-1')`.
    fn address(&self, row: &Row, link: &Link) -> Result<Content<Cell<'static>>, Mistake> {
        let (mut parts, mut without_value, mut nothing) = (Vec::new(), None, Content::Empty);
        for column in &link.key {
            let literal = match self.cell(row, column)? {
                Content::Value(Cell::Text(text)) => quoted(&text),
                Content::Value(Cell::Formatted(text) | Cell::Literal(text)) => text,
                content => {
                    without_value = Some(column);
                    if matches!(content, Content::Null) {
                        nothing = Content::Null;
                    }
                    continue;
                }
            };
            parts.push(match &*column.name {
                "" => literal,
                name => format!("{name}={literal}"),
            });
        }
        match without_value {
            None => {
                // The service's samples start a lookup with a slash, and a row's own address without.
                let slash = if link.property.starts_with('@') {
                    ""
                } else {
                    "/"
                };
                let address = format!("{slash}{}({})", link.set, parts.join(","));
                Ok(Content::Value(Cell::Formatted(address)))
            }
            Some(_) if parts.is_empty() => Ok(nothing),
            Some(column) => {
                let message = "the other parts of this key have values; fill in this one too";
                Err(self.mistake(row, column, message.to_owned()))
            }
        }
    }

    fn cell<'a>(&self, row: &Row<'a>, column: &Column) -> Result<Content<Cell<'a>>, Mistake> {
        let text = self.header.cell(row, column.index);
        match text.trim() {
            bare if self.null.as_deref() == Some(bare) => Ok(Content::Null),
            "" => Ok(Content::Empty),
            bare => {
                let cell = column.kind.read(text, &self.notation);
                cell.map(Content::Value).map_err(|error| {
                    let shown: String = bare.chars().take(LONGEST_SHOWN).collect();
                    let message = match bare {
                        "NULL" => "to let NULL clear its column, add --null NULL".to_owned(),
                        _ => format!("{shown:?} {error}"),
                    };
                    self.mistake(row, column, message)
                })
            }
        }
    }

    fn mistake(&self, row: &Row, column: &Column, message: String) -> Mistake {
        Mistake {
            row: row.number,
            column: Some(self.header.names[column.index].clone()),
            message,
        }
    }

    /// The decimal marks in this sheet's columns of numbers, in a file that has them by name.
    pub fn shown_marks<R: Read>(
        &self,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<ShownMarks, SheetError> {
        let keys = self.links.iter().flat_map(|link| &link.key);
        let numbers = self
            .values
            .iter()
            .chain(keys)
            .filter(|it| it.kind.is_number());
        let numbers: Vec<_> = numbers.map(|it| &self.header.names[it.index]).collect();
        let mut marks = ShownMarks::default();
        if numbers.is_empty() {
            return Ok(marks);
        }
        let header = Header::find(&open, |name| self.header.names.iter().any(|it| it == name))?;
        let holds_numbers: Vec<_> = header
            .names
            .iter()
            .map(|it| numbers.contains(&it))
            .collect();
        let mut rows = Rows::new(open()?, header.delimiter);
        while let Some(row) = rows.read()? {
            if header.is_record(&row) {
                let cells = row.cells.iter().zip(&holds_numbers).filter(|(_, is)| **is);
                cells.for_each(|(cell, _)| marks.note(cell));
            }
        }
        Ok(marks)
    }
}

/// An OData string, in which nothing ends the path that it stands in.
fn quoted(text: &str) -> String {
    let mut literal = String::from("'");
    for letter in text.chars() {
        match letter {
            '\'' => literal.push_str("''"),
            '%' | '/' | '\\' | '?' | '#' | '\0'..' ' => {
                literal.push_str(percent_encode_byte(letter as u8))
            }
            _ => literal.push(letter),
        }
    }
    literal + "'"
}

/// Written by hand, so that a number keeps its digits.
#[derive(Default)]
struct Object(Vec<u8>);

impl Object {
    fn add(&mut self, name: &str, content: Content<Cell>) {
        let cell = match content {
            Content::Empty => return,
            Content::Null => Cell::Literal("null".to_owned()),
            Content::Value(cell) => cell,
        };
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        self.add_string(name);
        self.0.push(b':');
        match cell {
            Cell::Text(text) => self.add_string(&text),
            Cell::Formatted(text) => self.add_string(&text),
            Cell::Literal(json) => self.0.extend(json.as_bytes()),
        }
    }

    fn add_string(&mut self, text: &str) {
        serde_json::to_writer(&mut self.0, text).expect("writing to memory cannot fail");
    }

    fn finish(mut self) -> Vec<u8> {
        self.0
            .extend(if self.0.is_empty() { &b"{}"[..] } else { b"}" });
        self.0
    }
}
