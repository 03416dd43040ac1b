use super::{listed, yes_no};
use crate::output::{Fields, View, table};
use rackshare_api::view::{Port, Switch, SwitchCheckStep};

impl View for Switch {
    const COLUMNS: &[&str] = &["name", "url", "vlans", "nodes"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("url", self.url.clone()),
            ("user", listed(&self.user)),
            ("host key", listed(&self.host_key)),
            ("vlans", self.vlans.clone()),
            ("most vlans", listed(self.most_vlans)),
            ("uplinks", listed(&self.uplinks)),
            ("spare ports", listed(&self.spare_ports)),
            ("port-channels", listed(&self.port_channels)),
            ("peer", listed(&self.peer)),
            ("nodes", self.nodes.to_string()),
            ("id", self.id.to_string()),
        ]
    }

    fn parts(&self) -> String {
        table(self.ports.as_deref().unwrap_or_default())
    }
}

impl View for Port {
    const COLUMNS: &[&str] = &["port", "node", "enabled", "native", "tagged", "mtu", "notes"];

    fn fields(&self) -> Fields {
        let range = |run: &[u16]| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            _ => listed(run),
        };
        let bond = self.port_channel.map(|id| format!("in port-channel {id}"));
        vec![
            ("port", self.name.clone()),
            ("node", self.node.clone().unwrap_or("(uplink)".into())),
            ("enabled", yes_no(self.enabled)),
            ("native", listed(self.native)),
            ("tagged", listed(self.tagged.chunk_by(|one, next| one + 1 == *next).map(range))),
            ("mtu", listed(self.mtu)),
            ("notes", listed(bond.iter().chain(&self.oddity))),
        ]
    }
}

impl View for SwitchCheckStep {
    const COLUMNS: &[&str] = &["step", "result"];

    fn fields(&self) -> Fields {
        vec![("step", self.name.clone()), ("result", self.failure.clone().unwrap_or("ok".into()))]
    }
}
