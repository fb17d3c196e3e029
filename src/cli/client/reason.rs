//! Why a call or a record did not succeed.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dataverse::Fault;

const LONGEST_MESSAGE: usize = 1000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reason {
    /// `None` if there was no answer.
    pub status: Option<u16>,
    pub code: String,
    pub message: String,
}

impl Reason {
    pub fn of_answer(status: u16, body: &[u8]) -> Self {
        let fault = Fault::read(body);
        let document: Value = serde_json::from_slice(body).unwrap_or_default();
        let code = document["error"]["code"].as_str().map(str::to_owned);
        let message = match fault.message.trim() {
            // An error in a form of its own, as a plain HTTP API may give.
            "" if code.is_none() => String::from_utf8_lossy(body),
            message => message.into(),
        };
        Self {
            status: Some(status),
            code: code
                .or(fault.code.map(|code| format!("{code:#010x}")))
                .unwrap_or_default(),
            message: message.chars().take(LONGEST_MESSAGE).collect(),
        }
    }

    pub fn without_answer(code: &str, message: &str) -> Self {
        Self {
            status: None,
            code: code.to_owned(),
            message: message.to_owned(),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.status, printable(&self.message)) {
            (Some(status), message) if message.is_empty() => write!(f, "{status}"),
            (Some(status), message) => write!(f, "{status}: {message}"),
            (None, message) => f.write_str(&message),
        }
    }
}

/// On one line, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
