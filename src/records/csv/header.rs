//! Which row of a CSV file names the columns, and which of the others are records.

use std::cmp::Reverse;
use std::io::{self, Read};

use super::rows::{Row, Rows, ShapeError, SheetError};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many rows from the top the header is looked for.
const ROWS_SEARCHED: usize = 30;

#[derive(Debug, Clone)]
pub struct Header {
    pub delimiter: u8,
    pub row: u64,
    /// Empty for a column without a name.
    pub names: Vec<String>,
    pub text: Vec<u8>,
    /// Spaces stand beside every delimiter, so they belong to the layout and not to the values.
    is_padded: bool,
}

impl Header {
    /// Takes the row and the delimiter that give the most known names, or else the first row.
    pub fn find<R: Read>(
        open: impl Fn() -> io::Result<R>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Self, SheetError> {
        let mut candidates = Vec::new();
        for delimiter in DELIMITERS {
            let mut rows = Rows::new(open()?, delimiter);
            let mut best = None;
            for _ in 0..ROWS_SEARCHED {
                let Some(row) = rows.read()? else { break };
                if !is_blank(&row) && !is_directive(&row) {
                    let both = best.into_iter().chain([Self::of(&row, delimiter)]);
                    best = both.min_by_key(|header| header.rank(&is_known));
                }
            }
            candidates.extend(best);
        }
        let best = candidates.into_iter().min_by_key(|it| it.rank(&is_known));
        best.ok_or(SheetError::Empty)
    }

    fn of(row: &Row, delimiter: u8) -> Self {
        let cells = || row.cells.iter();
        let mut neighbours = cells().zip(cells().skip(1));
        let has_space = |(left, right): (&str, &str)| left.ends_with(' ') || right.starts_with(' ');
        Self {
            delimiter,
            row: row.number,
            names: cells().map(|name| name.trim().to_owned()).collect(),
            text: row.text.to_vec(),
            is_padded: row.cells.len() > 1 && neighbours.all(has_space),
        }
    }

    /// The same header, in a file that starts with it.
    pub fn at_top(&self) -> Self {
        Self {
            row: 1,
            ..self.clone()
        }
    }

    /// The lowest is the likeliest header.
    fn rank(&self, is_known: &dyn Fn(&str) -> bool) -> impl Ord + use<> {
        let known = self.names.iter().filter(|name| is_known(name)).count();
        let named = self.names.iter().filter(|name| !name.is_empty()).count();
        // A title may be a column's name too, but then it has no other name beside it.
        let is_more_than_a_title = known > 0 && named > 1;
        let width = Reverse(self.names.len());
        (Reverse((known, is_more_than_a_title)), self.row, width)
    }

    /// Whether the row lies below the header, and is none of the lines that tools add to a table.
    pub fn is_record(&self, row: &Row) -> bool {
        let cells = || row.cells.iter().map(str::trim);
        let is_rule = || row.number == self.row + 1 && cells().all(is_dashes);
        let is_header_again = || self.names.len() > 1 && cells().eq(&self.names);
        let is_row_count = || {
            let text = row.text.trim_ascii();
            text.starts_with(b"(") && text.ends_with(b" affected)") && row.cells.len() == 1
        };
        row.number > self.row
            && !(is_blank(row) || is_rule() || is_header_again() || is_row_count())
    }

    pub fn check(&self, row: &Row) -> Result<(), ShapeError> {
        let is_named = |index| {
            self.names
                .get(index)
                .is_some_and(|name: &String| !name.is_empty())
        };
        let wanted = (0..self.names.len()).rfind(|&index| is_named(index));
        let (found, wanted) = (row.cells.len(), wanted.map_or(0, |last| last + 1));
        let is_stray = |index| !is_named(index) && !row.cells[index].trim().is_empty();
        if !row.has_sound_quotes() {
            Err(ShapeError::Quotes)
        } else if found < wanted {
            Err(ShapeError::TooFewCells { found, wanted })
        } else if let Some(index) = (0..found).find(|&index| is_stray(index)) {
            Err(ShapeError::Unnamed(index + 1))
        } else {
            Ok(())
        }
    }

    pub fn cell<'a>(&self, row: &Row<'a>, index: usize) -> &'a str {
        let cell = row.cells.get(index).unwrap_or_default();
        if self.is_padded { cell.trim() } else { cell }
    }
}

fn is_blank(row: &Row) -> bool {
    row.cells.iter().all(|cell| cell.trim().is_empty())
}

/// What PowerShell and Excel put on the first line.
fn is_directive(row: &Row) -> bool {
    let text = row.text.strip_prefix(b"\"").unwrap_or(row.text);
    text.starts_with(b"#TYPE ") || text.starts_with(b"sep=")
}

fn is_dashes(cell: &str) -> bool {
    cell.len() > 1 && cell.bytes().all(|byte| byte == b'-')
}
