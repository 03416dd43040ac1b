//! Other tools' inventories. Each reader keeps its source's properties under their own names and adds the common ones.
//!
//! What only operators may see (a BMC's address and login, MAC addresses, switch ports) goes to the node's fields
//! instead, since every project reads properties.

pub(crate) mod bifrost_csv;
pub(crate) mod ironic;
pub(crate) mod kubernetes;
mod metal3;
pub(crate) mod netbox;
pub(crate) mod netbox_csv;
pub(crate) mod netbox_dump;
pub(crate) mod testbed;
mod tinkerbell;
pub(crate) mod tinkerbell_csv;
pub(crate) mod tripleo;

use crate::findings::{Findings, Place};
use crate::table::{Numbers, property};
use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::{Properties, Secret};
use serde_json::Value;

const MIB_IN_GIB: f64 = 1024.0;
const BYTES_IN_GIB: f64 = 1024.0 * 1024.0 * 1024.0;

/// Records that refer to others, which may be in a file that is yet to be read.
#[derive(Debug, Default)]
pub(crate) struct Unlinked {
    ironic: ironic::Records,
    kubernetes: kubernetes::Objects,
    netbox: netbox::Records,
}

/// Makes nodes of those records, once every file is read.
pub(crate) fn link(findings: &mut Findings) {
    let Unlinked { ironic, kubernetes, netbox } = std::mem::take(&mut findings.unlinked);
    ironic.link(findings);
    kubernetes.link(findings);
    netbox.link(findings);
}

/// Text that is not blank, or a number.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => Some(text.trim().into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// OpenStack's files hold numbers as text.
fn typed(value: &Value) -> Value {
    let number = value.as_str().and_then(|text| property::value(text, Numbers::DecimalPoint)).filter(Value::is_number);
    number.unwrap_or_else(|| value.clone())
}

/// To a tenth, so that the 32760 MiB that a kernel reports of 32 GiB are 32.
fn gib(amount: &Value, in_one: f64) -> Value {
    let tenths = typed(amount).as_f64().map(|amount| (amount / in_one * 10.0).round() / 10.0);
    tenths.map_or(Value::Null, |gib| typed(&gib.to_string().into()))
}

fn fields_except(record: &Value, is_left_out: impl Fn(&str) -> bool) -> Properties {
    let fields = record.as_object().into_iter().flatten().filter(|(key, _)| !is_left_out(key));
    fields.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// A source's own property of the same name wins.
fn add_common<const N: usize>(node: &mut NodeSpec, common: [(&str, Value); N]) {
    for (key, value) in common.into_iter().filter(|(_, value)| !value.is_null() && *value != "") {
        node.properties.entry(key.into()).or_insert(value);
    }
}

/// None for a source that knows of no NICs, which leaves those on the site alone.
fn nics(all: impl Iterator<Item = NicSpec>) -> Option<Vec<NicSpec>> {
    let nics: Vec<_> = all.filter(|nic| nic.mac.is_some() || nic.port.is_some()).collect();
    (!nics.is_empty()).then_some(nics)
}

/// `key=value|key=value`, with the signs given. None if it is anything else.
fn pairs(text: &str, between: char, within: char) -> Option<Value> {
    let pair = |pair: &str| pair.split_once(within).map(|(key, value)| (key.trim().to_owned(), value.trim().into()));
    text.split(between).map(pair).collect::<Option<_>>().map(Value::Object)
}

/// Unquoted in YAML, `1e5` and `0x1f` are numbers whose spelling is lost.
fn password(place: &Place, value: &Value, findings: &mut Findings) -> Option<Secret> {
    if !value.is_string() && !value.is_null() {
        findings.problem(place, "the BMC's password is not text; put quotes around it");
    }
    value.as_str().map(|text| Secret(text.into()))
}

/// The address may be a URL already, or end in the length of its network's prefix.
fn bmc_url(scheme: &str, address: &str, port: Option<String>) -> String {
    if address.contains("://") {
        return address.into();
    }
    let host =
        address.rsplit_once('/').filter(|(_, prefix)| prefix.parse::<u8>().is_ok()).map_or(address, |(host, _)| host);
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    match host.parse::<std::net::Ipv6Addr>() {
        Ok(_) => format!("{scheme}://[{host}]{port}"),
        Err(_) => format!("{scheme}://{host}{port}"),
    }
}

pub(crate) fn ipmi_url(address: &str, port: Option<String>) -> String {
    bmc_url("ipmi", address, port)
}
