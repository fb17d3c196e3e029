//! Change tracking: the rows written and deleted since a version of the tables.

use serde_json::json;

use super::query::{MAX_PAGE, Shape, page_size};
use super::tables::Row;
use super::transaction::Transaction;
use crate::simulator::message::{Error, Reply, Request};

const UNSUPPORTED: [&str; 4] = ["$filter", "$orderby", "$expand", "$top"];

impl Transaction<'_> {
    /// Pages go by version, so a row that changes between two pages comes again.
    pub(super) fn changes(&mut self, set: &str, request: &Request) -> Result<Reply, Error> {
        if let Some(name) = UNSUPPORTED
            .iter()
            .find(|it| request.parameter(it).is_some())
        {
            return Err(Error::bad_request(format!(
                "The \"{name}\" query parameter isn't supported when Change Tracking is enabled."
            )));
        }
        let (shape, size) = (Shape::of(request)?, page_size(request)?.unwrap_or(MAX_PAGE));
        let (now, token) = (self.tables.version(), request.parameter("$deltatoken"));
        let since = match &token {
            Some(token) => version_in(token).filter(|&since| since <= now),
            None => Some(now),
        };
        let since = since.ok_or_else(|| {
            let message =
                "Version stamp associated with the client has expired. Please perform a full sync.";
            Error::new(400, "0x80044352", message)
        })?;
        let start = match request.parameter("$skiptoken") {
            None if token.is_some() => since + 1,
            _ => self.resume(request)?,
        };

        let written = self.tables.scan(set, 0);
        let written = written.map(|(_, row)| (row.version, row.id, Some(row)));
        let deleted = self.tables.deleted_after(set, since);
        let mut changes: Vec<(_, _, Option<&Row>)> = written
            .chain(deleted.map(|(version, id)| (version, id, None)))
            .filter(|(version, ..)| *version >= start)
            .collect();
        changes.sort_unstable_by_key(|(version, ..)| *version);

        let link_from = |version| {
            let options = request.query().split('&');
            let kept = options.filter(|option| !option.is_empty() && !option.contains("token="));
            let kept: String = kept.flat_map(|option| [option, "&"]).collect();
            format!("{kept}$deltatoken={version}%2101%2f01%2f2026%2000%3a00%3a00")
        };
        let (name, link) = match changes.get(size) {
            Some((next, ..)) => (
                "@odata.nextLink",
                self.next_link(set, &link_from(since), *next),
            ),
            None => (
                "@odata.deltaLink",
                format!("{}{set}?{}", self.session.root, link_from(now)),
            ),
        };
        let deletion = self.session.context(&format!("{set}/$deletedEntity"));
        let value = changes.iter().take(size).map(|(_, id, row)| match row {
            Some(row) => self.present(set, row, &shape).into(),
            None => json!({ "@odata.context": deletion, "id": id, "reason": "deleted" }),
        });
        let value: Vec<_> = value.collect();
        self.take_page_time(&shape, value.len());
        let page =
            json!({ "@odata.context": self.session.context(set), name: link, "value": value });
        Ok(Reply::odata(200, &page).with("preference-applied", "odata.track-changes"))
    }
}

/// As in the real token, a date follows the version.
fn version_in(token: &str) -> Option<u64> {
    token.split_once('!')?.0.parse().ok()
}
