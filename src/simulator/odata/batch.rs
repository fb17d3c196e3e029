//! `$batch`: its requests and change sets, run one after another, and the reply that lists them.

use std::vec;

use super::multipart::{self, Part, malformed};
use super::transaction::Transaction;
use super::{Session, Tables, Work};
use crate::simulator::message::{Error, Reply, Request};
use crate::simulator::settings::Settings;

const MAX_REQUESTS: usize = 1000;
const MAX_URL: usize = 65_536;

pub struct Batch {
    units: vec::IntoIter<Unit>,
    continue_on_error: bool,
    answers: Vec<Vec<u8>>,
    /// The status of the part that ended the batch.
    stopped_by: Option<u16>,
}

/// What succeeds or fails as one.
pub enum Unit {
    Single(Box<Operation>),
    ChangeSet(Vec<Operation>),
}

pub struct Operation {
    content_id: Option<String>,
    request: Request,
}

/// A unit's part of the reply.
pub struct Answer {
    failure: Option<u16>,
    part: Vec<u8>,
}

impl Batch {
    pub fn parse(session: &Session, outer: &Request) -> Result<Self, Error> {
        let boundary = multipart::boundary(&outer.headers);
        let boundary =
            boundary.ok_or_else(|| malformed("it is not multipart/mixed with a boundary"))?;
        let mut requests = 0;
        let mut operation = |part: &Part| {
            requests += 1;
            if requests > MAX_REQUESTS {
                return Err(malformed("it has more than 1000 requests"));
            }
            Operation::parse(part, session, outer)
        };
        let mut units = Vec::new();
        for part in multipart::parts(&outer.body, &boundary)? {
            units.push(match multipart::boundary(&part.headers) {
                None => Unit::Single(Box::new(operation(&part)?)),
                Some(boundary) => {
                    let parts = multipart::parts(&part.content, &boundary)?;
                    let operations: Vec<_> =
                        parts.iter().map(&mut operation).collect::<Result<_, _>>()?;
                    if operations
                        .iter()
                        .any(|operation| operation.request.is_read())
                    {
                        return Err(malformed("a change set holds a read"));
                    }
                    Unit::ChangeSet(operations)
                }
            });
        }
        Ok(Self {
            units: units.into_iter(),
            continue_on_error: matches!(
                outer.preference("odata.continue-on-error"),
                Some("" | "true")
            ),
            answers: Vec::new(),
            stopped_by: None,
        })
    }

    pub fn next_unit(&mut self) -> Option<Unit> {
        self.units.next().filter(|_| self.stopped_by.is_none())
    }

    pub fn answered(&self) -> usize {
        self.answers.len()
    }

    pub fn record(&mut self, answer: Answer) {
        self.stopped_by = answer.failure.filter(|_| !self.continue_on_error);
        self.answers.push(answer.part);
    }

    pub fn reply(self, settings: &Settings) -> Reply {
        let hidden = match self.stopped_by {
            Some(_) if settings.hide_batch_successes => self.answers.len() - 1,
            _ => 0,
        };
        let (content_type, mut body) = multipart::join("batchresponse", &self.answers[hidden..]);
        body.extend(b"\r\n");
        Reply::new(self.stopped_by.unwrap_or(200), content_type, body)
    }
}

impl Unit {
    pub fn execute(&self, session: &Session, tables: &mut Tables) -> (Answer, Work) {
        let mut transaction = Transaction::new(session, tables);
        let answer = transaction.attempt(|transaction| match self {
            Self::Single(operation) => operation.execute(transaction),
            Self::ChangeSet(operations) => {
                let parts = operations
                    .iter()
                    .map(|operation| Ok(operation.execute(transaction)?.part));
                let parts: Vec<_> = parts.collect::<Result<_, Answer>>()?;
                let (content_type, body) = multipart::join("changesetresponse", &parts);
                let part = [
                    format!("Content-Type: {content_type}\r\n\r\n").into_bytes(),
                    body,
                ]
                .concat();
                Ok(Answer {
                    failure: None,
                    part,
                })
            }
        });
        let (Ok(answer) | Err(answer)) = answer;
        (answer, transaction.commit(self.operations().len()))
    }

    pub fn refused(&self, reply: Reply) -> Answer {
        Answer::new(&reply, self.operations().first())
    }

    fn operations(&self) -> &[Operation] {
        match self {
            Self::Single(operation) => std::slice::from_ref(operation),
            Self::ChangeSet(operations) => operations,
        }
    }
}

impl Operation {
    fn parse(part: &Part, session: &Session, outer: &Request) -> Result<Self, Error> {
        let mut request = multipart::request(&part.content)?;
        session.relative(request.path())?;
        if request.target.len() > MAX_URL {
            return Err(malformed("a URL is too long"));
        }
        if session.is_batch(&request) {
            return Err(malformed("it holds another batch"));
        }
        if session.settings.parts_inherit_prefer {
            for value in outer.headers.get_all("prefer") {
                request.headers.append("prefer", value.clone());
            }
        }
        let content_id = part
            .headers
            .get("content-id")
            .and_then(|id| id.to_str().ok());
        Ok(Self {
            content_id: content_id.map(str::to_owned),
            request,
        })
    }

    /// An error is rolled back. An elastic table's partial failure is not one.
    fn execute(&self, transaction: &mut Transaction) -> Result<Answer, Answer> {
        let reply = transaction.execute(&self.request);
        let reply = reply.map_err(|error| Answer::new(&error.into(), Some(self)))?;
        let location = reply
            .headers
            .get("location")
            .and_then(|link| link.to_str().ok());
        if let (Some(id), Some(link)) = (&self.content_id, location) {
            transaction
                .references
                .insert(format!("${id}"), link.to_owned());
        }
        Ok(Answer::new(&reply, Some(self)))
    }
}

impl Answer {
    fn new(reply: &Reply, to: Option<&Operation>) -> Self {
        let content_id = to.and_then(|operation| operation.content_id.as_deref());
        Self {
            failure: Some(reply.status.as_u16()).filter(|&status| status >= 400),
            part: multipart::reply_part(reply, content_id),
        }
    }
}
