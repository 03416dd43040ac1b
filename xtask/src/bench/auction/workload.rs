//! Seeded rounds of several kinds.

use rackshare_clearing::{Bid, Round, Stretch, Verdict};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const HOUR: i64 = 3600;
const CREDIT: i64 = 1_000_000;
pub(super) const KINDS_OF_NODE: u32 = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Kind {
    pub name: &'static str,
    hours: i64,
    longest_hours: i64,
    /// Times are multiples of this many seconds.
    step: i64,
    /// The part of the bids whose window is longer than their duration.
    flexible: f64,
    /// What is asked for, over what is offered.
    demand: f64,
    /// Each node has its own stretches and prices, and each bid its own random half of the nodes.
    all_differ: bool,
    /// Bids are for one node each.
    singles: bool,
}

const DAY: Kind = Kind {
    name: "fixed windows",
    hours: 24,
    longest_hours: 8,
    step: HOUR,
    flexible: 0.0,
    demand: 2.0,
    all_differ: false,
    singles: false,
};

pub(super) const VARIED: [Kind; 5] = [
    Kind { name: "one hour", hours: 1, longest_hours: 1, ..DAY },
    DAY,
    Kind { name: "half flexible", flexible: 0.5, ..DAY },
    Kind { name: "a week, little contested", hours: 168, longest_hours: 48, flexible: 0.3, demand: 1.0, ..DAY },
    Kind { name: "heavily contested", flexible: 0.3, demand: 5.0, ..DAY },
];

/// Most of their bids win, and each winner's payment takes a replay of the round.
pub(super) const HARD: [Kind; 4] = [
    Kind { name: "nearly all win", singles: true, hours: 10, ..DAY },
    Kind { name: "all flexible", flexible: 1.0, demand: 1.0, ..DAY },
    Kind { name: "any second", step: 1, flexible: 0.3, demand: 1.0, ..DAY },
    Kind { name: "no two alike", all_differ: true, flexible: 0.3, demand: 1.0, ..DAY },
];

#[derive(Default)]
pub(super) struct Workload {
    pub round: Round,
    pub prices: Vec<i64>,
    /// For each node.
    pub groups: Vec<usize>,
}

impl Kind {
    /// The nodes are dealt out to groups of `group` bids.
    pub(super) fn draw(self, seed: u64, bids: u32, nodes: u32, group: u32) -> Workload {
        let (random, mut workload) = (&mut StdRng::seed_from_u64(seed), Workload::default());
        workload.round.sets.push(vec![0]);
        for first in (0..bids).step_by(group as usize) {
            let end = bids.min(first + group);
            self.add_group(random, &mut workload, end - first, first * nodes / bids..end * nodes / bids);
        }
        workload
    }

    fn time(self, random: &mut StdRng, from: i64, to: i64) -> i64 {
        random.random_range(from / self.step..=to / self.step) * self.step
    }

    /// One price throughout, or another from some hour on.
    fn stretches(self, random: &mut StdRng) -> Vec<Stretch> {
        let end = self.hours * HOUR;
        let cut = if random.random_bool(0.3) { self.time(random, 0, end) } else { 0 };
        let stretch = |(start, end)| Stretch {
            start,
            end,
            clear_until: i64::MAX,
            least_price: random.random_range(CREDIT..3 * CREDIT),
            offer: 0,
        };
        [(0, cut), (cut, end)].into_iter().filter(|(start, end)| start < end).map(stretch).collect()
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "sizes are rounded on purpose")]
    fn add_group(self, random: &mut StdRng, workload: &mut Workload, bids: u32, nodes: std::ops::Range<u32>) {
        let Workload { round, prices, groups } = workload;
        groups.resize(nodes.end as usize, round.bids.len());
        let kinds: Vec<_> = (0..KINDS_OF_NODE).map(|_| self.stretches(random)).collect();
        let own = |node| {
            if self.all_differ { self.stretches(random) } else { kinds[(node % KINDS_OF_NODE) as usize].clone() }
        };
        round.nodes.extend(nodes.clone().map(own));
        // Filters that take all nodes, and ones that take some kinds of them.
        let filters = round.sets.len()..round.sets.len() + 10;
        for filter in 0..filters.len() {
            let kinds = if filter < 4 { u32::MAX } else { random.random_range(1..1 << KINDS_OF_NODE) };
            round.sets.push(nodes.clone().filter(|node| kinds >> (node % KINDS_OF_NODE) & 1 == 1).collect());
        }
        let node_hours = self.demand * nodes.len() as f64 * self.hours as f64 / f64::from(bids);
        let mean_count = (node_hours * 2.0 / (1 + self.longest_hours) as f64).max(1.0);
        for _ in 0..bids {
            // Geometric: many small bids and a few large ones.
            let count = 1 + (random.random::<f64>().ln() / (1.0 - 1.0 / mean_count).ln()) as u32;
            let duration = self.time(random, HOUR, self.longest_hours * HOUR);
            let spare = self.hours * HOUR - duration;
            let slack = if random.random_bool(self.flexible) { self.time(random, 0, spare.min(12 * HOUR)) } else { 0 };
            let start = self.time(random, 0, spare - slack);
            let mut set = random.random_range(filters.clone());
            if self.all_differ {
                set = round.sets.len();
                round.sets.push(nodes.clone().filter(|_| random.random_bool(0.5)).collect());
            }
            let count = if self.singles { 1 } else { count };
            let end = start + duration + slack;
            round.bids.push(Bid { count, nodes: set, offers: 0, start, end, duration, turnaround: 0 });
            prices.push(random.random_range(2 * CREDIT..10 * CREDIT));
        }
    }
}

impl Workload {
    /// The winners' values less the least prices of what they won, in credits.
    pub(super) fn welfare(&self, verdicts: &[Verdict]) -> f64 {
        let mut total = 0;
        for ((bid, price), verdict) in self.round.bids.iter().zip(&self.prices).zip(verdicts) {
            let Verdict::Won(award) = verdict else { continue };
            for share in &award.shares {
                let stretch = self.round.nodes[share.node as usize].iter().find(|stretch| award.start < stretch.end);
                total += (price - stretch.expect("it was on offer").least_price) * bid.duration / HOUR;
            }
        }
        total as f64 / CREDIT as f64
    }

    /// For the solver, in hours and credits.
    pub(super) fn to_json(&self) -> Value {
        let credits = |amount: i64| amount as f64 / CREDIT as f64;
        let stretch = |it: &Stretch| json!([it.start / HOUR, it.end / HOUR, credits(it.least_price)]);
        let bid = |(bid, price): (&Bid, &i64)| {
            let [start, end, hours] = [bid.start, bid.end, bid.duration].map(|seconds| seconds / HOUR);
            json!({"count": bid.count, "set": bid.nodes, "start": start, "end": end, "hours": hours, "price": credits(*price)})
        };
        json!({
            "nodes": self.round.nodes.iter().map(|node| node.iter().map(stretch).collect()).collect::<Vec<Value>>(),
            "sets": self.round.sets,
            "bids": self.round.bids.iter().zip(&self.prices).map(bid).collect::<Vec<_>>(),
        })
    }
}
