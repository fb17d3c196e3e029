//! Writes into an envelope the user that its call is to run as. The service reads the user there,
//! and is not known to heed the HTTP header.

use std::ops::Range;

use http::HeaderMap;
use quick_xml::escape::escape;
use serde::{Deserialize, Serialize};

use super::names::{CONTRACTS, SOAP};

/// The HTTP headers that name a user, and the envelope's header for each.
const SPELLINGS: [(&str, &str); 2] = [
    ("callerobjectid", "CallerObjectId"),
    ("mscrmcallerid", "CallerId"),
];

#[derive(Clone, Copy, Debug)]
pub struct User<'a> {
    element: &'static str,
    id: &'a str,
}

impl<'a> User<'a> {
    pub fn named_by(headers: &'a HeaderMap) -> Option<Self> {
        SPELLINGS.into_iter().find_map(|(header, element)| {
            let id = headers.get(header)?.to_str().ok()?;
            Some(Self { element, id })
        })
    }
}

/// Where a user can be written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum UserSlot {
    InHeader {
        at: u64,
    },
    /// In place of an empty `Header`, or of nothing.
    NewHeader {
        replacing: Range<u64>,
    },
}

impl UserSlot {
    pub fn fill(&self, User { element, id }: User) -> (Range<u64>, String) {
        let entry = format!(
            r#"<{element} xmlns="{CONTRACTS}">{}</{element}>"#,
            escape(id)
        );
        match self {
            &Self::InHeader { at } => (at..at, entry),
            Self::NewHeader { replacing } => (
                replacing.clone(),
                format!(r#"<s:Header xmlns:s="{SOAP}">{entry}</s:Header>"#),
            ),
        }
    }
}
