//! Finds the base URL that a link starts with, and swaps it.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, percent_encode, utf8_percent_encode,
};

use super::base::Base;
use crate::dataverse::text::{after, is_one_of, split_once};

const LINK_HEADERS: &[&str] = &["location", "odata-entityid", "content-location", "entityid"];

/// Every path of the service starts so. `/accounts(…)` in a link is relative to the Web API's root.
pub(super) const API: &str = "/api/";

/// What would end a JSON string, a header or a request line. A base can come from a caller's `Host`.
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\\');
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// One direction of rewriting: a link under any of some base URLs moves under another.
#[derive(Debug, Clone)]
pub struct Links {
    from: Vec<Arc<str>>,
    /// There is one base, or none has `/api` in it. So no link to the API lies below two.
    is_unambiguous: bool,
    pub(in crate::dataverse) to: Arc<str>,
}

/// An edit to the start of a link.
pub(super) struct Swap<'a> {
    pub remove: usize,
    pub insert: &'a [u8],
}

impl Links {
    /// For answers. `public_base` is the gateway as this caller knows it, with the pool's prefix.
    pub fn to_caller(pool_url: impl Into<Arc<str>>, public_base: impl Into<Arc<str>>) -> Self {
        Self::new(vec![pool_url.into()], public_base.into())
    }

    /// For requests. `gateway_bases` are the ways a caller may spell the gateway, with the prefix.
    pub fn to_service(
        gateway_bases: impl IntoIterator<Item: Into<Arc<str>>>,
        pool_url: impl Into<Arc<str>>,
    ) -> Self {
        Self::new(
            gateway_bases.into_iter().map(Into::into).collect(),
            pool_url.into(),
        )
    }

    fn new(from: Vec<Arc<str>>, to: Arc<str>) -> Self {
        let to = match utf8_percent_encode(&to, UNSAFE).into() {
            Cow::Borrowed(plain) if !plain.ends_with('/') => to,
            encoded => Cow::<str>::as_ref(&encoded).trim_end_matches('/').into(),
        };
        let is_unambiguous = from.len() == 1 || !from.iter().any(|base| base.contains("/api"));
        Self {
            from,
            is_unambiguous,
            to,
        }
    }

    /// Rewrites `Location`, `OData-EntityId` and their kin.
    pub fn rewrite_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut() {
            let moved = self.moved_header(name.as_ref(), value.as_bytes());
            if let Some(moved) = moved.and_then(|moved| HeaderValue::try_from(moved.concat()).ok())
            {
                *value = moved;
            }
        }
    }

    /// Whether [`Self::rewrite_query`] could find anything to do.
    pub fn may_be_in_query(target: &str) -> bool {
        let query = split_once(target.as_bytes(), b'?').unwrap_or_default().1;
        query
            .split(|&byte| byte == b'&')
            .any(|pair| id_value(pair).is_some())
    }

    /// Rewrites the link in a target's `$id=` parameter, and leaves every other byte alone.
    pub fn rewrite_query<'a>(&self, target: &'a str) -> Cow<'a, str> {
        let moved = self
            .moved_query(target.as_bytes())
            .and_then(|moved| String::from_utf8(moved).ok());
        moved.map_or(Cow::Borrowed(target), Cow::Owned)
    }

    /// The new value, in two pieces.
    pub(in crate::dataverse) fn moved_header<'a>(
        &'a self,
        name: &[u8],
        value: &'a [u8],
    ) -> Option<[&'a [u8]; 2]> {
        is_one_of(name, LINK_HEADERS).then(|| self.moved(value, ""))?
    }

    /// The `Host` that goes with a path inside a `$batch`.
    pub(in crate::dataverse) fn moved_host(&self, host: &[u8]) -> Option<&[u8]> {
        self.sources()
            .any(|base| base.is_at(host))
            .then(|| Some(Base::parse(self.to.as_bytes())?.authority))?
    }

    /// The URL of a request inside a `$batch`.
    pub(in crate::dataverse) fn moved_target(&self, target: &[u8]) -> Option<Vec<u8>> {
        let moved = self.moved(target, API).map(|it| it.concat());
        self.moved_query(moved.as_deref().unwrap_or(target))
            .or(moved)
    }

    fn moved<'a>(&'a self, link: &'a [u8], root: &str) -> Option<[&'a [u8]; 2]> {
        self.swap(link, root)
            .map(|swap| [swap.insert, &link[swap.remove..]])
    }

    fn moved_query(&self, target: &[u8]) -> Option<Vec<u8>> {
        let (path, query) = split_once(target, b'?')?;
        let mut end = path.len();
        query.split(|&byte| byte == b'&').find_map(|pair| {
            end += 1 + pair.len();
            let value = id_value(pair)?;
            let swap = self.swap(&Cow::from(percent_decode(value)), API)?;
            let (old, _) = value.split_at(encoded_len(value, swap.remove));
            let new = if old.contains(&b'%') {
                percent_encode(swap.insert, RESERVED)
                    .to_string()
                    .into_bytes()
            } else {
                swap.insert.to_vec()
            };
            let start = end - value.len();
            Some([&target[..start], &new, &target[start + old.len()..]].concat())
        })
    }

    /// How to move a link, if it is ours. A link with no origin counts if `root` follows the base.
    pub(super) fn swap(&self, link: &[u8], root: &str) -> Option<Swap<'_>> {
        let to = self.to.as_bytes();
        if link.starts_with(b"/") && !link.starts_with(b"//") {
            let rests = self.sources().filter_map(|base| base.below_path(link));
            let rest = rests
                .filter(|rest| after(rest, root).is_some())
                .min_by_key(|rest| rest.len())?;
            return Some(Swap {
                remove: link.len() - rest.len(),
                insert: Base::parse(to)?.path,
            });
        }
        // Nearly every link is spelled just as one of the bases is.
        let leads = |base: &&Arc<str>| {
            let rest = link.strip_prefix(base.as_bytes());
            rest.is_some_and(|rest| rest.starts_with(API.as_bytes()))
        };
        if let Some(base) = self.from.iter().find(leads).filter(|_| self.is_unambiguous) {
            return Some(Swap {
                remove: base.len(),
                insert: to,
            });
        }
        let url = Base::parse(link)?;
        let rest = self
            .sources()
            .filter_map(|base| base.below(&url))
            .min_by_key(|rest| rest.len())?;
        Some(Swap {
            remove: link.len() - rest.len(),
            insert: to,
        })
    }

    /// No more than this many bytes of a link decide whether and how it moves.
    pub(super) fn reach(&self) -> usize {
        let spellings = "s.api:443".len();
        self.from.iter().map(|base| base.len()).max().unwrap_or(0) + spellings + API.len() + 1
    }

    fn sources(&self) -> impl Iterator<Item = Base<'_>> {
        self.from
            .iter()
            .filter_map(|base| Base::parse(base.trim_end_matches('/').as_bytes()))
    }
}

fn id_value(pair: &[u8]) -> Option<&[u8]> {
    after(pair, "$id=").or_else(|| after(pair, "%24id="))
}

/// How many bytes of percent-encoded text stand for its first `decoded` bytes.
fn encoded_len(text: &[u8], decoded: usize) -> usize {
    (0..decoded).fold(0, |at, _| match text[at..] {
        [b'%', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => at + 3,
        _ => at + 1,
    })
}
