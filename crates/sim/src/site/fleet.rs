//! Where each node is, as a controller would read it from the site, and the clusters that the nodes join and leave.

use crate::workload::Workload;
use rackshare_core::LeaseId;
use rackshare_strategy::Nodes;
use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Arriving { at: i64 },
    Serving,
    Leaving,
}

#[derive(Clone, Copy)]
struct Tenure {
    lease: LeaseId,
    cluster: usize,
    stage: Stage,
    is_recalled: bool,
}

#[derive(Clone, Copy)]
struct Place {
    owner: usize,
    tenure: Option<Tenure>,
    /// The leases that have it later.
    promises: i32,
    /// The recalls that keep it out of its offer.
    recalls: i32,
}

pub(crate) struct Fleet {
    pub clusters: Vec<Box<dyn Workload>>,
    /// Hand-overs to each cluster, after the start.
    pub moves: Vec<u64>,
    /// Of each cluster's unsold nodes, those that are on offer.
    pub for_sale: Vec<u32>,
    places: Vec<Place>,
    /// What the site knows of each cluster's. The rest is its model's to say.
    counts: Vec<Nodes>,
    arrivals: VecDeque<(i64, u32)>,
    leaving: BTreeSet<u32>,
    /// When each recall of a node lapses.
    withheld: BTreeSet<(i64, u32)>,
}

impl Fleet {
    /// Nodes are numbered through all of the clusters, and each begins in its owner's.
    pub(crate) fn new(mut clusters: Vec<Box<dyn Workload>>, owned: &[u32]) -> Self {
        let owners = owned.iter().enumerate().flat_map(|(owner, nodes)| (0..*nodes).map(move |_| owner));
        let places: Vec<_> = owners.map(|owner| Place { owner, tenure: None, promises: 0, recalls: 0 }).collect();
        (0..).zip(&places).for_each(|(node, place)| clusters[place.owner].join(node, false));
        let counts = owned.iter().map(|&owned| Nodes { owned, unsold: owned, ..Nodes::default() }).collect();
        let (arrivals, leaving, withheld) = Default::default();
        Self {
            moves: vec![0; owned.len()],
            for_sale: owned.into(),
            clusters,
            places,
            counts,
            arrivals,
            leaving,
            withheld,
        }
    }

    fn tally(&mut self, place: Place, by: i32) {
        let add = |count: &mut u32| *count = count.strict_add_signed(by);
        let owner = &mut self.counts[place.owner];
        match place.tenure {
            None if place.promises == 0 => {
                add(&mut owner.unsold);
                if place.recalls == 0 {
                    add(&mut self.for_sale[place.owner]);
                }
            }
            Some(tenure) if tenure.cluster == place.owner => {}
            Some(tenure) if tenure.is_recalled => add(&mut owner.returning),
            _ => add(&mut owner.lent),
        }
        let Some(Tenure { cluster, stage, .. }) = place.tenure else { return };
        let holder = &mut self.counts[cluster];
        match stage {
            Stage::Arriving { .. } => add(&mut holder.arriving),
            Stage::Serving => {}
            Stage::Leaving => add(&mut holder.leaving),
        }
        if cluster != place.owner && stage != Stage::Leaving {
            add(&mut holder.borrowed);
        }
    }

    /// The one place where a node changes, so that the counts follow.
    fn edit(&mut self, node: u32, change: impl FnOnce(&mut Place)) {
        self.tally(self.places[node as usize], -1);
        change(&mut self.places[node as usize]);
        self.tally(self.places[node as usize], 1);
    }

    fn tenure(&self, node: u32) -> Option<Tenure> {
        self.places[node as usize].tenure
    }

    pub(crate) fn nodes(&self, cluster: usize) -> Nodes {
        let load = self.clusters[cluster].load();
        let (busy, idle, borrowed_idle, waiting) = (load.busy, load.idle, load.borrowed_idle, load.waiting);
        Nodes { busy, idle, borrowed_idle, waiting, ..self.counts[cluster] }
    }

    pub(super) fn lease_of(&self, node: u32) -> Option<LeaseId> {
        self.tenure(node).map(|tenure| tenure.lease)
    }

    /// It joins at that time. With none, it is one of those that were there from the start.
    pub(super) fn hand_over(&mut self, node: u32, lease: LeaseId, cluster: usize, joins: Option<i64>) {
        let stage = joins.map_or(Stage::Serving, |at| Stage::Arriving { at });
        self.edit(node, |place| place.tenure = Some(Tenure { lease, cluster, stage, is_recalled: false }));
        self.arrivals.extend(joins.map(|at| (at, node)));
        self.moves[cluster] += u64::from(joins.is_some());
    }

    pub(super) fn take_away(&mut self, node: u32) {
        if let Some(tenure) = self.tenure(node) {
            self.clusters[tenure.cluster].remove(node);
            self.leaving.remove(&node);
            self.edit(node, |place| place.tenure = None);
        }
    }

    pub(super) fn promise(&mut self, node: u32, by: i32) {
        self.edit(node, |place| place.promises += by);
    }

    pub(super) fn withhold(&mut self, node: u32, until: i64) {
        if self.withheld.insert((until, node)) {
            self.edit(node, |place| place.recalls += 1);
        }
    }

    pub(super) fn unsold(&self, owner: usize) -> impl Iterator<Item = u32> {
        let first: u32 = self.counts[..owner].iter().map(|counts| counts.owned).sum();
        let is_unsold = |place: Place| place.tenure.is_none() && place.promises == 0;
        (first..first + self.counts[owner].owned).filter(move |node| is_unsold(self.places[*node as usize]))
    }

    pub(super) fn on_offer(&self, owner: usize) -> impl Iterator<Item = u32> {
        self.unsold(owner).filter(|node| self.places[*node as usize].recalls == 0)
    }

    pub(super) fn drain(&mut self, node: u32, recalled: bool) {
        if let Some(tenure) = self.tenure(node) {
            self.clusters[tenure.cluster].drain(node);
            self.leaving.insert(node);
            let is_recalled = tenure.is_recalled || recalled;
            self.edit(node, |place| place.tenure = Some(Tenure { stage: Stage::Leaving, is_recalled, ..tenure }));
        }
    }

    /// The least busy, and then those that have not joined yet.
    pub(super) fn choose(&self, cluster: usize, borrowed: bool, count: u32) -> Vec<u32> {
        let arriving = self.arrivals.iter().rev().filter(|(at, node)| {
            let is_wanted = |it: Tenure| it.cluster == cluster && it.stage == Stage::Arriving { at: *at };
            self.tenure(*node).is_some_and(is_wanted) && (self.places[*node as usize].owner != cluster) == borrowed
        });
        let serving = self.clusters[cluster].least_busy(borrowed, count);
        serving.into_iter().chain(arriving.map(|(_, node)| *node)).take(count as usize).collect()
    }

    pub(super) fn leaving(&self) -> Vec<u32> {
        self.leaving.iter().copied().collect()
    }

    pub(super) fn is_empty(&self, node: u32) -> bool {
        self.tenure(node).is_some_and(|tenure| self.clusters[tenure.cluster].is_idle(node))
    }

    pub(super) fn next_arrival(&self) -> Option<i64> {
        self.arrivals.front().map(|(at, _)| *at)
    }

    /// Runs the clusters up to a time, at which the nodes that are due join them.
    pub(crate) fn advance(&mut self, now: i64) {
        self.clusters.iter_mut().for_each(|cluster| cluster.advance(now));
        while let Some(&(until, node)) = self.withheld.first().filter(|(until, _)| *until <= now) {
            self.withheld.remove(&(until, node));
            self.edit(node, |place| place.recalls -= 1);
        }
        while let Some((at, node)) = self.arrivals.pop_front_if(|(at, _)| *at <= now) {
            if let Some(tenure) = self.tenure(node).filter(|tenure| tenure.stage == Stage::Arriving { at }) {
                self.clusters[tenure.cluster].join(node, tenure.cluster != self.places[node as usize].owner);
                self.edit(node, |place| place.tenure = Some(Tenure { stage: Stage::Serving, ..tenure }));
            }
        }
        self.clusters.iter_mut().for_each(|cluster| cluster.advance(now));
    }
}
