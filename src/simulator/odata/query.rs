//! Reading collections: query options and paging.

use std::cmp::Ordering;

use serde::Serialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::filter::{Filter, compare};
use super::path::id_column;
use super::schema::lookup_property;
use super::tables::{Fields, Row};
use super::transaction::Transaction;
use crate::simulator::message::{Error, Reply, Request};

pub const MAX_PAGE: usize = 5000;
/// A page of more columns than these costs as much as one of all.
const NARROW_COLUMNS: usize = 10;
const OPTIONS: [&str; 8] = [
    "$select",
    "$expand",
    "$filter",
    "$orderby",
    "$top",
    "$count",
    "$skiptoken",
    "$deltatoken",
];

/// `$select` and `$expand`.
#[derive(Default)]
pub struct Shape {
    select: Option<Vec<String>>,
    expand: Vec<(String, Shape)>,
}

impl Shape {
    pub fn of(request: &Request) -> Result<Self, Error> {
        let mut names = form_urlencoded::parse(request.query().as_bytes()).map(|(name, _)| name);
        if let Some(name) = names.find(|name| name.starts_with('$') && !OPTIONS.contains(&&**name))
        {
            return Err(Error::bad_request(format!(
                "The query parameter {name} is not supported."
            )));
        }
        let mut shape = Self::selecting(request.parameter("$select").as_deref());
        let expand = request.parameter("$expand").unwrap_or_default();
        let mut rest = &*expand;
        while !rest.is_empty() {
            let (navigation, after) = rest.split_at(rest.find([',', '(']).unwrap_or(rest.len()));
            let (options, after) = match after.strip_prefix('(') {
                Some(inside) => inside.split_once(')').unwrap_or((inside, "")),
                None => ("", after),
            };
            let select = options
                .split(';')
                .find_map(|option| option.strip_prefix("$select="));
            shape
                .expand
                .push((navigation.trim().to_owned(), Self::selecting(select)));
            rest = after.trim_start_matches(',');
        }
        Ok(shape)
    }

    fn selecting(columns: Option<&str>) -> Self {
        let split = |columns: &str| {
            columns
                .split(',')
                .map(|name| name.trim().to_owned())
                .collect()
        };
        Self {
            select: columns.map(split),
            expand: Vec::new(),
        }
    }
}

#[derive(Serialize)]
struct Page {
    #[serde(rename = "@odata.context")]
    context: String,
    #[serde(rename = "@odata.count", skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    value: Vec<Fields>,
    #[serde(rename = "@odata.nextLink", skip_serializing_if = "Option::is_none")]
    next_link: Option<String>,
}

impl Transaction<'_> {
    pub(super) fn list(&mut self, set: &str, request: &Request) -> Result<Reply, Error> {
        let shape = Shape::of(request)?;
        let filter = Filter::parse(request.parameter("$filter").as_deref())?;
        let page_size = page_size(request)?;
        let top = number("$top", request.parameter("$top").as_deref())?;
        let size = page_size.or(top).unwrap_or(MAX_PAGE).min(MAX_PAGE);
        let start = self.resume(request)?;

        let matching = |from| {
            self.tables
                .scan(set, from)
                .filter(|(_, row)| filter.passes(&row.fields))
        };
        // One row more than fits tells where the next page starts.
        let mut rows: Vec<_> = match request.parameter("$orderby") {
            None => matching(start).take(size + 1).collect(),
            Some(order) => {
                let ranked = (0..).zip(self.sorted(set, &order, &filter));
                let ranked = ranked.skip_while(|(rank, _)| *rank < start);
                ranked.take(size + 1).collect()
            }
        };
        let next = rows
            .get(size)
            .filter(|_| page_size.is_some() || top.is_none());
        let next_link = next.map(|(position, _)| self.next_link(set, request.query(), *position));
        rows.truncate(size);

        let counted = request
            .parameter("$count")
            .is_some_and(|count| count == "true");
        let page = Page {
            context: self.session.context(set),
            count: counted.then(|| matching(0).take(MAX_PAGE).count()),
            value: rows
                .iter()
                .map(|(_, row)| self.present(set, row, &shape))
                .collect(),
            next_link,
        };
        self.take_page_time(&shape, page.value.len());
        Ok(Reply::odata(200, &page))
    }

    fn sorted<'a>(
        &'a self,
        set: &str,
        order: &str,
        filter: &'a Filter,
    ) -> Box<dyn Iterator<Item = &'a Row> + 'a> {
        let id = id_column(set);
        let rows = self.tables.by_id(set, filter.id_bounds(&id));
        let rows = rows.filter(|row| filter.passes(&row.fields));
        match order.strip_prefix(&id) {
            Some("" | " asc") => Box::new(rows),
            Some(" desc") => Box::new(rows.rev()),
            _ => {
                let mut rows: Vec<_> = rows.collect();
                rows.sort_by(|left, right| in_order(order, left, right));
                Box::new(rows.into_iter())
            }
        }
    }

    pub(super) fn take_page_time(&mut self, shape: &Shape, rows: usize) {
        let settings = self.session.settings;
        let full_page = match &shape.select {
            Some(columns) if columns.len() <= NARROW_COLUMNS => settings.page_latency,
            _ => settings.page_latency.max(settings.wide_page_latency),
        };
        let time = (full_page / MAX_PAGE as u32).saturating_mul(rows as u32);
        self.page_time = self.page_time.saturating_add(time);
    }

    pub(super) fn count(&self, set: &str) -> Reply {
        let count = self.tables.scan(set, 0).take(MAX_PAGE).count();
        Reply::new(200, "text/plain", count.to_string())
    }

    pub(super) fn present(&self, set: &str, row: &Row, shape: &Shape) -> Fields {
        let mut entity = match &shape.select {
            None => row.fields.clone(),
            Some(columns) => {
                let columns = columns.iter().cloned().chain([id_column(set)]);
                columns
                    .map(|column| (column.clone(), row.field(&column).clone()))
                    .collect()
            }
        };
        entity.insert("@odata.etag".to_owned(), row.etag().into());
        for (navigation, shape) in &shape.expand {
            let mut related = self.related(row, navigation, shape);
            if row.fields.contains_key(&lookup_property(set, navigation)) {
                entity.insert(navigation.clone(), json!(related.pop()));
            } else {
                let link = format!("{}/{navigation}", self.session.link(set, row.id));
                entity.insert(navigation.clone(), json!(related));
                entity.insert(format!("{navigation}@odata.nextLink"), link.into());
            }
        }
        entity
    }

    pub(super) fn related(&self, row: &Row, navigation: &str, shape: &Shape) -> Vec<Fields> {
        let links = row.links.get(navigation).into_iter().flatten();
        links
            .filter_map(|(set, id)| Some(self.present(set, self.tables.get(set, *id)?, shape)))
            .collect()
    }

    /// As in the real token, the inner cookie is percent-encoded twice.
    pub(super) fn next_link(&self, set: &str, query: &str, position: u64) -> String {
        let options = query.split('&');
        let kept = options.filter(|option| !option.is_empty() && !option.contains("skiptoken="));
        let kept: String = kept.flat_map(|option| [option, "&"]).collect();
        format!(
            "{}{set}?{}$skiptoken=%3Ccookie%20pagingcookie=%22\
             %253ccookie%2520from%253d{position}%2520user%253d{}%2520%252f%253e%22%20/%3E",
            self.session.root,
            kept.replace(' ', "%20"),
            self.session.user.id,
        )
    }

    /// Where the page starts. A token that was decoded or encoded once too often is refused.
    pub(super) fn resume(&self, request: &Request) -> Result<u64, Error> {
        let Some(token) = request.parameter("$skiptoken") else {
            return Ok(0);
        };
        let read = || {
            let cookie = token.strip_prefix("<cookie pagingcookie=\"%3ccookie%20from%3d")?;
            let cookie = cookie.strip_suffix("%20%2f%3e\" />")?;
            let (position, holder) = cookie.split_once("%20user%3d")?;
            Some((position.parse().ok()?, Uuid::parse_str(holder).ok()?))
        };
        let (position, holder) =
            read().ok_or_else(|| Error::bad_request("Malformed paging cookie."))?;
        self.session.check_holder(holder)?;
        Ok(position)
    }
}

pub fn page_size(request: &Request) -> Result<Option<usize>, Error> {
    let asked = number("odata.maxpagesize", request.preference("odata.maxpagesize"))?;
    Ok(asked.map(|size| size.min(MAX_PAGE)))
}

fn number(name: &str, text: Option<&str>) -> Result<Option<usize>, Error> {
    let number = text.map(|text| text.parse().ok().filter(|&number| number > 0));
    let invalid = || Error::bad_request(format!("{name} must be a positive integer."));
    number.map(|number| number.ok_or_else(invalid)).transpose()
}

fn in_order(order: &str, left: &Row, right: &Row) -> Ordering {
    // Without a schema a column can mix types, and sorting needs a total order.
    let type_rank = |value: &Value| {
        (
            !value.is_null(),
            value.is_string(),
            value.is_number(),
            value.is_boolean(),
        )
    };
    let mut orderings = order.split(',').map(|term| {
        let (column, direction) = term.trim().split_once(' ').unwrap_or((term.trim(), "asc"));
        let (left, right) = (left.field(column), right.field(column));
        let ordering =
            compare(left, right).unwrap_or_else(|| type_rank(left).cmp(&type_rank(right)));
        if direction == "desc" {
            ordering.reverse()
        } else {
            ordering
        }
    });
    orderings
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}
