//! Rewrites the link annotations of a JSON stream without parsing the rest of it.
//!
//! In valid JSON an `@` can only be inside a string, a quote that follows a letter ends that
//! string, and a colon after it makes it a key. So `@odata.id":` marks an annotation wherever it is
//! found, while the same words in a field's text have a backslash before the quote. That lets a
//! substring search skip everything between annotations.

use std::borrow::Cow;
use std::mem;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Links;
use super::mover::API;
use crate::dataverse::text::{BOM, Undecided, is_one_of};

const MARK: &[u8] = b"@odata.";
static MARKS: LazyLock<Finder> = LazyLock::new(|| Finder::new(MARK));

const LINK_TERMS: &[&str] = &[
    "context",
    "nextLink",
    "deltaLink",
    "id",
    "bind",
    "editLink",
    "readLink",
    "navigationLink",
    "associationLink",
    "mediaReadLink",
    "mediaEditLink",
];
const LONGEST_TERM: usize = "associationLink".len();

#[derive(Debug, Clone, Copy, Default)]
enum Expect {
    #[default]
    Document,
    Mark,
    Term,
    Colon,
    Value,
    Link,
    /// In an array of links: the next one, the start of one, and the rest of one.
    Element,
    ElementLink,
    ElementEnd,
}

/// The scanner needs more input to take its next step.
struct Starved;

#[derive(Debug, Default)]
pub struct JsonLinks {
    expect: Expect,
    /// One if the document is itself the content of a JSON string, as some clients send it.
    depth: u8,
    undecided: Undecided,
}

impl JsonLinks {
    pub fn push(&mut self, links: &Links, chunk: &[u8], out: &mut Vec<u8>) {
        self.undecided =
            mem::take(&mut self.undecided).resume(chunk, |input| self.scan(links, input, out));
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.undecided.0);
    }

    fn scan(&mut self, links: &Links, input: &[u8], out: &mut Vec<u8>) -> usize {
        out.reserve(input.len() + links.to.len());
        let (mut copied, mut at) = (0, 0);
        loop {
            let rest = &input[at..];
            let step = match self.expect {
                Expect::Link | Expect::ElementLink => {
                    self.read_link(links.reach(), rest).map(|link| {
                        let Some(swap) = links.swap(&link, API) else {
                            return 0;
                        };
                        let old_len = escaped_len(rest, self.depth, swap.remove);
                        out.extend_from_slice(&input[copied..at]);
                        out.extend_from_slice(swap.insert);
                        copied = at + old_len;
                        old_len
                    })
                }
                _ => self.step(rest),
            };
            let Ok(len) = step else { break };
            at += len;
        }
        out.extend_from_slice(&input[copied..at]);
        at
    }

    /// Moves towards the next link, and says by how many bytes.
    fn step(&mut self, rest: &[u8]) -> Result<usize, Starved> {
        let (next, len) = match self.expect {
            Expect::Mark => match MARKS.find(rest) {
                Some(at) => (Expect::Term, at + MARK.len()),
                None => {
                    let cut_mark = (1..MARK.len())
                        .find(|&len| rest.ends_with(&MARK[..len]))
                        .unwrap_or(0);
                    return Some(rest.len() - cut_mark)
                        .filter(|&len| len > 0)
                        .ok_or(Starved);
                }
            },
            Expect::Term => {
                let len = rest
                    .iter()
                    .take(LONGEST_TERM)
                    .take_while(|byte| byte.is_ascii_alphabetic())
                    .count();
                match decode(&rest[len..], self.depth)? {
                    (b'"', quote) if is_one_of(&rest[..len], LINK_TERMS) => {
                        (Expect::Colon, len + quote)
                    }
                    _ => (Expect::Mark, len),
                }
            }
            expect => match (expect, decode(rest, self.depth)?) {
                (_, (b' ' | b'\t' | b'\r' | b'\n', len)) | (Expect::Element, (b',', len)) => {
                    (expect, len)
                }
                (Expect::Document, (byte, len)) if BOM.contains(&byte) => (expect, len),
                (Expect::Document, (b'"', len)) => {
                    self.depth = 1;
                    (Expect::Mark, len)
                }
                (Expect::Colon, (b':', len)) => (Expect::Value, len),
                (Expect::Value, (b'"', len)) => (Expect::Link, len),
                (Expect::Value, (b'[', len)) | (Expect::ElementEnd, (b'"', len)) => {
                    (Expect::Element, len)
                }
                (Expect::Element, (b'"', len)) => (Expect::ElementLink, len),
                (Expect::ElementEnd, _) => (expect, decode(rest, self.depth + 1)?.1),
                _ => (Expect::Mark, 0),
            },
        };
        self.expect = next;
        Ok(len)
    }

    /// Unescapes up to `reach` bytes of the string that starts at `rest`.
    fn read_link<'a>(
        &mut self,
        reach: usize,
        mut rest: &'a [u8],
    ) -> Result<Cow<'a, [u8]>, Starved> {
        let plain = &rest[..reach.min(rest.len())];
        let plain = &plain[..memchr::memchr2(b'"', b'\\', plain).unwrap_or(plain.len())];
        let mut link = Cow::from(plain);
        rest = &rest[plain.len()..];
        while link.len() < reach && decode(rest, self.depth)?.0 != b'"' {
            let (byte, len) = decode(rest, self.depth + 1)?;
            link.to_mut().push(byte);
            rest = &rest[len..];
        }
        self.expect = match self.expect {
            Expect::ElementLink => Expect::ElementEnd,
            _ => Expect::Mark,
        };
        Ok(link)
    }
}

/// The first byte of text that was escaped `depth` times, and the length of its spelling.
/// An escape for anything but ASCII reads as `0xFF`, which no base holds.
fn decode(text: &[u8], depth: u8) -> Result<(u8, usize), Starved> {
    let first = *text.first().ok_or(Starved)?;
    if depth == 0 || first != b'\\' {
        return Ok((first, 1));
    }
    let mut len = 0;
    let mut next = || {
        let (byte, spelled) = decode(&text[len..], depth - 1)?;
        len += spelled;
        Ok(byte)
    };
    let byte = match next()? {
        b'\\' => match next()? {
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'u' => {
                let digits = [next()?, next()?, next()?, next()?];
                let code = str::from_utf8(&digits)
                    .ok()
                    .and_then(|hex| u8::from_str_radix(hex, 16).ok());
                code.filter(u8::is_ascii).unwrap_or(0xFF)
            }
            itself @ (b'"' | b'\\' | b'/') => itself,
            _ => 0xFF,
        },
        plain => plain,
    };
    Ok((byte, len))
}

/// How many bytes of a string's content stand for its first `decoded` bytes.
fn escaped_len(text: &[u8], depth: u8, decoded: usize) -> usize {
    if !text[..decoded].contains(&b'\\') {
        return decoded;
    }
    (0..decoded).fold(0, |at, _| {
        at + decode(&text[at..], depth + 1).map_or(0, |(_, len)| len)
    })
}
