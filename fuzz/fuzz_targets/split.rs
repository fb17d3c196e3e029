#![no_main]

use std::convert::Infallible;

use dvgate::records::json::{InputError, Member, SplitError, SplitLimits, members, split};
use serde_json::Value;
use serde_json::value::RawValue;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let streamed = |on: &str| {
        let mut items = Vec::new();
        let result = split(
            input,
            &on.parse().expect("a valid pointer"),
            SplitLimits::JOB,
            |item| {
                items.push(item.to_vec());
                Ok::<_, Infallible>(())
            },
        );
        result.map(|_| items)
    };
    let json = input.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(input);
    let json = json.trim_ascii_start();
    let whole: Option<Vec<&RawValue>> = match json.first() {
        None => None,
        Some(b'[') => serde_json::from_slice(json).ok(),
        Some(_) => {
            let lines = json
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.trim_ascii().is_empty());
            let items: Result<_, _> = lines.clone().map(serde_json::from_slice).collect();
            let first = lines.map(serde_json::from_slice::<&RawValue>).next();
            match first {
                Some(Err(error)) if error.is_eof() => serde_json::Deserializer::from_slice(json)
                    .into_iter()
                    .map(Result::ok)
                    .collect(),
                _ => items.ok(),
            }
        }
    };
    match streamed("*") {
        Err(SplitError::Input(InputError::TooDeep { .. })) => assert!(input.len() > 128),
        items => assert_eq!(
            items.ok(),
            whole.map(|items| items.iter().map(|item| item.get().into()).collect())
        ),
    }

    if let (Ok(items), Ok(document)) = (streamed("/value"), serde_json::from_slice::<Value>(json)) {
        let parsed = items
            .iter()
            .map(|item| serde_json::from_slice::<Value>(item).expect("an item is JSON"));
        assert_eq!(parsed.collect::<Value>(), document["value"]);
        let mut walked = Vec::new();
        let is_alone = members(json, |name, member| {
            if let ("value", Member::Item(item)) = (name, member) {
                walked.push(item.as_bytes().to_vec());
            }
            Ok::<_, Infallible>(())
        });
        assert!(is_alone.is_ok_and(|it| it) && walked == items);
    }
});
