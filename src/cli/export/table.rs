//! Turns JSON Lines into CSV for a spreadsheet.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};

use anyhow::Context;

use super::row::{Row, Text};
use crate::records::csv::{BYTE_ORDER_MARK, as_text};

/// Rows can differ in their columns, so the lines are read twice. The `selected` columns come first.
pub fn write(lines: &File, selected: &[String], mut out: impl Write) -> anyhow::Result<()> {
    let names = column_names(lines, selected)?;
    let places: HashMap<&str, usize> = names.iter().map(String::as_str).zip(0..).collect();
    out.write_all(BYTE_ORDER_MARK)?;
    if names.is_empty() {
        return Ok(());
    }
    let mut table = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .from_writer(out);
    table.write_record(names.iter().map(|name| as_text(name).into_owned()))?;
    let mut cells = vec![String::new(); names.len()];
    for_each_line(lines, |row| {
        cells.iter_mut().for_each(String::clear);
        for_each_field(row, "", &mut |name, json| {
            if let Some(&place) = places.get(name) {
                push_cell(&mut cells[place], json);
            }
        })?;
        Ok(table.write_record(&cells)?)
    })?;
    Ok(table.flush()?)
}

fn column_names(lines: &File, selected: &[String]) -> anyhow::Result<Vec<String>> {
    let mut places = HashMap::new();
    let mut note = |name: &str| {
        if !places.contains_key(name) {
            places.insert(name.to_owned(), places.len());
        }
    };
    selected.iter().for_each(|name| note(name));
    for_each_line(lines, |row| {
        for_each_field(row, "", &mut |name, _| note(name))
    })?;
    // An expanded lookup that is empty in some rows has no value of its own in any.
    let is_expanded = |name: &str| {
        let mut rests = places.keys().filter_map(|other| other.strip_prefix(name));
        rests.any(|rest| rest.starts_with('.')) && !selected.iter().any(|it| it == name)
    };
    let mut names: Vec<_> = places
        .keys()
        .filter(|name| !is_expanded(name))
        .cloned()
        .collect();
    names.sort_by_key(|name| places[name]);
    Ok(names)
}

fn for_each_line(
    mut lines: &File,
    mut each: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    lines.rewind()?;
    let mut lines = BufReader::new(lines).lines();
    lines.try_for_each(|line| each(&line?))
}

/// The columns of an expanded lookup are named `navigation.column`. OData's own fields are left out.
fn for_each_field(row: &str, prefix: &str, each: &mut dyn FnMut(&str, &str)) -> anyhow::Result<()> {
    let Row(fields) = serde_json::from_str(row).context("only rows with columns can be CSV")?;
    for (Text(name), value) in fields
        .into_iter()
        .filter(|(name, _)| !name.0.starts_with("@odata."))
    {
        let name = if prefix.is_empty() {
            name
        } else {
            Cow::from(format!("{prefix}.{name}"))
        };
        match value.get() {
            object if object.starts_with('{') => for_each_field(object, &name, each)?,
            json => each(&name, json),
        }
    }
    Ok(())
}

/// A number keeps its digits and its sign, and a list stays JSON.
fn push_cell(cell: &mut String, json: &str) {
    let text = json
        .starts_with('"')
        .then(|| serde_json::from_str(json).ok());
    match text.flatten() {
        Some(Text(text)) => cell.push_str(&as_text(&text)),
        None if json == "null" => {}
        None => cell.push_str(json),
    }
}
