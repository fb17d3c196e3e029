//! What in an error makes `ServiceClient` send a call again, even a write, and how to say it otherwise.

use memchr::memmem;

use super::fault::SoapFault;
use crate::dataverse::fault::UNEXPECTED;
use crate::dataverse::text::mentions;

/// Each in any letter case, with a wording of the same length that the client does not know.
const OUTAGES: [(&str, &str); 2] = [
    ("(502) Bad Gateway", "[502] Bad Gateway"),
    ("(503) Service Unavailable", "[503] Service Unavailable"),
];

/// Whether a text tells of a server behind the one that wrote it, which gave no answer.
pub fn names_an_outage(text: &str) -> bool {
    OUTAGES
        .iter()
        .any(|(words, _)| mentions(text.as_bytes(), words))
}

/// Changes the words on which the client retries. The length stays the same.
pub fn reword(text: &mut [u8]) {
    for at in 0..text.len() {
        let rest = &mut text[at..];
        if rest.starts_with(b"SQL") {
            rest[..3].copy_from_slice(b"Sql");
        }
        for (words, harmless) in OUTAGES {
            if let Some(found) = rest.get_mut(..words.len())
                && found.eq_ignore_ascii_case(words.as_bytes())
            {
                found.copy_from_slice(harmless.as_bytes());
            }
        }
    }
}

/// Keeps the client from retrying on a fault of the service's. One that it would not retry on stays as it is.
pub fn reword_fault(body: &mut [u8]) {
    let Some(fault) = SoapFault::read(body) else {
        return;
    };
    if names_an_outage(&fault.reason) || fault.reason.contains("SQL") {
        reword(body);
    }
    if let Some(code) = fault.detail.code.filter(|_| fault.detail.names_a_limit()) {
        // Both have a sign and ten digits.
        let [old, new] = [code, UNEXPECTED].map(|it| format!("ErrorCode>{}", it.cast_signed()));
        if let Some(at) = memmem::find(body, old.as_bytes()) {
            body[at..at + new.len()].copy_from_slice(new.as_bytes());
        }
    }
}
