//! Writing CSV that a spreadsheet shows as it was meant.

use std::borrow::Cow;

/// Without it, Excel reads UTF-8 as Windows-1252.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
pub fn as_text(text: &str) -> Cow<'_, str> {
    let starts_formula = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    if text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(starts_formula) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}
