//! The gateway's own address, as a caller knows it.

use std::sync::Arc;

use http::uri::Scheme;
use http::{HeaderMap, HeaderName, Request, header};

use crate::config::{BaseUrl, CallerConfig, Config, PoolConfig};
use crate::dataverse::Links;
use crate::wire::{Code, Problem};

/// A host name has 253 characters at most, and then comes the port.
const LONGEST_HOST: usize = 260;

pub struct Address<'a> {
    /// The request's scheme and `Host`.
    pub requested: Arc<str>,
    configured: Option<&'a BaseUrl>,
}

impl<'a> Address<'a> {
    pub fn of<B>(
        request: &Request<B>,
        scheme: &Scheme,
        config: &'a Config,
    ) -> Result<Self, Problem> {
        // Behind an ingress that ends TLS. Only a step up is believed, which can leak nothing.
        let scheme = if is_forwarded_https(request.headers()) {
            &Scheme::HTTPS
        } else {
            scheme
        };
        let stated = request
            .headers()
            .get(header::HOST)
            .map(|host| host.to_str().unwrap_or(""));
        let requested = match stated.or(request.uri().authority().map(|host| host.as_str())) {
            Some(host) if is_plain(host) => [scheme.as_str(), "://", host].concat(),
            // It would end up in links.
            Some(_) => return Err(Code::BadRequest.because("`Host` is not a host name and a port")),
            None => format!("{scheme}://{}", config.listen),
        };
        Ok(Self::new(requested.into(), config))
    }

    pub fn new(requested: Arc<str>, config: &'a Config) -> Self {
        Self {
            requested,
            configured: config.public_url.as_ref(),
        }
    }

    /// What the links and tickets for this caller start with. It has no final slash.
    pub fn base<'s>(&'s self, caller: Option<&'s CallerConfig>) -> &'s str {
        let own = caller.and_then(|caller| caller.public_url.as_ref());
        own.or(self.configured)
            .map_or(&self.requested, BaseUrl::as_str)
    }

    /// [`Self::base`] and the pool's prefix.
    pub fn pool_base(&self, caller: &CallerConfig, pool: &PoolConfig) -> Arc<str> {
        match (self.base(Some(caller)), &*pool.prefix) {
            (base, "") if *base == *self.requested => self.requested.clone(),
            (base, prefix) => [base, prefix].concat().into(),
        }
    }

    /// Points the links in a request at the pool, however the caller spells the gateway.
    pub fn links_to(&self, caller: &CallerConfig, pool: &PoolConfig) -> Links {
        let mut bases = vec![self.base(Some(caller)), self.base(None), &self.requested];
        bases.dedup();
        let bases = bases.into_iter().map(|base| [base, &pool.prefix].concat());
        Links::to_service(bases, pool.url.as_str())
    }
}

fn is_plain(host: &str) -> bool {
    (1..=LONGEST_HOST).contains(&host.len())
        && host
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b':' | b'a'..=b'z' | b'A'..=b'Z' | b'.' | b'-' | b'_' | b'[' | b']'))
}

/// In a list, the first entry is from the proxy that the caller reached.
fn is_forwarded_https(headers: &HeaderMap) -> bool {
    static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
    let first = |name: &HeaderName| headers.get(name)?.to_str().ok()?.split(',').next();
    let is_one_of = |text: &str, words: &[&str]| {
        words
            .iter()
            .any(|word| text.trim().eq_ignore_ascii_case(word))
    };
    first(&X_FORWARDED_PROTO).is_some_and(|scheme| is_one_of(scheme, &["https"]))
        || first(&header::FORWARDED).is_some_and(|entry| {
            entry
                .split(';')
                .any(|pair| is_one_of(pair, &["proto=https", "proto=\"https\""]))
        })
}
