//! An XML document held whole, by local names.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub struct Element {
    pub name: String,
    /// The local name of its `xsi:type`.
    pub kind: String,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    /// The document, whose child is the root.
    pub fn parse(xml: &[u8]) -> Option<Self> {
        let (mut reader, mut open) = (Reader::from_reader(xml), vec![Self::default()]);
        reader.config_mut().expand_empty_elements = true;
        while open.len() <= MAX_DEPTH {
            match reader.read_event().ok()? {
                Event::Start(tag) => open.push(Self::opened(&tag)),
                Event::End(_) => {
                    let closed = open.pop()?;
                    open.last_mut()?.children.push(closed);
                }
                Event::Text(text) => open.last_mut()?.text += &text,
                Event::GeneralRef(name) => {
                    open.last_mut()?.text += &unescape(&format!("&{};", &*name)).ok()?;
                }
                Event::Eof => return open.pop().filter(|_| open.is_empty()),
                _ => {}
            }
        }
        None
    }

    fn opened(tag: &BytesStart) -> Self {
        let mut attributes = tag.attributes().flatten();
        let kind = attributes.find(|it| it.key.local_name().into_inner() == "type");
        let kind = kind.as_ref().and_then(|it| it.value.rsplit(':').next());
        Self {
            name: tag.local_name().into_inner().to_owned(),
            kind: kind.unwrap_or_default().to_owned(),
            ..Self::default()
        }
    }

    /// The descendant at a path such as `Body/Execute`, or an empty element.
    pub fn at(&self, path: &str) -> &Self {
        let found = path.split('/').try_fold(self, |parent, name| {
            parent.children.iter().find(|child| child.name == name)
        });
        found.unwrap_or(&MISSING)
    }

    /// In a collection of pairs, the value under `key`, or an empty element.
    pub fn value(&self, key: &str) -> &Self {
        let found = self.pairs().find(|&(name, _)| name == key);
        found.map_or(&MISSING, |(_, value)| value)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &Self)> {
        let pairs = self.children.iter();
        pairs.map(|pair| (&*pair.at("key").text, pair.at("value")))
    }
}

static MISSING: Element = Element {
    name: String::new(),
    kind: String::new(),
    text: String::new(),
    children: Vec::new(),
};
