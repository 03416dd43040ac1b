//! The provisioner's orders, as they follow from the state and the tenant's terms.

use super::airlock::Leg;
use super::seat::{Phase, Seat};
use super::{State, Step};
use crate::terms::Terms;
use rackshare_api::provisioning::*;
use rackshare_core::Name;
use std::collections::{BTreeMap, HashSet};
use std::net::Ipv4Addr;
use uuid::Uuid;

#[derive(Default)]
pub(crate) struct Orders {
    clones: HashSet<DiskOrder>,
    exports: BTreeMap<Uuid, ExportOrder>,
    berths: BTreeMap<Uuid, BerthOrder>,
}

impl Orders {
    /// Only what differs, since the provisioner answers each order anew.
    pub(crate) fn since(&self, given: &Self) -> Work {
        Work {
            disks: self.clones.difference(&given.clones).copied().collect(),
            exports: changes(&self.exports, &given.exports, |export| ExportOrder::Withdraw { export }),
            berths: changes(&self.berths, &given.berths, |berth| BerthOrder::Close { berth }),
            ..Work::default()
        }
    }
}

fn changes<T: Clone + PartialEq>(new: &BTreeMap<Uuid, T>, old: &BTreeMap<Uuid, T>, end: fn(Uuid) -> T) -> Vec<T> {
    let ended = old.iter().filter(|(id, order)| !new.contains_key(id) && **order != end(**id)).map(|(id, _)| end(*id));
    ended.chain(new.iter().filter(|(id, order)| old.get(id) != Some(order)).map(|(_, order)| order.clone())).collect()
}

impl Seat {
    pub(super) fn address(&self) -> Ipv4Addr {
        let place = u16::try_from(self.volume).expect("there are no more volumes than nodes");
        Ipv4Addr::from_bits(BOOT_SERVER.to_bits() + 1 + u32::from(place))
    }
}

impl State {
    /// It never changes while the enclave runs.
    pub(crate) fn trust(&self, terms: &Terms) -> Trust {
        Trust {
            edition: 1,
            key: self.verifier_key.clone(),
            makers: terms.makers.clone(),
            policies: terms.policies.clone(),
        }
    }

    pub(crate) fn orders(&self, terms: &Terms) -> Orders {
        let mut orders = Orders::default();
        for (name, node) in &self.nodes {
            if let Some(airlock) = &node.airlock {
                let (id, chores) = (airlock.berth, Some(Chores { scrub: true, ..Chores::default() }));
                let order = match &node.step {
                    Step::Tried(trial) => trial.plug.as_ref().map(|plug| {
                        let (macs, expected) = (vec![plug.mac.to_string()], Some(trial.expected.clone()));
                        BerthOrder::Serve(
                            Berth { id, vlan: plug.vlan, name: host_name(name), macs, expected, chores }.into(),
                        )
                    }),
                    _ => (airlock.leg != Leg::Closed).then_some(BerthOrder::Close { berth: id }),
                };
                orders.berths.extend(order.map(|order| (id, order)));
            }
            let Some(seat) = node.seat() else { continue };
            let volume = &self.volumes[seat.volume];
            if !volume.is_made && !matches!(seat.phase, Phase::Stuck(_)) {
                orders.clones.insert(DiskOrder::Clone { volume: volume.id, image: volume.image, size: None });
            }
            if let Some(vlan) = seat.vlan.filter(|_| volume.is_made) {
                orders.exports.insert(seat.export, ExportOrder::Serve(self.export(name, seat, vlan, terms).into()));
            }
        }
        orders
    }

    fn export(&self, name: &Name, seat: &Seat, vlan: u16, terms: &Terms) -> Export {
        let volume = &self.volumes[seat.volume];
        let guard = Guard {
            expected: seat.expected.clone(),
            passphrase: terms.passphrase.clone(),
            payload: terms.payload.clone(),
            mesh: Some(self.mesh),
            watch: terms.allowed.clone().map(|allowed| Watch { image: volume.image, allowed }),
            record: seat.record.clone(),
            failure: Some(seat.standing.clone()).filter(|standing| matches!(standing, Standing::Failed { .. })),
        };
        let host = Host {
            node: seat.export,
            name: host_name(name),
            vlan,
            mac: seat.mac.to_string(),
            address: seat.address(),
            initiator_iqn: format!("{IQN}:node.{}", seat.export),
            netboot: seat.phase != Phase::Leaving,
            launch: Launch::Kernel { modaliases: seat.found.modaliases.clone(), firmware: seat.found.firmware },
            attempt: seat.attempt,
            ssh_keys: terms.ssh_keys.clone(),
            user: terms.user.clone(),
            user_data: terms.user_data.clone().map(|text| text.0),
            public: Vec::new(),
            guard: Some(guard.into()),
        };
        Export {
            id: seat.export,
            volume: volume.id,
            epoch: volume.epoch,
            tenant: self.mesh,
            target_iqn: format!("{IQN}:volume.{}", volume.id),
            chap_user: "rackshare".into(),
            chap_secret: seat.chap_secret.0.clone(),
            holder: Holder::Node(host),
        }
    }
}
