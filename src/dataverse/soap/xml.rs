//! Walks an XML document strictly, in bounded memory.

use std::io::{BufRead, Read, Take};

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesDecl, BytesRef, BytesStart, Event};
use quick_xml::name::{Namespace, NamespaceResolver, QName, ResolveResult};
use quick_xml::{Error, Reader};

use super::error::EnvelopeError::{self, Forbidden, TooLarge};
use super::names::INSTANCE;

type Result<T> = std::result::Result<T, EnvelopeError>;

const DEEPEST: u16 = 256;
const LONGEST_TAG: usize = 8 << 10;
/// A comment, a CDATA section, or text that is asked for. Other text can have any length.
const LONGEST_PIECE: u64 = 1 << 20;

pub struct Cursor<R> {
    reader: Reader<Take<R>>,
    buffer: Vec<u8>,
    tag: Tag,
    text: String,
}

/// The latest start tag, and the namespaces in force.
#[derive(Default)]
struct Tag {
    scopes: NamespaceResolver,
    name: String,
    /// The `xsi:type`, or nothing.
    type_name: String,
    is_nil: bool,
    /// It has no end tag, and its end has yet to be reported.
    is_empty: bool,
    offset: u64,
}

enum Piece {
    Start,
    End,
    Text,
    Comment,
    EndOfInput,
}

impl<R: BufRead> Cursor<R> {
    pub fn new(input: R) -> Self {
        let mut reader = Reader::from_reader(input.take(LONGEST_PIECE));
        reader.config_mut().enable_all_checks(true);
        Self {
            reader,
            buffer: Vec::with_capacity(512),
            tag: Tag::default(),
            text: String::new(),
        }
    }

    /// Enters the next child of the open element. If it has no more, leaves it and returns `false`.
    /// The root is the child of the document.
    pub fn child(&mut self) -> Result<bool> {
        loop {
            let is_outside = self.tag.scopes.level() == 0;
            if !is_outside && !self.tag.is_empty {
                self.pass_plain_text()?;
            }
            self.text.clear();
            match self.next()? {
                Piece::Start => return Ok(true),
                Piece::End | Piece::EndOfInput => return Ok(false),
                Piece::Text if is_outside && !self.text.trim_ascii().is_empty() => {
                    return Err(EnvelopeError::malformed("text outside the root element"));
                }
                Piece::Text | Piece::Comment => {}
            }
        }
    }

    /// The content of the open element, which must be only text. Leaves the element.
    pub fn text(&mut self) -> Result<&str> {
        self.text.clear();
        while self.text.len() as u64 <= LONGEST_PIECE {
            match self.next()? {
                Piece::Text => {}
                Piece::End | Piece::EndOfInput => return Ok(&self.text),
                Piece::Start => return Err(self.unexpected()),
                Piece::Comment => return Err(Forbidden("a comment inside a name or a header")),
            }
        }
        Err(TooLarge("a name or a header of more than 1 MiB"))
    }

    /// Leaves the open element, whatever it holds.
    pub fn skip(&mut self) -> Result<()> {
        while self.child()? {
            self.skip()?;
        }
        Ok(())
    }

    /// The local name of the element that was just entered.
    pub fn name(&self) -> &str {
        QName(&self.tag.name).local_name().into_inner()
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.tag.resolve(&self.tag.name).0 == namespace
    }

    pub fn is(&self, namespace: &str, name: &str) -> bool {
        self.name() == name && self.is_in(namespace)
    }

    /// The namespace and the local name of its `xsi:type`.
    pub fn type_name(&self) -> Option<(&str, &str)> {
        let name = &self.tag.type_name;
        (!name.is_empty()).then(|| self.tag.resolve(name))
    }

    pub fn is_nil(&self) -> bool {
        self.tag.is_nil
    }

    /// Whether it is written as `<name/>`.
    pub fn is_empty(&self) -> bool {
        self.tag.is_empty
    }

    /// Where its start tag begins, in bytes.
    pub fn tag_offset(&self) -> u64 {
        self.tag.offset
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.reader.buffer_position()
    }

    pub fn unexpected(&self) -> EnvelopeError {
        EnvelopeError::unexpected(self.name())
    }

    /// Adds any text to [`Self::text`].
    fn next(&mut self) -> Result<Piece> {
        if std::mem::take(&mut self.tag.is_empty) {
            self.tag.scopes.pop();
            return Ok(Piece::End);
        }
        let offset = self.offset();
        self.buffer.clear();
        self.reader.get_mut().set_limit(LONGEST_PIECE);
        let event = self.reader.read_event_into(&mut self.buffer);
        if self.reader.get_ref().limit() == 0 {
            return Err(TooLarge(
                "a tag, comment or CDATA section of more than 1 MiB",
            ));
        }
        match event.map_err(unparsed)? {
            Event::Start(tag) => return self.tag.read(&tag, offset, false),
            Event::Empty(tag) => return self.tag.read(&tag, offset, true),
            Event::End(_) => {
                self.tag.scopes.pop();
                return Ok(Piece::End);
            }
            Event::Text(text) => self.text.push_str(&text),
            Event::CData(text) => self.text.push_str(&text),
            Event::GeneralRef(reference) => self.text.push(character(&reference)?),
            Event::Comment(_) => return Ok(Piece::Comment),
            Event::Decl(declaration) if offset == 0 => check_declaration(&declaration)?,
            Event::Decl(_) | Event::PI(_) => return Err(Forbidden("a processing instruction")),
            Event::DocType(_) => return Err(Forbidden("a DTD")),
            Event::Eof if self.tag.scopes.level() == 0 => return Ok(Piece::EndOfInput),
            Event::Eof => return Err(EnvelopeError::malformed("it ends too soon")),
        }
        Ok(Piece::Text)
    }

    /// The parser would hold a text whole, and one can be a file of 100 MB.
    fn pass_plain_text(&mut self) -> Result<()> {
        loop {
            self.reader.get_mut().set_limit(LONGEST_PIECE);
            let mut input = self.reader.stream();
            let ahead = input.fill_buf()?;
            let plain = match ahead.first() {
                None | Some(b'<' | b'&') => return Ok(()),
                Some(_) => &ahead[..memchr::memchr2(b'<', b'&', ahead).unwrap_or(ahead.len())],
            };
            match str::from_utf8(plain).map_or_else(|error| error.valid_up_to(), str::len) {
                // A character lies across two buffers, or is invalid.
                0 => {
                    let length = plain[0].leading_ones().min(4) as usize;
                    let mut character = Vec::new();
                    input.take(length as u64).read_to_end(&mut character)?;
                    str::from_utf8(&character).map_err(EnvelopeError::malformed)?;
                }
                valid => input.consume(valid),
            }
        }
    }
}

impl Tag {
    fn read(&mut self, tag: &BytesStart, offset: u64, is_empty: bool) -> Result<Piece> {
        let level = self.scopes.level() + 1;
        if level > DEEPEST {
            return Err(TooLarge("elements nested more than 256 deep"));
        }
        if tag.len() > LONGEST_TAG {
            return Err(TooLarge("a tag of more than 8 KiB"));
        }
        self.scopes.set_level(level);
        (self.offset, self.is_empty, self.is_nil) = (offset, is_empty, false);
        self.type_name.clear();
        checked_name(tag.name())?.clone_into(&mut self.name);
        if !tag.attributes_raw().is_empty() {
            self.read_attributes(tag)?;
        }
        match self.scopes.resolve_prefix(tag.name().prefix(), false) {
            ResolveResult::Unknown(_) => Err(EnvelopeError::malformed("a prefix is not declared")),
            _ => Ok(Piece::Start),
        }
    }

    fn read_attributes(&mut self, tag: &BytesStart) -> Result<()> {
        let (mut type_key, mut nil_key) = (None, None);
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(EnvelopeError::malformed)?;
            let (key, value) = (attribute.key, &*attribute.value);
            checked_name(key)?;
            // No serializer writes either, and the namespace resolver does not decode references.
            if memchr::memchr2(b'<', b'&', value.as_bytes()).is_some() {
                return Err(Forbidden("`<` or `&` in an attribute"));
            }
            if let Some(prefix) = key.as_namespace_binding() {
                let bound = self.scopes.add(prefix, Namespace(value));
                bound.map_err(EnvelopeError::malformed)?;
                continue;
            }
            let earlier = match key.local_name().into_inner() {
                "type" => {
                    value.clone_into(&mut self.type_name);
                    type_key.replace(key)
                }
                "nil" => {
                    self.is_nil = !matches!(value, "false" | "0");
                    nil_key.replace(key)
                }
                // With these, .NET takes an element's content from elsewhere in the document.
                "Ref" | "href" => return Err(Forbidden("a reference to another element")),
                _ => None,
            };
            if earlier.is_some() {
                return Err(Forbidden("two attributes `type` or `nil` on one element"));
            }
        }
        let is_foreign = |key: &QName| {
            self.scopes.resolve_attribute(*key).0 != ResolveResult::Bound(Namespace(INSTANCE))
        };
        if type_key.as_ref().is_some_and(is_foreign) {
            return Err(Forbidden("an attribute `type` that is not XML Schema's"));
        }
        Ok(())
    }

    fn resolve<'t>(&'t self, name: &'t str) -> (&'t str, &'t str) {
        match self.scopes.resolve_element(QName(name)) {
            (ResolveResult::Bound(namespace), local) => (namespace.0, local.into_inner()),
            (_, local) => ("", local.into_inner()),
        }
    }
}

/// The parser takes any run of characters for a name.
fn checked_name(name: QName<'_>) -> Result<&str> {
    let is_valid = name.0.bytes().fold(!name.0.is_empty(), |valid, byte| {
        valid & (byte.is_ascii_alphanumeric() | matches!(byte, b':' | b'_' | b'-' | b'.' | 0x80..))
    });
    let invalid = || EnvelopeError::malformed("a name holds a character that no name may");
    is_valid.then_some(name.0).ok_or_else(invalid)
}

/// WCF writes control characters in a column's text as references, though XML forbids them.
fn character(reference: &BytesRef) -> Result<char> {
    if reference.is_char_ref() {
        let resolved = reference.resolve_char_ref().ok().flatten();
        return Ok(resolved.unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    let predefined = resolve_xml_entity(reference).and_then(|text| text.chars().next());
    predefined.ok_or(Forbidden("an entity that XML does not define"))
}

fn check_declaration(declaration: &BytesDecl) -> Result<()> {
    let is_utf8 = declaration
        .encoding()
        .is_none_or(|name| name.is_ok_and(|name| name.eq_ignore_ascii_case("utf-8")));
    let is_known = declaration.version().is_ok_and(|version| version == "1.0");
    (is_utf8 && is_known)
        .then_some(())
        .ok_or(EnvelopeError::Format)
}

fn unparsed(error: Error) -> EnvelopeError {
    match error {
        Error::Io(error) => std::io::Error::new(error.kind(), error).into(),
        other => EnvelopeError::malformed(other),
    }
}
