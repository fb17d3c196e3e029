//! The headers that stop at the gateway, and the one that it reads in passing.

use http::{HeaderMap, HeaderName, header};

use super::names;

/// Leaves what a caller's request means to the upstream, and nothing that was meant for us.
pub fn strip_request(headers: &mut HeaderMap) {
    strip(headers, |name| {
        name.starts_with("ocp-apim-")
            || matches!(
                name,
                "authorization" | "cookie" | "host" | "content-length" | "expect"
                // With these, some servers would take the path or their own name from the caller.
                | "x-original-url" | "x-rewrite-url" | "x-forwarded-host"
            )
    });
}

pub fn strip_answer(headers: &mut HeaderMap) {
    strip(headers, |name| matches!(name, "set-cookie" | "alt-svc"));
}

fn strip(headers: &mut HeaderMap, is_private: impl Fn(&str) -> bool) {
    let lists = headers.get_all(header::CONNECTION).into_iter();
    let options = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    let listed = options
        .map(<[u8]>::trim_ascii)
        .filter(|option| !option.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|option| HeaderName::from_bytes(option).ok());
    let stops = |name: &str| {
        is_private(name)
            || name.starts_with(names::HEADER_PREFIX)
            || name.starts_with("proxy-")
            || matches!(
                name,
                "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
            )
    };
    let names = headers.keys().filter(|name| stops(name.as_str())).cloned();
    for name in names.chain(listed).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// The trace id of a W3C `traceparent`.
pub fn trace_id(headers: &HeaderMap) -> Option<&str> {
    let id = headers
        .get("traceparent")?
        .to_str()
        .ok()?
        .split('-')
        .nth(1)?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
