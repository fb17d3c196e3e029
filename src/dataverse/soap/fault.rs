//! SOAP faults: the service's to read, and the gateway's own to write.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use quick_xml::escape::escape;

use super::error::EnvelopeError;
use super::names::{CONTRACTS, INSTANCE, PAIRS, SERIALIZATION, SOAP};
use super::xml::Cursor;
use crate::dataverse::bulk::ROW_DETAILS;
use crate::dataverse::fault::{Fault, parse_code};

/// The outer fault of an answer. An `InnerFault`, or an item's in a batch, is about something else.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SoapFault {
    /// The `faultstring`, which becomes the message of the client's exception.
    pub reason: String,
    /// It has no code unless the service wrote it.
    pub detail: Fault,
    pub retry_after: Option<Duration>,
    /// It lists the rows of a bulk message that failed, so others may have been written.
    pub blames_rows: bool,
}

type Xml<'a> = Cursor<&'a [u8]>;

impl SoapFault {
    /// `None` unless the body is a fault. One that is cut short yields what came before the cut.
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut xml = Cursor::new(body);
        for name in ["Envelope", "Body", "Fault"] {
            while !(xml.child().ok()?.then(|| xml.is(SOAP, name))?) {
                xml.skip().ok()?;
            }
        }
        let mut fault = Self::default();
        let is_whole = fault.read_members(&mut xml).is_ok();
        if fault.detail.message.is_empty() {
            fault.detail.message.clone_from(&fault.reason);
        }
        (is_whole || fault.detail.code.is_some()).then_some(fault)
    }

    fn read_members(&mut self, xml: &mut Xml) -> Result<(), EnvelopeError> {
        while xml.child()? {
            match xml.name() {
                "faultstring" => xml.text()?.clone_into(&mut self.reason),
                // Its child is named for the kind of fault.
                "detail" => {
                    while xml.child()? {
                        self.read_detail(xml)?;
                    }
                }
                _ => xml.skip()?,
            }
        }
        Ok(())
    }

    fn read_detail(&mut self, xml: &mut Xml) -> Result<(), EnvelopeError> {
        while xml.child()? {
            match xml.name() {
                _ if !xml.is_in(CONTRACTS) => xml.skip()?,
                "ErrorCode" => self.detail.code = parse_code(xml.text()?),
                "Message" => xml.text()?.clone_into(&mut self.detail.message),
                "ErrorDetails" => {
                    while xml.child()? {
                        self.read_pair(xml)?;
                    }
                }
                _ => xml.skip()?,
            }
        }
        Ok(())
    }

    fn read_pair(&mut self, xml: &mut Xml) -> Result<(), EnvelopeError> {
        let mut is_wait = false;
        while xml.child()? {
            match xml.name() {
                "key" => {
                    let key = xml.text()?;
                    is_wait = key.eq_ignore_ascii_case("Retry-After");
                    self.blames_rows |= key.ends_with(ROW_DETAILS);
                }
                "value" if is_wait => self.retry_after = duration(xml.text()?),
                _ => xml.skip()?,
            }
        }
        Ok(())
    }
}

/// As in `PT1M33.25S`. One that is negative reads as zero.
fn duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Some(signed.try_into().unwrap_or_default())
}

/// The members are in the contract's order, since WCF silently drops one that is out of place.
pub fn fault_envelope(code: u32, message: &str, retry_after: Option<Duration>) -> String {
    let (code, message) = (code.cast_signed(), message.replace(is_not_xml, " "));
    let message = escape(message);
    let wait = retry_after.map_or_else(String::new, |wait| {
        let seconds = wait.as_secs();
        format!(
            "<KeyValuePairOfstringanyType><b:key>Retry-After</b:key>\
             <b:value i:type=\"z:duration\" xmlns:z=\"{SERIALIZATION}\">PT{seconds}S</b:value>\
             </KeyValuePairOfstringanyType>"
        )
    });
    format!(
        "<s:Envelope xmlns:s=\"{SOAP}\"><s:Body><s:Fault>\
         <faultcode>s:Client</faultcode><faultstring>{message}</faultstring>\
         <detail><OrganizationServiceFault xmlns=\"{CONTRACTS}\" xmlns:i=\"{INSTANCE}\">\
         <ErrorCode>{code}</ErrorCode><ErrorDetails xmlns:b=\"{PAIRS}\">{wait}</ErrorDetails>\
         <Message>{message}</Message></OrganizationServiceFault></detail>\
         </s:Fault></s:Body></s:Envelope>"
    )
}

fn is_not_xml(character: char) -> bool {
    character.is_control() || matches!(character, '\u{FFFE}' | '\u{FFFF}')
}
