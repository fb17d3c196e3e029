use super::UrlDialect::{OData, Plain};
use super::*;

/// Fills `target` from an item whose field `k` holds `json`.
fn fill(dialect: UrlDialect, target: &str, json: &str) -> Result<String, FillError> {
    Template::parse(target, dialect)
        .unwrap()
        .fill(format!(r#"{{"k":{json},"n é":7}}"#).as_bytes())
}

#[test]
fn a_value_stays_data() {
    for (dialect, target, json, filled) in [
        (
            OData,
            "/a(k='{k}')",
            r#""O'Neil')/b?#%é""#,
            "/a(k='O''Neil''%29%2Fb%3F%23%25%C3%A9')",
        ),
        (
            OData,
            "/a(k=%27x''%7bk%7D%27,n={n%20%C3%A9})",
            r#""'""#,
            "/a(k=%27x''''%27,n=7)",
        ),
        (
            OData,
            "/a({k})",
            "123456789012345678901234567890.10",
            "/a(123456789012345678901234567890.10)",
        ),
        (OData, "/a('{k}')", r#""..""#, "/a('..')"),
        (
            OData,
            "/a?$filter=b%20eq%20'{k}'",
            r#""&+""#,
            "/a?$filter=b%20eq%20'%26%2B'",
        ),
        (
            Plain,
            "/a/'{k}'/{k}",
            r#""'{k}/""#,
            "/a/'%27%7Bk%7D%2F'/%27%7Bk%7D%2F",
        ),
        (Plain, "/a/{k}", "false", "/a/false"),
    ] {
        assert_eq!(fill(dialect, target, json).unwrap(), filled);
    }
}

#[test]
fn a_value_that_cannot_stay_data_fails_the_item() {
    let field = || "k".to_owned();
    for (dialect, target, json, error) in [
        (
            OData,
            "/a({k})",
            r#""1)/b(2""#,
            FillError::NeedsQuotes(field()),
        ),
        (
            OData,
            "/a?$filter=b%20eq%20{k}",
            r#""1 or true""#,
            FillError::NeedsQuotes(field()),
        ),
        (OData, "/api/${k}", r#""batch""#, FillError::LeavesPath),
        (OData, "/a/{k}", r#""..""#, FillError::LeavesPath),
        (Plain, "/a/{k}/b", r#"".""#, FillError::LeavesPath),
        (Plain, "/a/{k}", r#""..\\b""#, FillError::LeavesPath),
        (Plain, "/a/{k}", r#""..;/b""#, FillError::LeavesPath),
        (Plain, "/a/{k}", "null", FillError::Missing(field())),
        (Plain, "/a/{k}", r#""""#, FillError::Missing(field())),
        (Plain, "/a/{K}", "1", FillError::Missing("K".to_owned())),
        (Plain, "/a/{k}", "[1]", FillError::NotScalar(field())),
        (
            Plain,
            "/a/{k}",
            &format!("\"{}\"", " ".repeat(30_000)),
            FillError::TooLong,
        ),
    ] {
        assert_eq!(fill(dialect, target, json), Err(error), "{target}");
    }
    assert_eq!(
        Template::parse("/{k}", Plain).unwrap().fill(b"1"),
        Err(FillError::NotAnObject)
    );
}

#[test]
fn braces_around_guids_and_json_are_not_fields() {
    let target =
        "/a({0a1b2c3d-0000-4000-8000-00000000000f})/F(T=@t)?@t={%22@odata.id%22:%22a(1)%22}&b={}";
    assert_eq!(
        Template::parse(target, OData).unwrap().fill(b"1").unwrap(),
        target
    );
    assert!(
        ["/a({k)", "/a/{}", "/{a/b}"]
            .iter()
            .all(|target| Template::parse(target, OData).is_err())
    );
}

#[test]
fn a_value_in_fetch_xml_is_xml_text_in_either_kind_of_quote() {
    for (before, after) in [
        ("/a?fetchXml=%3Ccondition%20value='", "'/%3E"),
        ("/a?fetchXml=%3Ccondition%20a='b'%20value=%22", "%22/%3E"),
        ("/a?$top=1&fetchXml=%3Cvalue%3E", "%3C/value%3E"),
        (
            "/f(FetchXml=@p)?@p='%3Cfetch%3E%3Cc%20value=%22",
            "%22/%3E'",
        ),
    ] {
        let template = Template::parse(&format!("{before}{{name}}{after}"), UrlDialect::OData);
        let filled = template
            .unwrap()
            .fill(br#"{"name":"H&M <O'Brien> \""}"#)
            .unwrap();
        let value = filled
            .strip_prefix(before)
            .unwrap()
            .strip_suffix(after)
            .unwrap();
        assert!(!value.contains('&'), "{value}");
        assert_eq!(
            percent_decode_str(value).decode_utf8_lossy(),
            "H&amp;M &lt;O&apos;Brien&gt; &quot;"
        );
    }
}
