//! The schemas that the service follows, and the documents that need no login.

use super::{ROOT, sessions};
use serde_json::{Value, json};
use std::fmt::Display;

/// One of DMTF's, and its version.
#[derive(Clone, Copy)]
pub(super) struct Schema(&'static str, &'static str);

const SERVICE_ROOT: Schema = Schema("ServiceRoot", "v1_5_0");
pub(super) const SESSION_SERVICE: Schema = Schema("SessionService", "v1_1_0");
pub(super) const SESSION: Schema = Schema("Session", "v1_1_0");
pub(super) const SYSTEM: Schema = Schema("ComputerSystem", "v1_10_0");
pub(super) const NIC: Schema = Schema("EthernetInterface", "v1_4_0");
pub(super) const CHASSIS: Schema = Schema("Chassis", "v1_10_0");
pub(super) const MANAGER: Schema = Schema("Manager", "v1_7_0");

/// Clients change their requests for some real vendors' names, so the node's own is not given.
pub(super) const VENDOR: &str = "Rackshare";
const TOP_LEVEL: [&str; 4] = ["Systems", "Chassis", "Managers", "SessionService"];

pub(super) fn link(path: impl Display) -> Value {
    json!({"@odata.id": format!("{ROOT}/{path}")})
}

impl Schema {
    /// Its `Id` is the last part of its path.
    pub(super) fn resource(self, path: &str, name: &str, mut fields: Value) -> Value {
        let Self(kind, version) = self;
        fields["@odata.id"] = format!("{ROOT}/{path}").into();
        fields["@odata.type"] = format!("#{kind}.{version}.{kind}").into();
        fields["Id"] = path.rsplit('/').next().into();
        fields["Name"] = name.into();
        fields
    }

    pub(super) fn collection(self, path: &str, ids: impl IntoIterator<Item = impl Display>) -> Value {
        let (kind, members) = (self.0, Vec::from_iter(ids.into_iter().map(|id| link(format_args!("{path}/{id}")))));
        json!({
            "@odata.id": format!("{ROOT}/{path}"),
            "@odata.type": format!("#{kind}Collection.{kind}Collection"),
            "Name": format!("{kind} Collection"),
            "Members@odata.count": members.len(),
            "Members": members,
        })
    }
}

pub(super) fn versions() -> Value {
    json!({"v1": format!("{ROOT}/")})
}

pub(super) fn service_root() -> Value {
    let fields = json!({
        "RedfishVersion": "1.6.0",
        "Vendor": VENDOR,
        "Product": VENDOR,
        "Links": {"Sessions": link(sessions::PATH)},
    });
    let mut root = SERVICE_ROOT.resource("", "Root Service", fields);
    root["Id"] = "RootService".into();
    TOP_LEVEL.into_iter().for_each(|name| root[name] = link(name));
    root
}

pub(super) fn odata() -> Value {
    let paths = [("Service", ""), ("Sessions", sessions::PATH)].into_iter().chain(TOP_LEVEL.map(|name| (name, name)));
    let entries = paths.map(|(name, path)| json!({"name": name, "kind": "Singleton", "url": format!("{ROOT}/{path}")}));
    json!({"@odata.context": format!("{ROOT}/$metadata"), "value": Vec::from_iter(entries)})
}

pub(super) fn metadata() -> String {
    let reference = |file: &str, includes: String| {
        format!(
            "<edmx:Reference Uri=\"http://redfish.dmtf.org/schemas/v1/{file}_v1.xml\">{includes}</edmx:Reference>\n"
        )
    };
    let include = |namespace: &str| format!("<edmx:Include Namespace=\"{namespace}\"/>");
    let extensions = r#"<edmx:Include Namespace="RedfishExtensions.v1_0_0" Alias="Redfish"/>"#;
    let mut references = reference("RedfishExtensions", extensions.into());
    let collected = [SESSION, SYSTEM, NIC, CHASSIS, MANAGER];
    for Schema(kind, version) in [SERVICE_ROOT, SESSION_SERVICE].into_iter().chain(collected) {
        references += &reference(kind, include(kind) + &include(&format!("{kind}.{version}")));
    }
    for collection in collected.map(|Schema(kind, _)| format!("{kind}Collection")) {
        references += &reference(&collection, include(&collection));
    }
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<edmx:Edmx xmlns:edmx="http://docs.oasis-open.org/odata/ns/edmx" Version="4.0">
{references}<edmx:DataServices>
<Schema xmlns="http://docs.oasis-open.org/odata/ns/edm" Namespace="Service">
<EntityContainer Name="Service" Extends="ServiceRoot.{}.ServiceContainer"/>
</Schema>
</edmx:DataServices>
</edmx:Edmx>
"#,
        SERVICE_ROOT.1
    )
}
