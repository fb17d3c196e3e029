//! CSV as spreadsheets and database tools save it, and as spreadsheets open it.

mod date;
mod header;
mod kind;
mod number;
mod rows;
mod spreadsheet;
#[cfg(test)]
mod tests;

pub use self::date::{DateError, DateOrder};
pub use self::header::Header;
pub use self::kind::{Cell, CellError, Choices, Kind, Notation};
pub use self::number::{DecimalMark, NumberError, ShownMarks};
pub use self::rows::{Row, Rows, ShapeError, SheetError};
pub use self::spreadsheet::{BYTE_ORDER_MARK, as_text};
