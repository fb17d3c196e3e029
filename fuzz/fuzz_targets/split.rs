#![no_main]

use std::convert::Infallible;

use dvgate::records::json::{InputError, SplitLimits, SplitError, split};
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
    let whole: Option<Vec<&RawValue>> = match json.iter().find(|byte| !b" \t\r\n".contains(byte)) {
        None => None,
        Some(b'[') => serde_json::from_slice(json).ok(),
        Some(_) => {
            let lines = json
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.trim_ascii().is_empty());
            lines
                .map(|line| serde_json::from_slice(line).ok())
                .collect()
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
    }
});
