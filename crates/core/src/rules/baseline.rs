//! Root on a node can change its BIOS settings and add accounts to its BMC. Cleaning compares both with a baseline,
//! which is how they were when the node last came from its owner or an operator.
//!
//! They are read before the stage, which changed settings could keep the node from, and again in it, because the
//! firmware takes settings that were left waiting only as it starts.

use super::some_of;
use crate::model::{BmcSetup, Inspection};
use crate::{NodeId, Txn};
use std::sync::Arc;

impl Txn<'_> {
    pub(super) fn inspected(&mut self, node: NodeId, is: BmcSetup) {
        let (name, machine) = (self.nodes[node].name.clone(), self.machines[node].clone());
        let is_last = machine.upkeep.inspection == Some(Inspection::InStage);
        self.edit_machine(node, |machine| (machine.power.order, machine.upkeep.inspection) = (None, None));
        let Some(was) = machine.upkeep.baseline.as_ref().filter(|_| machine.upkeep.lent) else {
            return self.edit_machine(node, |machine| {
                (machine.upkeep.baseline, machine.upkeep.drift) = (Some(Arc::new(is)), Vec::new());
                machine.upkeep.lent &= !is_last;
            });
        };
        let mut settings = was.bios.clone();
        // New firmware can drop a setting.
        settings.retain(|name, value| is.bios.get(name).is_some_and(|present| present != value));
        let new = is.accounts.difference(&was.accounts).map(|account| format!("the BMC account {account} is new"));
        let gone = was.accounts.difference(&is.accounts).map(|account| format!("the BMC account {account} is gone"));
        let accounts: Vec<_> = new.chain(gone).collect();
        let changed = settings.keys().map(|setting| format!("the BIOS setting {setting} is {}", is.bios[setting]));
        let drift: Vec<_> = accounts.iter().cloned().chain(changed).collect();
        if !drift.is_empty() {
            self.log(None, "node.tampered", &name, some_of(&drift));
        }
        let mut is_hopeless = false;
        if is_last && !settings.is_empty() {
            self.edit_cleaning(node, |cleaning| {
                cleaning.failed_rounds += 1;
                is_hopeless = cleaning.failed_rounds >= super::berths::MOST_FAILED_STAYS;
            });
        }
        self.edit_machine(node, |machine| {
            let upkeep = &mut machine.upkeep;
            if !settings.is_empty() {
                // What the stage found may follow from them, so it looks again afterwards.
                upkeep.hold.take_if(|_| upkeep.changed.take().is_some());
                upkeep.user.get_or_insert(crate::ProjectId::SITE);
            }
            if !accounts.is_empty() || is_hopeless {
                let cure =
                    format!("undo that and `rackshare node clean {name}`, or `rackshare node accept-hardware {name}`");
                upkeep.hold = Some(format!("{}; {cure}", some_of(&drift)));
            }
            upkeep.lent = !is_last || !drift.is_empty();
            (upkeep.drift, machine.bios.original) = (drift, settings);
        });
    }
}
