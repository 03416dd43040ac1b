//! What the reconcilers saw on the hardware. A sighting about an older generation is dropped.

use crate::model::{BerthStep, BiosSettings, BootStep, Port, PortState, PowerState};
use crate::{Name, NodeId, Txn};

#[derive(Clone, Debug)]
pub enum Sighting {
    /// The node's ports on this switch were read back as wanted, or why they were not.
    Wired {
        switch: Name,
        result: Result<(), String>,
    },
    /// A confirmed port no longer looks as it should.
    Drifted {
        port: Port,
        seen: PortState,
    },
    /// The order was carried out and this was read back, or why it was not.
    Powered(Result<PowerState, String>),
    /// Read while there was no order.
    PowerIs(PowerState),
    /// Read before a lease's own are set.
    BiosWas(BiosSettings),
    Inspected(crate::model::BmcSetup),
}

impl Txn<'_> {
    pub fn sighted(&mut self, node: NodeId, generation: u64, sighting: Sighting) {
        let Some(machine) = self.machines.get(node).filter(|machine| machine.is_managed()).cloned() else { return };
        let name = self.nodes[node].name.clone();
        let (wiring, power) = (&machine.wiring, &machine.power);
        match sighting {
            Sighting::Wired { switch, result }
                if wiring.generation == generation && wiring.unconfirmed.contains(&switch) =>
            {
                let fails_anew = result.is_err() && wiring.failure.is_none();
                if let Err(reason) = &result
                    && fails_anew
                {
                    self.log(None, "node.wiring-failed", name, reason);
                }
                self.edit_machine(node, |machine| match result {
                    Err(reason) => machine.wiring.failure = Some(reason),
                    Ok(()) => {
                        machine.wiring.unconfirmed.remove(&switch);
                        if machine.wiring.is_confirmed() {
                            machine.wiring.failure = None;
                            machine.wiring.carried = machine.vlans().collect();
                            machine.wiring.channels = machine.bond.iter().map(|bond| bond.id).collect();
                        }
                    }
                });
                self.vlans_released(wiring.carried.iter().copied());
                if fails_anew && machine.phase == crate::model::Phase::Preparing {
                    self.switch_failed(node);
                }
            }
            Sighting::Drifted { port, seen } if wiring.generation == generation && wiring.is_confirmed() => {
                self.log(None, "node.drift", name, format!("{port} was found with {seen}, and is being repaired"));
                self.rewire(node, |_| {});
                self.edit_machine(node, |machine| machine.wiring.carried.extend(seen.vlans()));
            }
            Sighting::Powered(result) if power.generation == generation && power.order.is_some() => {
                match &result {
                    Ok(state) => self.log_for_holder(node, "node.powered", state),
                    Err(reason) => self.log(None, "node.power-failed", name, reason),
                }
                if machine.boot_once && power.is_starting() && result == Ok(PowerState::On) {
                    self.spend_boot_override(node);
                }
                self.edit_machine(node, |machine| {
                    machine.power.order = None;
                    machine.power.seen = result.clone().ok();
                    machine.power.failure = result.err();
                });
            }
            Sighting::PowerIs(state)
                if power.generation == generation && power.order.is_none() && power.failure.is_none() =>
            {
                self.edit_machine(node, |machine| machine.power.seen = Some(state));
                match self.berth_of(node).map(|berth| berth.step).filter(|_| state == PowerState::Off) {
                    Some(BerthStep::Starting | BerthStep::Working) => self.stay_failed(node, "it lost its power"),
                    Some(BerthStep::Warm) => {
                        self.log(None, "node.cold", name, "it lost its power");
                        self.leave_stage(node);
                    }
                    _ => {}
                }
                // Its tenant powered it off from inside.
                if state == PowerState::Off && machine.boot.is_some_and(|boot| boot.step == BootStep::Ready) {
                    self.stop_following_boot(node);
                }
            }
            Sighting::BiosWas(original) if power.generation == generation && machine.bios.original.is_empty() => {
                self.bios_recorded(node, original)
            }
            Sighting::Inspected(setup) if power.generation == generation && power.order.is_some() => {
                self.inspected(node, setup)
            }
            _ => return,
        }
        let now = self.now;
        self.edit_machine(node, |machine| {
            machine.power.seen.into_iter().for_each(|state| machine.usage.note_power(state, now))
        });
        self.advance(node);
    }
}
