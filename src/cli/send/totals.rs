//! The row of sums that ends many a spreadsheet, and would become a record named Total.

use serde_json::{Map, Value};

use super::reader::{Reader, Record};
use super::text::TextFile;

const LABELS: [&str; 6] = ["total", "totaal", "sum", "somme", "gesamt", "ergebnis"];
const ROUNDING: f64 = 0.01;

/// A company may be named Total too, so one of the row's numbers must also be its column's sum.
pub fn are_in(last: &Record, reader: &Reader, text: &TextFile) -> anyhow::Result<bool> {
    let fields = |record: &Record| serde_json::from_slice::<Map<_, _>>(&record.item);
    let is_label = |text: &str| LABELS.iter().any(|it| text.to_lowercase().contains(it));
    let cells = fields(last).unwrap_or_default();
    let own_cells = cells.iter().filter(|(name, _)| !name.starts_with('@'));
    let texts: Vec<_> = own_cells.filter_map(|(_, cell)| cell.as_str()).collect();
    if !matches!(texts[..], [text] if is_label(text)) {
        return Ok(false);
    }
    let numbers = cells
        .iter()
        .filter_map(|(name, cell)| Some((name, cell.as_f64()?)));
    let mut remainders: Vec<_> = numbers.filter(|(_, sum)| sum.abs() > ROUNDING).collect();
    let mut rows_above = 0;
    reader.read(text.read()?, |found| {
        let above = found.ok().filter(|it| it.row < last.row);
        if let Some(Ok(cells)) = above.as_ref().map(fields) {
            rows_above += 1;
            for (name, remainder) in &mut remainders {
                *remainder -= cells.get(*name).and_then(Value::as_f64).unwrap_or(0.0);
            }
        }
        Ok(())
    })?;
    Ok(rows_above > 1 && remainders.iter().any(|(_, left)| left.abs() < ROUNDING))
}
