//! From how many nodes each cluster should have, to what it does about that.

use crate::sizing::{Size, size, time_to_get_back};
use crate::{Action, Cluster, Decision, Goal, Memory, Observation, Rule, trading};
use rackshare_core::Credits;
use std::cmp::Reverse;

/// The decisions, in the order in which to carry them out. One that fails needs no retry: it is made again for as long
/// as its reason holds.
pub fn decide(seen: &Observation, memory: &mut Memory) -> Vec<Decision> {
    let mut order: Vec<_> = seen.clusters.iter().enumerate().collect();
    order.sort_by_key(|(_, cluster)| {
        let claim = match seen.goal {
            Goal::Utilisation => cluster.nodes.waiting.into(),
            Goal::Revenue => cluster.strategy.max_price.unwrap_or_default().0,
        };
        Reverse((cluster.strategy.priority, claim))
    });
    let mut turns = Turns { seen, decisions: Vec::new(), taken: 0, unmet: Vec::new() };
    order.into_iter().for_each(|(index, _)| turns.take(index, memory));
    turns.decisions
}

fn surplus(size: &Size, held: u32, most: u32) -> String {
    format!("{size}, it has {held}, and of late it has had use for {most} at most")
}

struct Turns<'a> {
    seen: &'a Observation<'a>,
    decisions: Vec<Decision>,
    /// What those before have borrowed of what was on offer.
    taken: u32,
    /// Watermark clusters that found too little, and how many more each wants.
    unmet: Vec<(&'a Cluster<'a>, u32)>,
}

impl Turns<'_> {
    fn act(&mut self, cluster: usize, action: Action, reason: String) {
        self.decisions.push(Decision { cluster, action, reason });
    }

    fn take(&mut self, index: usize, memory: &mut Memory) {
        let (seen, cluster) = (self.seen, &self.seen.clusters[index]);
        let history = memory.of(cluster.name, seen.now);
        let (size, nodes) = (size(seen, cluster, history), cluster.nodes);
        let spare = nodes.held().saturating_sub(size.with_own).min(nodes.idle.saturating_sub(nodes.borrowed_idle));
        let price = trading::ask(seen.now, cluster, spare, history);
        let (bookings, committed) = trading::book_ahead(seen, cluster, history);
        for (action, reason) in price.into_iter().chain(bookings) {
            self.act(index, action, reason);
        }
        if let Some(given_back) = self.make_way(index) {
            self.reclaim(index, &size);
            self.lend(index, &size, given_back);
        } else if nodes.held() < size.least {
            let short = self.reclaim(index, &size);
            self.borrow(index, short, &size, committed);
        } else {
            let given_back = self.give_back(index, &size);
            self.lend(index, &size, given_back);
        }
    }

    /// How many borrowed nodes it gives up for clusters of a higher priority. None unless one of those is short.
    fn make_way(&mut self, index: usize) -> Option<u32> {
        let cluster = &self.seen.clusters[index];
        let outranks = |other: &Cluster| {
            cluster.strategy.rule == Rule::Watermark && other.strategy.priority > cluster.strategy.priority
        };
        let (first, _) = *self.unmet.iter().find(|(other, _)| outranks(other))?;
        let could_go = cluster.nodes.leaving + cluster.nodes.borrowed;
        let mut owed = 0;
        for (_, short) in self.unmet.iter_mut().filter(|(other, _)| outranks(other)) {
            let part = (*short).min(could_go - owed);
            (*short, owed) = (*short - part, owed + part);
        }
        self.unmet.retain(|(_, short)| *short > 0);
        let nodes = owed.saturating_sub(cluster.nodes.leaving);
        if nodes > 0 {
            self.act(index, Action::GiveBack { nodes }, format!("{} is short, and has priority", first.name));
        }
        Some(nodes)
    }

    /// Its own nodes come first, since they cost nothing and stay. Gives how many it still lacks.
    fn reclaim(&mut self, index: usize, size: &Size) -> u32 {
        let cluster = &self.seen.clusters[index];
        let (nodes, held) = (cluster.nodes, cluster.nodes.held());
        let short = size.least.saturating_sub(held);
        let unsold = short.min(nodes.unsold);
        if unsold > 0 {
            self.act(index, Action::TakeBack { nodes: unsold }, format!("{size}, and it has {held}"));
        }
        let short = (short - unsold).saturating_sub(nodes.returning);
        let lent = short.min(nodes.lent);
        if lent > 0 {
            let until = self.seen.now + time_to_get_back(self.seen, cluster);
            let reason = format!("{size}, and it has {held}, with {} on their way back", unsold + nodes.returning);
            self.act(index, Action::Recall { nodes: lent, until }, reason);
        }
        short - lent
    }

    fn borrow(&mut self, index: usize, short: u32, size: &Size, committed: Credits) {
        let cluster = &self.seen.clusters[index];
        let (nodes, max_price) = trading::buy(self.seen.now, cluster, short, self.taken, committed);
        if nodes > 0 {
            self.taken += nodes;
            let reason = format!("{size}, which is {short} more than it has or can take back");
            self.act(index, Action::Borrow { nodes, max_price }, reason);
        }
        // While its lenders are still putting nodes on offer, nobody need make way.
        if nodes == 0 && short > 0 && cluster.on_offer.is_empty() && cluster.strategy.rule == Rule::Watermark {
            self.unmet.push((cluster, short));
        }
    }

    fn give_back(&mut self, index: usize, size: &Size) -> u32 {
        let nodes = self.seen.clusters[index].nodes;
        let spare = nodes.held().saturating_sub(size.with_borrowed).min(nodes.borrowed_idle + nodes.bid_for);
        if spare > 0 {
            self.act(index, Action::GiveBack { nodes: spare }, surplus(size, nodes.held(), size.with_borrowed));
        }
        spare
    }

    fn lend(&mut self, index: usize, size: &Size, given_back: u32) {
        let cluster = &self.seen.clusters[index];
        let (nodes, strategy, held) = (cluster.nodes, cluster.strategy, cluster.nodes.held());
        // A node that nobody buys is of more use in its cluster, so more go on offer only as those are sold.
        let shelf = u64::from(nodes.owned).saturating_mul(strategy.shelf.into()).div_ceil(100);
        let room = u32::try_from(shelf).unwrap_or(u32::MAX).saturating_sub(nodes.unsold);
        let idle = nodes.idle.saturating_sub(nodes.borrowed_idle);
        let own = held.saturating_sub(given_back).saturating_sub(size.with_own).min(idle).min(room);
        if own > 0 {
            self.act(index, Action::Lend { nodes: own }, surplus(size, held, size.with_own));
        }
    }
}
