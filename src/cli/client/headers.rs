//! The headers that a user gives on the command line.

use anyhow::{Context, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::Url;

/// No error repeats a value, which may be a secret.
pub fn parse_headers(lines: &[String]) -> anyhow::Result<HeaderMap> {
    let parse = |line: &str| {
        let (name, value) = line.split_once(':')?;
        HeaderName::try_from(name.trim())
            .ok()
            .zip(HeaderValue::try_from(value.trim()).ok())
    };
    let headers = lines
        .iter()
        .map(|line| parse(line).context("a --header must read 'Name: value'"));
    let headers: HeaderMap = headers.collect::<Result<_, _>>()?;
    for name in ["authorization", "content-length", "content-encoding"] {
        ensure!(
            !headers.contains_key(name),
            "leave out the header {name}, which is set for you"
        );
    }
    Ok(headers)
}

/// The same for the same call. Unfinished runs on users' disks hold a hash of it.
pub fn describe_call(method: &Method, url: &Url, headers: &HeaderMap) -> Vec<u8> {
    let mut lines: Vec<_> = headers
        .iter()
        .map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes()].concat())
        .chain([format!("{method} {url}").into_bytes()])
        .collect();
    lines.sort();
    lines.join(&b'\n')
}
