//! Points the `Endpoints` that `RetrieveCurrentOrganization` lists at the gateway.
//!
//! `ServiceClient` sends its later Web API calls to the host that it finds there, with the caller's key.

use std::mem;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use quick_xml::Reader;
use quick_xml::escape::escape;
use quick_xml::events::Event;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::names::SERVICE_PATH;
use crate::dataverse::text::{BOM, Undecided};

fn endpoint(gateway: &str, kind: &str) -> String {
    let path = match kind.trim() {
        // Only of a URL with `/data/` in it does the client keep the port and the prefix.
        "OrganizationDataService" => "/api/data/v9.2/",
        "OrganizationService" => SERVICE_PATH,
        _ => "/",
    };
    [gateway.trim_end_matches('/'), path].concat()
}

/// For the Web API's answer, which is about a kilobyte.
#[derive(Debug, Default)]
pub struct JsonEndpoints(Vec<u8>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Organization<'a> {
    #[serde(borrow)]
    detail: Detail<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Detail<'a> {
    #[serde(borrow)]
    endpoints: Endpoints<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Endpoints<'a> {
    keys: Vec<Value>,
    #[serde(borrow)]
    values: &'a RawValue,
}

impl JsonEndpoints {
    /// An answer is cut off here, so that no client can parse what was not rewritten.
    const LONGEST: usize = 64 << 10;

    pub fn push(&mut self, chunk: &[u8]) {
        let room = Self::LONGEST - self.0.len();
        self.0.extend_from_slice(&chunk[..chunk.len().min(room)]);
    }

    pub fn finish(self, gateway: &str) -> Vec<u8> {
        let mut body = self.0;
        let json = body.strip_prefix(BOM).unwrap_or(&body);
        if let Ok(Organization { detail }) = serde_json::from_slice(json) {
            let Endpoints { keys, values } = detail.endpoints;
            let start = values.get().as_ptr().addr() - body.as_ptr().addr();
            let old = start..start + values.get().len();
            let moved = |key: &Value| endpoint(gateway, key.as_str().unwrap_or_default());
            let new: Value = keys.iter().map(moved).collect();
            body.splice(old, new.to_string().into_bytes());
        }
        body
    }
}

/// For any SOAP answer, since the list can be deep inside a batch's.
///
/// In text a `<` is escaped, so a substring search can skip all that lies between the list's pairs.
#[derive(Debug, Default)]
pub struct XmlEndpoints(Undecided);

/// The name of a pair's element goes on with a hash.
const PAIR: &[u8] = b"KeyValuePairOfEndpointTypestring";
static PAIRS: LazyLock<Finder> = LazyLock::new(|| Finder::new(PAIR));
const LONGEST_PREFIX: usize = 64;
const LONGEST_PAIR: usize = 16 << 10;

impl XmlEndpoints {
    pub fn push(&mut self, gateway: &str, chunk: &[u8], out: &mut Vec<u8>) {
        self.0 = mem::take(&mut self.0).resume(chunk, |input| scan(gateway, input, out));
    }

    pub fn finish(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.0);
    }
}

/// Returns how much of `input` it has dealt with.
fn scan(gateway: &str, input: &[u8], out: &mut Vec<u8>) -> usize {
    let (mut copied, mut at) = (0, 0);
    let decided = loop {
        let Some(name) = PAIRS.find(&input[at..]).map(|found| at + found) else {
            let tail = input.len().saturating_sub(LONGEST_PREFIX + PAIR.len());
            let tail = tail.max(at);
            break memchr::memrchr(b'<', &input[tail..]).map_or(input.len(), |tag| tail + tag);
        };
        let from = name.saturating_sub(LONGEST_PREFIX).max(at);
        at = name + PAIR.len();
        let Some(tag) = start_tag(&input[from..name]).map(|tag| from + tag) else {
            continue;
        };
        match PAIRS.find(&input[at..]) {
            Some(end) => {
                if let Some((kind, value)) = read_pair(&input[tag..at + end]) {
                    out.extend_from_slice(&input[copied..tag + value.start]);
                    out.extend_from_slice(escape(endpoint(gateway, &kind)).as_bytes());
                    (copied, at) = (tag + value.end, at + end);
                }
            }
            None if input.len() - tag < LONGEST_PAIR => break tag,
            None => {}
        }
    };
    out.extend_from_slice(&input[copied..decided]);
    decided
}

/// Where the start tag opens, if what follows `before` is an element's local name.
fn start_tag(before: &[u8]) -> Option<usize> {
    let tag = memchr::memrchr(b'<', before)?;
    let is_prefix = |byte: &u8| byte.is_ascii_alphanumeric() || b":_-.".contains(byte);
    before[tag + 1..].iter().all(is_prefix).then_some(tag)
}

/// The pair's key, and where the text of its value is.
fn read_pair(pair: &[u8]) -> Option<(String, Range<usize>)> {
    let (mut xml, mut kind) = (Reader::from_reader(pair), String::new());
    loop {
        match xml.read_event().ok()? {
            Event::Start(tag) if tag.local_name().into_inner() == "key" => {
                kind = xml.read_text(tag.name()).ok()?.into_inner().into_owned();
            }
            Event::Start(tag) if tag.local_name().into_inner() == "value" => {
                let text = xml.read_to_end(tag.name()).ok()?;
                return Some((kind, text.start as usize..text.end as usize));
            }
            Event::Eof => return None,
            _ => {}
        }
    }
}
