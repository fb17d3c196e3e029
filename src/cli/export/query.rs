//! The user's query, and the requests that read parts of it.

use std::ops::Bound;

use anyhow::Context;
use url::Url;

use super::page::Page;
use super::plan::Range;
use crate::cli::client::WebApiUrl;
use crate::records::fetch_xml;

/// With no other options than these, a query's rows are those of its ranges together.
const OPTIONS_OF_RANGES: [&str; 4] = ["$select", "$filter", "$expand", "$count"];
/// A page of so few columns costs little more than one of ids.
const NARROW_COLUMNS: usize = 5;

#[derive(Clone, Copy)]
pub enum Columns {
    Asked,
    IdOnly,
}

#[derive(Clone, Copy)]
pub enum Order {
    Ascending,
    Descending,
}

struct Parameter {
    name: String,
    value: String,
    /// Name and value, encoded as the user gave them.
    text: String,
}

pub struct Query {
    pub path: String,
    pub web_api: Option<WebApiUrl>,
    parameters: Vec<Parameter>,
}

impl Query {
    pub fn of(url: &Url) -> Self {
        let parameter = |text: &str| {
            let (name, value) = form_urlencoded::parse(text.as_bytes()).next()?;
            Some(Parameter {
                name: name.into(),
                value: value.into(),
                text: text.to_owned(),
            })
        };
        let texts = url.query().unwrap_or_default().split('&');
        Self {
            path: url.path().to_owned(),
            web_api: WebApiUrl::of(url.path()),
            parameters: texts.filter_map(parameter).collect(),
        }
    }

    /// The service ignores `$top` when it is asked for pages, and cuts it to one page when not.
    pub fn top(&self) -> Option<u64> {
        self.web_api.as_ref()?;
        self.value("$top")?.parse().ok()
    }

    pub fn selected(&self) -> Vec<&str> {
        let names = self.value("$select").unwrap_or_default().split(',');
        names
            .map(str::trim)
            .filter(|name| !["", "*"].contains(name))
            .collect()
    }

    pub fn is_narrow(&self) -> bool {
        (1..=NARROW_COLUMNS).contains(&self.selected().len()) && self.value("$expand").is_none()
    }

    /// Such a query has no next link: only annotations tell that its page is not the last.
    pub fn runs_fetch_xml(&self) -> bool {
        ["fetchXml", "savedQuery", "userQuery"]
            .iter()
            .any(|name| self.value(name).is_some())
    }

    /// The URL of the table, if the query can be read in ranges of its ids.
    pub fn table_for_ranges(&self) -> Option<&WebApiUrl> {
        let allows_ranges =
            |it: &Parameter| it.name.starts_with('@') || OPTIONS_OF_RANGES.contains(&&*it.name);
        let table = self.web_api.as_ref().filter(|url| url.is_whole_table());
        table.filter(|_| self.parameters.iter().all(allows_ranges))
    }

    pub fn first_page(&self) -> String {
        let own_top = self.top().map(|_| "$top");
        self.target(own_top.as_slice(), &[])
    }

    pub fn page_of(&self, range: Range, id_column: &str, columns: Columns, order: Order) -> String {
        let condition = |bound, [including, excluding]: [&str; 2]| match bound {
            Bound::Included(id) => Some(format!("{id_column} {including} {id}")),
            Bound::Excluded(id) => Some(format!("{id_column} {excluding} {id}")),
            Bound::Unbounded => None,
        };
        let conditions = [
            self.value("$filter").map(|filter| format!("({filter})")),
            condition(range.start, ["ge", "gt"]),
            condition(range.end, ["le", "lt"]),
        ];
        let filter = Vec::from_iter(conditions.into_iter().flatten()).join(" and ");
        let order = match order {
            Order::Ascending => format!("{id_column} asc"),
            Order::Descending => format!("{id_column} desc"),
        };
        let (dropped, select): (&[_], _) = match columns {
            Columns::Asked => (&["$count", "$filter"], ""),
            Columns::IdOnly => (&OPTIONS_OF_RANGES, id_column),
        };
        self.target(
            dropped,
            &[
                ("$select", select),
                ("$filter", &filter),
                ("$orderby", &order),
            ],
        )
    }

    /// What follows `page`, which was read as page `number` of this query, counting from 1.
    pub fn page_after(&self, page: &Page, number: u64) -> anyhow::Result<Option<String>> {
        if let Some(link) = &page.next_link {
            return Ok(Some(self.target_of_link(link)));
        } else if !page.has_more_records {
            return Ok(None);
        }
        let fetch = self.value("fetchXml").context(
            "a saved query cannot be read past its first page; export its FetchXML with ?fetchXml=",
        )?;
        let next = fetch_xml::later_page(fetch, number, page.paging_cookie.as_deref());
        let next = next.context("the FetchXML has no <fetch> element whose page could be set")?;
        Ok(Some(self.target(&["fetchXml"], &[("fetchXml", &next)])))
    }

    /// A link may name the gateway by another address, which is not to get the key.
    pub fn target_of_link(&self, link: &str) -> String {
        let (path, query) = link.split_once('?').unwrap_or((link, ""));
        match (&self.web_api, WebApiUrl::of(path)) {
            (Some(own), Some(to)) => format!("{}{}{}?{query}", own.root, to.set, to.rest),
            _ => format!("{}?{query}", self.path),
        }
    }

    fn value(&self, name: &str) -> Option<&str> {
        let found = self
            .parameters
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name));
        found.map(|it| &*it.value)
    }

    /// The path and query, without the `dropped` options, and with those `added` that have a value.
    fn target(&self, dropped: &[&str], added: &[(&str, &str)]) -> String {
        let is_kept = |it: &&Parameter| {
            !dropped
                .iter()
                .any(|name| it.name.eq_ignore_ascii_case(name))
        };
        let kept = self
            .parameters
            .iter()
            .filter(is_kept)
            .map(|it| it.text.clone());
        let added = added.iter().filter(|(_, value)| !value.is_empty());
        let added = added.map(|(name, value)| {
            let value: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
            format!("{name}={}", value.replace('+', "%20"))
        });
        match Vec::from_iter(kept.chain(added)).join("&") {
            query if query.is_empty() => self.path.clone(),
            query => format!("{}?{query}", self.path),
        }
    }
}
