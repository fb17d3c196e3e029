#![no_main]

use dvgate::records::template::{Template, UrlDialect};
use percent_encoding::percent_decode_str;

libfuzzer_sys::fuzz_target!(|value: &str| {
    let item = serde_json::json!({ "k": value }).to_string();
    // What took the place of `{k}`, as the upstream decodes it.
    let filled = |dialect, before: &str, after: &str| {
        let template =
            Template::parse(&format!("{before}{{k}}{after}"), dialect).expect("a valid template");
        let url = template.fill(item.as_bytes()).ok()?;
        let uri: http::Uri = url.parse().expect("a valid URL");
        assert_eq!(uri.path(), url);
        let place = &url[before.len()..url.len() - after.len()];
        assert!(!place.contains(['/', '\\', ';']));
        Some(
            percent_decode_str(place)
                .decode_utf8()
                .expect("UTF-8")
                .into_owned(),
        )
    };
    if let Some(literal) = filled(UrlDialect::OData, "/a(k='", "')") {
        assert!(!literal.replace("''", "").contains('\''));
        assert_eq!(literal.replace("''", "'"), value);
    }
    if let Some(bare) = filled(UrlDialect::OData, "/a(", ")") {
        assert!(bare == value && !bare.contains(['\'', '(', ')', ',', '=', '/', ' ', '$', '@']));
    }
    if let Some(segment) = filled(UrlDialect::Plain, "/a/", "/b") {
        assert_eq!(segment, value);
        assert!(
            !segment.is_empty()
                && segment
                    .split(['/', '\\'])
                    .all(|piece| piece != ".." && piece != ".")
        );
    }

    if let Some(template) = Template::parse(value, UrlDialect::OData)
        .ok()
        .filter(|template| !template.has_fields())
    {
        assert_eq!(template.fill(b"1").as_deref(), Ok(value));
    }
});
