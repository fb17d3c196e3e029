use std::convert::Infallible;
use std::io::{self, Read};

use super::*;

fn items_within(
    limits: SplitLimits,
    on: &str,
    input: impl Read,
) -> Result<Vec<String>, InputError> {
    let mut items = Vec::new();
    let counted = split(input, &on.parse().unwrap(), limits, |item| {
        items.push(String::from_utf8(item.to_vec()).unwrap());
        Ok::<_, Infallible>(())
    });
    match counted {
        Ok(count) => assert_eq!(count, items.len() as u64),
        Err(SplitError::Input(error)) => return Err(error),
        Err(other) => panic!("{other}"),
    }
    Ok(items)
}

fn items(on: &str, input: &str) -> Result<Vec<String>, InputError> {
    items_within(SplitLimits::JOB, on, input.as_bytes())
}

#[test]
fn items_keep_their_bytes_however_the_file_was_saved() {
    let (a, b) = (
        r#"{"n": 1.50, "é":"\u00e9]"}"#,
        "123456789012345678901234567890",
    );
    for (on, input) in [
        ("*", format!("[{a},{b}]")),
        ("*", format!("\u{feff}\r\n [\r\n {a} ,\r\n {b}\r\n]\r\n")),
        ("*", format!("\x0C\n[{a},\n{b}]")),
        ("*", format!("{a}\n{b}")),
        ("*", format!("\u{feff}\r\n{a} \r\n\r\n \t\r\n {b}\r\n")),
        (
            "/value",
            format!(r#"{{"x":{{"value":[0]}},"v\u0061lue":[{a},{b}],"y":[1]}}"#),
        ),
        (
            "/a~1b/1/~0",
            format!(r#"{{"a/b":[{{"~":[0]}},{{"~":[{a},{b}]}},2]}}"#),
        ),
    ] {
        assert_eq!(items(on, &input).unwrap(), [a, b], "{input}");
    }
    assert!(items("*", "[]").unwrap().is_empty());
}

#[test]
fn errors_say_where() {
    for (on, input, message) in [
        ("*", "\n\n [1,\n2 3]", "line 4 column 3"),
        ("*", "\n  [1] x", "line 2 column 7"),
        ("*", "[{\"a\":1}", "EOF"),
        ("*", "{}\n\n{\"a\":\n{}", "line 3 column 5"),
        ("*", "{}{}", "one whole item on each line"),
        ("*", "\n{\n\"a\" 1}", "line 3 column 5"),
        ("*", "{\n\"a\":1", "EOF"),
        ("*", " \r\n", "empty"),
        ("/value", r#"{"value":[1],"x":tru}"#, "line 1 column 21"),
        (
            "/value",
            r#"{"value":[1],"value":[2]}"#,
            "`value` occurs twice",
        ),
        ("/value", r#"{"value":null}"#, "expected the array to split"),
        ("/value", r#"{"value":{}}"#, "no array at `/value`"),
        ("/value", "[1]", "no array at `/value`"),
    ] {
        let error = items(on, input).unwrap_err().to_string();
        assert!(error.contains(message), "{input}: {error}");
    }
    assert_eq!(
        items_within(SplitLimits::JOB, "*", &b"\xFF\xFE[\0"[..]),
        Err(InputError::Utf16)
    );
    for input in [&b"[\n\"\xE9\"]"[..], b"1\n\"\xE9\""] {
        let error = items_within(SplitLimits::JOB, "*", input);
        assert_eq!(error, Err(InputError::NotUtf8 { line: 2 }));
    }
    assert!(
        ["value", "", "/a~2"]
            .iter()
            .all(|on| on.parse::<SplitOn>().is_err())
    );
}

#[test]
fn limits_hold_exactly_and_end_an_endless_input() {
    let limits = SplitLimits { items: 2, bytes: 7 };
    assert!(items_within(limits, "*", &b"[1,2]  "[..]).is_ok());
    assert_eq!(
        items_within(limits, "*", &b"[1,2,3]"[..]),
        Err(InputError::TooManyItems(2))
    );
    assert_eq!(
        items_within(limits, "*", io::repeat(b' ')),
        Err(InputError::TooManyBytes(7))
    );
    assert_eq!(
        items_within(SplitLimits::NONE, "*", io::repeat(b'[')),
        Err(InputError::TooDeep { line: 1 })
    );
    let nested = |depth| format!("\n{}\"[\\\"[\"{}", "[".repeat(depth), "]".repeat(depth));
    assert!(items("*", &nested(128)).is_ok());
    assert_eq!(
        items("*", &nested(129)),
        Err(InputError::TooDeep { line: 2 })
    );
}

#[test]
fn the_callbacks_error_stops_the_reading() {
    for input in ["[1,2,", "1\n2\n{"] {
        let result = split(input.as_bytes(), &SplitOn::Top, SplitLimits::JOB, |item| {
            Err(item.to_vec())
        });
        assert!(matches!(result, Err(SplitError::Stopped(item)) if item == b"1"));
    }
}

#[test]
fn indented_objects_need_no_array_around_them() {
    let object = "{\r\n  \"a\": [\r\n1]\r\n}";
    assert_eq!(items("*", &format!("\r\n{object}\r\n")).unwrap(), [object]);
    let two = format!("{object}\n{object}");
    assert_eq!(items("*", &two).unwrap(), [object; 2]);
}

#[test]
fn an_item_that_never_ends_is_refused_before_it_fills_the_memory() {
    let endless = b"1\n\"".chain(io::repeat(b'x'));
    assert_eq!(
        items_within(SplitLimits::NONE, "*", endless),
        Err(InputError::ItemTooLarge { number: 2 })
    );
}

#[test]
fn members_come_one_at_a_time_and_items_keep_their_bytes() {
    let mut seen = Vec::new();
    let object = r#"{"a":"x","value":[{"n":1.50},2],"b":true,"c":{"d":[3]}} {}"#;
    let is_alone = members(object.as_bytes(), |name, member| {
        seen.push(format!("{name} {member:?}"));
        Ok::<_, Infallible>(())
    });
    assert!(!is_alone.unwrap());
    let expected = [
        r#"a Text("x")"#,
        "value Array",
        r#"value Item("{\"n\":1.50}")"#,
        r#"value Item("2")"#,
        "b Flag(true)",
        "c Other",
    ];
    assert_eq!(seen, expected);
}
