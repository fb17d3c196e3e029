//! What the grants need to know of a SOAP request.
//!
//! A request counts wherever in the body it stands, so one inside a message that is unknown here
//! needs its grants too. What the service could read differently is refused.

use std::io::BufRead;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::EnvelopeError::{self, Forbidden, Missing};
use super::head::Action;
use super::messages::Message;
use super::names::{CONTRACTS, PAIRS, SERVICES, SOAP};
use super::user::{User, UserSlot};
use super::xml::Cursor;
use crate::dataverse::operation::Operation;
use crate::dataverse::privilege::{Privilege, Privileges};
use crate::dataverse::text::BOM;

type Result<T> = std::result::Result<T, EnvelopeError>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub writes: bool,
    pub privileges: Privileges,
    /// The requests in it, less those that only hold others.
    pub requests: u64,
    pub operation: Operation,
    /// The elements that only trace the call, in order. The SDK fills them anew for a repeat.
    pub tracing: Vec<Range<u64>>,
    /// `None` if it names a user itself.
    user_slot: Option<UserSlot>,
}

impl Envelope {
    /// What [`Self::inspect`] may hold at once, however large the body.
    pub const WORKING_MEMORY: u64 = 6 << 20;

    pub fn inspect(action: Action, mut body: impl BufRead) -> Result<Self> {
        // The parser drops a byte-order mark without counting it.
        let start = match body.fill_buf()?.starts_with(BOM) {
            true => BOM.len(),
            false => 0,
        };
        body.consume(start);
        if body.fill_buf()?.starts_with(BOM) {
            return Err(EnvelopeError::Format);
        }
        let mut inspection = Inspection {
            xml: Cursor::new(body),
            start: start as u64,
            only_records: true,
            found: Self {
                writes: false,
                privileges: Privileges::default(),
                requests: 0,
                operation: Operation::Action,
                tracing: Vec::new(),
                user_slot: None,
            },
        };
        inspection.document(action)?;
        Ok(inspection.found)
    }

    /// The bytes to replace, and their replacement, so that the call runs as `user`.
    /// `None` if the envelope has named its own.
    pub fn edit_for(&self, user: User) -> Option<(Range<u64>, String)> {
        Some(self.user_slot.as_ref()?.fill(user))
    }
}

#[derive(Clone, Copy)]
enum Header {
    User,
    /// The portal user on whose behalf the call is made.
    ExternalUser,
    UserType,
    Tracing,
    Harmless,
}

/// All that the SDK sends. What the service does with any other is unknown.
const HEADERS: [(&str, Header); 13] = [
    ("CallerId", Header::User),
    ("CallerObjectId", Header::User),
    ("CallerRegardingObjectId", Header::ExternalUser),
    ("UserType", Header::UserType),
    ("x-ms-client-request-id", Header::Tracing),
    ("x-ms-client-session-id", Header::Tracing),
    ("SdkClientVersion", Header::Harmless),
    ("ClientAppName", Header::Harmless),
    ("ClientAppVersion", Header::Harmless),
    ("Consistency", Header::Harmless),
    ("IsOfflinePlayback", Header::Harmless),
    ("LanguageCodeOverride", Header::Harmless),
    ("OutlookSyncOperationType", Header::Harmless),
];

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// The request that `Execute` is given.
    Outermost,
    Inside,
}

struct Inspection<R> {
    xml: Cursor<R>,
    /// Where the XML begins in the body.
    start: u64,
    only_records: bool,
    found: Envelope,
}

/// Each method starts just inside an element, and leaves it.
impl<R: BufRead> Inspection<R> {
    fn document(&mut self, action: Action) -> Result<()> {
        if !self.xml.child()? || !self.xml.is(SOAP, "Envelope") {
            return Err(EnvelopeError::Format);
        }
        let mut has_child = self.xml.child()?;
        if has_child && self.xml.is(SOAP, "Header") {
            self.headers()?;
            has_child = self.xml.child()?;
        } else {
            let at = self.tag_offset();
            self.found.user_slot = Some(UserSlot::NewHeader { replacing: at..at });
        }
        match has_child {
            true if self.xml.is(SOAP, "Body") => self.body(action)?,
            true => return Err(self.xml.unexpected()),
            false => return Err(Missing("Body")),
        }
        self.nothing_more()?;
        self.nothing_more()
    }

    fn headers(&mut self) -> Result<()> {
        let tag = self.tag_offset()..self.offset();
        self.found.user_slot = Some(match self.xml.is_empty() {
            true => UserSlot::NewHeader { replacing: tag },
            false => UserSlot::InHeader { at: tag.end },
        });
        let mut seen = [false; HEADERS.len()];
        while self.xml.child()? {
            let known = HEADERS.iter().position(|it| self.xml.is(CONTRACTS, it.0));
            let first = known.filter(|&index| !std::mem::replace(&mut seen[index], true));
            let header = HEADERS[first.ok_or_else(|| self.xml.unexpected())?].1;
            let (from, is_nil) = (self.tag_offset(), self.xml.is_nil());
            let is_usual_type = self.xml.text()? == "CrmUser" && !is_nil;
            match header {
                Header::Harmless => {}
                Header::UserType if is_usual_type => {}
                Header::Tracing => self.found.tracing.push(from..self.offset()),
                Header::UserType | Header::ExternalUser => self.needs(Privilege::Impersonation),
                Header::User => {
                    self.needs(Privilege::Impersonation);
                    self.found.user_slot = None;
                }
            }
        }
        Ok(())
    }

    fn body(&mut self, action: Action) -> Result<()> {
        if !self.xml.child()? || !self.xml.is(SERVICES, action.0) {
            return Err(EnvelopeError::Action);
        }
        let message = if action == Action::EXECUTE {
            if !self.xml.child()? || !self.xml.is(SERVICES, "request") {
                return Err(Missing("request"));
            }
            let message = self.element(Place::Outermost)?;
            self.nothing_more()?;
            message.ok_or(Missing("RequestName"))?
        } else {
            self.element(Place::Inside)?;
            self.count(Message::named(action.0), 0)
        };
        self.found.operation = match message {
            _ if !self.found.writes => Operation::Record,
            Message::Record | Message::Transaction if self.only_records => Operation::Record,
            Message::Multiple | Message::Transaction => Operation::Batch,
            Message::Bulk => Operation::Bulk,
            _ => Operation::Action,
        };
        self.nothing_more()
    }

    /// Any element. Its children show whether it is a request, and then its message is returned.
    fn element(&mut self, place: Place) -> Result<Option<Message>> {
        let declared = self.xml.type_name().and_then(DeclaredType::of);
        let must_have_name = self.xml.name() == "OrganizationRequest"
            || declared
                .as_ref()
                .is_some_and(|it| it.message.is_some() && !it.is_custom);
        let before = self.found.requests;
        let (mut name, mut has_parameters, mut has_id, mut stray) = (None, false, false, false);
        while self.xml.child()? {
            let child = self.xml.name();
            let is_ours = || self.xml.is_in(CONTRACTS);
            match child {
                "Parameters" if is_ours() && !has_parameters => {
                    has_parameters = true;
                    self.parameters()?;
                }
                "RequestName" if is_ours() && name.is_none() => {
                    name = Some(self.word()?.to_owned());
                }
                "RequestId" if is_ours() && !has_id => {
                    has_id = true;
                    let from = self.tag_offset();
                    self.xml.text()?;
                    if place == Place::Outermost {
                        self.found.tracing.push(from..self.offset());
                    }
                }
                "RequestName" => return Err(self.xml.unexpected()),
                _ => {
                    stray = true;
                    self.element(Place::Inside)?;
                }
            }
        }
        match name {
            None if has_parameters || must_have_name => Err(Missing("RequestName")),
            None => Ok(None),
            Some(_) if stray => Err(Forbidden("a request with an unknown or repeated member")),
            Some(name) if declared.is_some_and(|it| !it.suits(&name)) => {
                Err(EnvelopeError::TypeAndName)
            }
            Some(name) => {
                let inner = self.found.requests - before;
                Ok(Some(self.count(Message::named(&name), inner)))
            }
        }
    }

    fn parameters(&mut self) -> Result<()> {
        while self.xml.child()? {
            let (mut has_key, mut has_value) = (false, false);
            while self.xml.child()? {
                if self.xml.is(PAIRS, "key") && !has_key {
                    has_key = true;
                    let asked = Privilege::of_parameter(self.word()?);
                    self.found.privileges.extend(asked);
                } else if self.xml.is(PAIRS, "value") && !has_value {
                    has_value = true;
                    self.element(Place::Inside)?;
                } else {
                    return Err(self.xml.unexpected());
                }
            }
        }
        Ok(())
    }

    /// A name or a key. Outside ASCII, comparisons that ignore letter case differ.
    fn word(&mut self) -> Result<&str> {
        let is_nil = self.xml.is_nil();
        let word = self.xml.text()?;
        if is_nil || word.is_empty() || !word.is_ascii() {
            return Err(Forbidden("a name or key that is empty or not ASCII"));
        }
        Ok(word)
    }

    fn nothing_more(&mut self) -> Result<()> {
        match self.xml.child()? {
            true => Err(self.xml.unexpected()),
            false => Ok(()),
        }
    }
}

impl<R: BufRead> Inspection<R> {
    /// `inner` requests were found inside this one.
    fn count(&mut self, message: Message, inner: u64) -> Message {
        self.found.requests += u64::from(inner == 0);
        self.found.writes |= matches!(message, Message::Record | Message::Bulk | Message::Other);
        self.only_records &= matches!(
            message,
            Message::Read | Message::Record | Message::Transaction
        );
        message
    }

    fn needs(&mut self, privilege: Privilege) {
        self.found.privileges.extend([privilege]);
    }

    fn tag_offset(&self) -> u64 {
        self.start + self.xml.tag_offset()
    }

    fn offset(&self) -> u64 {
        self.start + self.xml.offset()
    }
}

/// A request's `xsi:type`. Whether the service goes by it or by the name is unknown.
struct DeclaredType {
    /// What precedes `Request` in its name, if that ends so.
    message: Option<String>,
    /// Generated for a custom message, under a class name of its author's choice.
    is_custom: bool,
}

impl DeclaredType {
    fn of((namespace, name): (&str, &str)) -> Option<Self> {
        (name != "OrganizationRequest").then(|| Self {
            message: name.strip_suffix("Request").map(str::to_owned),
            is_custom: !namespace.ends_with("/Contracts"),
        })
    }

    /// A custom message has a publisher's prefix, and so is a write under either reading.
    fn suits(&self, message: &str) -> bool {
        self.message.as_deref() == Some(message) || (self.is_custom && message.contains('_'))
    }
}
