//! Gives each switch and each BMC a task of its own, and wakes it when what is wanted of its device changes.

use super::{Engine, power, wiring};
use rackshare_core::{Name, NodeId, Sighting, State, Txn};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// A failure is reported after this many tries in a row.
pub(super) const TRIES: u32 = 3;

pub(super) fn backoff(failures: u32) -> Duration {
    Duration::from_millis(100 << failures.min(7)).min(Duration::from_secs(10))
}

/// What a device's task has to work with.
pub(super) struct Desk {
    pub engine: Engine,
    /// Carries nothing: the task looks at the state, as it does after a crash.
    pub nudge: Arc<Notify>,
}

impl Desk {
    /// Returns early when nudged.
    pub(super) async fn rest_until(&self, instant: Instant) {
        tokio::select! {
            biased;
            () = self.nudge.notified() => {}
            () = tokio::time::sleep_until(instant) => {}
        }
    }

    pub(super) fn next_sweep(&self) -> Instant {
        Instant::now() + self.engine.world.config.sweep.unsigned_abs()
    }

    pub(super) async fn report(&self, sightings: Vec<(NodeId, u64, Sighting)>) {
        if !sightings.is_empty() {
            let sighted = move |txn: &mut Txn| {
                sightings.into_iter().for_each(|(node, generation, sighting)| txn.sighted(node, generation, sighting));
            };
            self.engine.report(sighted).await;
        }
    }
}

struct Workers {
    engine: Engine,
    tasks: JoinSet<()>,
    switches: BTreeMap<Name, Arc<Notify>>,
    bmcs: BTreeMap<NodeId, Arc<Notify>>,
}

impl Workers {
    /// Starts the switch's task if it has none.
    fn wirer(&mut self, state: &State, switch: &Name, inherited: bool) -> &Notify {
        self.switches.entry(switch.clone()).or_insert_with(|| {
            let nudge = Arc::default();
            let unfinished = state
                .cabled_to(switch)
                .filter(|node| inherited && state.machines[*node].wiring.unconfirmed.contains(switch));
            let desk = Desk { engine: self.engine.clone(), nudge: Arc::clone(&nudge) };
            self.tasks.spawn(wiring::run(desk, switch.clone(), unfinished.collect()));
            nudge
        })
    }

    /// `inherited` is set for the state that the site started with: whatever was unfinished in it may still be on its
    /// way to the hardware.
    fn dispatch(&mut self, before: &State, state: &State, inherited: bool) {
        for (old, machine) in state.machines.changed_since(&before.machines) {
            let Some(machine) = machine.filter(|machine| machine.is_managed()) else { continue };
            let (id, node) = (machine.id, &state.nodes[machine.id]);
            for switch in node.ports().map(|port| &port.switch) {
                let nudge = self.wirer(state, switch, inherited);
                if machine.wiring.unconfirmed.contains(switch)
                    && old.is_none_or(|old| old.wiring.generation != machine.wiring.generation)
                {
                    nudge.notify_one();
                }
            }
            let unfinished = machine.power.order.is_some() || machine.power.failure.is_some();
            if (unfinished && old.is_none_or(|old| old.power.generation != machine.power.generation))
                || (inherited && machine.is_watched())
            {
                let nudge = self.bmcs.entry(id).or_insert_with(|| {
                    let nudge = Arc::default();
                    self.tasks.spawn(power::run(
                        Desk { engine: self.engine.clone(), nudge: Arc::clone(&nudge) },
                        id,
                        inherited && unfinished,
                    ));
                    nudge
                });
                nudge.notify_one();
            }
        }
        for switch in state.switches.iter().filter(|switch| !switch.uplinks.is_empty()) {
            if before.switches.get(switch.id) != Some(switch)
                || before.vlans_in_use(switch) != state.vlans_in_use(switch)
            {
                self.wirer(state, &switch.name, inherited).notify_one();
            }
        }
        if state.switches.changed_since(&before.switches).next().is_some() {
            self.engine.forget_old_switch_drivers(state);
        }
        // An id is never used again, so its task can end.
        for (old, _) in state.nodes.changed_since(&before.nodes).filter(|(_, node)| node.is_none()) {
            old.and_then(|node| self.bmcs.remove(&node.id)).inspect(|nudge| nudge.notify_one());
        }
    }
}

pub(super) fn run(engine: Engine) -> impl Future<Output = ()> {
    // Taken before any command can run, so that no new work is mistaken for inherited.
    let mut seen = engine.snapshot();
    async move {
        let mut snapshots = engine.watch();
        let mut workers = Workers { engine, tasks: JoinSet::new(), switches: BTreeMap::new(), bmcs: BTreeMap::new() };
        workers.dispatch(&State::default(), &seen, true);
        loop {
            tokio::select! {
                biased;
                Some(ended) = workers.tasks.join_next() => ended.expect("a reconciler crashed"),
                changed = snapshots.changed() => {
                    if changed.is_err() {
                        return;
                    }
                    let state = snapshots.borrow_and_update().clone();
                    workers.dispatch(&seen, &state, false);
                    seen = state;
                }
            }
        }
    }
}
