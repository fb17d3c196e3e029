//! Did it run? The one place that says so, for direct calls, tickets and packed items.
//!
//! A write is sent again only on evidence that it did not run. An answer that is not understood is
//! no evidence.

use http::{HeaderMap, StatusCode, header};

use crate::dataverse::soap::{SoapFault, names_an_outage};
use crate::dataverse::{BatchAnswer, Exclusion, Fault, Operation, bulk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ran,
    DidNotRun(NotRun),
    /// The body lists the parts or rows, of which some may have run.
    PartlyRan,
    Unknown(Doubt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRun {
    Throttled,
    Deadlock,
    Unauthorized,
    /// The same call would fare no better.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// 502, 503 or 504, which stand in for an answer.
    NoAnswer,
    /// An error page from something in between.
    Foreign,
    /// The upstream's own error, which does not tell what was done before it.
    Error,
}

#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    pub source: Source,
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// May be cut short, which can only make the verdict less sure.
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The answer to a whole request.
    Answer,
    /// A part of a batch's answer, or a row's status in a bulk message's. Only the service writes these.
    Part,
}

pub(super) fn of_http(status: StatusCode) -> Verdict {
    match status.as_u16() {
        200..=299 | 304 => Verdict::Ran,
        401 => Verdict::DidNotRun(NotRun::Unauthorized),
        429 => Verdict::DidNotRun(NotRun::Throttled),
        502..=504 => Verdict::Unknown(Doubt::NoAnswer),
        _ => Verdict::Unknown(Doubt::Error),
    }
}

pub(super) fn of_web_api(operation: Operation, evidence: Evidence) -> Verdict {
    let Evidence {
        source,
        status,
        headers,
        body,
    } = evidence;
    if status.is_success() || status == StatusCode::NOT_MODIFIED {
        return Verdict::Ran;
    }
    if let Some(answer) = BatchAnswer::read(headers, body) {
        return of_stopped_batch(operation, &answer);
    }
    if bulk::blames_rows(body) {
        return Verdict::PartlyRan;
    }
    let is_own = source == Source::Part || Fault::is_the_services(body);
    match status.as_u16() {
        502..=504 => Verdict::Unknown(Doubt::NoAnswer),
        401 => Verdict::DidNotRun(NotRun::Unauthorized),
        413 => Verdict::DidNotRun(NotRun::Rejected),
        // `Retry-After` asks for the call to be sent again, whoever wrote it.
        429 if is_own || body.is_empty() || headers.contains_key(header::RETRY_AFTER) => {
            Verdict::DidNotRun(NotRun::Throttled)
        }
        // These say that somebody stopped waiting, and not that the work stopped.
        408 | 499 => Verdict::Unknown(Doubt::Foreign),
        400..=499 if is_own => Verdict::DidNotRun(NotRun::Rejected),
        500.. if is_own => of_server_error(operation, &Fault::read(body)),
        _ => Verdict::Unknown(Doubt::Foreign),
    }
}

/// Every fault has the status 500. What is not a fault comes from in front of the SOAP endpoint, and
/// means what it means on the Web API.
pub(super) fn of_soap(operation: Operation, evidence: Evidence) -> Verdict {
    let is_error = matches!(evidence.status.as_u16(), 429 | 500);
    let Some(fault) = is_error.then(|| SoapFault::read(evidence.body)).flatten() else {
        return of_web_api(operation, evidence);
    };
    match fault.detail.code {
        _ if fault.blames_rows => Verdict::PartlyRan,
        _ if fault.detail.names_a_limit() => Verdict::DidNotRun(NotRun::Throttled),
        Some(code) if Exclusion::of(code).is_some() => Verdict::DidNotRun(NotRun::Rejected),
        Some(_) if !names_an_outage(&fault.reason) => of_server_error(operation, &fault.detail),
        _ => Verdict::Unknown(Doubt::Error),
    }
}

/// A multipart answer has the status of the part that stopped it.
fn of_stopped_batch(operation: Operation, answer: &BatchAnswer) -> Verdict {
    let last = answer
        .parts
        .last()
        .filter(|_| answer.complete && operation == Operation::AtomicBatch);
    let of_last = last.map(|part| {
        let evidence = Evidence {
            source: Source::Part,
            status: part.status,
            headers: &part.headers,
            body: &part.body,
        };
        of_web_api(Operation::Record, evidence)
    });
    match of_last {
        Some(rolled_back @ Verdict::DidNotRun(_)) => rolled_back,
        _ => Verdict::PartlyRan,
    }
}

fn of_server_error(operation: Operation, fault: &Fault) -> Verdict {
    match operation {
        Operation::Record | Operation::Bulk if fault.is_deadlock() => {
            Verdict::DidNotRun(NotRun::Deadlock)
        }
        Operation::Record => Verdict::DidNotRun(NotRun::Rejected),
        // Only a standard table is in the SQL database, and there all rows share one transaction.
        Operation::Bulk if fault.is_from_database() => Verdict::DidNotRun(NotRun::Rejected),
        _ => Verdict::Unknown(Doubt::Error),
    }
}

#[cfg(test)]
mod tests {
    use super::Doubt::*;
    use super::NotRun::*;
    use super::Verdict::*;
    use super::*;

    const PAGE: &str = "<html>Failed</html>";
    const OWN: &str = r#"{"error":{"code":"0x80040265","message":"No."}}"#;
    const FLAT: &str = r#"{"ErrorCode":"0x80072322","Message":"No."}"#;
    const AZURE: &str = r#"{"error":{"code":"Conflict","message":"No."}}"#;
    const APIM: &str = r#"{"statusCode":404,"message":"No."}"#;
    const DEADLOCK: &str = r#"{"error":{"code":"0x80044150","message":"Sql Number: 1205"}}"#;
    const SQL_TIMEOUT: &str = r#"{"error":{"code":"0x80044151","message":"Timeout"}}"#;
    const ROWS: &str = r#"{"error":{"code":"","@x.BulkApiErrorDetails":"[]"}}"#;

    const CREATE: &str = "POST /api/data/v9.2/accounts";
    const UPDATE: &str = "PATCH /api/data/v9.2/accounts(1)";
    const RELATE: &str = "POST /api/data/v9.2/accounts(1)/contact_customer_accounts/$ref";
    const ACTION: &str = "POST /api/data/v9.2/new_SendInvoices";
    const BOUND: &str = "POST /api/data/v9.2/emails(1)/Microsoft.Dynamics.CRM.SendEmail";
    const BULK: &str = "POST /api/data/v9.2/accounts/Microsoft.Dynamics.CRM.CreateMultiple";
    const BULK_DELETE: &str = "POST /api/data/v9.2/logs/Microsoft.Dynamics.CRM.DeleteMultiple";
    const BATCH: &str = "POST /api/data/v9.2/$batch";

    /// How the answer reached the gateway.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Path {
        Alone,
        WithRetryAfter,
        AsPart,
        /// As the last part of a multipart answer.
        Stopped,
        /// The same, for a batch of one change set.
        StoppedChangeSet,
        CutChangeSet,
        HttpPool,
    }
    use Path::*;

    #[rustfmt::skip]
    const TABLE: &[(u16, &str, &str, Path, Verdict)] = &[
        (204, "", CREATE, Alone, Ran),
        (304, "", UPDATE, AsPart, Ran),
        (400, OWN, CREATE, Alone, DidNotRun(Rejected)),
        (400, OWN, ACTION, Alone, DidNotRun(Rejected)),
        (400, OWN, BULK, Alone, DidNotRun(Rejected)),
        (400, OWN, BATCH, Alone, DidNotRun(Rejected)),
        (412, "", UPDATE, AsPart, DidNotRun(Rejected)),
        (401, PAGE, BATCH, Alone, DidNotRun(Unauthorized)),
        (413, PAGE, BATCH, Alone, DidNotRun(Rejected)),
        (400, PAGE, BATCH, Alone, Unknown(Foreign)),
        (403, PAGE, BATCH, Alone, Unknown(Foreign)),
        (404, APIM, BULK, Alone, Unknown(Foreign)),
        (408, PAGE, BULK, Alone, Unknown(Foreign)),
        (408, OWN, CREATE, Alone, Unknown(Foreign)),
        (409, AZURE, BATCH, Alone, Unknown(Foreign)),
        (499, "", BATCH, Alone, Unknown(Foreign)),
        (302, "", CREATE, Alone, Unknown(Foreign)),
        (429, FLAT, CREATE, Alone, DidNotRun(Throttled)),
        (429, OWN, BULK, Alone, DidNotRun(Throttled)),
        (429, "", BATCH, Alone, DidNotRun(Throttled)),
        (429, PAGE, CREATE, WithRetryAfter, DidNotRun(Throttled)),
        (429, PAGE, CREATE, Alone, Unknown(Foreign)),
        (429, PAGE, CREATE, AsPart, DidNotRun(Throttled)),
        (429, ROWS, BULK, WithRetryAfter, PartlyRan),
        (400, ROWS, BULK_DELETE, AsPart, PartlyRan),
        (500, DEADLOCK, CREATE, Alone, DidNotRun(Deadlock)),
        (500, DEADLOCK, UPDATE, AsPart, DidNotRun(Deadlock)),
        (500, DEADLOCK, RELATE, Alone, DidNotRun(Deadlock)),
        (500, DEADLOCK, BULK, Alone, DidNotRun(Deadlock)),
        (500, DEADLOCK, ACTION, Alone, Unknown(Error)),
        (500, DEADLOCK, BOUND, AsPart, Unknown(Error)),
        (500, DEADLOCK, BATCH, Alone, Unknown(Error)),
        (500, OWN, CREATE, AsPart, DidNotRun(Rejected)),
        (500, OWN, BULK, Alone, Unknown(Error)),
        (500, SQL_TIMEOUT, BULK, Alone, DidNotRun(Rejected)),
        (500, PAGE, CREATE, Alone, Unknown(Foreign)),
        (502, PAGE, CREATE, Alone, Unknown(NoAnswer)),
        (503, OWN, CREATE, AsPart, Unknown(NoAnswer)),
        (504, "", BATCH, WithRetryAfter, Unknown(NoAnswer)),
        (400, OWN, BATCH, Stopped, PartlyRan),
        (401, "", BATCH, Stopped, PartlyRan),
        (429, OWN, BATCH, Stopped, PartlyRan),
        (500, DEADLOCK, BATCH, Stopped, PartlyRan),
        (503, OWN, BATCH, Stopped, PartlyRan),
        (429, OWN, BATCH, StoppedChangeSet, DidNotRun(Throttled)),
        (500, DEADLOCK, BATCH, StoppedChangeSet, DidNotRun(Deadlock)),
        (400, OWN, BATCH, StoppedChangeSet, DidNotRun(Rejected)),
        (503, OWN, BATCH, StoppedChangeSet, PartlyRan),
        (429, OWN, BATCH, CutChangeSet, PartlyRan),
        (201, "", CREATE, HttpPool, Ran),
        (429, PAGE, CREATE, HttpPool, DidNotRun(Throttled)),
        (400, PAGE, CREATE, HttpPool, Unknown(Error)),
        (500, DEADLOCK, CREATE, HttpPool, Unknown(Error)),
        (502, PAGE, CREATE, HttpPool, Unknown(NoAnswer)),
    ];

    #[test]
    fn a_write_did_not_run_only_where_there_is_evidence() {
        for &(status, body, request, path, expected) in TABLE {
            let (method, target) = request.split_once(' ').unwrap();
            let operation = match path {
                StoppedChangeSet | CutChangeSet => Operation::AtomicBatch,
                _ => Operation::of(method.as_bytes(), target.as_bytes()),
            };
            let (mut headers, mut sent) = (HeaderMap::new(), body.to_owned());
            if path == WithRetryAfter {
                headers.insert(header::RETRY_AFTER, 1.into());
            }
            if matches!(path, Stopped | StoppedChangeSet | CutChangeSet) {
                headers.insert(
                    header::CONTENT_TYPE,
                    "multipart/mixed; boundary=b".parse().unwrap(),
                );
                let end = if path == CutChangeSet {
                    "--b\r\n"
                } else {
                    "--b--\r\n"
                };
                sent = format!(
                    "--b\r\nContent-Type: application/http\r\n\r\nHTTP/1.1 {status} X\r\n\r\n{body}\r\n{end}"
                );
            }
            let evidence = Evidence {
                source: if path == AsPart {
                    Source::Part
                } else {
                    Source::Answer
                },
                status: StatusCode::from_u16(status).unwrap(),
                headers: &headers,
                body: sent.as_bytes(),
            };
            let verdict = match path {
                HttpPool => of_http(evidence.status),
                _ => of_web_api(operation, evidence),
            };
            assert_eq!(verdict, expected, "{status} {body} to {request}, {path:?}");
        }
    }
}
