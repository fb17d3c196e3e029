use std::io::{self, Read};

use jiff::tz::TimeZone;

use super::*;

fn read(kind: &Kind, text: &str, notation: &Notation) -> Result<String, CellError> {
    kind.read(text, notation).map(|cell| match cell {
        Cell::Text(text) => text.into_owned(),
        Cell::Formatted(text) | Cell::Literal(text) => text,
    })
}

/// Each case is a cell, and its value or a part of its error.
fn check(kind: &Kind, notation: &Notation, cases: &[(&str, Result<&str, &str>)]) {
    for &(text, expected) in cases {
        match (read(kind, text, notation), expected) {
            (Ok(value), Ok(expected)) => assert_eq!(value, expected, "{text}"),
            (Err(error), Err(part)) if error.to_string().contains(part) => {}
            (found, _) => panic!("{text}: {found:?}"),
        }
    }
}

#[test]
fn numbers_keep_their_digits_and_are_never_guessed() {
    let cases = [
        ("1234.50", Ok("1234.50")),
        ("1.234,50 €", Ok("1234.50")),
        ("-$1,234.50", Ok("-1234.50")),
        ("(12,5)", Ok("-12.5")),
        ("1\u{202f}234,567", Ok("1234.567")),
        ("12,34,567", Ok("1234567")),
        ("0,125", Ok("0.125")),
        (".5", Ok("0.5")),
        ("007", Ok("7")),
        ("922337203685477.5807", Ok("922337203685477.5807")),
        ("1,234", Err("ambiguous")),
        ("1.234", Err("ambiguous")),
        ("1.23457E+11", Err("lost digits")),
        ("1,23,4", Err("not a number")),
        ("3.4.2026", Err("not a number")),
        ("12%", Err("not a number")),
        ("-", Err("not a number")),
    ];
    check(&Kind::Money, &Notation::default(), &cases);
    let comma = Notation {
        decimal_mark: Some(DecimalMark::Comma),
        ..Notation::default()
    };
    let cases = [
        ("1.234", Ok("1234")),
        ("12,00", Ok("12")),
        ("1,234", Err("whole")),
        ("1.5", Err("not a number")),
    ];
    check(&Kind::Whole, &comma, &cases);
}

#[test]
fn a_file_shows_its_decimal_mark_only_by_numbers_that_allow_no_other() {
    let shown = |cells: &[&str]| {
        let mut marks = ShownMarks::default();
        cells.iter().for_each(|cell| marks.note(cell));
        marks.only()
    };
    assert_eq!(shown(&["1.234", "5"]), None);
    assert_eq!(shown(&["1.234", "2,5"]), Some(DecimalMark::Comma));
    assert_eq!(shown(&["1,234,567"]), Some(DecimalMark::Point));
    assert_eq!(shown(&["2.5", "2,5"]), None);
}

#[test]
fn dates_are_read_only_where_they_have_one_meaning() {
    let cases = [
        ("2026-04-03", Ok("2026-04-03")),
        ("2026-04-03 00:00:00.000", Ok("2026-04-03")),
        ("4/30/2026 12:00:00 AM", Ok("2026-04-30")),
        ("30/04/2026", Ok("2026-04-30")),
        ("04/04/2026", Ok("2026-04-04")),
        ("03.04.2026", Ok("2026-04-03")),
        ("3-Apr-2026", Ok("2026-04-03")),
        ("June 3, 2026", Ok("2026-06-03")),
        ("03/04/2026", Err("--date-format")),
        ("30/04/26", Err("not a date")),
        ("2026-02-30", Err("not a date")),
        ("46115", Err("not a date")),
        ("2026-04-03 22:00", Err("remove the time")),
    ];
    check(&Kind::Date, &Notation::default(), &cases);
    let cases = [
        ("2026-04-03 14:30:00.5 +02:00", Ok("2026-04-03T12:30:00.5Z")),
        ("2026-04-03T14:30Z", Ok("2026-04-03T14:30:00Z")),
        ("2026-04-03 14:30-05", Ok("2026-04-03T19:30:00Z")),
        ("2026-04-03 14:30", Err("--time-zone")),
    ];
    check(&Kind::Instant, &Notation::default(), &cases);

    let told = Notation {
        date_order: Some(DateOrder::Mdy),
        time_zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok(),
        ..Notation::default()
    };
    let cases = [
        ("07/04/2026 2:30 PM", Ok("2026-07-04T12:30:00Z")),
        ("30/04/2026", Err("in the order")),
        ("2026-10-25 02:30", Err("clocks change")),
    ];
    check(&Kind::Instant, &told, &cases);
    let wall_time = [("07/04/2026 14:30", Ok("2026-07-04T14:30:00Z"))];
    check(&Kind::WallTime, &told, &wall_time);
}

#[test]
fn choices_go_by_number_or_label() {
    let choices =
        |all: &[(i64, &str)]| Choices(all.iter().map(|&(n, it)| (n, it.into())).collect());
    let sizes = choices(&[(1, "Größe"), (2, "1"), (3, "Food, drink")]);
    let cases = [
        ("größe", Ok("1")),
        ("3", Ok("3")),
        ("1", Err("more than one")),
        ("4", Err("3 \"Food, drink\"")),
    ];
    let plain = Notation::default();
    check(&Kind::Choice(sizes.clone()), &plain, &cases);
    let cases = [("Food, drink; Größe", Ok("3,1")), ("2,3", Ok("2,3"))];
    check(&Kind::ManyChoices(sizes), &plain, &cases);
    let cases = [
        ("WAHR", Ok("true")),
        (" No", Ok("false")),
        ("do not allow", Ok("true")),
        ("2", Err("neither")),
    ];
    check(
        &Kind::YesNo(choices(&[(1, "Do Not Allow")])),
        &plain,
        &cases,
    );
}

/// Each record's row number, and its cells or its fault.
fn records(file: &str) -> Vec<String> {
    let is_known = |name: &str| ["a", "b"].contains(&name);
    let header = Header::find(|| Ok(file.as_bytes()), is_known).unwrap();
    let (mut rows, mut found) = (Rows::new(file.as_bytes(), header.delimiter), Vec::new());
    while let Some(row) = rows.read().unwrap() {
        if header.is_record(&row) {
            found.push(match header.check(&row) {
                Ok(()) => format!(
                    "{} {}|{}",
                    row.number,
                    header.cell(&row, 0),
                    header.cell(&row, 1)
                ),
                Err(error) => format!("{} {error:?}", row.number),
            });
        }
    }
    found
}

#[test]
fn rows_have_the_numbers_that_a_spreadsheet_shows() {
    for end in ["\n", "\r\n", "\r"] {
        let file = "a\n\na;b;\n1,5;\"x\ny\";\n\n;;\n\"\"\"\";z".replace('\n', end);
        assert_eq!(records(&file), [format!("4 1,5|x{end}y"), "7 \"|z".into()]);
    }
    assert_eq!(records("#TYPE X\n\"a\"\t\"b\"\n 1\t2\n"), ["3  1|2"]);
    let sqlcmd = "a  ,b  \n---,---\n1  ,  2\n\n(1 rows affected)\n";
    assert_eq!(records(sqlcmd), ["3 1|2"]);
}

#[test]
fn a_row_that_does_not_fit_its_header_is_refused() {
    let expected = [
        "2 TooFewCells { found: 1, wanted: 2 }",
        "3 Unnamed(3)",
        "4 Quotes",
        "5 5\" disk|2",
        "6 Quotes",
    ];
    let file = "a,b\n1\n1,2,3\n\"Best\" Ltd,2\n5\" disk,2\n1,\"2\n3,4\n";
    assert_eq!(records(file), expected);
    let mut endless = Rows::new(b"\"".chain(io::repeat(b'x')), b',');
    assert!(matches!(endless.read(), Err(SheetError::TooLarge(1))));
}

#[test]
fn only_what_would_run_as_a_formula_is_escaped() {
    for text in ["=1+1", " +1", "-x", "@SUM(A1)", "\t1"] {
        assert_eq!(as_text(text), format!("'{text}"));
    }
    for text in ["a=1", "'=1", ""] {
        assert_eq!(as_text(text), text);
    }
}
