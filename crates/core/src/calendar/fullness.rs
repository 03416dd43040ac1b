//! How full each hour of a market is, and the dynamic price that follows from it.

use super::Span;
use crate::model::{Market, Rate, Tariff};
use crate::{Credits, MarketId, State};

const HOUR: i64 = 3600;

/// Node-seconds in each hour of a span. Adding a stretch takes the same time however long it is.
struct Hours {
    start: i64,
    partial: Vec<i64>,
    /// How the number of nodes that count for a whole hour changes.
    steps: Vec<i64>,
}

impl Hours {
    fn new(hours: Span) -> Self {
        let count = usize::try_from(hours.length() / HOUR).unwrap_or_default() + 1;
        Self { start: hours.start, partial: vec![0; count], steps: vec![0; count] }
    }

    fn add(&mut self, stretch: Span, nodes: i64) {
        for (at, change) in [(stretch.start - self.start, nodes), (stretch.end - self.start, -nodes)] {
            let hour = usize::try_from(at / HOUR).unwrap_or_default();
            self.steps[hour] += change;
            self.partial[hour] -= change * (at % HOUR);
        }
    }

    fn totals(self) -> impl Iterator<Item = i64> {
        self.steps.into_iter().zip(self.partial).scan(0, |nodes, (step, partial)| {
            *nodes += step;
            Some(*nodes * HOUR + partial)
        })
    }
}

/// For each hour of the clock in some time: the percentage of the offered node-time that is booked, by anybody.
pub(crate) struct Fullness(Vec<(Span, i64)>);

impl Fullness {
    pub(crate) fn of(state: &State, market: MarketId, time: Span) -> Self {
        let hours =
            Span { start: time.start - time.start.rem_euclid(HOUR), end: time.end + (-time.end).rem_euclid(HOUR) };
        let (mut offered, mut booked) = (Hours::new(hours), Hours::new(hours));
        for offer in state.offers_in(market).filter(|offer| offer.open) {
            let mut nodes = 0;
            for &node in offer.nodes.iter().filter(|node| offer.back_from(**node) <= time.start) {
                nodes += 1;
                let claims = state.index.lanes.get(node.0).map_or(&[][..], |lane| &lane.claims);
                let claims = &claims[claims.partition_point(|claim| claim.span.end <= hours.start)..];
                for taken in claims.iter().map_while(|claim| claim.span.shared_with(hours)) {
                    offer.schedule.within(taken).for_each(|stretch| booked.add(stretch, 1));
                }
            }
            offer.schedule.within(hours).for_each(|stretch| offered.add(stretch, nodes));
        }
        let parts = (0..)
            .map_while(|n| Span { start: hours.start + n * HOUR, end: hours.start + (n + 1) * HOUR }.shared_with(time));
        Self(
            parts
                .zip(booked.totals().zip(offered.totals()).map(|(booked, offered)| 100 * booked / offered.max(1)))
                .collect(),
        )
    }

    /// It rises evenly from the lower bound to the upper, which by default is twice as high.
    pub(crate) fn tariff(&self, market: &Market, least: Credits) -> Tariff {
        let low = least.max(market.min_price.unwrap_or_default());
        let high = market.max_price.unwrap_or(low + low).max(low);
        Tariff::of(self.0.iter().map(|&(time, percent)| Rate {
            time,
            price: low + (high - low).share(percent, 100),
            cap: None,
            least_price: None,
        }))
    }
}
