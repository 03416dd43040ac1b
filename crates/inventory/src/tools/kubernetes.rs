//! Kubernetes objects, among which a host refers to the Secret with its BMC's login.

use super::{items, metal3, password, text, tinkerbell};
use crate::findings::{Findings, Origin, Place};
use base64::Engine;
use rackshare_api::Secret;
use rackshare_api::request::NodeSpec;
use serde_json::Value;
use std::collections::BTreeMap;

type Reader = fn(&Place, &Value, &Objects, &mut Findings) -> NodeSpec;

#[derive(Debug, Default)]
pub(super) struct Objects {
    hosts: Vec<(Place, Value, Reader)>,
    /// By kind, namespace and name.
    referred_to: BTreeMap<[String; 3], Value>,
}

fn key(kind: &str, namespace: &Value, name: &Value) -> [String; 3] {
    [kind.into(), text(namespace).unwrap_or_default(), text(name).unwrap_or_default()]
}

/// One object, or a `List` of them. False if none is of a kind that matters.
pub(crate) fn gather(place: &Place, object: &Value, findings: &mut Findings) -> bool {
    let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else { return false };
    let (objects, metadata) = (&mut findings.unlinked.kubernetes, &object["metadata"]);
    match (version.split('/').next().unwrap_or_default(), kind) {
        ("metal3.io", "BareMetalHost") => objects.hosts.push((place.clone(), object.clone(), metal3::node)),
        ("tinkerbell.org", "Hardware") => objects.hosts.push((place.clone(), object.clone(), tinkerbell::node)),
        ("v1", "Secret") | ("bmc.tinkerbell.org", "Machine") => {
            objects.referred_to.insert(key(kind, &metadata["namespace"], &metadata["name"]), object.clone());
        }
        _ => {
            let mut found = false;
            for (position, item) in items(&object["items"]).enumerate() {
                found |= gather(&Place::new(&place.file, "item", position + 1), item, findings);
            }
            return found;
        }
    }
    true
}

impl Objects {
    pub(super) fn link(self, findings: &mut Findings) {
        for (place, host, read) in &self.hosts {
            let mut node = read(place, host, &self, findings);
            let metadata = &host["metadata"];
            node.name = text(&metadata["name"]).unwrap_or_default();
            // Not the annotations: one of them repeats the whole object.
            node.properties.extend(["labels", "namespace"].map(|key| (key.into(), metadata[key].clone())));
            findings.add(place, Origin::Tool, node);
        }
    }

    /// An object that names no namespace is in whichever it is applied to.
    pub(super) fn find(&self, kind: &str, namespace: &Value, name: &Value) -> Option<&Value> {
        [namespace, &Value::Null].into_iter().find_map(|namespace| self.referred_to.get(&key(kind, namespace, name)))
    }
}

pub(super) fn read_login(place: &Place, secret: Option<&Value>, node: &mut NodeSpec, findings: &mut Findings) {
    let Some(secret) = secret else {
        return findings.remarks.add(place, "the Secret with its BMC's login is not among the files");
    };
    let mut field = |key: &str| {
        let Some(encoded) = secret["data"][key].as_str().filter(|_| secret["stringData"][key].is_null()) else {
            return password(place, &secret["stringData"][key], findings).map(|plain| plain.0);
        };
        let bytes = base64::engine::general_purpose::STANDARD.decode(encoded.trim()).ok();
        let decoded = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
        if decoded.is_none() {
            findings.problem(
                place,
                format!("the {key} in its Secret is not text in base64; plain text goes in stringData"),
            );
        }
        // `echo password | base64` leaves a line end.
        decoded.map(|text| text.trim_end_matches(['\r', '\n']).into())
    };
    node.bmc_user = field("username");
    node.bmc_password = field("password").map(Secret);
}
