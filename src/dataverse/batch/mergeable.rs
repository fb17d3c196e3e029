//! Which calls mean the same as a part of a `$batch` as they do alone.

use std::hash::Hasher;

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};

use crate::dataverse::target::{decoded_path, parameter_names};
use crate::dataverse::text::{after, is_one_of, split_once};
use crate::dataverse::{Operation, Privilege, prefer};

/// Longer URLs and segments are refused alone, and may not be as a part.
const LONGEST_TARGET: usize = 4096;
const LONGEST_SEGMENT: usize = 260;
/// Alone, the service refuses these in a key, encoded or not. Some work inside a batch.
const RESERVED: &[u8] = b"/<>*%&:\\?+#";
const QUERY_OPTIONS: &[&str] = &[
    "$select", "$filter", "$expand", "$orderby", "$top", "$count",
];
const PREFERENCES: &[&str] = &["return", "include-annotations", "maxpagesize"];

/// Headers that the service reads from a part, or that mean nothing to it.
#[rustfmt::skip]
const HEADERS: &[&str] = &[
    "accept", "accept-charset", "accept-encoding", "accept-language", "cache-control", "if-match",
    "odata-maxversion", "odata-version", "pragma",
    // What clients, workflow engines and proxies add for tracing.
    "baggage", "client-ip", "correlation-context", "disguised-host", "forwarded", "idempotency-key",
    "max-forwards", "origin", "postman-token", "referer", "request-context", "request-id",
    "traceparent", "tracestate", "user-agent", "via", "was-default-hostname", "x-correlation-id",
    "x-ms-activity-vector", "x-ms-execution-location", "x-ms-tracking-id", "x-ms-user-agent",
    "x-real-ip", "x-request-id", "x-site-deployment-id",
];
#[rustfmt::skip]
const HEADER_FAMILIES: &[&str] = &[
    "sec-", "x-appgw-", "x-arr-", "x-azure-", "x-b3-", "x-envoy-", "x-fd-", "x-forwarded-",
    "x-ms-action-", "x-ms-client-", "x-ms-correlation-", "x-ms-gateway-", "x-ms-igw-",
    "x-ms-workflow-", "x-original-", "x-waws-",
];

/// Only a plain call to a table or to one of its records does, with no header of unknown effect.
pub fn means_the_same(method: &Method, target: &str, headers: &HeaderMap, has_body: bool) -> bool {
    let is_json = |value: &HeaderValue| after(value.as_bytes(), "application/json").is_some();
    let fits_body = match *method {
        Method::POST | Method::PATCH => {
            has_body && headers.get(header::CONTENT_TYPE).is_some_and(is_json)
        }
        Method::GET | Method::DELETE => !has_body,
        _ => false,
    };
    fits_body
        && target.len() <= LONGEST_TARGET
        && has_plain_path(method, target)
        && has_plain_query(target)
        && headers
            .iter()
            .all(|(name, value)| has_known_effect(name, value))
}

/// Whether a header that is set on every call keeps them all from being merged. One that is not the
/// service's own goes on the batch.
pub fn rules_out(name: &HeaderName, value: &HeaderValue) -> bool {
    let is_the_services = name.as_str().starts_with("mscrm")
        || ["consistency", "if-none-match", "prefer"].contains(&name.as_str());
    is_the_services && !has_known_effect(name, value)
}

fn has_known_effect(name: &HeaderName, value: &HeaderValue) -> bool {
    match name.as_str() {
        "content-type" => true,
        "if-none-match" => value == "null",
        "prefer" => prefer::asks_only_for(value, PREFERENCES),
        _ if Privilege::names_a_user(name) => true,
        name => HEADERS.contains(&name) || HEADER_FAMILIES.iter().any(|it| name.starts_with(it)),
    }
}

fn has_plain_path(method: &Method, target: &str) -> bool {
    let path = decoded_path(target.as_bytes());
    let Some((_version, segment)) = after(&path, "/api/data/").and_then(|it| split_once(it, b'/'))
    else {
        return false;
    };
    let (table, key) = match split_once(segment, b'(') {
        Some((table, key)) => (table, Some(key)),
        None => (segment, None),
    };
    let is_plain_key = |key: &[u8]| {
        key.len() > 1
            && key.ends_with(b")")
            && !key
                .iter()
                .any(|it| RESERVED.contains(it) || it.is_ascii_control())
    };
    segment.len() <= LONGEST_SEGMENT
        && Operation::is_table(table)
        && match *method {
            Method::GET => key.is_none_or(is_plain_key),
            Method::POST => key.is_none(),
            _ => key.is_some_and(is_plain_key),
        }
}

/// Alone, a `+` is a space. In a part it may stay a plus.
fn has_plain_query(target: &str) -> bool {
    let is_known =
        |name: &[u8]| name.is_empty() || name.starts_with(b"@") || is_one_of(name, QUERY_OPTIONS);
    !target.contains('+') && parameter_names(target.as_bytes()).all(|name| is_known(&name))
}

/// Hashes what is left of a target without its ids, numbers and quoted text.
pub fn hash_shape(target: &str, hasher: &mut impl Hasher) {
    let target: Vec<u8> = percent_encoding::percent_decode_str(target).collect();
    let unquoted = target.split(|&byte| byte == b'\'').step_by(2);
    let words = unquoted.flat_map(|text| text.split(|byte| b"/()?&=, ".contains(byte)));
    hasher.write_u8(
        split_once(&target, b'?')
            .map_or(&target[..], |it| it.0)
            .ends_with(b")")
            .into(),
    );
    let mut previous: &[u8] = b"";
    for word in words {
        let is_value = word.first().is_some_and(u8::is_ascii_digit) || word.contains(&b'-');
        if !word.is_empty() && (!is_value || previous == b"$top") {
            hasher.write(word);
            hasher.write_u8(0);
        }
        previous = word;
    }
}

#[cfg(test)]
mod tests {
    use std::hash::DefaultHasher;

    use super::*;

    const ID: &str = "a0000000-0000-0000-0000-000000000001";

    fn is_mergeable(call: &str) -> bool {
        let mut lines = call.lines();
        let (method, path) = lines.next().unwrap().split_once(' ').unwrap();
        let has_body = matches!(method, "POST" | "PATCH" | "PUT");
        let mut headers = HeaderMap::new();
        for line in ["Content-Type: application/json; charset=utf-8"]
            .into_iter()
            .chain(lines)
        {
            let (name, value) = line.split_once(": ").unwrap();
            headers.insert(HeaderName::try_from(name).unwrap(), value.parse().unwrap());
        }
        let target = format!("/api/data/v9.2/{}", path.replace("ID", ID));
        means_the_same(&method.parse().unwrap(), &target, &headers, has_body)
    }

    #[test]
    fn plain_calls_to_tables_are_mergeable() {
        for call in [
            "POST accounts\nPrefer: return=representation, odata.include-annotations=\"a,b\"",
            "PATCH accounts(ID)\nIf-Match: *\nIf-None-Match: null\nCallerObjectId: 1",
            "PATCH accounts(accountnumber='M%C3%BCller%20(1)')\nx-ms-workflow-run-id: 1",
            "DELETE new_things(ID)\ntraceparent: 1",
            "GET accounts(ID)?$select=name&$expand=primarycontactid",
            "GET accounts?%24filter=name%20eq%20@n&@n='a%2Bb'&$top=1",
        ] {
            assert!(is_mergeable(call), "{call}");
        }
    }

    #[test]
    fn a_call_whose_meaning_in_a_part_is_unknown_is_not() {
        for call in [
            "GET WhoAmI",
            "GET $metadata",
            "GET EntityDefinitions",
            "GET accounts(ID)/entityimage",
            "GET accounts(ID)/sample_file/$value",
            "GET accounts?$skiptoken=1",
            "GET accounts?$filter=name+eq+'a'",
            "GET accounts(ID)\nIf-None-Match: W/\"1\"",
            "GET accounts\nPrefer: odata.track-changes",
            "GET accounts\nConsistency: Strong",
            "GET accounts\nX-HTTP-Method: DELETE",
            "HEAD accounts",
            "POST $batch",
            "POST new_SendInvoices",
            "POST accounts/Microsoft.Dynamics.CRM.CreateMultiple",
            "POST accounts(ID)/contact_customer_accounts/$ref",
            "POST accounts\nMSCRM.SuppressDuplicateDetection: false",
            "POST accounts\nMSCRM.BypassCustomPluginExecution: true",
            "POST accounts\nPrefer: respond-async",
            "POST accounts\nContent-Type: text/plain",
            "POST accounts\nX-Unheard-Of: 1",
            "PATCH accounts(ID)\nIf-None-Match: *",
            "PATCH accounts(accountnumber='a%2Fb')",
            "PATCH accounts(accountnumber='a%25b')",
            "PATCH accounts(accountnumber='a:b')",
            "PATCH accounts",
            "PUT accounts(ID)/name",
        ] {
            assert!(!is_mergeable(call), "{call}");
        }
    }

    #[test]
    fn a_shape_ignores_values_but_not_what_is_asked_for() {
        let shape = |target: &str| {
            let mut hasher = DefaultHasher::new();
            hash_shape(target, &mut hasher);
            hasher.finish()
        };
        assert_eq!(
            shape(&format!("/a({ID})")),
            shape("/a(10000000-0000-0000-0000-00000000000f)")
        );
        assert_eq!(
            shape("/a?$filter=n%20eq%20%27x''y%27"),
            shape("/a?$filter=n%20eq%20'z'")
        );
        assert_ne!(shape("/a?$top=1"), shape("/a?$top=5000"));
        assert_ne!(shape("/a(1)"), shape("/a(1)?$expand=contacts"));
        assert_ne!(shape("/a(1)"), shape("/a"));
    }
}
