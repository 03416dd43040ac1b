//! How many nodes a cluster should have.

use crate::memory::History;
use crate::{Cluster, Kind, Observation, Reserve};
use std::fmt;

/// In times that it takes to get a node back.
const LONG_RISE: i64 = 4;

/// Between `least` and the others, nothing moves.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    demand: u32,
    reserve: u32,
    pub least: u32,
    /// Borrowed nodes beyond this go back.
    pub with_borrowed: u32,
    /// Its own beyond this are lent.
    pub with_own: u32,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a demand of {}", self.demand)?;
        if self.reserve > 0 {
            write!(f, " and a reserve of {}", self.reserve)?;
        }
        write!(f, " wants {} nodes", self.least)
    }
}

fn count(nodes: impl TryInto<u32>) -> u32 {
    nodes.try_into().unwrap_or(u32::MAX)
}

fn scaled(nodes: u32, by: u32, over: u32) -> u32 {
    count((u64::from(nodes) * u64::from(by)).div_ceil(over.into()))
}

/// From a rise in demand until a lent node works on it: it is noticed, recalled, noticed to be back, and moved.
pub(crate) fn time_to_get_back(seen: &Observation, cluster: &Cluster) -> i64 {
    2 * seen.interval.get() + cluster.strategy.notice.get() + seen.move_time.get()
}

fn reserve(seen: &Observation, cluster: &Cluster, history: &mut History) -> u32 {
    let (demand, strategy) = (cluster.nodes.demand(), cluster.strategy);
    match strategy.reserve_for(cluster.kind) {
        Reserve::Share(percent) => scaled(demand, percent, 100),
        Reserve::Average => {
            history.demand_sum += u64::from(demand);
            history.samples += 1;
            count(history.demand_sum.div_ceil(history.samples)).saturating_sub(demand)
        }
        Reserve::Surge => {
            let (now, demand, lead) = (seen.now, i64::from(demand), time_to_get_back(seen, cluster));
            let [short, long] = &mut history.rises;
            let with_margin = |rise: i64| i64::from(scaled(count(rise), 100 + strategy.margin, 100));
            let from_now = with_margin(short.largest(now, demand, lead));
            // Noise would recall nodes at every spike. A longer rise, from the recent low, bounds the demand as well.
            let recent_low = -history.recent_low.with(now, -demand, (LONG_RISE - 1) * lead);
            let from_low = recent_low + with_margin(long.largest(now, demand, LONG_RISE * lead)) - demand;
            // With no spare node at all, a cluster that has been quiet would turn away its first request.
            count(from_now.min(from_low)).max(1)
        }
    }
}

/// What its needs ask of it, from when it must begin to get its nodes back.
fn needed(seen: &Observation, cluster: &Cluster) -> u32 {
    let lead = time_to_get_back(seen, cluster) + seen.interval.get();
    let current = cluster.strategy.needs.iter().filter_map(|need| {
        let (by, arrival) = (need.by.as_second(), need.by.as_second() - seen.move_time.get());
        // What is booked for it shows only from then, and must not be borrowed a second time.
        let nodes = if seen.now < arrival { need.nodes.min(cluster.nodes.owned) } else { need.nodes };
        (by - lead..by + need.duration.get()).contains(&seen.now).then_some(nodes)
    });
    current.max().unwrap_or(0)
}

pub(crate) fn size(seen: &Observation, cluster: &Cluster, history: &mut History) -> Size {
    let (nodes, strategy, now) = (cluster.nodes, cluster.strategy, seen.now);
    if now - history.last_seen > strategy.give_back_after.get().max(3 * seen.interval.get()) {
        history.watched_since = now;
    }
    history.last_seen = now;
    let (demand, reserve) = (nodes.demand(), reserve(seen, cluster, history));
    let floor = strategy.min_nodes.max(needed(seen, cluster));
    // Only the high mark rounds up, or a small cluster would keep a whole node for a sliver of headroom.
    let marked = |need: u32, percent: u32| {
        scaled(need, 100, strategy.high).max(count(u64::from(need) * 100 / u64::from(percent)))
    };
    let at = |percent: u32| {
        let most = match cluster.kind {
            Kind::Batch => nodes.owned.max(marked(demand, percent)),
            Kind::OnDemand if strategy.max_price.is_none() => nodes.owned.max(demand),
            Kind::OnDemand => u32::MAX,
        };
        let wanted = marked(demand.saturating_add(reserve), percent);
        wanted.min(most).max(floor).min(strategy.max_nodes.unwrap_or(u32::MAX))
    };
    // It comes to rest halfway between the marks, so that a small change crosses neither.
    let [high, halfway, low] = [strategy.high, strategy.low.midpoint(strategy.high), strategy.low].map(at);
    let least = if nodes.held() < high { halfway } else { high };
    let kept = if low < nodes.held() { halfway } else { low };
    let watched = now - history.watched_since;
    // A node that would be wanted again within its move is not worth moving.
    let windows = [strategy.give_back_after, strategy.lend_after].map(|wait| wait.max(seen.move_time).get());
    let peaks = [(&mut history.for_giving_back, windows[0]), (&mut history.for_lending, windows[1])];
    let [with_borrowed, with_own] = peaks.map(|(peak, window)| {
        let highest = count(peak.with(now, kept.into(), window));
        if watched < window { u32::MAX } else { highest }
    });
    let learns = !matches!(strategy.reserve_for(cluster.kind), Reserve::Share(_));
    let is_learning =
        learns && now - history.first_seen < strategy.learn.get().max(LONG_RISE * time_to_get_back(seen, cluster));
    if is_learning || !strategy.lend {
        let own = nodes.owned.min(strategy.max_nodes.unwrap_or(u32::MAX));
        let least = least.max(own);
        return Size { demand, reserve, least, with_borrowed: with_borrowed.max(least), with_own: u32::MAX };
    }
    Size { demand, reserve, least, with_borrowed, with_own }
}
