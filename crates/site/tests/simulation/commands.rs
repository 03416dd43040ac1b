//! What users and ill luck do next.

use crate::stand_ins::Commits;
use crate::world::{NODES, PROJECTS, World};
use jiff::SignedDuration;
use rackshare_core::model::{BootDevice, DiskKind, PowerAction};
use rackshare_core::request::*;
use rackshare_core::{Actor, Owned, Result, State, Table, Txn};
use rackshare_hardware::{Device, Faults};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use std::time::Duration;

type Command = Box<dyn FnOnce(&mut Txn, &Actor) -> Result<()> + Send>;

macro_rules! command {
    (|$txn:ident, $actor:ident| $call:expr) => {
        Box::new(move |$txn: &mut Txn, $actor: &Actor| $call.map(drop))
    };
}

/// Mostly one of the project's own, so that most commands get past authorisation.
fn some_id<T: Owned>(table: &Table<T>, state: &State, project: &str, random: &mut StdRng) -> String {
    let any = random.random_ratio(1, 5);
    let candidates = table.iter().filter(|row| any || state.project_name(row.project()) == project);
    candidates.choose(random).map_or("none".into(), |row| Into::<uuid::Uuid>::into(row.id()).to_string())
}

fn new_lease(name: String, node: String, now: jiff::Timestamp, random: &mut StdRng) -> NewLease {
    let group = match random.random_bool(0.3) {
        true => NodeGroup { names: vec![node], ..NodeGroup::default() },
        false => NodeGroup {
            count: Some(random.random_range(1..4)),
            filter: random.random_bool(0.2).then(|| "fast".into()),
            ..NodeGroup::default()
        },
    };
    let vlan = random.random_bool(0.2).then(|| format!("v{name}"));
    let address = ResourcePart { kind: "address".into(), count: Some(1), ..ResourcePart::default() };
    let image = random.random_bool(0.5).then(|| "base".into());
    let no_boot_service = image.is_none() && vlan.is_some();
    NewLease {
        name,
        no_boot_service,
        earliest: random.random_bool(0.1),
        vlans: vlan.iter().map(|network| VlanPart { network: network.clone(), vlan: None }).collect(),
        networks: vlan.into_iter().map(|network| NetworkLink { network, tagged: !no_boot_service }).collect(),
        resources: random.random_bool(0.3).then_some(address).into_iter().collect(),
        snapshot: random.random_bool(0.2),
        bios: random.random_bool(0.2).then(|| ("Sriov".into(), "Enabled".into())).into_iter().collect(),
        start: random.random_bool(0.4).then(|| now + SignedDuration::from_secs(random.random_range(0..60))),
        duration_s: Some(random.random_range(1..120)),
        nodes: vec![group],
        image,
        max_price: Some(rackshare_core::Credits::whole(1000)),
        recallable: random.random_bool(0.5),
        ..NewLease::default()
    }
}

/// Whether it was carried out.
pub(crate) async fn random(world: &mut World) -> bool {
    let (state, now, random) = (world.engine.snapshot(), world.engine.now(), &mut world.random);
    let node = format!("n{}", random.random_range(0..NODES));
    let holder = state.machines[state.nodes.find(&node).unwrap().id]
        .holder()
        .map(|lease| state.leases[lease].project_name.to_string());
    let [anyone, other] = [(); 2].map(|()| PROJECTS.choose(random).unwrap().to_string());
    let project = holder.filter(|_| random.random_bool(0.8)).unwrap_or(anyone);
    let lease = some_id(&state.leases, &state, &project, random);
    let network = some_id(&state.networks, &state, &project, random);
    let disk = some_id(&state.disks, &state, &project, random);
    let (name, coin) = (format!("x{}", random.random::<u32>()), random.random_bool(0.5));
    let selection = NodeSelection { nodes: vec![node.clone()], ..NodeSelection::default() };
    let command: Command = match random.random_range(0..63) {
        0..8 => {
            let request = new_lease(name, node, now, random);
            command!(|txn, actor| txn.create_lease(actor, &request))
        }
        8..11 => command!(|txn, actor| txn.end_lease(actor, &lease)),
        11..13 => {
            let end = Some(now + SignedDuration::from_secs(random.random_range(1..120)));
            command!(|txn, actor| txn.update_lease(actor, &lease, &LeaseUpdate { end, ..LeaseUpdate::default() }))
        }
        13..15 => command!(|txn, actor| txn.create_network(actor, &NewNetwork { name, ..NewNetwork::default() })),
        15..17 => command!(|txn, actor| txn.delete_network(actor, &network)),
        17..19 => command!(|txn, actor| txn.share_network(actor, &network, &other, coin)),
        19..23 => command!(|txn, actor| txn.attach(actor, &network, &node, &Attach { tagged: coin, nic: None })),
        23..25 => command!(|txn, actor| txn.detach(actor, &network, &node)),
        25..29 => {
            let action =
                *[PowerAction::On, PowerAction::Off, PowerAction::Cycle, PowerAction::Shutdown].choose(random).unwrap();
            // Only as a holder, since an operator may rightly power a free node on.
            command!(|txn, actor| txn
                .tenancy(actor, &*txn.nodes.find(&node)?, rackshare_core::model::Role::Member)
                .and_then(|_| txn.set_power(actor, &node, action)))
        }
        29 => command!(|txn, actor| txn.set_boot_device(
            actor,
            &node,
            if coin { BootDevice::Disk } else { BootDevice::Network }
        )),
        30..33 => {
            let request = BootRequest {
                image: coin.then(|| "base".into()),
                volume: (!coin).then_some(disk),
                ..BootRequest::default()
            };
            command!(|txn, actor| txn.boot_node(actor, &node, &request))
        }
        33 => command!(|txn, actor| txn.snapshot_volume(actor, &disk, &NewSnapshot { name })),
        34 => command!(|txn, actor| txn.delete_disk(actor, DiskKind::Volume, &disk)),
        35 => command!(|txn, actor| txn.export_volume(actor, &disk)),
        36 => command!(|txn, actor| txn.release_volume(actor, &disk)),
        37 if random.random_ratio(1, 3) => command!(|txn, actor| txn.disable_nodes(actor, &selection)),
        37 | 38 => command!(|txn, actor| txn.enable_nodes(actor, &selection)),
        40..42 => {
            let start = now + SignedDuration::from_secs(random.random_range(0..2) * 30);
            let end = Some(start + SignedDuration::from_secs(random.random_range(1..40)));
            let request = NewMaintenance {
                nodes: vec![node],
                reason: name,
                start: Some(start),
                end,
                ..NewMaintenance::default()
            };
            command!(|txn, actor| txn.plan_maintenance(actor, &request))
        }
        42 => command!(|txn, actor| txn.end_maintenance(actor, &node)),
        43 => command!(|txn, actor| txn.release_nodes(actor, &lease, &[node])),
        44..46 => command!(|txn, actor| txn.replace_node(actor, &lease, &node)),
        46 => {
            let update = LeaseUpdate { nodes: Some(random.random_range(1..4)), ..LeaseUpdate::default() };
            command!(|txn, actor| txn.update_lease(actor, &lease, &update))
        }
        47..49 => {
            let (address, mapping) =
                (format!("203.0.113.{}", u8::from(coin)), AddressMapping { node, ports: vec!["22".into()] });
            command!(|txn, actor| txn.map_address(actor, &address, Some(&mapping)))
        }
        49 => {
            let start = now + SignedDuration::from_secs(random.random_range(0..2) * 20);
            let update = LeaseUpdate { start: Some(start), ..LeaseUpdate::default() };
            command!(|txn, actor| txn.update_lease(actor, &lease, &update))
        }
        50..52 => {
            let spec =
                NodeSpec { name: node, properties: [("fast".into(), coin.into())].into(), ..NodeSpec::default() };
            command!(|txn, actor| txn.import_nodes(actor, &[spec]))
        }
        52..54 => {
            let request = NewVolume { name, size: Some(1 << 20), ..NewVolume::default() };
            command!(|txn, actor| txn.create_volume(actor, &request))
        }
        54..58 => {
            let request = VolumeAttachment { nodes: vec![node], read_only: coin };
            command!(|txn, actor| txn.attach_volume(actor, &disk, &request))
        }
        58 => command!(|txn, actor| txn.detach_volume(actor, &disk, &node)),
        59 => {
            let update = VolumeUpdate { size: Some(random.random_range(1..64) << 20), ..VolumeUpdate::default() };
            command!(|txn, actor| txn.update_volume(actor, &disk, &update))
        }
        60 => command!(|txn, actor| txn.roll_back_volume(actor, &disk, &Rollback { image: "base".into() })),
        61 => command!(|txn, actor| txn.share_image(actor, &disk, &other, coin)),
        _ if coin => command!(|txn, actor| txn.retry_cleaning(actor, &node, false)),
        _ => command!(|txn, actor| txn
            .delete_project(actor, &other, true)
            .and_then(|()| txn.create_project(actor, &NewProject { name: other, description: None }))),
    };
    world.command(Some(project), command).await
}

/// Chance alone seldom lines this up: a device sits on a change, acknowledged or not, recovers, and is given the lease's end before the
/// change lands, perhaps by a site that has restarted in between.
pub(crate) async fn overtake_a_late_action(world: &mut World) {
    let state = world.engine.snapshot();
    let held = state.machines.iter().filter(|machine| machine.holder().is_some() && machine.power.is_off());
    let Some(machine) = held.choose(&mut world.random) else { return };
    let (node, lease) = (&state.nodes[machine.id], machine.holder().unwrap().to_string());
    let name = node.name.to_string();
    let stall = Faults { stall: true, ignore: world.random.random_bool(0.4), ..Faults::default() };
    let devices = [Device::Bmc(node.id), Device::Switch(state.switches.find("s1").unwrap().id)];
    devices.into_iter().for_each(|device| world.hardware.set_faults(device, Faults::default()));
    if world.random.random_bool(0.6) {
        // If only the last try is sat on, the site has recorded a failure by the time that the change lands.
        let last_try = world.random.random_bool(0.4);
        world
            .hardware
            .set_faults(devices[0], if last_try { Faults { fail: true, ..Faults::default() } } else { stall });
        world.command(None, move |txn, actor| txn.set_power(actor, &name, PowerAction::On).map(drop)).await;
        if last_try {
            world.watch_for(Duration::from_millis(400)).await;
            world.hardware.set_faults(devices[0], stall);
            world.watch_for(Duration::from_millis(2300)).await;
        }
    } else {
        world.hardware.set_faults(devices[1], stall);
        let attach = move |txn: &mut Txn, actor: &Actor| {
            txn.attach(actor, "open", &name, &Attach { tagged: true, nic: None }).map(drop)
        };
        world.command(None, attach).await;
    }
    world.watch_for(Duration::from_millis(10)).await;
    devices.into_iter().for_each(|device| world.hardware.set_faults(device, Faults::default()));
    if world.random.random_bool(0.5) {
        world.crash().await;
    }
    world.command(None, move |txn, actor| txn.end_lease(actor, &lease).map(drop)).await;
    world.watch_for(Duration::from_secs(4)).await;
}

pub(crate) fn random_fault(world: &mut World) {
    let (state, random) = (world.engine.snapshot(), &mut world.random);
    let faults = match random.random_range(0..9) {
        0 => Faults { fail: true, ..Faults::default() },
        1 => Faults { ignore: true, ..Faults::default() },
        2 => Faults { stall: true, ..Faults::default() },
        3 => Faults { delay: Duration::from_millis(random.random_range(1..2500)), ..Faults::default() },
        _ => Faults::default(),
    };
    match random.random_range(0..10) {
        0..4 => world.hardware.set_faults(Device::Switch(state.switches.iter().choose(random).unwrap().id), faults),
        4..8 => world.hardware.set_faults(Device::Bmc(state.nodes.iter().choose(random).unwrap().id), faults),
        8 => world.journal.set(if random.random_bool(0.5) { Commits::FailOnce } else { Commits::LoseAnswerOnce }),
        _ => drop(world.provisioner_up.send_replace(random.random_bool(0.7))),
    }
}
