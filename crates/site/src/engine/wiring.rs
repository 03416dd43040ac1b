//! One switch's reconciler: compare, write, read back, report. All of its waiting ports go in one batch.

use super::reconcile::{Desk, TRIES, backoff};
use super::uplinks::Uplinks;
use rackshare_core::model::{Port, PortState};
use rackshare_core::{Name, NodeId, Sighting, State, Txn};
use rackshare_hardware::{Applied, Batch, Ports, Switch};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// What a node's ports on this switch should look like.
struct Intent {
    node: NodeId,
    generation: u64,
    ports: Vec<(Port, PortState)>,
}

impl Intent {
    fn mismatch(&self, seen: &Ports, applied: &Applied) -> Option<String> {
        self.ports.iter().find_map(|(port, wanted)| match (seen.get(&port.name), applied.failures.get(&port.name)) {
            (None, _) => Some(format!("{port} does not exist")),
            (_, Some(reason)) => Some(format!("{port} could not be set to {wanted}: {reason}")),
            (Some(seen), None) => {
                (!seen.fulfils(wanted)).then(|| format!("{port} was set to {wanted}, but has {seen}"))
            }
        })
    }
}

struct Retry {
    generation: u64,
    failures: u32,
    at: Instant,
}

struct Wirer {
    desk: Desk,
    switch: Name,
    retries: BTreeMap<NodeId, Retry>,
    /// Until when an earlier write may still land on a node's ports. A reading from before then confirms nothing.
    doubts: BTreeMap<NodeId, Instant>,
    uplinks: Uplinks,
}

pub(super) async fn run(desk: Desk, switch: Name, unfinished: Vec<NodeId>) {
    let mut wirer =
        Wirer { desk, switch, retries: BTreeMap::new(), doubts: BTreeMap::new(), uplinks: Uplinks::default() };
    let deadline =
        wirer.driver(&wirer.desk.engine.snapshot()).map_or(Duration::ZERO, |driver| driver.patience().deadline);
    wirer.doubts.extend(unfinished.into_iter().map(|node| (node, Instant::now() + deadline)));
    let mut sweep_at = Instant::now();
    loop {
        let state = wirer.desk.engine.snapshot();
        let (due, retry_at) = wirer.due(&state);
        let sweep = sweep_at <= Instant::now();
        let batch = wirer.batch(&state, &due);
        let uplinks_at = wirer.uplinks.due_at(&batch, sweep);
        match wirer.driver(&state) {
            Some(driver) if sweep || !due.is_empty() || uplinks_at.is_some_and(|at| at <= Instant::now()) => {
                let settled = if sweep { wirer.intents(&state, true).collect() } else { Vec::new() };
                drop(state);
                wirer.converge(&*driver, &batch, due).await;
                wirer.find_drift(&*driver, settled).await;
            }
            driver => {
                let retries = [retry_at, uplinks_at.filter(|_| driver.is_some())];
                drop((state, driver));
                if !sweep {
                    wirer.desk.rest_until(retries.into_iter().flatten().fold(sweep_at, Instant::min)).await;
                }
            }
        }
        if sweep {
            sweep_at = wirer.desk.next_sweep();
        }
    }
}

async fn read(driver: &dyn Switch, intents: &[Intent]) -> rackshare_hardware::Result<Ports> {
    let ports: Vec<_> = intents.iter().flat_map(|intent| &intent.ports).map(|(port, _)| port.name.clone()).collect();
    driver.patience().limit(driver.read(&ports)).await
}

impl Wirer {
    fn driver(&self, state: &State) -> Option<Arc<dyn Switch>> {
        self.desk.engine.switch_driver(state.switch_named(&self.switch)?).ok()
    }

    fn intents<'a>(&'a self, state: &'a State, confirmed: bool) -> impl Iterator<Item = Intent> + 'a {
        let machines = state.cabled_to(&self.switch).map(|node| &state.machines[node]);
        machines.filter(move |m| m.is_managed() && m.wiring.unconfirmed.contains(&self.switch) != confirmed).map(
            |machine| {
                let ours =
                    machine.wanted_ports(&state.nodes[machine.id]).filter(|(port, _)| port.switch == self.switch);
                let ports = ours.map(|(port, wanted)| (port.clone(), wanted)).collect();
                Intent { node: machine.id, generation: machine.wiring.generation, ports }
            },
        )
    }

    /// The intents to work on now, and when the first of the others is due.
    fn due(&mut self, state: &State) -> (Vec<Intent>, Option<Instant>) {
        let now = Instant::now();
        self.retries
            .retain(|node, retry| state.machines.get(*node).is_some_and(|m| m.wiring.generation == retry.generation));
        self.doubts.retain(|_, until| now < *until);
        let due = self
            .intents(state, false)
            .filter(|intent| self.retries.get(&intent.node).is_none_or(|retry| retry.at <= now));
        (due.collect(), self.retries.values().map(|retry| retry.at).filter(|at| now < *at).min())
    }

    /// Uplinks go with every batch, so that a node's new VLAN is on them by the time that its port is confirmed.
    fn batch(&self, state: &State, intents: &[Intent]) -> Batch {
        let Some(switch) = state.switch_named(&self.switch) else { return Batch::default() };
        let ports = intents.iter().flat_map(|intent| &intent.ports);
        Batch {
            ports: ports.map(|(port, wanted)| (port.name.clone(), wanted.clone())).collect(),
            uplinks: switch.uplinks.clone(),
            ours: switch.vlans.clone(),
            in_use: if switch.uplinks.is_empty() { Default::default() } else { state.vlans_in_use(switch) },
        }
    }

    async fn converge(&mut self, driver: &dyn Switch, batch: &Batch, intents: Vec<Intent>) {
        if intents.is_empty() && batch.uplinks.is_empty() {
            return;
        }
        let applied = driver.apply(batch).await;
        let mut sightings = Vec::new();
        for intent in intents {
            let Intent { node, generation, .. } = intent;
            let failures = self.retries.remove(&node).map_or(0, |retry| retry.failures);
            let verdict = match &applied.seen {
                Ok(seen) => intent.mismatch(seen, &applied).map_or(Ok(applied.read_at), Err),
                Err(error) => Err(format!("the switch {}: {error}", self.switch)),
            };
            if verdict.is_err() && intent.ports.iter().any(|(port, _)| applied.written.contains_key(&port.name)) {
                self.doubts.extend(applied.settles.map(|at| (node, at)));
            }
            let result = match (verdict, self.doubts.get(&node)) {
                (Ok(began), Some(&at)) if began < at => {
                    self.retries.insert(node, Retry { generation, failures, at });
                    continue;
                }
                (Ok(_), _) => Ok(()),
                (Err(reason), _) => {
                    self.retries.insert(
                        node,
                        Retry { generation, failures: failures + 1, at: Instant::now() + backoff(failures) },
                    );
                    if failures + 1 < TRIES {
                        continue;
                    }
                    Err(reason)
                }
            };
            sightings.push((node, generation, Sighting::Wired { switch: self.switch.clone(), result }));
        }
        self.desk.report(sightings).await;
        let (switch, news) = (self.switch.clone(), self.uplinks.note(batch, &applied));
        if !news.is_empty() {
            let log =
                move |txn: &mut Txn| news.iter().for_each(|(action, detail)| txn.log(None, action, &switch, detail));
            self.desk.engine.report(log).await;
        }
    }

    /// The repair goes through the core like any other change, so it is recorded and survives a crash.
    async fn find_drift(&self, driver: &dyn Switch, intents: Vec<Intent>) {
        if intents.is_empty() {
            return;
        }
        let seen = match read(driver, &intents).await {
            Ok(seen) => seen,
            Err(error) => return tracing::warn!("the switch {} could not be checked for drift: {error}", self.switch),
        };
        let drifted = intents.into_iter().filter_map(|intent| {
            let (port, _) = intent
                .ports
                .into_iter()
                .find(|(port, wanted)| seen.get(&port.name).is_some_and(|seen| !seen.fulfils(wanted)))?;
            Some((intent.node, intent.generation, Sighting::Drifted { seen: seen[&port.name].clone(), port }))
        });
        self.desk.report(drifted.collect()).await;
    }
}
