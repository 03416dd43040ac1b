//! Leases, maintenance, resources, policies and use.

use super::{duration, listed, time};
use crate::output::{Fields, View, table};
use rackshare_api::view::*;
use rackshare_api::{ADDRESS, Limit};
use serde::Serialize;

/// A list has no room for more nodes than this.
const NODES_IN_A_LIST: usize = 6;

pub(super) fn few(names: &[String]) -> String {
    match names.len().saturating_sub(NODES_IN_A_LIST) {
        0 | 1 => listed(names),
        more => format!("{} and {more} more", listed(&names[..NODES_IN_A_LIST])),
    }
}

fn group((index, group): (usize, &LeaseGroup)) -> String {
    let same = group.same.iter().map(|property| format!("the same {property}"));
    let terms = listed(group.named.then(|| "by name".into()).into_iter().chain(same).chain(group.filter.clone()));
    let nodes = if group.nodes.is_empty() { "none".into() } else { listed(&group.nodes) };
    format!("{}: {nodes} ({})", index + 1, if terms.is_empty() { "any" } else { &terms })
}

fn vlan(vlan: &LeaseVlan) -> String {
    format!("{} (VLAN {})", vlan.network, vlan.vlan)
}

fn resources(part: &LeaseResources) -> String {
    if part.kind == ADDRESS { few(&part.names) } else { format!("{} ({})", few(&part.names), part.kind) }
}

impl View for Lease {
    const COLUMNS: &[&str] = &["name", "project", "state", "start", "end", "nodes", "vlans", "resources", "warning"];

    fn fields(&self) -> Fields {
        // A single group is worth a line only for its terms, or for the names that are cut short above it.
        let plain = matches!(&self.groups[..], [LeaseGroup { filter: None, same: None, nodes, .. }] if few(nodes) == listed(nodes));
        let mut fields =
            vec![("name", self.name.clone()), ("project", self.project.clone()), ("state", self.state.to_string())];
        fields.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        fields.extend([("start", time(self.start)), ("end", time(self.end)), ("nodes", few(&self.nodes))]);
        fields.extend(self.groups.iter().enumerate().filter(|_| !plain).map(|numbered| ("group", group(numbered))));
        fields.extend([
            ("vlans", listed(self.vlans.iter().map(vlan))),
            ("resources", listed(self.resources.iter().map(resources))),
            ("image", listed(&self.image)),
            ("volumes", listed(&self.volumes)),
            ("networks", listed(&self.networks)),
            ("boot service", listed(self.no_boot_service.then_some("none"))),
            ("attestation", super::attestation::of_lease(self)),
            ("bios", listed(self.bios.iter().map(|(name, value)| format!("{name}={value}")))),
            ("snapshot", listed(self.snapshot.then_some("at the end"))),
            ("labels", listed(self.labels.iter().map(|(key, value)| format!("{key}={value}")))),
            ("max price", listed(self.max_price)),
        ]);
        fields.extend(self.contracts.iter().map(|contract| ("borrowed", super::exchange::summary(contract))));
        fields.extend([("cost", self.cost.to_string()), ("id", self.id.to_string())]);
        fields
    }

    fn parts(&self) -> String {
        table(&self.progress)
    }
}

impl View for Progress {
    const COLUMNS: &[&str] = &["part", "step", "volume", "problem"];

    fn fields(&self) -> Fields {
        vec![
            ("part", self.node.clone()),
            ("step", self.step.clone()),
            ("volume", listed(&self.volume)),
            ("problem", listed(&self.problem)),
        ]
    }
}

impl View for Maintenance {
    const COLUMNS: &[&str] = &["node", "state", "start", "end", "reason", "id"];

    fn fields(&self) -> Fields {
        vec![
            ("node", self.node.clone()),
            ("state", if self.started { "under way" } else { "planned" }.into()),
            ("start", time(self.start)),
            ("end", self.end.map_or("open".into(), time)),
            ("reason", self.reason.clone()),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for AffectedLease {
    const COLUMNS: &[&str] = &["project", "lease", "node", "effect"];

    fn fields(&self) -> Fields {
        vec![
            ("project", self.project.clone()),
            ("lease", self.lease.clone()),
            ("node", self.node.clone()),
            ("effect", self.effect.clone()),
        ]
    }
}

impl View for Resource {
    const COLUMNS: &[&str] = &["name", "kind", "state", "project", "lease", "node", "ports", "problem"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("kind", self.kind.clone()),
            ("state", self.state.to_string()),
            ("problem", listed(&self.problem)),
            ("project", listed(&self.project)),
            ("lease", listed(&self.lease)),
            ("node", listed(&self.node)),
            ("ports", listed(&self.ports)),
            ("id", self.id.to_string()),
        ]
    }
}

fn meaning(limit: Limit) -> &'static str {
    match limit {
        Limit::MaxNodes => "nodes at any one time",
        Limit::MaxAddresses => "public addresses at any one time",
        Limit::MaxVlans => "leased VLANs at any one time",
        Limit::MaxNetworks => "networks of its own that have no end",
        Limit::MaxStorageGb => "GiB of images and volumes, at their full sizes",
        Limit::MaxNodeHours => "node-hours booked from now on",
        Limit::MaxLeases => "pending and active leases",
        Limit::MaxStageVlans => "nodes in the boot stage at once, in the whole site",
        Limit::MaxDuration => "a lease's length",
        Limit::MaxLeadTime => "how far ahead a lease may start",
        Limit::ExtensionWindow => "how near its end a lease can be extended",
        Limit::Turnaround => "kept free after each lease",
        Limit::IdleWarning => "with all nodes off this long, a lease is warned",
        Limit::IdleGrace => "and this long after that, it is ended",
        Limit::Reminder => "how long before the end its holder is told",
    }
}

#[derive(Serialize)]
struct LimitRow<'a>(&'a Policy, Limit);

impl View for LimitRow<'_> {
    const COLUMNS: &'static [&'static str] = &["limit", "value", "set for", "meaning"];

    fn fields(&self) -> Fields {
        let Self(Policy { project, limits, stated }, limit) = self;
        let value = |value: &u32| if limit.is_time() { duration((*value).into()) } else { value.to_string() };
        let source = |project: &str| match (stated.contains_key(limit), limits.contains_key(limit)) {
            (true, _) => project.to_owned(),
            (false, true) => "the site".into(),
            (false, false) => String::new(),
        };
        vec![
            ("limit", limit.to_string()),
            ("value", limits.get(limit).map_or("none".into(), value)),
            ("set for", listed(project.as_deref().map(source))),
            ("meaning", meaning(*limit).into()),
        ]
    }
}

impl View for Policy {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        vec![("policy of", self.project.as_ref().map_or("the site".into(), |name| format!("the project {name}")))]
    }

    fn parts(&self) -> String {
        table(&Limit::WORDS.iter().filter_map(|word| Some(LimitRow(self, word.parse().ok()?))).collect::<Vec<_>>())
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

#[derive(Serialize)]
struct UsageRow<'a>(&'a str, &'a Usage);

impl View for UsageRow<'_> {
    const COLUMNS: &'static [&'static str] =
        &["project", "leases", "node-hours", "powered", "used", "median lead", "<1m", "<1d", "<7d", "longer"];

    fn fields(&self) -> Fields {
        let Self(project, usage) = self;
        vec![
            ("project", (*project).into()),
            ("leases", usage.leases.to_string()),
            ("node-hours", format!("{:.1}", usage.node_hours)),
            ("powered", format!("{:.1}", usage.used_node_hours)),
            ("used", listed(usage.used_share.map(percent))),
            ("median lead", listed(usage.median_lead_s.map(|lead| duration(lead.max(0).unsigned_abs())))),
            ("<1m", usage.lead.on_demand.to_string()),
            ("<1d", usage.lead.within_a_day.to_string()),
            ("<7d", usage.lead.within_a_week.to_string()),
            ("longer", usage.lead.longer.to_string()),
        ]
    }
}

impl View for UsageReport {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        let utilisation = self.utilisation.map(|share| format!("{} of the enabled nodes' time", percent(share)));
        vec![("from", time(self.from)), ("to", time(self.to)), ("leased", listed(utilisation))]
    }

    fn parts(&self) -> String {
        let total = (self.projects.len() != 1).then_some(UsageRow("(all)", &self.total));
        table(&self.projects.iter().map(|(name, usage)| UsageRow(name, usage)).chain(total).collect::<Vec<_>>())
    }
}
