//! The headers that stop at the gateway, and the one that it reads in passing.

use http::{HeaderMap, HeaderName, header};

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

pub(super) fn strip_answer(headers: &mut HeaderMap) {
    strip(headers, |name| matches!(name, "set-cookie" | "alt-svc"));
}

fn strip(headers: &mut HeaderMap, is_private: impl Fn(&str) -> bool) {
    let connection = headers.get_all(header::CONNECTION);
    let is_hop_by_hop = |name: &str| {
        let mut listed = connection
            .iter()
            .flat_map(|list| list.as_bytes().split(|&b| b == b','));
        name.starts_with("proxy-")
            || matches!(
                name,
                "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade"
            )
            || listed.any(|option| option.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
    };
    let stops = |name: &str| is_private(name) || name.starts_with("dvgate-") || is_hop_by_hop(name);
    let names = headers.keys().filter(|name| stops(name.as_str()));
    for name in names.cloned().collect::<Vec<HeaderName>>() {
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
