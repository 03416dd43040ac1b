//! What the site and a provisioner say of nodes in the boot stage, and of how a node leaves it.

use crate::verifiers;
use rackshare_api::provisioning::{self as wire, BerthOrder, Chores};
use rackshare_core::model::{Berth, BerthStep, Launch, Node, Seat};
use rackshare_core::{BerthNews, ProvisionerId, State};

/// Switches announce a port every 30 s.
const LLDP_WAIT_S: u32 = 35;

fn cabled_macs(node: &Node) -> Option<Vec<String>> {
    node.nics.iter().filter(|nic| nic.port.is_some()).map(|nic| Some(nic.mac.as_ref()?.to_string())).collect()
}

fn order(berth: &Berth, state: &State) -> BerthOrder {
    let chores = || Chores {
        erase: berth.erase,
        known_disks: Some(berth.known_disks.clone()),
        boot_menu: berth.boot_menu.clone(),
        scrub: true,
        lldp_wait_s: if berth.awaits_lldp { LLDP_WAIT_S } else { 0 },
    };
    match berth.step {
        BerthStep::Closing => BerthOrder::Close { berth: berth.id.0 },
        step => BerthOrder::Serve(Box::new(wire::Berth {
            id: berth.id.0,
            vlan: berth.vlan.0,
            name: wire::host_name(&berth.node_name),
            macs: state.nodes.get(berth.node).and_then(|node| cabled_macs(node)).unwrap_or_default(),
            expected: berth.scrutiny.expected.clone(),
            chores: (step != BerthStep::Warm && berth.scrutiny.claims.is_none()).then(chores),
        })),
    }
}

pub(crate) fn orders_since(before: &State, state: &State, to: ProvisionerId) -> Vec<BerthOrder> {
    let orders = state
        .berths
        .changed_since(&before.berths)
        .filter(|(old, new)| old.or(*new).is_some_and(|it| it.provisioner == to));
    let news = |(old, new): (Option<&Berth>, Option<&Berth>)| match new {
        Some(new) => Some(order(new, state)).filter(|new| old.map(|old| order(old, state)).as_ref() != Some(new)),
        // It was given up while its provisioner was silent.
        None => old.filter(|old| old.step != BerthStep::Closing).map(|old| BerthOrder::Close { berth: old.id.0 }),
    };
    orders.filter_map(news).collect()
}

pub(crate) fn news(news: wire::BerthNews, brief: impl Fn(String) -> String) -> BerthNews {
    match news {
        wire::BerthNews::Open => BerthNews::Served(Ok(())),
        wire::BerthNews::Unserved { reason } => BerthNews::Served(Err(brief(reason))),
        wire::BerthNews::Present { .. } => BerthNews::Present,
        wire::BerthNews::Examined(told) => BerthNews::Examined(verifiers::examination(*told).into()),
        wire::BerthNews::Done { hardware, erased, .. } => BerthNews::Done { hardware: hardware.into(), erased },
        wire::BerthNews::Failed { reason } => BerthNews::Failed(brief(reason)),
        wire::BerthNews::Gone => BerthNews::Gone,
        wire::BerthNews::Closed => BerthNews::Closed,
    }
}

pub(crate) fn launch(seat: &Seat, state: &State) -> wire::Launch {
    match (&seat.launch, state.nodes.get(seat.node)) {
        (Launch::Kernel, Some(node)) => wire::Launch::Kernel {
            modaliases: node.boot_nic().map(|nic| nic.modaliases.clone()).unwrap_or_default(),
            firmware: node.firmware(),
        },
        (Launch::Install { disk, disk_bytes }, _) => {
            wire::Launch::Install { disk: disk.clone(), disk_bytes: *disk_bytes }
        }
        (Launch::Installed, _) => wire::Launch::Installed,
        (Launch::Ibft | Launch::Kernel, _) => wire::Launch::Ibft,
    }
}
