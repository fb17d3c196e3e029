//! Matches the header of a CSV file with the columns of its table.

use anyhow::{Context, bail, ensure};
use http::Method;

use super::destination::Destination;
use super::sheet::{Column, Link, Sheet};
use super::text::TextFile;
use crate::cli::client::{Attribute, GatewayClient, Metadata, Relationship, Table};
use crate::dataverse::bulk::Message;
use crate::records::csv::{Header, Kind, Notation};

const OWN_ADDRESS: &str = "@odata.id";
/// The tables that the abstract table `owner` stands for.
const OWNERS: [&str; 2] = ["systemuser", "team"];

/// Also gives the URL's fields the names that they have in the sheet's items.
pub async fn plan(
    text: &TextFile,
    gateway: &GatewayClient,
    destination: &mut Destination,
) -> anyhow::Result<Sheet> {
    let fields: Vec<_> = destination
        .template
        .field_names()
        .map(str::to_owned)
        .collect();
    let field_named = |name: &str| fields.iter().find(|field| field.eq_ignore_ascii_case(name));
    let table = match &destination.web_api {
        Some(url) if destination.method != Method::DELETE => Some(
            Definition::read(
                Metadata {
                    gateway,
                    root: &url.root,
                },
                &url.set,
            )
            .await?,
        ),
        _ => None,
    };
    let is_known = |name: &str| {
        field_named(name).is_some() || table.as_ref().is_some_and(|table| table.has(name))
    };
    let mut sheet = Sheet {
        header: Header::find(|| text.read(), is_known)?,
        values: Vec::new(),
        links: Vec::new(),
        own_key: None,
        id_index: None,
        notation: Notation::default(),
        null: None,
    };

    let (names, mut refusals) = (sheet.header.names.clone(), Vec::new());
    for (index, name) in names
        .iter()
        .enumerate()
        .filter(|(_, name)| !name.is_empty())
    {
        let field = field_named(name);
        let is_needed = field.is_some() || destination.web_api.is_none();
        let refusal = match &table {
            _ if names[..index]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(name)) =>
            {
                Some("it stands twice in the header; remove one".to_owned())
            }
            Some(table) => {
                let added = table.add(&mut sheet, index, destination, field.is_some());
                added.await?.err()
            }
            // Without a table every cell is text, and a Dataverse delete sends none but its URL's.
            None if is_needed => {
                let (name, kind) = (field.unwrap_or(name).clone(), Kind::Text);
                sheet.values.push(Column { index, name, kind });
                None
            }
            None => None,
        };
        let row = sheet.header.row;
        refusals.extend(refusal.map(|why| format!("\n  row {row}, column {name:?}: {why}")));
    }
    ensure!(
        refusals.is_empty(),
        "the header does not fit:{}",
        refusals.concat()
    );
    if let (Some(table), Some(Message::Update | Message::Upsert)) =
        (&table, destination.bulk_message())
    {
        table.find_own_key(&mut sheet).await?;
    }

    for column in &sheet.values {
        for field in fields.iter().filter(|it| **it != column.name) {
            if field.eq_ignore_ascii_case(&column.name) {
                destination.rename_field(field, &column.name)?;
            }
        }
    }
    Ok(sheet)
}

pub async fn table_of(metadata: &Metadata<'_>, set: &str) -> anyhow::Result<Table> {
    let table = metadata
        .table_of_set(set)
        .await
        .context("reading the table's metadata")?;
    table.with_context(|| format!("the URL names the table {set:?}, which does not exist"))
}

/// A lookup, under the name that a header gives it.
struct Lookup {
    name: String,
    navigation: String,
    column: String,
    table: String,
}

impl Lookup {
    fn all_of(relationship: Relationship) -> Vec<Self> {
        let Some(navigation) = relationship.navigation else {
            return Vec::new();
        };
        let lookup = |name: String, table: &str| Self {
            name,
            navigation: navigation.clone(),
            column: relationship.referencing_attribute.clone(),
            table: table.to_owned(),
        };
        match &*relationship.referenced_entity {
            "owner" => OWNERS
                .map(|table| lookup(format!("{navigation}_{table}"), table))
                .into(),
            table => vec![lookup(navigation.clone(), table)],
        }
    }
}

struct Definition<'a> {
    metadata: Metadata<'a>,
    set: &'a str,
    table: Table,
    attributes: Vec<Attribute>,
    lookups: Vec<Lookup>,
}

/// The inner error says why a name in the header is refused.
type Added = anyhow::Result<Result<(), String>>;

impl<'a> Definition<'a> {
    async fn read(metadata: Metadata<'a>, set: &'a str) -> anyhow::Result<Self> {
        let table = table_of(&metadata, set).await?;
        let name = &table.logical_name;
        let (attributes, lookups) =
            tokio::try_join!(metadata.attributes(name), metadata.lookups(name))
                .context("reading the table's metadata")?;
        let lookups = lookups.into_iter().flat_map(Lookup::all_of).collect();
        Ok(Self {
            metadata,
            set,
            table,
            attributes,
            lookups,
        })
    }

    fn has(&self, name: &str) -> bool {
        named(&self.attributes, name).is_some() || self.lookup(name).is_some() || is_link(name)
    }

    /// The lookup that `navigation` or `navigation.column` names, and that column.
    fn lookup<'n>(&self, name: &'n str) -> Option<(&Lookup, &'n str)> {
        let (navigation, column) = name.split_once('.').unwrap_or((name, ""));
        let mut lookups = self.lookups.iter();
        Some((
            lookups.find(|it| it.name.eq_ignore_ascii_case(navigation))?,
            column,
        ))
    }

    async fn add(
        &self,
        sheet: &mut Sheet,
        index: usize,
        to: &Destination,
        is_in_url: bool,
    ) -> Added {
        let name = sheet.header.names[index].clone();
        let lookup = self.lookup(&name);
        let attribute = named(&self.attributes, lookup.map_or(&name, |(it, _)| &it.column));
        let id = self.table.primary_id_attribute.as_ref();
        let is_id = id.is_some_and(|id| id.eq_ignore_ascii_case(&name));
        if !is_id && !is_in_url && attribute.is_some_and(|it| !is_writable(it, to)) {
            return Ok(Err("it is read-only; remove it from the file".to_owned()));
        }
        if let Some((lookup, key_column)) = lookup {
            return self.add_link(sheet, index, lookup, key_column).await;
        }
        let (name, kind) = match attribute {
            Some(attribute) => {
                let kind = self
                    .metadata
                    .kind(&self.table.logical_name, attribute)
                    .await?;
                (attribute.logical_name.clone(), kind)
            }
            None => (name.clone(), is_link(&name).then_some(Kind::Text)),
        };
        let Some(kind) = kind else {
            return Ok(Err(self.advice(&name)));
        };
        if is_id || name == OWN_ADDRESS {
            sheet.id_index = Some(index);
        }
        sheet.values.push(Column { index, name, kind });
        Ok(Ok(()))
    }

    async fn add_link(
        &self,
        sheet: &mut Sheet,
        index: usize,
        lookup: &Lookup,
        key_column: &str,
    ) -> Added {
        let (metadata, table) = (&self.metadata, &lookup.table);
        let mut column = Column {
            index,
            name: String::new(),
            kind: Kind::Id,
        };
        if !key_column.is_empty() {
            let attributes = metadata.attributes(table).await?;
            let Some(attribute) = named(&attributes, key_column) else {
                let names = attributes.iter().map(|it| &*it.logical_name);
                return Ok(Err(no_such_column(table, key_column, names)));
            };
            match metadata.kind(table, attribute).await? {
                Some(Kind::Id) if attribute.is_primary_id == Some(true) => {}
                Some(kind) => (column.name, column.kind) = (attribute.logical_name.clone(), kind),
                // A key's lookup column goes by the property that holds its id.
                None => column.name = format!("_{}_value", attribute.logical_name),
            }
        }
        let (property, set) = (
            format!("{}@odata.bind", lookup.navigation),
            metadata.set_of_table(table).await?,
        );
        let is_same_key = |link: &&mut Link| {
            let is_alternate = !column.name.is_empty() && !link.key[0].name.is_empty();
            is_alternate && link.property == property && link.set == set
        };
        match sheet.links.iter_mut().find(is_same_key) {
            Some(link) => link.key.push(column),
            None => sheet.links.push(Link {
                property,
                fills: lookup.column.clone(),
                set,
                key: vec![column],
            }),
        }
        Ok(Ok(()))
    }

    fn advice(&self, name: &str) -> String {
        let lowercase = name.to_lowercase();
        let column = lowercase.split('.').next().unwrap_or_default();
        let column = column
            .strip_prefix('_')
            .and_then(|it| it.strip_suffix("_value"))
            .unwrap_or(column);
        let lookups = self.lookups.iter().filter(|it| it.column == column);
        let lookups: Vec<_> = lookups.map(|it| &*it.name).collect();
        if !lookups.is_empty() {
            format!(
                "a lookup goes by its navigation property; name it {}",
                lookups.join(" or ")
            )
        } else if named(&self.attributes, name).is_some() {
            "a cell cannot hold its type; remove it from the file".to_owned()
        } else {
            let attributes = self.attributes.iter().map(|it| &*it.logical_name);
            let names = attributes.chain(self.lookups.iter().map(|it| &*it.name));
            no_such_column(&self.table.logical_name, name, names)
        }
    }

    /// A row of a bulk message has no URL, so without this every upsert would create a record.
    async fn find_own_key(&self, sheet: &mut Sheet) -> anyhow::Result<()> {
        let column = |name: &String| sheet.values.iter().find(|it| it.name == *name).cloned();
        let keys = self.metadata.keys(&self.table.logical_name).await?;
        let in_file = keys
            .iter()
            .filter_map(|key| key.iter().map(column).collect::<Option<Vec<_>>>());
        let leftmost = in_file
            .filter(|key| !key.is_empty())
            .min_by_key(|key| key.iter().map(|it| it.index).min());
        if leftmost.is_none() && sheet.id_index.is_none() {
            bail!(
                "each row must name its record: add the column {}, or those of an alternate key, or \
                 send with -X PATCH to a URL that holds the key",
                self.table
                    .primary_id_attribute
                    .as_deref()
                    .unwrap_or(OWN_ADDRESS)
            );
        }
        sheet.own_key = leftmost.map(|key| Link {
            property: OWN_ADDRESS.to_owned(),
            fills: OWN_ADDRESS.to_owned(),
            set: self.set.to_owned(),
            key,
        });
        Ok(())
    }
}

fn named<'a>(attributes: &'a [Attribute], name: &str) -> Option<&'a Attribute> {
    attributes
        .iter()
        .find(|it| it.logical_name.eq_ignore_ascii_case(name))
}

/// A column that holds the Web API's own addresses, which go as they are.
fn is_link(name: &str) -> bool {
    name == OWN_ADDRESS || name.ends_with("@odata.bind")
}

fn is_writable(attribute: &Attribute, to: &Destination) -> bool {
    let on_create = attribute.is_valid_for_create != Some(false);
    let on_update = attribute.is_valid_for_update != Some(false);
    match to.bulk_message() {
        Some(Message::Update) => on_update,
        Some(Message::Create) | None if to.method == Method::POST => on_create,
        _ => on_create || on_update,
    }
}

fn no_such_column<'a>(table: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    const LEAST_LIKENESS: f64 = 0.8;
    let name = name.to_lowercase();
    let closest = known
        .map(|known| (strsim::jaro(&name, &known.to_lowercase()), known))
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .filter(|&(likeness, _)| likeness >= LEAST_LIKENESS);
    let example = closest.map_or(String::new(), |(_, known)| {
        format!(" (did you mean {known}?)")
    });
    format!("the table {table} has no such column; remove it, or use its logical name{example}")
}
