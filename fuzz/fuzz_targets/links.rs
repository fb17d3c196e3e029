#![no_main]

use dvgate_fuzz::{links, rewrite};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (out, _) = rewrite("/api/a", "application/json", body).expect("JSON is never refused");
    if let Ok(before) = serde_json::from_slice::<Value>(body) {
        let after = serde_json::from_slice(&out).expect("valid JSON stays valid");
        // A top-level string is a document encoded twice, and need not hold a valid one.
        match (&before, &after) {
            (Value::String(before), Value::String(after)) => {
                if let Ok(before) = serde_json::from_str(before) {
                    compare(
                        &before,
                        &serde_json::from_str(after).expect("valid JSON stays valid"),
                        false,
                    );
                }
            }
            _ => compare(&before, &after, false),
        }
    }
    if let Ok(target) = str::from_utf8(body) {
        let moved = links().rewrite_query(target);
        assert_eq!(
            moved.matches(['&', '=', '?']).count(),
            target.matches(['&', '=', '?']).count()
        );
    }
});

fn compare(before: &Value, after: &Value, is_annotation: bool) {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            assert!(before.keys().eq(after.keys()));
            before
                .iter()
                .for_each(|(key, value)| compare(value, &after[key], key.contains("@odata.")));
        }
        (Value::Array(before), Value::Array(after)) => {
            assert_eq!(before.len(), after.len());
            before
                .iter()
                .zip(after)
                .for_each(|(before, after)| compare(before, after, is_annotation));
        }
        (Value::String(before), Value::String(after)) if is_annotation && before != after => {
            let rest = after.strip_prefix("https://org.example").unwrap_or(after);
            assert!(
                before.ends_with(&format!("/p{rest}")),
                "{before} became {after}"
            );
        }
        _ => assert_eq!(before, after),
    }
}
