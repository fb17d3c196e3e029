//! Searches in bytes that need not be UTF-8.

/// The UTF-8 byte-order mark.
pub(super) const BOM: &[u8] = b"\xEF\xBB\xBF";

/// What follows `prefix` in `text`, in any letter case.
pub(super) fn after<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (head, rest) = text.split_at_checked(prefix.len())?;
    head.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

/// Whether `word` occurs in `text`, in any letter case.
pub(super) fn mentions(text: &[u8], word: &str) -> bool {
    text.windows(word.len())
        .any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `text` is one of `words`, in any letter case.
pub(super) fn is_one_of(text: &[u8], words: &[&str]) -> bool {
    words
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

/// The text on either side of the first `separator`.
pub(super) fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(separator, text)?;
    Some((&text[..at], &text[at + 1..]))
}

/// The end of a chunk that a scanner cannot judge until more has come.
#[derive(Debug, Default)]
pub(super) struct Undecided(pub Vec<u8>);

impl Undecided {
    /// Gives `scan` what was left over plus `chunk`, and keeps what lies past the length it returns.
    pub fn resume(mut self, chunk: &[u8], scan: impl FnOnce(&[u8]) -> usize) -> Self {
        if self.0.is_empty() {
            self.0.extend_from_slice(&chunk[scan(chunk)..]);
        } else {
            self.0.extend_from_slice(chunk);
            self.0.drain(..scan(&self.0));
        }
        self
    }
}
