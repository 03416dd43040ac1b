//! Adding a market's contracts up into a history of prices, which names nobody.

use rackshare_api::view::PricePoint;
use rackshare_core::model::Contract;
use rackshare_core::{Credits, Span};
use std::collections::BTreeMap;

struct Step {
    low: Credits,
    high: Credits,
    node_seconds: i128,
    /// Each of those at its price.
    weighted: i128,
}

pub(crate) struct PriceHistory {
    period: Span,
    step_s: i64,
    steps: BTreeMap<i64, Step>,
}

impl PriceHistory {
    pub(crate) fn new(period: Span, step_s: i64) -> Self {
        Self { period, step_s, steps: BTreeMap::new() }
    }

    pub(crate) fn add(&mut self, contract: &Contract, nodes: usize) {
        // A sublessor's use of its own time is no sale.
        for rate in contract.tariff.rates().iter().filter(|_| nodes > 0 && contract.buyer != contract.seller) {
            let Some(time) = rate.time.shared_with(self.period) else { continue };
            let starts = (time.start.div_euclid(self.step_s)..).map(|step| step * self.step_s);
            for (start, part) in
                starts.map_while(|start| Some((start, time.shared_with(Span { start, end: start + self.step_s })?)))
            {
                let blank = Step { low: rate.price, high: rate.price, node_seconds: 0, weighted: 0 };
                let (step, seconds) =
                    (self.steps.entry(start).or_insert(blank), i128::from(part.length()) * nodes as i128);
                (step.low, step.high) = (step.low.min(rate.price), step.high.max(rate.price));
                step.node_seconds += seconds;
                step.weighted += seconds * i128::from(rate.price.0);
            }
        }
    }

    pub(crate) fn points(self) -> Vec<PricePoint> {
        let point = |(start, step): (i64, Step)| PricePoint {
            start: Span { start, end: start }.starts(),
            low: step.low,
            mean: (step.weighted / step.node_seconds).try_into().map_or(step.high, Credits),
            high: step.high,
            node_hours: step.node_seconds as f64 / 3600.0,
        };
        self.steps.into_iter().map(point).collect()
    }
}
