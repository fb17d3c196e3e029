//! URLs and socket addresses.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use url::{Host, Position, Url};

use super::document::{Field, Mistake};

/// An http or https URL that paths are appended to: no query, no password, no final slash.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct BaseUrl(Arc<Url>);

impl BaseUrl {
    /// `https://host:port/path`
    pub fn as_str(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    /// `https://host:port`, without a default port.
    pub fn origin(&self) -> &str {
        &self.0[..Position::BeforePath]
    }

    /// `/path`, or the empty string.
    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// Appends `path`, which starts with a slash.
    pub fn join(&self, path: &str) -> Url {
        let mut url = Url::clone(&self.0);
        url.set_path(&format!("{}{path}", self.path()));
        url
    }

    pub(super) fn fixed(url: &'static str) -> Self {
        Self(Url::parse(url).expect("a valid URL literal").into())
    }

    /// The origin of `url`, with `path` below it.
    pub(super) fn on(url: &Url, path: &str) -> Self {
        let mut url = url.clone();
        url.set_query(None);
        url.set_path(path.trim_end_matches('/'));
        Self(url.into())
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

impl Field<'_> {
    pub(super) fn socket(&self) -> Result<SocketAddr, Mistake> {
        self.string()
            .and_then(|text| text.to_socket_addrs().ok()?.min())
            .ok_or_else(|| self.must_be("an address and a port, such as \"127.0.0.1:8080\""))
    }

    pub(super) fn url(&self) -> Result<Url, Mistake> {
        let url = Url::parse(self.text()?)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| self.must_be("a whole URL that starts with https:// or http://"))?;
        if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
            return Err(self.must_be("a URL without a user name, a password or a #fragment"));
        }
        Ok(url)
    }

    pub(super) fn base_url(&self) -> Result<BaseUrl, Mistake> {
        match self.url()? {
            url if url.query().is_some() => Err(self.must_be("a URL without a ?query")),
            url => Ok(BaseUrl::on(&url, url.path())),
        }
    }

    /// Refuses a URL that secrets, tokens or signing keys would cross a network to in the clear.
    pub(super) fn require_private(&self) -> Result<&Self, Mistake> {
        match self.url()? {
            url if url.scheme() == "https" || is_loopback(&url) => Ok(self),
            _ => Err(self.must_be("https, or on loopback: OAuth is not safe over plain http")),
        }
    }
}
