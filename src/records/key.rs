//! Which record a write is for. Splits, tickets and `dvgate send` all order their writes by it.
//!
//! Spellings that Dataverse takes for one key are one key here. A record's id and its alternate
//! keys cannot be told to be the same record without asking the service.

use std::collections::BTreeMap;

use http::Method;
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

use super::template::{Template, UrlDialect};
use crate::dataverse::bulk;

/// A hash, which is the same in every process because the store keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey(pub i64);

impl RecordKey {
    fn named(name: &str) -> Self {
        let digest: [u8; 32] = Sha256::digest(name).into();
        Self(i64::from_be_bytes(std::array::from_fn(|i| digest[i])))
    }

    /// The same record, as one caller writes it in one pool.
    pub fn within(self, pool: &str, caller: &str) -> Self {
        Self::named(&format!("{pool}\n{caller}\n{}", self.0))
    }
}

/// The records of a split's item, whose URL `template` has filled as `target`.
pub fn of_item(
    dialect: UrlDialect,
    method: &Method,
    template: &Template,
    target: &str,
    item: &[u8],
) -> Vec<RecordKey> {
    let name = match dialect {
        UrlDialect::OData if method == Method::POST && bulk::Message::of(target).is_some() => {
            return of_row(item);
        }
        UrlDialect::OData => match Address::of(target) {
            // A failed item skips the later ones of its record, so items that only relate
            // different records to the same one must not share its key.
            Some(address) if replaces(method) && !address.names_another => Some(address.record),
            _ if !template.has_fields() => None,
            Some(address) => Some(address.record + &fold(&address.rest)),
            None => Some(fold(&percent_decode_str(target).decode_utf8_lossy())),
        },
        UrlDialect::Plain => template.has_fields().then(|| target.to_owned()),
    };
    name.iter().map(|name| RecordKey::named(name)).collect()
}

/// The record of a write that is neither a `$batch` nor a bulk message.
pub fn of_write(
    dialect: UrlDialect,
    method: &Method,
    target: &str,
    body: &[u8],
) -> Option<RecordKey> {
    let name = match dialect {
        UrlDialect::OData => match Address::of(target) {
            Some(address) => address.record,
            None => id_of_new_record(target, &Fields::of(body))?,
        },
        UrlDialect::Plain => replaces(method).then(|| target.to_owned())?,
    };
    Some(RecordKey::named(&name))
}

/// The ways in which a row of a bulk message names its record. Two rows that share one must not
/// share a call: `UpdateMultiple` would ignore the second without a word.
pub fn of_row(row: &[u8]) -> Vec<RecordKey> {
    let fields = Fields::of(row);
    let table = fields.text("@odata.type");
    let own_id = table.and_then(|table| fields.text(&format!("{}id", table.rsplit('.').next()?)));
    let id = own_id
        .or_else(|| fields.shared_id())
        .map(|id| canonical_value(&id));
    let link = fields.text("@odata.id");
    let in_link = link.and_then(|link| Some(Address::of(&link)?.record));
    let mut keys: Vec<_> = id
        .iter()
        .chain(&in_link)
        .map(|name| RecordKey::named(name))
        .collect();
    keys.dedup();
    keys
}

fn replaces(method: &Method) -> bool {
    matches!(*method, Method::PATCH | Method::PUT | Method::DELETE)
}

/// The id that a create chooses for itself: `opportunityid` in a POST to `opportunities`.
fn id_of_new_record(target: &str, fields: &Fields) -> Option<String> {
    let table = target
        .split('?')
        .next()?
        .trim_end_matches('/')
        .rsplit('/')
        .next()?;
    let is_own = |column: &&String| {
        let stem = column
            .strip_suffix("id")
            .map(|name| name.strip_suffix('y').unwrap_or(name));
        let ending = stem.and_then(|stem| table.strip_prefix(stem));
        matches!(ending, Some("s" | "es" | "ies" | "ys" | "set"))
    };
    let own = fields
        .0
        .keys()
        .find(is_own)
        .and_then(|column| fields.text(column));
    Some(
        Uuid::try_parse(&own.or_else(|| fields.shared_id())?)
            .ok()?
            .to_string(),
    )
}

struct Fields<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    fn of(json: &'a [u8]) -> Self {
        Self(serde_json::from_slice(json).unwrap_or_default())
    }

    fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    /// Activities and business process flows do not name their primary key after their table.
    fn shared_id(&self) -> Option<String> {
        self.text("activityid")
            .or_else(|| self.text("businessprocessflowinstanceid"))
    }
}

/// A URL that leads through a record: `…/accounts(accountnumber='A-1')/name`.
struct Address {
    /// The record's id alone, or its table and its alternate key.
    record: String,
    /// The path and query after the key.
    rest: String,
    names_another: bool,
}

impl Address {
    fn of(url: &str) -> Option<Self> {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let path = percent_decode_str(path).decode_utf8_lossy();
        let (before, after) = path.split_once('(')?;
        let table = before.rsplit('/').next()?;
        let key = outside_quotes(after, ')').next()?;
        let below = after.get(key.len() + 1..)?;
        let parameter = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find_map(|(found, value)| (found == name).then_some(value))
        };

        let mut columns: Vec<_> = outside_quotes(key, ',')
            .map(|column| {
                let (name, value) = column
                    .split_once('=')
                    .filter(|(name, _)| !name.contains('\''))
                    .unwrap_or(("", column));
                let aliased = value
                    .trim()
                    .starts_with('@')
                    .then(|| parameter(value.trim()))
                    .flatten();
                (
                    name.trim().to_lowercase(),
                    canonical_value(aliased.as_deref().unwrap_or(value)),
                )
            })
            .collect();
        columns.sort_unstable();
        // On an elastic table, the partition may stand in the key or in the query.
        let mut identifying = columns.iter().filter(|(name, _)| name != "partitionid");
        let record = match (identifying.next(), identifying.next()) {
            (Some((_, id)), None) if Uuid::try_parse(id).is_ok() => id.clone(),
            _ if key.trim().is_empty() => return None,
            _ => format!("{}{columns:?}", table.to_lowercase()),
        };
        Some(Self {
            record,
            names_another: below.contains('(') || parameter("$id").is_some(),
            rest: format!("{below}?{}", percent_decode_str(query).decode_utf8_lossy()),
        })
    }
}

/// Splits at each `mark` that is not inside an OData string.
fn outside_quotes(text: &str, mark: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    text.split(move |found| {
        quoted ^= found == '\'';
        found == mark && !quoted
    })
}

/// An id, a number or a string, in one spelling.
fn canonical_value(value: &str) -> String {
    let value = value.trim();
    let quoted = value
        .strip_prefix('\'')
        .and_then(|it| it.strip_suffix('\''));
    if let Ok(id) = Uuid::try_parse(quoted.unwrap_or(value)) {
        return id.to_string();
    }
    let is_number = value.bytes().all(|byte| b"0123456789+-.".contains(&byte));
    match quoted {
        // SQL Server ignores trailing spaces.
        Some(text) => fold(text.trim_end_matches(' ')),
        None if is_number => {
            let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
            format!(
                "{}.{}",
                whole.trim_start_matches(['+', '0']),
                fraction.trim_end_matches('0')
            )
        }
        None => fold(value),
    }
}

/// Text as the usual collations compare it: without case, accents, width or the kind of kana.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let mut folded = String::with_capacity(text.len());
    for letter in text.nfkd().flat_map(char::to_lowercase) {
        match letter {
            '\u{300}'..='\u{36f}' => {}
            'ß' => folded.push_str("ss"),
            'æ' => folded.push_str("ae"),
            'œ' => folded.push_str("oe"),
            'ø' => folded.push('o'),
            'đ' | 'ð' => folded.push('d'),
            'ł' => folded.push('l'),
            'ı' => folded.push('i'),
            'ς' => folded.push('σ'),
            // Katakana lie at a fixed distance from the hiragana of the same sound.
            'ァ'..='ヶ' => folded.extend(char::from_u32(u32::from(letter) - 0x60)),
            _ => folded.push(letter),
        }
    }
    folded
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ID: &str = "0a0a0a0a-0000-4000-8000-00000000000b";

    fn patched(resource: &str) -> RecordKey {
        let target = format!("/api/data/v9.2/{resource}");
        of_write(UrlDialect::OData, &Method::PATCH, &target, b"").unwrap()
    }

    #[test]
    fn spellings_that_the_service_takes_alike_are_one_key() {
        for (one, other) in [
            ("a(k='M%C3%9CLLER-1')", "a(k='m%C3%BCller-1')"),
            ("a(k='Müller')", "a(k=%27muller%20%20%27)"),
            ("a(k='Straße')", "A(K='STRASSE')"),
            ("a(k='Mu\u{308}ller')", "a(k='Ｍüller')"),
            ("a(k='x',n=1)", "a(n=01.0, k='X')"),
            ("a(k='x')", "a(k='x')/name?$select=name"),
            ("a(k='x')", "a(k=@p)?@p='X'"),
            (
                &format!("a({ID})"),
                &format!("a(aid={})", ID.to_uppercase()),
            ),
            (&format!("a({ID})"), &format!("a(aid={ID},partitionid='p')")),
        ] {
            assert_eq!(patched(one), patched(other), "{one} {other}");
        }
    }

    #[test]
    fn different_records_have_different_keys() {
        let resources = [
            "a(k='A 1')",
            "a(k='A1')",
            "a(k=' A1')",
            "a(k='A1)x')",
            "a(k='A1)y')",
            "a(k='O''1')",
            "a(k='O1')",
            "a(k='007')",
            "a(k='7')",
            "a(k=70)",
            "a(k=7)",
            "a(n='A1')",
            "b(k='A1')",
        ];
        let keys: std::collections::HashSet<_> = resources.iter().map(|it| patched(it)).collect();
        assert_eq!(keys.len(), resources.len());
    }

    #[test]
    fn a_url_a_bulk_row_and_a_create_name_a_record_alike() {
        let key = patched(&format!("opportunities({ID})"));
        let row = format!(
            r#"{{"@odata.type":"Microsoft.Dynamics.CRM.opportunity","opportunityid":"{{{ID}}}"}}"#
        );
        assert_eq!(of_row(row.as_bytes()), [key]);
        let create = |target| of_write(UrlDialect::OData, &Method::POST, target, row.as_bytes());
        assert_eq!(create("/api/data/v9.2/opportunities"), Some(key));
        assert_eq!(create("/api/data/v9.2/contacts"), None);
        assert_eq!(
            of_row(br#"{"@odata.id":"a(k='%C3%84 ')"}"#),
            [patched("a(k='a')")]
        );
        assert_eq!(of_row(br#"{"name":"x"}"#), []);
    }

    #[test]
    fn items_that_relate_many_records_to_one_do_not_share_a_key() {
        let keys = |method, url: &str, item: &str| {
            let template = Template::parse(url, UrlDialect::OData).unwrap();
            let target = template.fill(item.as_bytes()).unwrap();
            of_item(
                UrlDialect::OData,
                &method,
                &template,
                &target,
                item.as_bytes(),
            )
        };
        assert_eq!(keys(Method::POST, "/a(1)/related/$ref", "{}"), []);
        let unrelate = |item| keys(Method::DELETE, "/a(1)/related({n})/$ref", item);
        assert_ne!(unrelate(r#"{"n":1}"#), unrelate(r#"{"n":2}"#));
    }

    #[test]
    fn one_record_has_one_key_however_it_is_named() {
        const ID: &str = "0a1b2c3d-0000-4000-8000-00000000000f";
        let keys = |item: serde_json::Value| of_row(item.to_string().as_bytes());
        let link = |link: &str| keys(json!({ "@odata.id": link }));
        assert_eq!(
            keys(
                json!({ "@odata.type": "#Microsoft.Dynamics.CRM.account", "accountid": ID.to_uppercase() })
            ),
            [RecordKey::named(ID)]
        );
        assert_eq!(
            keys(
                json!({ "@odata.type": "Microsoft.Dynamics.CRM.task", "activityid": format!("{{{ID}}}") })
            ),
            [RecordKey::named(ID)]
        );
        assert_eq!(
            link(&format!(
                "https://org.example/api/data/v9.2/accounts(accountid={ID})"
            )),
            [RecordKey::named(ID)]
        );
        assert_eq!(
            link("accounts(a='X',b=1)"),
            link("/accounts(b=1,a=%27x%27)")
        );
        assert_ne!(link("accounts(a='x')"), link("accounts(a='y')"));
        assert!(
            keys(json!({ "@odata.type": "Microsoft.Dynamics.CRM.account", "name": "new" }))
                .is_empty()
        );
    }
}
