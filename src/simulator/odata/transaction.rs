//! Routes one request to the part of the Web API that it is for.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;
use uuid::Uuid;

use super::super::entra::User;
use super::super::message::{Error, Reply, Request};
use super::super::settings::Settings;
use super::path;
use super::path::{Key, Segment};
use super::tables::{Fields, FileForm, Tables};

/// A record with this text in any field is refused, as by a plug-in's exception.
pub const FAILING_VALUE: &str = "simulator:fail";

pub(super) const ROOTS: [&str; 3] = ["/api/data/v9.2/", "/api/data/v9.1/", "/api/data/v9.0/"];

/// What holds for a whole call, all parts of a `$batch` alike.
pub struct Session<'a> {
    pub(super) origin: &'a str,
    /// The service root, with its final slash.
    pub(super) root: String,
    pub(super) user: &'a User,
    pub(super) acting_as: Option<Uuid>,
    pub(super) settings: &'a Settings,
}

/// What a transaction did, which decides how long it takes.
pub struct Work {
    pub writes: u64,
    pub parts: u32,
    pub bulk_rows: u32,
    pub page_time: Duration,
}

impl<'a> Session<'a> {
    pub fn new(
        origin: &'a str,
        request: &Request,
        user: &'a User,
        acting_as: Option<Uuid>,
        settings: &'a Settings,
    ) -> Result<Self, Error> {
        let root = ROOTS.iter().find(|root| request.target.starts_with(*root));
        let root = root.ok_or_else(|| Error::unknown_segment(request.path()))?;
        Ok(Self {
            origin,
            root: format!("{origin}{root}"),
            user,
            acting_as,
            settings,
        })
    }

    pub fn is_batch(&self, request: &Request) -> bool {
        request.method == "POST"
            && matches!(self.relative(request.path()), Ok("$batch" | "%24batch"))
    }

    pub fn execute(&self, tables: &mut Tables, request: &Request) -> (Reply, Work) {
        let mut transaction = Transaction::new(self, tables);
        let reply = transaction.attempt(|transaction| transaction.execute(request));
        (reply.unwrap_or_else(Reply::from), transaction.commit(0))
    }

    /// Cuts the service root off a URL, an absolute path or a relative one.
    pub(super) fn relative<'u>(&self, link: &'u str) -> Result<&'u str, Error> {
        let path = if link.starts_with("http://") || link.starts_with("https://") {
            let own = link.strip_prefix(self.origin);
            let own = own.filter(|path| ROOTS.iter().any(|root| path.starts_with(root)));
            own.ok_or_else(|| {
                let root = &self.root;
                Error::bad_request(format!("The URI '{link}' is not based on '{root}'."))
            })?
        } else {
            link
        };
        let below_root = ROOTS.iter().find_map(|root| path.strip_prefix(root));
        Ok(below_root.unwrap_or_else(|| path.trim_start_matches('/')))
    }

    pub(super) fn link(&self, set: &str, id: Uuid) -> String {
        format!("{}{set}({id})", self.root)
    }

    pub(super) fn context(&self, fragment: &str) -> String {
        format!("{}$metadata#{fragment}", self.root)
    }

    /// Refuses a paging or upload token that another user got, if the settings bind them.
    pub(super) fn check_holder(&self, holder: Uuid) -> Result<(), Error> {
        if self.settings.user_bound_tokens && holder != self.user.id {
            return Err(Error::bad_request("The token was issued to another user."));
        }
        Ok(())
    }
}

/// One request or change set, run while nothing else touches the tables.
pub(super) struct Transaction<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) tables: &'a mut Tables,
    /// The records that earlier parts of a change set wrote, by `$<Content-ID>`.
    pub(super) references: HashMap<String, String>,
    pub(super) bulk_rows: usize,
    pub(super) page_time: Duration,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(session: &'a Session<'a>, tables: &'a mut Tables) -> Self {
        Self {
            session,
            tables,
            references: HashMap::new(),
            bulk_rows: 0,
            page_time: Duration::ZERO,
        }
    }

    /// Rolls back what `work` wrote if it fails. Attempts nest.
    pub(super) fn attempt<T, E>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let savepoint = self.tables.savepoint();
        work(self).inspect_err(|_| self.tables.roll_back(savepoint))
    }

    pub(super) fn commit(self, parts: usize) -> Work {
        let small = |count: usize| count.try_into().unwrap_or(u32::MAX);
        Work {
            writes: self.tables.commit(),
            parts: small(parts),
            bulk_rows: small(self.bulk_rows),
            page_time: self.page_time,
        }
    }

    pub(super) fn segments(&self, link: &str) -> Result<Vec<Segment>, Error> {
        let path = self.session.relative(link)?;
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let is_reference = first.starts_with('$') && first != "$metadata";
        if !is_reference {
            return path::parse(path);
        }
        let record = self.references.get(first).ok_or_else(|| {
            Error::bad_request(format!(
                "Content-ID Reference: '{first}' does not exist in the batch context."
            ))
        })?;
        path::parse(&format!("{}/{rest}", self.session.relative(record)?))
    }

    pub(super) fn execute(&mut self, request: &Request) -> Result<Reply, Error> {
        let segments = self.segments(request.path())?;
        let shape: Vec<_> = segments.iter().map(Segment::shape).collect();
        match (request.method.as_str(), shape.as_slice()) {
            ("GET" | "HEAD", []) => Ok(self.service_document()),
            ("GET", [("$metadata", None)]) => Ok(self.schema()),
            ("GET", [("WhoAmI", None)]) => Ok(self.who_am_i()),
            ("GET", [("RetrieveCurrentOrganization", _)]) => Ok(self.organization()),
            ("GET", [("systemusers", Some(Key::Id(id))), rest @ ..])
                if *id == self.session.user.id =>
            {
                self.own_user(rest)
            }
            ("GET", [("EntityDefinitions", key), rest @ ..]) => {
                self.definitions(*key, rest, request)
            }
            (_, [(set, _), ..]) if !path::is_entity_set(set) => Err(Error::unknown_segment(set)),

            ("GET", [(set, None)]) if is_tracked(request) => self.changes(set, request),
            ("GET" | "HEAD", [(set, None)]) => self.list(set, request),
            ("GET", [(set, None), ("$count", None)]) => Ok(self.count(set)),
            ("POST", [(set, None)]) => self.post(set, request),
            ("POST", [(set, None), (message, None)]) => self.bulk(set, message, request),
            ("GET" | "HEAD", [(set, Some(key))]) => self.retrieve(set, key, request),
            ("PATCH", [(set, Some(key))]) => self.patch(set, key, request),
            ("DELETE", [(set, Some(key))]) => self.delete(set, key, request),
            (_, [(set, Some(key)), (navigation, other), ("$ref", None)]) => {
                self.reference(set, key, navigation, *other, request)
            }
            ("PATCH", [(set, Some(key)), (column, None)]) => self.upload(set, key, column, request),
            ("PUT" | "DELETE", [(set, Some(key)), (column, None)]) => {
                self.write_column(set, key, column, request)
            }
            ("GET", [(set, Some(key)), (column, None)]) => {
                self.read_column(set, key, column, request)
            }
            ("GET", [(set, Some(key)), (column, None), ("$value", None)]) => {
                self.download(set, key, column, FileForm::Raw, request)
            }
            (method, _) => Err(Error::new(
                405,
                "0x80060888",
                format!("{method} is not supported on '{}'.", request.path()),
            )),
        }
    }
}

fn is_tracked(request: &Request) -> bool {
    request.preference("odata.track-changes").is_some()
        || request.parameter("$deltatoken").is_some()
}

/// A JSON object, which one client library sends encoded a second time, as a string.
pub(super) fn json_body(request: &Request) -> Result<Fields, Error> {
    let value = serde_json::from_slice(&request.body).and_then(|value| match value {
        Value::String(inner) => serde_json::from_str(&inner),
        value => Ok(value),
    });
    match value {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(invalid_payload("it is not an object")),
        Err(error) => Err(invalid_payload(error)),
    }
}

pub(super) fn invalid_payload(cause: impl std::fmt::Display) -> Error {
    let message = format!("Error identified in Payload provided by the user: {cause}.");
    Error::new(400, "0x80048d19", message)
}
