//! The service's error bodies.

use serde_json::Value;

use super::text::BOM;

pub const TOO_MANY_REQUESTS: u32 = 0x8007_2322;
pub(super) const TOO_MUCH_TIME: u32 = 0x8007_2321;
pub(super) const TOO_MANY_AT_ONCE: u32 = 0x8007_2326;
/// The code for an error that has no other.
pub const UNEXPECTED: u32 = 0x8004_0216;
const SQL_ERROR: u32 = 0x8004_4150;
const SQL_TIMEOUT: u32 = 0x8004_4151;

/// The code and message of an error, from an OData body or from the flat form that some 429s have.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fault {
    /// `0x80072322` and `-2147015902` are the same code.
    pub code: Option<u32>,
    pub message: String,
}

impl Fault {
    /// Whether the body is one of the service's own errors, and not the page of a proxy in between.
    pub fn is_the_services(body: &[u8]) -> bool {
        let json = body.strip_prefix(BOM).unwrap_or(body);
        let document: Value = serde_json::from_slice(json).unwrap_or_default();
        let (error, flat_code) = (&document["error"], &document["ErrorCode"]);
        // Its codes are numbers or empty, where other products that write OData errors use words.
        let is_word = |code: &str| code.starts_with(char::is_alphabetic);
        (error.is_object() && !error["code"].as_str().is_some_and(is_word)) || !flat_code.is_null()
    }

    /// Whether its code is that of one of a user's three limits.
    pub fn names_a_limit(&self) -> bool {
        matches!(
            self.code,
            Some(TOO_MANY_REQUESTS | TOO_MUCH_TIME | TOO_MANY_AT_ONCE)
        )
    }

    /// The database refused or timed out, so its transaction was rolled back.
    pub fn is_from_database(&self) -> bool {
        matches!(self.code, Some(SQL_ERROR | SQL_TIMEOUT))
    }

    pub fn is_deadlock(&self) -> bool {
        // The last number counts, because the message can quote data.
        let message = self.message.to_ascii_lowercase();
        let after = message
            .rsplit_once("sql number:")
            .map(|(_, rest)| rest.trim_start());
        let number = after.and_then(|rest| rest.split(|it: char| !it.is_ascii_digit()).next());
        self.code == Some(SQL_ERROR) && number == Some("1205")
    }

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

pub(super) fn parse_code(text: &str) -> Option<u32> {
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
