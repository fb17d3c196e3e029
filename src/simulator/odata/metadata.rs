//! What the environment says about itself: as much as client libraries and set-up checks ask.

use serde_json::{Value, json};

use super::path::{Key, id_column, logical_name};
use super::transaction::Transaction;
use crate::simulator::entra::stable_id;
use crate::simulator::message::{Error, Reply};

impl Transaction<'_> {
    pub(super) fn who_am_i(&self) -> Reply {
        let body = json!({
            "@odata.context": self.session.context("Microsoft.Dynamics.CRM.WhoAmIResponse"),
            "BusinessUnitId": self.session.user.business_unit,
            "UserId": self.session.user.id,
            "OrganizationId": stable_id("organization", "simulated"),
        });
        Reply::odata(200, &body)
    }

    pub(super) fn organization(&self) -> Reply {
        let origin = self.session.origin;
        let services = format!("{origin}/XRMServices/2011");
        let context = "Microsoft.Dynamics.CRM.RetrieveCurrentOrganizationResponse";
        let body = json!({
            "@odata.context": self.session.context(context),
            "Detail": {
                "OrganizationId": stable_id("organization", "simulated"),
                "FriendlyName": "Simulated",
                "UniqueName": "simulated",
                "OrganizationVersion": "9.2.0.0",
                "Endpoints": {
                    "Count": 3,
                    "Keys": ["WebApplication", "OrganizationService", "OrganizationDataService"],
                    "Values": [
                        format!("{origin}/"),
                        format!("{services}/Organization.svc"),
                        format!("{services}/OrganizationData.svc"),
                    ],
                },
            },
        });
        Reply::odata(200, &body)
    }

    /// `systemusers(<own id>)`, its roles or its column security profiles.
    pub(super) fn own_user(&self, rest: &[(&str, Option<&Key>)]) -> Result<Reply, Error> {
        let user = self.session.user;
        let role = |name: &String| json!({ "roleid": stable_id("role", name), "name": name });
        let roles = user.roles.iter().map(role);
        match rest {
            [] => {
                let body = json!({
                    "@odata.context": self.session.context("systemusers/$entity"),
                    "systemuserid": user.id,
                    "fullname": user.name,
                    "systemuserroles_association": roles.collect::<Value>(),
                });
                Ok(Reply::odata(200, &body))
            }
            [("systemuserroles_association", None)] => Ok(self.collection("roles", roles)),
            [("systemuserprofiles_association", None)] => {
                let profiles = user.profiles.iter().map(|name| json!({ "name": name }));
                Ok(self.collection("fieldsecurityprofiles", profiles))
            }
            [(other, _), ..] => Err(Error::unknown_segment(other)),
        }
    }

    pub(super) fn service_document(&self) -> Reply {
        let entry = |set| json!({ "name": set, "kind": "EntitySet", "url": set });
        self.collection("", self.known_sets().into_iter().map(entry))
    }

    /// `$metadata`.
    pub(super) fn schema(&self) -> Reply {
        let (mut types, mut sets) = (String::new(), String::new());
        for set in self.known_sets() {
            let (table, id) = (logical_name(&set), id_column(&set));
            types +=
                &format!(r#"<EntityType Name="{table}"><Key><PropertyRef Name="{id}"/></Key>"#);
            for (column, kind) in self.columns(&set) {
                let kind = kind.names().1;
                types += &format!(r#"<Property Name="{column}" Type="Edm.{kind}"/>"#);
            }
            types += "</EntityType>";
            sets += &format!(
                r#"<EntitySet Name="{set}" EntityType="Microsoft.Dynamics.CRM.{table}"/>"#
            );
        }
        let document = format!(
            r#"<?xml version="1.0" encoding="utf-8"?>
<edmx:Edmx Version="4.0" xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx"><edmx:DataServices>
<Schema Namespace="Microsoft.Dynamics.CRM" xmlns="http://docs.oasis-open.org/odata/ns/edm">
{types}<EntityContainer Name="System">{sets}</EntityContainer>
</Schema></edmx:DataServices></edmx:Edmx>"#
        );
        Reply::new(200, "application/xml", document)
    }

    pub(super) fn collection(&self, name: &str, items: impl IntoIterator<Item = Value>) -> Reply {
        let value = Value::from_iter(items);
        Reply::odata(
            200,
            &json!({ "@odata.context": self.session.context(name), "value": value }),
        )
    }
}
