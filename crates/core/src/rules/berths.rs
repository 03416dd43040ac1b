//! A node's stay in the boot stage: it gets a VLAN of its own, is powered on, and has its chores done.

use super::airlock::Proof;
use crate::model::{
    Berth, BerthStep, BootDevice, Claims, Cleaning, CleaningStep, DiskContent, Inspection, Limit, Machine, Mooring,
    Node, Phase, PowerAction, PowerOrder, Provisioner, Scrutiny,
};
use crate::{BerthId, NodeId, ProjectId, State, Txn};
use rackshare_facts::{Erasure, Hardware};
use std::sync::Arc;

/// After so many failed stays in a row a node is set aside, and leaves the VLANs to others.
pub(super) const MOST_FAILED_STAYS: u32 = 3;

/// What a provisioner says of a berth.
#[derive(Clone, Debug)]
pub enum BerthNews {
    Served(Result<(), String>),
    Present,
    Examined(Box<super::Examination>),
    Done { hardware: Arc<Hardware>, erased: Vec<Erasure> },
    Failed(String),
    Gone,
    Closed,
}

impl Machine {
    /// Its agent waits for a kernel.
    pub fn is_warm(&self) -> bool {
        self.upkeep.staged_in == Some(self.power.generation)
    }

    /// Whether a loss of its power is the site's concern.
    pub fn is_watched(&self) -> bool {
        self.holder().is_some() || self.upkeep.mooring.is_some()
    }

    pub(crate) fn awaits_berth(&self) -> bool {
        matches!(self.phase, Phase::Cleaning(Cleaning { step: CleaningStep::Queue, .. }))
    }

    pub(crate) fn keeps_tenants_data(&self) -> bool {
        self.phase == Phase::Free && !self.maintenance && matches!(self.upkeep.disks, DiskContent::Left { .. })
    }

    pub(crate) fn can_be_warmed(&self) -> bool {
        let is_idle = self.phase == Phase::Free && !self.maintenance && self.upkeep.mooring.is_none();
        is_idle && self.upkeep.visited && self.power.is_off() && self.wiring.is_confirmed()
    }

    /// A rank, for choosing among nodes for a lease that starts now.
    pub(crate) fn delay(&self) -> u8 {
        match self.phase {
            Phase::Cleaning(_) => 3,
            _ if self.upkeep.mooring.is_none() => 2,
            _ => u8::from(!self.is_warm()),
        }
    }
}

impl State {
    pub fn has_stage(&self) -> bool {
        self.provisioners.iter().any(|provisioner| !provisioner.stages.is_empty())
    }

    pub fn berth_of(&self, node: NodeId) -> Option<&Arc<Berth>> {
        self.berths.get(self.machines[node].upkeep.mooring.as_ref()?.berth)
    }

    /// By default the stage may have a quarter of the VLANs, so that tenants find some.
    pub fn most_berths(&self) -> usize {
        let quarter = || self.switches.iter().map(|switch| switch.vlans.iter().count() / 4).max().unwrap_or(0);
        self.limit(ProjectId::SITE, Limit::MaxStageVlans).map_or_else(quarter, |most| most as usize).max(1)
    }

    fn stage_provisioner(&self, node: &Node) -> Option<&Arc<Provisioner>> {
        let serves = |provisioner: &&Arc<Provisioner>| {
            let mut architectures = provisioner.stages.keys();
            !provisioner.lost && architectures.any(|it| node.architecture().is_none_or(|own| own == *it))
        };
        let load = |id| self.berths.iter().filter(|berth| berth.provisioner == id).count();
        self.provisioners.iter().filter(serves).min_by_key(|provisioner| load(provisioner.id))
    }

    /// Why a node that waits for the stage cannot have it, unless it only waits for its turn.
    pub fn stage_obstacle(&self, node: &Node) -> Option<String> {
        if self.stage_provisioner(node).is_none() {
            let kind = node.architecture().map(|it| format!(" for {it}")).unwrap_or_default();
            Some(format!("no provisioner has a boot stage{kind}; `rackshare stage build` makes one"))
        } else if self.machines[node.id].upkeep.uncabled && self.spare_ports().is_empty() {
            Some("no spare port is left for it; `rackshare switch update --spare-ports` names them".into())
        } else if self.healing_is_paused() && self.erasure_is_due(node) {
            Some("so many nodes have failed that no disks are erased".into())
        } else {
            None
        }
    }
}

impl Txn<'_> {
    /// Gives a node that is off and cut off its berth, if there is all that it takes.
    pub(super) fn moor(&mut self, id: NodeId) -> bool {
        let node = self.nodes[id].clone();
        let provisioner = self.stage_provisioner(&node).filter(|_| self.stage_obstacle(&node).is_none());
        let Some(provisioner) = provisioner.map(|provisioner| provisioner.id) else { return false };
        let is_uncabled = self.machines[id].upkeep.uncabled;
        let spare = if is_uncabled { self.unclaimed_spare_ports() } else { Vec::new() };
        let first = node.ports().chain(&spare).next();
        let Some(vlan) = first.and_then(|port| self.free_vlan(Some(&port.switch)).ok()) else { return false };
        if is_uncabled {
            self.begin_probe(id, spare);
        }
        let (node, was_lent) = (self.nodes[id].clone(), self.machines[id].upkeep.lent);
        let reached = node.cabled().filter(|(_, port)| self.pool_of(&port.switch).is_some_and(|it| it.contains(vlan)));
        let nics = reached.map(|(nic, _)| nic.name.clone()).collect();
        let berth = Berth {
            id: self.fresh(),
            node: id,
            node_name: node.name.clone(),
            vlan,
            provisioner,
            step: BerthStep::Opening,
            served: false,
            failure: None,
            // Not before the stage has shown that the ports and the BMC are one machine's.
            erase: self.machines[id].upkeep.visited && !is_uncabled && self.erasure_is_due(&node),
            known_disks: node.local_disks().iter().map(|disk| disk.id.clone()).collect(),
            boot_menu: node.found.as_ref().and_then(|found| found.boot_menu.clone()).filter(|_| was_lent),
            awaits_lldp: node.found.is_none() || is_uncabled,
            started: None,
            scrutiny: Scrutiny { expected: node.expected(), ..Scrutiny::default() },
        };
        let berth = self.put(berth).id;
        self.edit_machine(id, |machine| {
            (machine.upkeep.mooring, machine.upkeep.cleared_for) = (Some(Mooring { berth, vlan, nics }), None);
            if let Phase::Cleaning(cleaning) = &mut machine.phase {
                cleaning.step = CleaningStep::Stage;
            }
        });
        self.rewire(id, |_| {});
        self.wake_in(id, self.settings.boot_stall);
        true
    }

    /// Whether it had a berth. Its power is the caller's concern.
    pub(super) fn unmoor(&mut self, node: NodeId) -> bool {
        let Some(mooring) = self.machines[node].upkeep.mooring.clone() else { return false };
        self.edit(mooring.berth, |berth: &mut Berth| (berth.step, berth.scrutiny.claims) = (BerthStep::Closing, None));
        self.edit_machine(node, |machine| (machine.upkeep.mooring, machine.wake) = (None, None));
        self.rewire(node, |_| {});
        true
    }

    pub(super) fn advance_berth(&mut self, machine: &Machine) {
        let node = machine.id;
        let Some(berth) = self.berth_of(node).cloned() else { return };
        let patience = self.settings.boot_stall;
        let failure = match (berth.step, &machine.wiring.failure, &machine.power.failure) {
            (BerthStep::Opening, Some(failure), _) => format!("its ports could not be set: {failure}"),
            (BerthStep::Opening, ..) if berth.served && machine.wiring.is_confirmed() => {
                let now = self.now;
                self.edit(berth.id, |berth: &mut Berth| (berth.step, berth.started) = (BerthStep::Starting, Some(now)));
                self.edit_machine(node, |machine| {
                    (machine.boot_device, machine.boot_once) = (BootDevice::Network, false);
                    machine.power.command(PowerOrder::Switch(PowerAction::Cycle));
                });
                return self.wake_in(node, patience);
            }
            (BerthStep::Opening, ..) if machine.wake.is_none() => {
                let why = berth.failure.as_deref().unwrap_or("it did not answer");
                self.stay_failed(node, &format!("the provisioner did not serve its VLAN: {why}"));
                // That is not the node's fault, so it is tried for as long as it takes.
                return self.edit_machine(node, |machine| (machine.upkeep.failed, machine.upkeep.hold) = (true, None));
            }
            (BerthStep::Starting, _, Some(failure)) => format!("it could not be powered on: {failure}"),
            (BerthStep::Warm, _, Some(failure)) => format!("its settings and accounts could not be read: {failure}"),
            (BerthStep::Starting, ..) if machine.wake.is_none() => {
                format!("it did not boot from the network within {patience:#}")
            }
            (BerthStep::Warm, ..) if machine.wake.is_none() && self.proof(&berth) == Proof::Awaited => {
                self.log(None, "node.cold", &berth.node_name, "it was not examined again");
                return self.leave_stage(node);
            }
            (BerthStep::Working, ..) if let Some(claims) = &berth.scrutiny.claims => {
                match self.weigh_claims(&berth, claims) {
                    Ok(()) => return,
                    Err(failure) => failure,
                }
            }
            (BerthStep::Working, ..) if machine.wake.is_none() => format!("it was silent for {patience:#}"),
            _ => return,
        };
        self.stay_failed(node, &failure);
    }

    /// Also a node that was only being warmed is tried again as one that needs cleaning.
    pub(super) fn stay_failed(&mut self, node: NodeId, reason: &str) {
        let reason = format!("the boot stage failed: {reason}");
        let rounds = match &self.machines[node].phase {
            Phase::Cleaning(cleaning) => cleaning.failed_rounds + 1,
            _ => 1,
        };
        self.leave_stage(node);
        self.edit_machine(node, |machine| {
            machine.upkeep.user.get_or_insert(ProjectId::SITE);
            machine.upkeep.failed = rounds < MOST_FAILED_STAYS;
            machine.upkeep.hold = (rounds >= MOST_FAILED_STAYS).then(|| reason.clone());
        });
        self.quarantine(node, reason);
    }

    /// By the cleaning path, which it may be on already.
    pub(super) fn leave_stage(&mut self, node: NodeId) {
        let before = self.machines[node].phase.clone();
        self.begin_cleaning(node);
        if let Phase::Cleaning(before) = before {
            let again = Cleaning { step: CleaningStep::PowerOff, ..before };
            self.edit_machine(node, |machine| machine.phase = Phase::Cleaning(again));
        }
    }

    /// From the provisioner.
    pub fn berth_reported(&mut self, id: BerthId, news: BerthNews) {
        let Some(berth) = self.berths.get(id).cloned() else { return };
        let node = berth.node;
        self.as_site(|txn| match (berth.step, news) {
            (BerthStep::Closing, BerthNews::Closed) => txn.forget_berth(id),
            (BerthStep::Closing, _) => {}
            (_, BerthNews::Served(result)) => {
                txn.edit(id, |berth: &mut Berth| (berth.served, berth.failure) = (result.is_ok(), result.err()));
            }
            (BerthStep::Starting | BerthStep::Working | BerthStep::Warm, BerthNews::Examined(examination)) => {
                txn.examined(&berth, *examination)
            }
            (_, BerthNews::Present | BerthNews::Done { .. }) if berth.scrutiny.claims.is_some() => {}
            (_, BerthNews::Gone) if berth.scrutiny.claims.is_some() => {
                txn.stay_failed(node, "its agent left before it was examined")
            }
            (BerthStep::Starting | BerthStep::Working, BerthNews::Present) => {
                txn.edit(id, |berth: &mut Berth| berth.step = BerthStep::Working);
                txn.wake_in(node, txn.settings.boot_stall);
            }
            (BerthStep::Starting | BerthStep::Working, BerthNews::Done { hardware, erased }) => {
                if let Err(reason) = txn.chores_claimed(&berth, hardware, erased) {
                    txn.stay_failed(node, &reason);
                }
            }
            (BerthStep::Starting | BerthStep::Working, BerthNews::Failed(reason)) => txn.stay_failed(node, &reason),
            (BerthStep::Warm, BerthNews::Gone) => {
                txn.log(None, "node.cold", &berth.node_name, "its agent is gone");
                txn.leave_stage(node);
            }
            _ => {}
        });
        self.advance(node);
    }

    fn forget_berth(&mut self, id: BerthId) {
        let vlan = self.berths[id].vlan;
        self.remove::<Berth>(id);
        self.vlans_released([vlan]);
    }

    /// A provisioner that fell silent may still erase whatever boots on its VLANs. They stay locked until it answers, or
    /// an operator says that it is gone.
    pub(super) fn abandon_berths(&mut self) {
        for berth in self.berths.iter().cloned().collect::<Vec<_>>() {
            let serves = self.provisioners.get(berth.provisioner).map(|it| !it.lost && !it.stages.is_empty());
            if serves != Some(true) && berth.step != BerthStep::Closing {
                self.leave_stage(berth.node);
            }
            if serves.is_none() {
                self.forget_berth(berth.id);
            }
        }
    }

    fn chores_claimed(&mut self, berth: &Berth, hardware: Arc<Hardware>, erased: Vec<Erasure>) -> Result<(), String> {
        super::discovery::require_brief(&(&hardware, &erased))?;
        let discovered = self.nodes[berth.node].found.is_none();
        if discovered {
            self.discovered(berth.node, &hardware)?;
        }
        let claims = Some(Arc::new(Claims { hardware, erased, discovered }));
        self.edit(berth.id, |berth: &mut Berth| (berth.step, berth.scrutiny.claims) = (BerthStep::Working, claims));
        self.await_examination(berth.node);
        Ok(())
    }

    fn weigh_claims(&mut self, berth: &Berth, claims: &Claims) -> Result<(), String> {
        let machine = &self.machines[berth.node];
        match self.proof(berth) {
            Proof::Awaited if machine.wake.is_some() => {}
            Proof::Awaited if machine.upkeep.owes_proof || self.is_attestable(&self.nodes[berth.node]) => {
                return Err("it was not examined in time".into());
            }
            Proof::Awaited | Proof::Enough => return self.chores_done(berth, claims),
            Proof::Impossible => self.refuse_unprovable(berth),
        }
        Ok(())
    }

    fn chores_done(&mut self, berth: &Berth, Claims { hardware, erased, discovered }: &Claims) -> Result<(), String> {
        let node = berth.node;
        if !discovered {
            self.discovered(node, hardware)?;
        }
        let skipped = hardware.disks.iter().find(|disk| erased.iter().all(|done| done.disk != disk.id));
        if let Some(disk) = skipped.filter(|_| berth.erase && self.machines[node].upkeep.changed.is_none()) {
            return Err(format!("the disk {:.100} was not erased", disk.id));
        }
        if !erased.is_empty() {
            let disks = erased.iter().map(|done| format!("{:.100} ({:.100})", done.disk, done.method));
            self.log(self.nodes[node].owner, "node.erased", &berth.node_name, super::some_of(disks));
        }
        self.note_cleaning_time(berth);
        let disks_before = Some(self.machines[node].upkeep.disks);
        self.edit(berth.id, |berth: &mut Berth| {
            (berth.step, berth.boot_menu) = (BerthStep::Warm, None);
            (berth.scrutiny.claims, berth.scrutiny.disks_before) = (None, disks_before);
        });
        self.edit_machine(node, |machine| {
            let upkeep = &mut machine.upkeep;
            // A disk that is missing may come back as it was.
            let is_diskless = hardware.disks.is_empty() && upkeep.disks != DiskContent::Kept;
            if (berth.erase || is_diskless) && upkeep.changed.is_none() {
                upkeep.disks = DiskContent::Erased;
            }
            (upkeep.user, upkeep.visited, upkeep.staged_in) = (None, true, Some(machine.power.generation));
            upkeep.inspection = (machine.phase != Phase::Free).then_some(Inspection::InStage);
            (upkeep.owes_proof, machine.wake) = (false, None);
        });
        self.hold_unclaimed_data(node);
        self.discovered_links(node, hardware);
        Ok(())
    }
}
