//! What is kept from one observation to the next. With none of it, nothing is given away.

use crate::Seconds;
use rackshare_core::Credits;
use std::collections::{BTreeMap, VecDeque};

/// Long enough to hold a monthly peak.
const RISES_KEPT: Seconds = Seconds::days(35);

#[derive(Clone, Debug, Default)]
pub struct Memory(BTreeMap<String, History>);

impl Memory {
    pub(crate) fn of(&mut self, cluster: &str, now: i64) -> &mut History {
        if !self.0.contains_key(cluster) {
            let history = History { first_seen: now, watched_since: now, last_seen: now, ..History::default() };
            self.0.insert(cluster.into(), history);
        }
        self.0.get_mut(cluster).expect("it was put in above")
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub first_seen: i64,
    /// With no gap since then.
    pub watched_since: i64,
    pub last_seen: i64,
    pub demand_sum: u64,
    pub samples: u64,
    pub rises: [Rise; 2],
    /// Of the demand negated.
    pub recent_low: Peak,
    pub for_giving_back: Peak,
    pub for_lending: Peak,
    pub pricing: Pricing,
    pub booked_at: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Pricing {
    pub looked_at: i64,
    pub lent: u32,
    /// Since it last looked.
    pub has_sold: bool,
    /// The price before a rise at which nothing has been sold yet.
    pub fallback: Option<Credits>,
    pub rests_until: i64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Rise {
    /// Of the demand negated.
    low: Peak,
    largest: Peak,
}

impl Rise {
    /// That the demand has made within so many seconds.
    pub(crate) fn largest(&mut self, now: i64, demand: i64, within: i64) -> i64 {
        let rise = demand + self.low.with(now, -demand, within);
        self.largest.with(now, rise, RISES_KEPT.get())
    }
}

/// The largest value of a sliding window of time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peak(VecDeque<(i64, i64)>);

impl Peak {
    pub(crate) fn with(&mut self, now: i64, value: i64, window: i64) -> i64 {
        while self.0.pop_back_if(|(_, earlier)| *earlier <= value).is_some() {}
        self.0.push_back((now, value));
        while self.0.pop_front_if(|(at, _)| *at < now - window).is_some() {}
        self.0[0].1
    }
}
