use rackshare_api::view;
use rackshare_core::model::Switch;
use rackshare_core::{Name, State};
use rackshare_hardware::Ports;

fn ports(state: &State, switch: &Switch, read: &Ports) -> Vec<view::Port> {
    let cabled = state.cabled_to(&switch.name).map(|node| &state.nodes[node]).flat_map(|node| {
        node.ports().filter(|port| port.switch == switch.name).map(|port| (&port.name, Some(&node.name)))
    });
    let mut ports: Vec<_> = cabled
        .chain(switch.uplinks.iter().map(|uplink| (uplink, None)))
        .filter_map(|(name, node)| {
            let seen = read.get(name)?;
            Some(view::Port {
                name: name.to_string(),
                node: node.map(Name::to_string),
                enabled: seen.enabled,
                native: seen.native.map(|vlan| vlan.0),
                tagged: seen.tagged.iter().map(|vlan| vlan.0).collect(),
                mtu: seen.mtu,
                port_channel: seen.bond.map(|bond| bond.id),
                oddity: seen.oddity.clone(),
            })
        })
        .collect();
    // So that 1/1/9 comes before 1/1/10.
    ports.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
    ports
}

pub(crate) fn switch(state: &State, switch: &Switch, read: Option<&Ports>) -> view::Switch {
    view::Switch {
        id: switch.id.0,
        name: switch.name.to_string(),
        url: switch.url.clone(),
        vlans: switch.vlans.to_string(),
        nodes: state.cabled_to(&switch.name).count(),
        user: switch.user.as_ref().map(Name::to_string),
        host_key: switch.host_key.clone(),
        uplinks: switch.uplinks.iter().map(ToString::to_string).collect(),
        spare_ports: switch.spare_ports.iter().map(ToString::to_string).collect(),
        most_vlans: switch.most_vlans,
        port_channels: switch.port_channels.map(|(first, last)| format!("{first}-{last}")),
        peer: switch.peer.as_ref().map(Name::to_string),
        ports: read.map(|read| ports(state, switch, read)),
    }
}
