//! How each of the API's answers looks in a table.

pub(crate) mod attestation;
mod calendar;
mod exchange;
mod stage;
mod switches;

use crate::output::{Fields, View, table};
use indicatif::BinaryBytes;
use jiff::Timestamp;
use rackshare_api::Role;
use rackshare_api::view::*;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Display;

/// RFC 3339, to the second.
pub(crate) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// As flags take it, like `1d12h`.
pub(crate) fn duration(seconds: u64) -> String {
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let text: String =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// Nothing for `None`, and otherwise the items with commas between them.
pub(crate) fn listed(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn yes_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.into()
}

fn roles(roles: &BTreeMap<String, Role>) -> String {
    listed(roles.iter().map(|(name, role)| format!("{name} ({role})")))
}

fn perhaps_pending(value: String, pending: bool) -> String {
    if pending { format!("{value} (changing)").trim_start().into() } else { value }
}

impl View for Health {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        vec![
            ("version", self.version.clone()),
            ("database", if self.database { "working" } else { "failing" }.into()),
            ("provisioner", if self.provisioner { "connected" } else { "not connected" }.into()),
            ("storage", self.storage.to_string()),
        ]
    }
}

impl View for rackshare_api::view::Provisioner {
    const COLUMNS: &[&str] = &["name", "state", "store", "free", "room", "exports", "portal", "id"];

    fn fields(&self) -> Fields {
        let state = if self.connected { "connected" } else { "not connected" };
        let free = self.space.map(|space| format!("{} of {}", BinaryBytes(space.free), BinaryBytes(space.total)));
        vec![
            ("name", self.name.clone()),
            ("state", if self.lost { "taken over" } else { state }.into()),
            ("store", if self.shared { "Ceph" } else { "local files" }.into()),
            ("free", listed(free)),
            ("room", self.room.to_string()),
            ("exports", self.exports.to_string()),
            ("portal", self.portal.clone()),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for Identity {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("operator", yes_no(self.operator)),
            ("projects", roles(&self.projects)),
            ("token", format!("{} ({})", self.token.name, self.token.kind)),
            ("expires", listed(self.token.expires.map(time))),
        ]
    }
}

impl View for Project {
    const COLUMNS: &[&str] = &["name", "created", "members", "description"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("description", self.description.clone()),
            ("members", roles(&self.members)),
            ("created", time(self.created)),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for User {
    const COLUMNS: &[&str] = &["name", "operator", "projects"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("operator", yes_no(self.operator)),
            ("projects", roles(&self.projects)),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for Token {
    const COLUMNS: &[&str] = &["name", "kind", "project", "role", "user", "expires", "id"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("kind", self.kind.clone()),
            ("project", listed(&self.project)),
            ("role", listed(self.role)),
            ("user", listed(&self.user)),
            ("created", time(self.created)),
            ("expires", self.expires.map_or("never".into(), time)),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for Event {
    const COLUMNS: &[&str] = &["time", "actor", "project", "action", "subject", "detail"];

    fn fields(&self) -> Fields {
        vec![
            ("time", time(self.at)),
            ("actor", self.actor.clone()),
            ("project", listed(&self.project)),
            ("action", self.action.clone()),
            ("subject", self.subject.clone()),
            ("detail", self.detail.clone()),
        ]
    }
}

impl View for Faults {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        vec![
            ("delay", format!("{} ms", self.delay_ms)),
            ("fail", yes_no(self.fail)),
            ("ignore", yes_no(self.ignore)),
            ("stall", yes_no(self.stall)),
        ]
    }
}

fn status_fields(status: &NodeStatus) -> Fields {
    let link = |link: &Link| {
        format!("{} (VLAN {}{} on {})", link.network, link.vlan, if link.tagged { " tagged" } else { "" }, link.nic)
    };
    let boot = status.boot.as_ref();
    vec![
        ("lease", listed(&status.lease)),
        ("project", listed(&status.project)),
        ("power", perhaps_pending(listed(status.power), status.power_pending)),
        ("networks", perhaps_pending(listed(status.networks.iter().map(link)), status.networks_pending)),
        ("boot device", status.boot_device.to_string()),
        ("boot", listed(boot.map(|boot| boot.step))),
        (
            "started",
            listed(boot.and_then(|boot| match &boot.cold_because {
                _ if boot.installed => Some("from a local disk".into()),
                Some(why) => Some(format!("cold, since {why}")),
                None => boot.warm.then(|| "warm".into()),
            })),
        ),
        ("volume", listed(boot.map(|boot| &boot.volume))),
        ("address", listed(boot.map(|boot| &boot.address))),
        ("user", listed(boot.map(|boot| &boot.user))),
        ("problem", listed(&status.power_problem)),
        ("problem", listed(&status.networks_problem)),
        ("problem", listed(&status.boot_problem)),
    ]
}

fn hardware_fields(report: &rackshare_api::BmcReport) -> Fields {
    let named = |name, version: &Option<String>| version.as_ref().map(|version| format!("{name} {version}"));
    let firmware = [named("BIOS", &report.bios_version), named("BMC", &report.bmc_version)];
    let cpus = report.cpus.map(|count| format!("{count} x {}", report.cpu_model.as_deref().unwrap_or("unknown")));
    vec![
        ("faults", listed(&report.faults)),
        ("model", listed(report.maker.iter().chain(&report.model))),
        ("serial", listed(&report.serial)),
        ("processors", listed(cpus)),
        ("memory", listed(report.memory_gb.map(|size| format!("{size} GiB")))),
        ("firmware", listed(firmware.into_iter().flatten())),
        ("protocol", report.protocol.clone()),
        ("no console", listed(&report.console_problem)),
    ]
}

impl View for Node {
    const COLUMNS: &[&str] = &[
        "name",
        "state",
        "warm",
        "owner",
        "power",
        "project",
        "lease",
        "boot",
        "maintenance",
        "problem",
        "flags",
        "properties",
    ];

    fn fields(&self) -> Fields {
        let property = |(key, value): (&String, &Value)| match value {
            Value::String(text) if !text.contains(' ') => format!("{key}={text}"),
            other => format!("{key}={other}"),
        };
        let link = |(link, accepted): (&String, &bool)| format!("{link}{}", if *accepted { " (accepted)" } else { "" });
        let mut fields = vec![
            ("name", self.name.clone()),
            ("state", self.state.to_string()),
            ("warm", listed(self.warm.then_some("yes"))),
            ("maintenance", listed(&self.maintenance)),
            ("problem", listed(&self.quarantine)),
            ("flags", self.flags.join("; ")),
            ("owner", listed(&self.owner)),
        ];
        fields.extend(self.status.iter().flat_map(status_fields));
        fields.extend([
            ("bond", listed(self.status.iter().flat_map(|status| &status.bond))),
            ("home", self.home.join("; ")),
            ("uncontrolled", listed(self.uncontrolled_links.iter().map(link))),
            ("boot mode", self.boot_mode.to_string()),
            ("bmc", listed(&self.bmc)),
            ("health", listed(self.health)),
            ("problem", listed(&self.hardware_problem)),
        ]);
        fields.extend(self.stage.iter().flat_map(stage::node_fields));
        fields.extend(self.attestation.iter().flat_map(attestation::node_fields));
        fields.push(("cleaning takes", listed((self.cleaning_s > 0).then(|| duration(self.cleaning_s.into())))));
        fields.extend(self.hardware.iter().flat_map(hardware_fields));
        fields.extend([
            ("bios settings", listed(&self.bios_settings)),
            ("properties", self.properties.iter().map(property).collect::<Vec<_>>().join(" ")),
            ("id", self.id.to_string()),
        ]);
        fields
    }

    fn parts(&self) -> String {
        table(&self.nics)
    }
}

impl View for Nic {
    const COLUMNS: &[&str] = &["nic", "mac", "switch", "port"];

    fn fields(&self) -> Fields {
        vec![
            ("nic", self.name.clone()),
            ("mac", listed(&self.mac)),
            ("switch", listed(&self.switch)),
            ("port", listed(&self.port)),
        ]
    }
}

impl View for ImportedNode {
    const COLUMNS: &[&str] = &["name", "change", "state", "flags"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("change", if self.added { "new".into() } else { listed(&self.changed) }),
            ("state", self.state.to_string()),
            ("flags", self.flags.join("; ")),
        ]
    }
}

impl View for AdoptedNode {
    const COLUMNS: &[&str] = &["name", "actions"];

    fn fields(&self) -> Fields {
        vec![("name", self.name.clone()), ("actions", self.actions.join("; "))]
    }
}

impl View for Network {
    const COLUMNS: &[&str] = &["name", "project", "kind", "vlan", "lease", "shared with", "nodes"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("project", self.project.clone()),
            ("kind", self.kind.to_string()),
            ("vlan", listed(self.vlan) + if self.existing { " (registered)" } else { "" }),
            ("mtu", listed(self.mtu)),
            ("lease", listed(&self.lease)),
            ("shared with", listed(&self.shared_with)),
            ("nodes", listed(&self.nodes)),
            ("id", self.id.to_string()),
        ]
    }
}

fn holders(disk: &Disk) -> Vec<String> {
    const SHOWN: usize = 4;
    let attached = disk.attachments.iter().take(SHOWN).map(|attachment| {
        format!("{} (LUN {}{})", attachment.node, attachment.lun, if attachment.read_only { ", read-only" } else { "" })
    });
    let more = disk.attachments.len().checked_sub(SHOWN).filter(|more| *more > 0).map(|more| format!("{more} more"));
    let nodes: Vec<_> = disk.node.iter().cloned().chain(attached).chain(more).collect();
    if nodes.is_empty() && disk.in_use { vec!["an export".into()] } else { nodes }
}

impl View for Disk {
    const COLUMNS: &[&str] = &["name", "project", "state", "size", "public", "source", "in use by", "problem"];

    fn fields(&self) -> Fields {
        let mut fields = vec![
            ("name", self.name.clone()),
            ("project", self.project.clone()),
            ("state", self.state.to_string()),
            ("problem", listed(&self.problem)),
            ("size", BinaryBytes(self.size).to_string()),
            ("public", listed(self.public.then_some("yes"))),
            ("user", self.user.clone()),
            ("boot", listed(Some(self.boot).filter(|boot| *boot != rackshare_api::BootMethod::Auto))),
        ];
        fields.extend(self.system.iter().flat_map(stage::system_fields));
        fields.extend([
            ("source", listed(&self.source)),
            ("sha256", listed(&self.sha256)),
            ("shared with", listed(&self.shared_with)),
            ("in use by", listed(holders(self))),
            ("created", time(self.created)),
            ("id", self.id.to_string()),
        ]);
        fields
    }
}
