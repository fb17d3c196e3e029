//! FetchXML, whose pages have no next link: the query itself says which page it wants.

use percent_encoding::percent_decode_str;

/// Without them, nothing tells that a page is not the last.
pub const PAGING_ANNOTATIONS: &str =
    "Microsoft.Dynamics.CRM.fetchxmlpagingcookie,Microsoft.Dynamics.CRM.morerecords";

/// The query for the page that comes `pages` after the one that `fetch` asks for. `annotation` holds
/// the cookie of the page before that.
pub fn later_page(fetch: &str, pages: u64, annotation: Option<&str>) -> Option<String> {
    let tag = tags(fetch, "fetch").next()?;
    let first = tag
        .value("page")
        .map_or(Some(1), |it| it.trim().parse().ok())?;
    let mut query = format!("{} page='{}'", tag.before, pages.checked_add(first)?);
    if let Some(cookie) = annotation
        .and_then(cookie_in)
        .filter(|_| !may_repeat_records(fetch))
    {
        query.push_str(&format!(" paging-cookie='{}'", escape(&cookie)));
    }
    let kept = tag
        .attributes
        .iter()
        .filter(|it| !["page", "paging-cookie"].contains(&it.name));
    query.extend(kept.flat_map(|it| [" ", it.text]));
    Some(query + tag.after)
}

/// Right in an element's text, and in an attribute with either kind of quote.
pub fn escape(value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for letter in value.chars() {
        match letter {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\'' => escaped.push_str("&apos;"),
            // In an attribute, a parser would turn these into spaces.
            '\t' | '\n' | '\r' => escaped.push_str(&format!("&#{};", u32::from(letter))),
            _ => escaped.push(letter),
        }
    }
    escaped
}

fn cookie_in(annotation: &str) -> Option<String> {
    let encoded_twice = tags(annotation, "cookie").next()?.value("pagingcookie")?;
    let encoded = percent_decode_str(encoded_twice).decode_utf8().ok()?;
    Some(percent_decode_str(&encoded).decode_utf8().ok()?.into())
}

/// A join to many rows repeats a record, and a cookie would skip the repeats that a page cuts off.
fn may_repeat_records(fetch: &str) -> bool {
    tags(fetch, "link-entity").any(|link| {
        let own_id = link.value("name").map(|table| format!("{table}id"));
        link.value("from") != own_id.as_deref()
    })
}

/// A start tag.
struct Tag<'a> {
    /// The document up to the end of the tag's name.
    before: &'a str,
    attributes: Vec<Attribute<'a>>,
    /// The document from the tag's `>` or `/>`.
    after: &'a str,
}

struct Attribute<'a> {
    name: &'a str,
    value: &'a str,
    text: &'a str,
}

impl<'a> Tag<'a> {
    fn value(&self, name: &str) -> Option<&'a str> {
        let found = self.attributes.iter().find(|it| it.name == name);
        found.map(|it| it.value)
    }
}

fn tags<'a>(xml: &'a str, name: &'a str) -> impl Iterator<Item = Tag<'a>> {
    let starts = xml
        .match_indices(name)
        .filter(|(at, _)| xml[..*at].ends_with('<'));
    starts.filter_map(move |(at, _)| {
        let (before, rest) = xml.split_at(at + name.len());
        let mut rest = rest
            .starts_with([' ', '\t', '\r', '\n', '>'])
            .then_some(rest.trim_start())?;
        let mut attributes = Vec::new();
        while !rest.starts_with(['>', '/']) {
            let attribute = Attribute::at_start_of(rest)?;
            rest = rest[attribute.text.len()..].trim_start();
            attributes.push(attribute);
        }
        Some(Tag {
            before,
            attributes,
            after: rest,
        })
    })
}

impl<'a> Attribute<'a> {
    fn at_start_of(xml: &'a str) -> Option<Self> {
        let (name, rest) = xml.split_once('=')?;
        let quote = rest.trim_start().matches(['\'', '"']).next()?;
        let (value, rest) = rest.trim_start().strip_prefix(quote)?.split_once(quote)?;
        let text = &xml[..xml.len() - rest.len()];
        // XML allows none there, so the tag was never closed and this is another.
        (!text.contains('<')).then_some(Self {
            name: name.trim_end(),
            value,
            text,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::later_page;

    const ANNOTATION: &str = r#"<cookie pagenumber="2" pagingcookie="%253cc%2520last%253d%2522O%2527B%2522%252f%253e" istracking="False" />"#;

    #[test]
    fn a_later_page_replaces_the_number_and_the_cookie_and_keeps_the_rest() {
        let fetch = r#"<?xml version="1.0"?><fetch count = "2" page='3' paging-cookie='a>b'><entity/></fetch>"#;
        assert_eq!(
            later_page(fetch, 2, Some(ANNOTATION)).as_deref(),
            Some(
                r#"<?xml version="1.0"?><fetch page='5' paging-cookie='&lt;c last=&quot;O&apos;B&quot;/&gt;' count = "2"><entity/></fetch>"#
            )
        );
        assert_eq!(later_page("<fetching>", 1, None), None);
        assert_eq!(later_page("<fetch <entity name='a'/>", 1, None), None);
    }

    #[test]
    fn only_a_join_to_many_rows_is_paged_without_its_cookie() {
        for (from, has_cookie) in [("contactid", true), ("parentcustomerid", false)] {
            let fetch = format!("<fetch><link-entity name='contact' from='{from}'/></fetch>");
            let later = later_page(&fetch, 1, Some(ANNOTATION));
            assert_eq!(
                later.map(|it| it.contains("paging-cookie")),
                Some(has_cookie)
            );
        }
    }
}
