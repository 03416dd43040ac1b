//! One switch's reconciler: compare, write, read back, report. All of its waiting ports go in one batch.

use super::reconcile::{Desk, TRIES, backoff};
use rackshare_core::model::{Port, PortState};
use rackshare_core::{Name, NodeId, Sighting, State};
use rackshare_hardware::{Ports, Switch};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::Instant;

/// What a node's ports on this switch should look like.
struct Intent {
    node: NodeId,
    generation: u64,
    ports: Vec<(Port, PortState)>,
}

impl Intent {
    fn mismatch(&self, seen: &Ports) -> Option<String> {
        self.ports.iter().find_map(|(port, wanted)| match seen.get(&port.name) {
            None => Some(format!("{port} does not exist")),
            Some(seen) => (!seen.fulfils(wanted)).then(|| format!("{port} was set to {wanted}, but has {seen}")),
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
}

pub(super) async fn run(desk: Desk, switch: Name, unfinished: Vec<NodeId>) {
    let mut wirer = Wirer { desk, switch, retries: BTreeMap::new(), doubts: BTreeMap::new() };
    let deadline =
        wirer.driver(&wirer.desk.engine.snapshot()).map_or(Duration::ZERO, |driver| driver.patience().deadline);
    wirer.doubts.extend(unfinished.into_iter().map(|node| (node, Instant::now() + deadline)));
    let mut sweep_at = Instant::now();
    loop {
        let state = wirer.desk.engine.snapshot();
        let (due, retry_at) = wirer.due(&state);
        let sweep = sweep_at <= Instant::now();
        match wirer.driver(&state) {
            Some(driver) if sweep || !due.is_empty() => {
                let settled = if sweep { wirer.intents(&state, true).collect() } else { Vec::new() };
                drop(state);
                wirer.converge(&*driver, due).await;
                wirer.find_drift(&*driver, settled).await;
            }
            _ => {
                drop(state);
                if !sweep {
                    wirer.desk.rest_until(retry_at.map_or(sweep_at, |at| at.min(sweep_at))).await;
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
    fn driver(&self, state: &State) -> Option<Box<dyn Switch>> {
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

    /// The ports as last read, and when that reading began.
    async fn apply(&mut self, driver: &dyn Switch, intents: &[Intent]) -> rackshare_hardware::Result<(Ports, Instant)> {
        let began = Instant::now();
        let seen = read(driver, intents).await?;
        let differs =
            |(port, wanted): &&(Port, PortState)| seen.get(&port.name).is_some_and(|seen| !seen.fulfils(wanted));
        let wrong: Vec<_> = intents.iter().filter(|intent| intent.ports.iter().any(|port| differs(&port))).collect();
        if wrong.is_empty() {
            return Ok((seen, began));
        }
        let changes = wrong.iter().flat_map(|intent| &intent.ports).filter(differs);
        let changes = changes.map(|(port, wanted)| (port.name.clone(), wanted.clone())).collect();
        let lands_by = Instant::now() + driver.patience().deadline;
        let outcome = async {
            driver.patience().limit(driver.write(&changes)).await?;
            let began = Instant::now();
            Ok((read(driver, intents).await?, began))
        }
        .await;
        let unproven =
            wrong.iter().filter(|intent| !matches!(&outcome, Ok((seen, _)) if intent.mismatch(seen).is_none()));
        self.doubts.extend(unproven.map(|intent| (intent.node, lands_by)));
        outcome
    }

    async fn converge(&mut self, driver: &dyn Switch, intents: Vec<Intent>) {
        if intents.is_empty() {
            return;
        }
        let outcome = self.apply(driver, &intents).await;
        let mut sightings = Vec::new();
        for intent in intents {
            let Intent { node, generation, .. } = intent;
            let failures = self.retries.remove(&node).map_or(0, |retry| retry.failures);
            let verdict = match &outcome {
                Ok((seen, began)) => intent.mismatch(seen).map_or(Ok(*began), Err),
                Err(error) => Err(format!("the switch {}: {error}", self.switch)),
            };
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
