//! Dealing out VLANs: with no end to networks, and for their time to leases.

use crate::model::{Lease, LeasePhase, Network, NetworkKind, Switch};
use crate::refusal::{Result, refuse};
use crate::{LeaseId, Name, State, Txn, Vlan, VlanPool};
use std::collections::{BTreeMap, BTreeSet};

impl State {
    pub(super) fn pool_of(&self, switch: &Name) -> Option<&VlanPool> {
        self.switch_named(switch).map(|switch| &switch.vlans)
    }

    /// The pools that switches have, and how many have each.
    fn pools(&self) -> BTreeMap<VlanPool, usize> {
        let mut pools = BTreeMap::new();
        self.switches.iter().for_each(|switch| *pools.entry(switch.vlans.clone()).or_default() += 1);
        if pools.is_empty() { [(VlanPool::simulated(), 1)].into() } else { pools }
    }

    /// Those of a switch's VLANs that its uplinks must carry.
    pub fn vlans_in_use(&self, switch: &Switch) -> BTreeSet<Vlan> {
        let known = self.index.vlans.keys().chain(self.index.standing_vlans.keys());
        known.copied().filter(|vlan| switch.vlans.contains(*vlan)).collect()
    }

    /// The switches that have a limit, and how many more VLANs each can take.
    fn headroom(&self) -> Vec<(&VlanPool, usize)> {
        let taken = |switch: &Switch| switch.vlans.iter().filter(|vlan| !self.is_unused(*vlan)).count();
        let limited = self.switches.iter().filter_map(|switch| Some((switch, usize::from(switch.most_vlans?))));
        limited.map(|(switch, most)| (&switch.vlans, most.saturating_sub(taken(switch)))).collect()
    }

    /// Unused VLANs that are held back, so that all the rest together stay within every switch's limit.
    fn beyond_limits(&self) -> BTreeSet<Vlan> {
        let mut headroom = self.headroom();
        let mut unused: BTreeSet<_> = headroom.iter().flat_map(|(pool, _)| pool.iter()).collect();
        unused.retain(|vlan| {
            let is_full = headroom.iter().any(|(pool, room)| *room == 0 && pool.contains(*vlan));
            if self.is_unused(*vlan) && !is_full {
                headroom.iter_mut().filter(|(pool, _)| pool.contains(*vlan)).for_each(|(_, room)| *room -= 1);
            }
            self.is_unused(*vlan) && is_full
        });
        unused
    }

    /// How many switches have each VLAN that can be booked.
    pub(crate) fn vlan_reach(&self) -> BTreeMap<Vlan, usize> {
        let mut reach = BTreeMap::new();
        for (pool, switches) in self.pools() {
            pool.iter().for_each(|vlan| *reach.entry(vlan).or_default() += switches);
        }
        self.beyond_limits().iter().for_each(|vlan| _ = reach.remove(vlan));
        reach
    }

    /// On no port, in no network, and booked by no lease.
    pub(super) fn is_unused(&self, vlan: Vlan) -> bool {
        !self.index.vlans.contains_key(&vlan) && self.index.lanes.get(vlan.unit()).is_none()
    }

    /// The lowest unused VLAN among those that the most switches have, so that a network can reach the most nodes.
    pub(super) fn free_vlan(&self, on_switch: Option<&Name>) -> Result<Vlan> {
        let (pools, needed) = (self.pools(), on_switch.and_then(|switch| self.pool_of(switch)));
        let reach = |vlan: Vlan| pools.iter().filter(|(pool, _)| pool.contains(vlan)).map(|(_, n)| n).sum::<usize>();
        let candidates =
            pools.keys().filter(|pool| needed.is_none_or(|needed| needed == *pool)).flat_map(|pool| pool.iter());
        let held_back = self.beyond_limits();
        let mut unused = candidates.filter(|vlan| self.is_unused(*vlan) && !held_back.contains(vlan));
        let best = if pools.len() == 1 {
            unused.next()
        } else {
            unused.min_by_key(|vlan| (std::cmp::Reverse(reach(*vlan)), *vlan))
        };
        match best {
            Some(vlan) => Ok(vlan),
            None => {
                refuse!(DoesNotFit, "no VLAN is free; delete a network, or ask an operator to give the switches more")
            }
        }
    }

    pub(super) fn given_vlan(&self, id: u16) -> Result<Vlan> {
        let vlan = Vlan::usable(id)?;
        if !self.switches.iter().any(|switch| switch.vlans.contains(vlan)) {
            refuse!(
                Invalid,
                "no switch was given VLAN {vlan}; an operator can add it with `rackshare switch update NAME --vlans`"
            );
        }
        Ok(vlan)
    }

    pub(super) fn pinned_vlan(&self, id: u16) -> Result<Vlan> {
        let vlan = self.given_vlan(id)?;
        if !self.is_unused(vlan) {
            refuse!(DoesNotFit, "VLAN {vlan} is in use or booked; choose another");
        }
        if self.headroom().iter().any(|(pool, room)| *room == 0 && pool.contains(vlan)) {
            refuse!(
                DoesNotFit,
                "a switch has as many VLANs as it may; delete a network, or ask an operator to allow more"
            );
        }
        Ok(vlan)
    }
}

impl Txn<'_> {
    /// Makes the networks of an active lease's VLANs, each once no port has it any more.
    pub(super) fn open_vlans(&mut self, id: LeaseId) {
        let lease = self.leases[id].clone();
        for extra in &lease.extras {
            let Some(((network, name), unit)) = extra.network.as_ref().zip(extra.units.first()) else { continue };
            let vlan = Vlan::of_unit(unit.id);
            if self.index.vlans.contains_key(&vlan) {
                continue;
            }
            let name = self.numbered_name::<Network>(lease.project, name.as_str());
            self.as_site(|txn| {
                txn.log(
                    Some(lease.project),
                    "network.create",
                    &name,
                    format!("VLAN {vlan}, for the lease {}", lease.name),
                )
            });
            let (project, kind, shared_with) = (lease.project, NetworkKind::Project, Default::default());
            self.put(Network {
                id: *network,
                name,
                project,
                kind,
                vlan: Some(vlan),
                shared_with,
                lease: Some(id),
                existing: false,
                mtu: None,
            });
            for node in self.held_by(id).map(|machine| machine.id).collect::<Vec<_>>() {
                lease
                    .links
                    .iter()
                    .filter(|link| link.network == *network)
                    .for_each(|link| self.join(node, &lease, *link));
            }
        }
    }

    /// Called when nothing may have these VLANs any more.
    pub(super) fn vlans_released(&mut self, vlans: impl IntoIterator<Item = Vlan>) {
        for vlan in vlans {
            let waiting = self
                .claims_after(vlan.unit(), self.now)
                .next()
                .filter(|lease| lease.phase == LeasePhase::Active)
                .map(|lease| lease.id);
            waiting.into_iter().for_each(|lease| self.open_vlans(lease));
        }
    }

    pub(super) fn close_vlans(&mut self, lease: &Lease) {
        for (network, _) in lease.extras.iter().filter_map(|extra| extra.network.as_ref()) {
            if self.networks.get(*network).is_some() {
                self.dissolve_network(*network);
            }
        }
    }
}
