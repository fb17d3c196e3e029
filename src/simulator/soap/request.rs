//! A call of `Execute`: one message, or the items of an `ExecuteMultiple`.

use uuid::Uuid;

use super::element::Element;
use super::message::Message;
use super::reply::{envelope, fault, response};
use super::value::pair;
use crate::simulator::message::{Error, Reply, Request};

pub fn is_soap(request: &Request) -> bool {
    let path = "/XRMServices/2011/Organization.svc/web";
    request.path().eq_ignore_ascii_case(path)
}

pub struct SoapRequest(Element);

impl SoapRequest {
    pub fn parse(request: &Request) -> Result<Self, Error> {
        let document = Element::parse(&request.body);
        let malformed = || Error::bad_request("The envelope is not well-formed.");
        document.map(Self).ok_or_else(malformed)
    }

    /// Only the envelope counts, since the service is not known to heed an HTTP header here.
    pub fn acting_as(&self) -> Option<Uuid> {
        let headers = self.0.at("Envelope/Header");
        let names = ["CallerId", "CallerObjectId"];
        names.iter().find_map(|it| headers.at(it).text.parse().ok())
    }

    fn outer(&self) -> Message<'_> {
        Message(self.0.at("Envelope/Body/Execute/request"))
    }

    pub fn is_multiple(&self) -> bool {
        self.outer().request_name() == "ExecuteMultiple"
    }

    fn setting(&self, name: &str) -> bool {
        self.outer().parameter("Settings").at(name).text == "true"
    }

    pub fn continues_on_error(&self) -> bool {
        self.setting("ContinueOnError")
    }

    pub fn messages(&self) -> Vec<Message<'_>> {
        let items = self.outer().parameter("Requests").children.iter();
        match self.is_multiple() {
            true => items.map(Message).collect(),
            false => vec![self.outer()],
        }
    }

    /// Takes what [`Message::response`] made of each message that was run.
    pub fn reply(&self, mut outcomes: Vec<Result<String, Box<Reply>>>) -> Reply {
        if let Some(only) = outcomes.pop_if(|_| !self.is_multiple()) {
            return only.map_or_else(|error| *error, |response| envelope(&response));
        }
        let item = |(index, outcome): (usize, &Result<String, Box<Reply>>)| {
            let index = format!("<c:RequestIndex>{index}</c:RequestIndex>");
            let members = match outcome {
                Ok(_) if !self.setting("ReturnResponses") => return None,
                Ok(response) => format!("{index}<c:Response>{response}</c:Response>"),
                Err(error) => format!("<c:Fault>{}</c:Fault>{index}", fault(error)?.1),
            };
            Some(format!(
                "<c:ExecuteMultipleResponseItem>{members}</c:ExecuteMultipleResponseItem>"
            ))
        };
        let items: String = outcomes.iter().enumerate().filter_map(item).collect();
        let results = pair(
            "IsFaulted",
            "x:boolean",
            outcomes.iter().any(Result::is_err),
        ) + &pair("Responses", "c:OrganizationResponseCollection", items);
        envelope(&response("ExecuteMultiple", &results))
    }
}
