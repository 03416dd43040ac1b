//! A site for a scenario: the real core, with a project for each cluster, on hardware that obeys at once.
//!
//! All of a move's time is spent between a node's hand-over and its joining the cluster.

mod controller;
mod core;
mod fleet;

pub use self::core::Core;
pub(crate) use controller::Controller;
pub(crate) use fleet::Fleet;

use crate::{LONGEST, Scenario, count};
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{EntryKind, LeasePhase, Machine, PowerState};
use rackshare_core::request::{CreditGrant, NewLease, NewMarket, NewProject, NewSwitch, NicSpec, NodeGroup, NodeSpec};
use rackshare_core::{Actor, Change, Credits, LeaseId, NodeId, ProjectId, Result, Row, Sighting, State, Txn};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const MARKET: &str = "market";
/// More than anybody spends, since budgets are the strategies' to keep.
const GRANT: Credits = Credits::whole(10_000_000_000);
/// A change to a lease costs time for each of its nodes.
const FIRST_LEASES: usize = 32;

fn project_name(cluster: usize) -> String {
    format!("p{cluster}")
}

/// They sort as their numbers do.
fn node_name(node: u32) -> String {
    format!("n{node:06}")
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Books {
    pub earned: Credits,
    pub spent: Credits,
}

pub(crate) struct Site {
    core: Core,
    pub fleet: Fleet,
    pub books: Vec<Books>,
    start: Timestamp,
    /// In seconds from the start.
    now: i64,
    /// None while the clusters get their first nodes.
    move_time: Option<i64>,
    projects: Vec<ProjectId>,
    numbers: HashMap<NodeId, u32>,
    /// The nodes of each lease that has not started.
    pending: BTreeMap<LeaseId, Vec<u32>>,
    /// The last second in which each recalled node is in its lease.
    deadlines: BTreeSet<(i64, u32, LeaseId)>,
}

/// What its switch and its BMC would report next.
fn sighting(machine: &Machine) -> Option<(u64, Sighting)> {
    let wired =
        machine.wiring.unconfirmed.first().map(|switch| Sighting::Wired { switch: switch.clone(), result: Ok(()) });
    let powered = machine.power.order.map(|_| (machine.power.generation, Sighting::Powered(Ok(PowerState::Off))));
    wired.map(|wired| (machine.wiring.generation, wired)).or(powered)
}

fn enrol(txn: &mut Txn, actor: &Actor, scenario: &Scenario) -> Result<Vec<ProjectId>> {
    let (mut projects, mut nodes) = (Vec::new(), Vec::new());
    for (index, cluster) in scenario.clusters.iter().enumerate() {
        let owner = project_name(index);
        projects.push(txn.create_project(actor, &NewProject { name: owner.clone(), description: None })?.id);
        txn.grant_credits(actor, &owner, &CreditGrant { amount: GRANT, note: None })?;
        for _ in 0..cluster.nodes {
            let name = node_name(count(nodes.len()));
            let nics = Some(vec![NicSpec { switch: Some("s".into()), port: Some(name.clone()), ..NicSpec::default() }]);
            nodes.push(NodeSpec {
                name,
                owner: Some(owner.clone()),
                bmc: Some("sim://".into()),
                nics,
                ..NodeSpec::default()
            });
        }
    }
    txn.add_switch(actor, &NewSwitch { name: "s".into(), url: "sim://".into(), ..Default::default() })?;
    txn.import_nodes(actor, &nodes)?;
    txn.create_market(actor, &NewMarket { name: MARKET.into(), rule: scenario.market, settings: Default::default() })?;
    Ok(projects)
}

impl Site {
    pub(crate) fn open(scenario: &Scenario, fleet: Fleet) -> Result<Self> {
        let mut core = Core::default();
        let projects = core.command(scenario.start, None, |txn, actor| enrol(txn, actor, scenario))?;
        let numbers = core.state.nodes.by_name(None).map(|node| node.id).zip(0..).collect();
        let (books, start) = (vec![Books::default(); projects.len()], scenario.start);
        let (pending, deadlines) = Default::default();
        let mut site =
            Self { core, fleet, books, start, now: 0, move_time: None, projects, numbers, pending, deadlines };
        site.follow();
        let mut names = (0..).map(node_name);
        for (index, cluster) in scenario.clusters.iter().enumerate() {
            let (own, end): (Vec<_>, _) =
                (names.by_ref().take(cluster.nodes as usize).collect(), Some(site.for_good()));
            site.command(index, |txn, actor| {
                own.chunks(FIRST_LEASES).try_for_each(|names| {
                    let nodes = vec![NodeGroup { names: names.to_vec(), ..NodeGroup::default() }];
                    txn.create_lease(actor, &NewLease { name: names[0].clone(), end, nodes, ..NewLease::default() })
                        .map(drop)
                })
            })?;
        }
        site.move_time = Some(scenario.move_time.get());
        Ok(site)
    }

    fn state(&self) -> &State {
        &self.core.state
    }

    fn at(&self, second: i64) -> Timestamp {
        self.start + SignedDuration::from_secs(second)
    }

    fn second(&self, at: Timestamp) -> i64 {
        at.as_second() - self.start.as_second()
    }

    fn for_good(&self) -> Timestamp {
        self.at(2 * LONGEST)
    }

    fn cluster_of(&self, project: ProjectId) -> usize {
        self.projects.iter().position(|it| *it == project).expect("only clusters have leases and contracts")
    }

    pub(crate) fn next_due(&self) -> Option<i64> {
        let due = self.state().next_due().map(|due| self.second(due).max(self.now + 1));
        let all = [due, self.deadlines.first().map(|(at, ..)| self.now.max(*at)), self.fleet.next_arrival()];
        all.into_iter().flatten().min()
    }

    pub(crate) fn advance(&mut self, now: i64) -> Result<()> {
        self.now = now;
        self.fleet.advance(now);
        if self.state().next_due().is_some_and(|due| due <= self.at(now)) {
            self.core.apply(self.at(now), |txn| txn.tick());
            self.follow();
        }
        // A controller preempts before the notice ends, or the site would find its lease another node unasked.
        let mut overdue = Vec::new();
        while let Some(&(_, node, lease)) = self.deadlines.first().filter(|(at, ..)| *at <= now) {
            self.deadlines.pop_first();
            overdue.extend((self.fleet.lease_of(node) == Some(lease)).then_some(node));
        }
        self.release(overdue)?;
        self.fleet.advance(now);
        Ok(())
    }

    fn release(&mut self, nodes: Vec<u32>) -> Result<()> {
        let mut by_lease = BTreeMap::<_, Vec<_>>::new();
        for node in nodes {
            by_lease.entry(self.fleet.lease_of(node).expect("it is held")).or_default().push(node_name(node));
        }
        if by_lease.is_empty() {
            return Ok(());
        }
        self.core.command(self.at(self.now), None, |txn, actor| {
            by_lease.iter().try_for_each(|(lease, names)| match txn.leases[*lease].nodes().count() == names.len() {
                true => txn.end_lease(actor, &lease.to_string()).map(drop),
                false => txn.release_nodes(actor, &lease.to_string(), names).map(drop),
            })
        })?;
        self.follow();
        Ok(())
    }

    /// Ends every lease, so that the last hour's rent is paid, and gives what the auditor finds.
    pub(crate) fn close(&mut self) -> Result<Vec<String>> {
        let findings = rackshare_core::audit(self.state());
        let leases: BTreeSet<_> = self.state().contracts.iter().map(|contract| contract.lease.to_string()).collect();
        let end_all =
            |txn: &mut Txn, actor: &Actor| leases.iter().try_for_each(|id| txn.end_lease(actor, id).map(drop));
        self.core.command(self.at(self.now), None, end_all)?;
        self.keep_books();
        Ok(findings)
    }

    fn command<T>(&mut self, cluster: usize, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<T> {
        let answer = self.core.command(self.at(self.now), Some(&project_name(cluster)), command)?;
        self.follow();
        Ok(answer)
    }

    fn keep_books(&mut self) {
        for entry in std::mem::take(&mut self.core.journal.entries) {
            if matches!(entry.kind, EntryKind::Rent | EntryKind::Fee) {
                let cluster = self.cluster_of(entry.account);
                self.books[cluster].earned += entry.amount.max(Credits::ZERO);
                self.books[cluster].spent += (-entry.amount).max(Credits::ZERO);
            }
        }
    }

    /// Has the hardware carry out its orders, and then tells the fleet what has changed.
    fn follow(&mut self) {
        let (mut moved, mut leases) = (BTreeSet::new(), BTreeSet::new());
        while !self.core.journal.changes.is_empty() {
            let mut machines = BTreeSet::new();
            for change in self.core.journal.changes.drain(..) {
                match change {
                    Change::Put(Row::Machine(machine)) => drop(machines.insert(machine.id)),
                    Change::Put(Row::Lease(lease)) | Change::Remove(Row::Lease(lease)) => drop(leases.insert(lease.id)),
                    _ => {}
                }
            }
            moved.extend(machines.iter().copied());
            machines.retain(|node| sighting(&self.state().machines[*node]).is_some());
            if !machines.is_empty() {
                self.core.apply(self.at(self.now), |txn| {
                    for node in machines {
                        while let Some((generation, sighting)) = sighting(&txn.machines[node]) {
                            txn.sighted(node, generation, sighting);
                        }
                    }
                });
            }
        }
        moved.into_iter().for_each(|node| self.follow_node(node));
        leases.into_iter().for_each(|lease| self.follow_lease(lease));
        self.keep_books();
    }

    fn follow_node(&mut self, id: NodeId) {
        let (node, holder) = (self.numbers[&id], self.state().machines[id].holder());
        if holder != self.fleet.lease_of(node) {
            self.fleet.take_away(node);
            if let Some(lease) = holder {
                let cluster = self.cluster_of(self.state().leases[lease].project);
                self.fleet.hand_over(node, lease, cluster, self.move_time.map(|time| self.now + time));
            }
        }
    }

    fn follow_lease(&mut self, id: LeaseId) {
        self.pending.remove(&id).into_iter().flatten().for_each(|node| self.fleet.promise(node, -1));
        let Some(lease) = self.state().leases.get(id).cloned() else { return };
        if lease.phase == LeasePhase::Pending {
            let kept = lease.nodes().filter(|place| !place.is_recalled());
            let nodes: Vec<_> = kept.map(|place| self.numbers[&place.id]).collect();
            nodes.iter().for_each(|node| self.fleet.promise(*node, 1));
            self.pending.insert(id, nodes);
            return;
        }
        for (place, leaving) in lease.nodes().filter_map(|place| Some((place, place.leaving.as_ref()?))) {
            let node = self.numbers[&place.id];
            if self.fleet.lease_of(node) == Some(id) {
                self.fleet.drain(node, true);
                self.deadlines.insert((self.second(leaving.at) - 1, node, id));
            }
        }
    }
}
