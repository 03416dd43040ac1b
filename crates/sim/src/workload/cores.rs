//! A batch cluster's nodes, and which job has which of their cores.

use std::cmp::Reverse;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
struct Node {
    used: u32,
    borrowed: bool,
    staying: bool,
}

/// Nodes, and the cores of each.
pub(super) type Allocation = Vec<(u32, u32)>;

#[derive(Default)]
pub(super) struct Cores {
    pub per_node: u32,
    nodes: Vec<Option<Node>>,
    /// Those with a core to give, its own first, so that borrowed ones empty first.
    open: BTreeSet<(bool, u32)>,
    pub free: u64,
    pub staying: u32,
    /// Its own, and borrowed ones.
    pub idle: [u32; 2],
}

impl Cores {
    pub(super) fn new(per_node: u32) -> Self {
        Self { per_node, ..Self::default() }
    }

    fn get(&self, node: u32) -> Option<Node> {
        self.nodes.get(node as usize).copied().flatten()
    }

    /// The one place where a node changes, so that the counts follow.
    fn set(&mut self, number: u32, new: Option<Node>) {
        let old = std::mem::replace(&mut self.nodes[number as usize], new);
        let [old, new] = [old, new].map(|node| node.filter(|node| node.staying));
        if let Some(node) = old {
            self.staying -= 1;
            self.free -= u64::from(self.per_node - node.used);
            self.idle[usize::from(node.borrowed)] -= u32::from(node.used == 0);
        }
        if let Some(node) = new {
            self.staying += 1;
            self.free += u64::from(self.per_node - node.used);
            self.idle[usize::from(node.borrowed)] += u32::from(node.used == 0);
        }
        let open = |node: Option<Node>| node.filter(|it| it.used < self.per_node).map(|it| (it.borrowed, number));
        match (open(old), open(new)) {
            (Some(key), None) => drop(self.open.remove(&key)),
            (None, Some(key)) => drop(self.open.insert(key)),
            _ => {}
        }
    }

    pub(super) fn join(&mut self, node: u32, borrowed: bool) {
        self.nodes.resize(self.nodes.len().max(node as usize + 1), None);
        self.set(node, Some(Node { used: 0, borrowed, staying: true }));
    }

    pub(super) fn drain(&mut self, number: u32) {
        if let Some(node) = self.get(number) {
            self.set(number, Some(Node { staying: false, ..node }));
        }
    }

    pub(super) fn remove(&mut self, node: u32) {
        if self.get(node).is_some() {
            self.set(node, None);
        }
    }

    pub(super) fn is_idle(&self, node: u32) -> bool {
        self.get(node).is_none_or(|node| node.used == 0)
    }

    pub(super) fn least_busy(&self, borrowed: bool, count: u32) -> Vec<u32> {
        let idle = self.open.range((borrowed, 0)..=(borrowed, u32::MAX)).rev().map(|(_, node)| *node);
        let mut chosen: Vec<_> = idle.filter(|node| self.is_idle(*node)).take(count as usize).collect();
        if chosen.len() < count as usize {
            let all = (0..).zip(&self.nodes).filter_map(|(number, node)| Some(((*node)?, number)));
            let busy = all.filter(|(node, _)| node.staying && node.borrowed == borrowed && node.used > 0);
            let busy: BTreeSet<_> = busy.map(|(node, number)| (node.used, Reverse(number))).collect();
            chosen.extend(busy.into_iter().map(|(_, number)| number.0).take(count as usize - chosen.len()));
        }
        chosen
    }

    /// No more than are free. Says too whether any of them is on a borrowed node.
    pub(super) fn take(&mut self, mut cores: u32) -> (Allocation, bool) {
        let (mut allocation, mut is_borrowed) = (Vec::with_capacity((cores / self.per_node) as usize + 1), false);
        while cores > 0 {
            let (borrowed, number) = *self.open.first().expect("the caller has counted the free cores");
            let node = self.get(number).expect("an open node is in the cluster");
            let taken = cores.min(self.per_node - node.used);
            self.set(number, Some(Node { used: node.used + taken, ..node }));
            allocation.push((number, taken));
            (cores, is_borrowed) = (cores - taken, borrowed);
        }
        (allocation, is_borrowed)
    }

    pub(super) fn give_back(&mut self, allocation: &Allocation) {
        for &(number, cores) in allocation {
            let node = self.get(number).expect("a node's jobs are preempted before it is removed");
            self.set(number, Some(Node { used: node.used - cores, ..node }));
        }
    }
}
