//! Reaching a lease's nodes with ssh and Ansible.

use super::{Bmc, host_name};
use crate::commands::ssh::route_options;
use crate::global::Site;
use crate::output::note;
use anyhow::{Result, ensure};
use rackshare_api::view::{Boot, Lease, Node};
use serde_json::{Map, Value, json};

/// The site carries SSH only to a node that runs from a volume.
fn boot_of(node: &Node) -> Option<&Boot> {
    node.status.as_ref()?.boot.as_ref()
}

/// The token is left to the login or the environment of whoever runs ssh.
fn options(site: &Site, lease: &Lease, node: &Node, boot: &Boot) -> Result<Vec<String>> {
    let pin = site.pin.map(|pin| pin.to_string());
    let mut flags = vec!["--url", &site.url, "--project", &lease.project];
    flags.extend(pin.iter().flat_map(|pin| ["--fingerprint", pin]));
    route_options(&node.name, boot, &flags)
}

/// What a `Host` line or a `User` takes as it is: no pattern, quote or space.
fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+".contains(c))
}

pub(super) fn ssh_config(site: &Site, lease: &Lease, nodes: &[Node]) -> Result<String> {
    let mut hosts = Vec::new();
    for node in nodes {
        let Some(boot) = boot_of(node) else {
            note(format_args!("Left out {}, which does not run from a volume.", node.name));
            continue;
        };
        let options = options(site, lease, node, boot)?;
        ensure!(
            is_word(&node.name) && is_word(&boot.user) && !options.concat().contains(char::is_control),
            "ssh_config cannot hold the name, the user or a path for {}; use `rackshare ssh`",
            node.name
        );
        hosts.push(format!("Host {}\n    User={}\n    {}\n", host_name(node), boot.user, options.join("\n    ")));
    }
    ensure!(
        !hosts.is_empty(),
        "the site carries SSH only to nodes that run from a volume, and {} has none",
        lease.name
    );
    Ok(hosts.join("\n"))
}

pub(super) fn ansible(site: &Site, lease: &Lease, nodes: &[Node], bmc: Option<&Bmc>) -> Result<String> {
    let mut hosts = Map::new();
    for node in nodes {
        let macs = Map::from_iter(node.nics.iter().map(|nic| (nic.name.clone(), json!(nic.mac))));
        let mut host =
            json!({"rackshare_node": node.name, "rackshare_macs": macs, "rackshare_properties": node.properties});
        if let Some(boot) = boot_of(node) {
            let options = options(site, lease, node, boot)?;
            host["ansible_user"] = json!(boot.user);
            host["ansible_ssh_common_args"] = shlex::try_join(options.iter().flat_map(|it| ["-o", it]))?.into();
        }
        ensure!(hosts.insert(host_name(node), host).is_none(), "two nodes would be the host {}", host_name(node));
    }
    let mut variables = json!({"rackshare_lease": lease.name, "rackshare_project": lease.project});
    if let Some(bmc) = bmc {
        variables["rackshare_bmc"] = json!(bmc);
    }
    let group = format!("lease_{}", lease.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let mut text = String::from("---");
    write_yaml(&json!({group: {"hosts": hosts, "vars": variables}}), 0, &mut text);
    Ok(text + "\n")
}

/// In ASCII, because YAML forbids some characters and takes others for line breaks.
fn quoted(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escaped)))
}

/// Ansible runs a string that looks like a template unless it has the tag `!unsafe`. Other strings go without, since
/// Ansible takes a tagged "007" or "no" for a number or a boolean.
fn write_yaml(value: &Value, depth: usize, text: &mut String) {
    let mut entry = |head: String, value| {
        *text += &format!("\n{}{head}", "  ".repeat(depth));
        write_yaml(value, depth + 1, text);
    };
    match value {
        Value::Object(map) if !map.is_empty() => map.iter().for_each(|(key, value)| entry(quoted(key) + ":", value)),
        Value::Array(items) if !items.is_empty() => items.iter().for_each(|item| entry("-".into(), item)),
        Value::String(string) if string.contains(['{', '#']) => *text += &format!(" !unsafe {}", quoted(string)),
        Value::String(string) => *text += &format!(" {}", quoted(string)),
        plain => *text += &format!(" {plain}"),
    }
}
