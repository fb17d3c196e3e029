//! The service's error bodies.

use serde_json::Value;

use super::text::BOM;

/// The code and message of an error, from an OData body or from the flat form that some 429s have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fault {
    /// `0x80072322` and `-2147015902` are the same code.
    pub code: Option<u32>,
    pub message: String,
}

impl Fault {
    /// A body that is not JSON, or was cut short, is taken as the message.
    pub fn read(body: &[u8]) -> Self {
        let json = body.strip_prefix(BOM).unwrap_or(body);
        let Ok(document) = serde_json::from_slice::<Value>(json) else {
            let message = String::from_utf8_lossy(body).into_owned();
            return Self {
                code: code_in_fragment(&message),
                message,
            };
        };
        let error = document.get("error").unwrap_or(&document);
        let field = |odata, flat| error.get(odata).or_else(|| error.get(flat));
        let message = field("message", "Message").unwrap_or(error);
        Self {
            code: field("code", "ErrorCode").and_then(|code| match code {
                Value::String(text) => parse_code(text),
                other => parse_code(&other.to_string()),
            }),
            message: message.as_str().unwrap_or_default().to_owned(),
        }
    }
}

fn code_in_fragment(json: &str) -> Option<u32> {
    parse_code(json.split_once("\"code\"")?.1.split('"').nth(1)?)
}

fn parse_code(text: &str) -> Option<u32> {
    let text = text.trim();
    let code = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => text
            .parse()
            .ok()
            .or_else(|| text.parse().ok().map(i32::cast_unsigned)),
    };
    code.filter(|&code| code != 0)
}
