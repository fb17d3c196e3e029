//! Compares URLs without copying or normalising them, since the rest of a link must not change.

use crate::dataverse::text::{after, split_once};

/// An absolute HTTP URL, taken apart.
pub(super) struct Base<'a> {
    pub authority: &'a [u8],
    /// All that follows the authority.
    pub path: &'a [u8],
    default_port: &'static [u8],
}

impl<'a> Base<'a> {
    pub fn parse(url: &'a [u8]) -> Option<Self> {
        let (rest, default_port) = match after(url, "https://") {
            Some(rest) => (rest, &b":443"[..]),
            None => (after(url, "http://")?, &b":80"[..]),
        };
        let (authority, path) =
            rest.split_at(memchr::memchr3(b'/', b'?', b'#', rest).unwrap_or(rest.len()));
        Some(Self {
            authority,
            path,
            default_port,
        })
    }

    /// What follows this base in `url`. The scheme is not compared: a proxy in front may end TLS.
    pub fn below<'u>(&self, url: &Base<'u>) -> Option<&'u [u8]> {
        self.is_at(url.host(url.authority))
            .then(|| self.below_path(url.path))?
    }

    pub fn below_path<'u>(&self, path: &'u [u8]) -> Option<&'u [u8]> {
        let rest = path.strip_prefix(self.path)?;
        matches!(rest.first(), None | Some(b'/' | b'?' | b'#')).then_some(rest)
    }

    pub fn is_at(&self, authority: &[u8]) -> bool {
        let (ours, theirs) = (self.host(self.authority), self.host(authority));
        ours.eq_ignore_ascii_case(theirs) || is_api_form(ours, theirs) || is_api_form(theirs, ours)
    }

    fn host<'u>(&self, authority: &'u [u8]) -> &'u [u8] {
        authority
            .strip_suffix(self.default_port)
            .unwrap_or(authority)
    }
}

/// An environment answers both as `<org>.api.crm…` and as `<org>.crm…`.
fn is_api_form(long: &[u8], short: &[u8]) -> bool {
    let Some(((org, long_domain), (same_org, domain))) =
        split_once(long, b'.').zip(split_once(short, b'.'))
    else {
        return false;
    };
    org.eq_ignore_ascii_case(same_org)
        && after(domain, "crm").is_some()
        && after(long_domain, "api.").is_some_and(|rest| rest.eq_ignore_ascii_case(domain))
}
