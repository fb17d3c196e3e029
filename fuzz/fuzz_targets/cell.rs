#![no_main]

use dvgate::records::csv::{Cell, Choices, DateOrder, DecimalMark, Kind, Notation};
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let choices = || Choices(vec![(1, "a".into()), (2, "b, c".into())]);
    let told = |mark, order| Notation {
        decimal_mark: Some(mark),
        date_order: Some(order),
        time_zone: None,
    };
    let notations = [
        told(DecimalMark::Point, DateOrder::Dmy),
        told(DecimalMark::Comma, DateOrder::Mdy),
    ];
    for kind in [
        Kind::Id,
        Kind::Whole,
        Kind::Decimal,
        Kind::Money,
        Kind::Float,
        Kind::YesNo(choices()),
        Kind::Choice(choices()),
        Kind::ManyChoices(choices()),
        Kind::Date,
        Kind::WallTime,
        Kind::Instant,
    ] {
        let untold = kind.read(text, &Notation::default());
        for cell in notations.iter().filter_map(|it| kind.read(text, it).ok()) {
            if let Cell::Literal(json) = &cell {
                serde_json::from_str::<&RawValue>(json).expect("valid JSON");
            }
            // Without options, a date with points is read day first.
            if kind.is_number() || !text.contains('.') {
                assert!(untold.iter().all(|untold| *untold == cell));
            }
        }
    }
});
