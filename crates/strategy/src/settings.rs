//! What a cluster's owner chooses.

use crate::{Seconds, amount, optional_amount};
use jiff::Timestamp;
use rackshare_core::Credits;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Work waits in a queue.
    Batch,
    /// Work is served at once, or turned away.
    OnDemand,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Fixed prices, and priorities between the clusters of one observation.
    #[default]
    Watermark,
    /// It looks after its own project alone: it seeks the best price, and paces its budget.
    Trader,
}

/// Which of two clusters of one priority is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    /// The one with more work waiting.
    #[default]
    Utilisation,
    /// The one with the higher `max_price`, which is what a node is worth to it.
    Revenue,
}

/// What is kept beyond the demand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Reserve {
    /// A percentage of the demand.
    Share(u32),
    /// Whatever brings it up to the average demand.
    Average,
    /// The largest rise seen in the time that it takes to get a node back.
    Surge,
}

impl TryFrom<String> for Reserve {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.as_str(), text.strip_suffix('%').and_then(|number| number.trim().parse().ok())) {
            ("none", _) => Ok(Self::Share(0)),
            ("average", _) => Ok(Self::Average),
            ("surge", _) => Ok(Self::Surge),
            (_, Some(percent @ 0..=1000)) => Ok(Self::Share(percent)),
            _ => Err(format!("{text:?} is not a reserve; write none, average, surge, or a share like 15%")),
        }
    }
}

impl fmt::Display for Reserve {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Share(0) => f.write_str("none"),
            Self::Share(percent) => write!(f, "{percent}%"),
            Self::Average => f.write_str("average"),
            Self::Surge => f.write_str("surge"),
        }
    }
}

/// The cluster must have so many nodes by a deadline. What it does not own of those is booked ahead.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Need {
    pub name: String,
    pub nodes: u32,
    pub by: Timestamp,
    #[serde(rename = "for")]
    pub duration: Seconds,
    /// For this need alone.
    #[serde(default, deserialize_with = "amount")]
    pub budget: Credits,
    #[serde(default)]
    pub recallable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Strategy {
    pub rule: Rule,
    /// The higher is served first.
    pub priority: i32,
    /// It grows when its demand and reserve are more than this percentage of its nodes.
    pub high: u32,
    /// It shrinks when they have stayed under this.
    pub low: u32,
    pub min_nodes: u32,
    pub max_nodes: Option<u32>,
    /// The default is `Surge`, but none for a batch cluster under watermarks.
    pub reserve: Option<Reserve>,
    /// The percentage that is added to the largest surge.
    pub margin: u32,
    /// How long a reserve of `Average` or `Surge` watches before anything is lent.
    pub learn: Seconds,
    /// How long borrowed nodes must have been spare before they go back.
    pub give_back_after: Seconds,
    /// And its own, before they are lent.
    pub lend_after: Seconds,
    pub lend: bool,
    /// The most of its nodes that wait on offer unsold, as a percentage of those that it owns.
    pub shelf: u32,
    /// What it asks. A trader asks at least this.
    #[serde(deserialize_with = "amount")]
    pub price: Credits,
    /// The most that it pays. Without one, a batch cluster borrows what is free, and an on-demand one only for work that
    /// is waiting.
    #[serde(deserialize_with = "optional_amount")]
    pub max_price: Option<Credits>,
    /// The most that it spends in a period.
    #[serde(deserialize_with = "optional_amount")]
    pub budget: Option<Credits>,
    pub budget_period: Seconds,
    /// The recall notice of its offer.
    pub notice: Seconds,
    /// How long it borrows for at a time.
    pub term: Seconds,
    #[serde(rename = "need")]
    pub needs: Vec<Need>,
}

impl Default for Strategy {
    fn default() -> Self {
        Self {
            rule: Rule::Watermark,
            priority: 0,
            high: 100,
            low: 95,
            min_nodes: 0,
            max_nodes: None,
            reserve: None,
            margin: 10,
            learn: Seconds::days(1),
            give_back_after: Seconds::minutes(10),
            lend_after: Seconds::hours(2),
            lend: true,
            shelf: 10,
            price: Credits::ZERO,
            max_price: None,
            budget: None,
            budget_period: Seconds::days(30),
            notice: Seconds::minutes(5),
            term: Seconds::hours(24),
            needs: Vec::new(),
        }
    }
}

impl Strategy {
    /// [`decide`](crate::decide) assumes that this has passed.
    pub fn check(&self) -> Result<(), String> {
        let mut prices = self.max_price.into_iter().chain([self.price]);
        prices.try_for_each(|price| price.checked_price().map(drop)).map_err(|refusal| refusal.message)?;
        let is_named_twice = |need: &Need| self.needs.iter().filter(|other| other.name == need.name).count() > 1;
        let faults = [
            (
                !(1..=100).contains(&self.high) || !(1..=self.high).contains(&self.low),
                "low and high are percentages from 1 to 100, and low is not above high",
            ),
            (self.max_nodes.is_some_and(|most| most < self.min_nodes), "max_nodes is under min_nodes; raise it"),
            (!(1..=100).contains(&self.shelf), "shelf is a percentage from 1 to 100"),
            (self.margin > 1000, "margin is a percentage from 0 to 1000"),
            (self.term.0 == 0 || self.budget_period.0 == 0, "term and budget_period are longer than 0"),
            (
                self.needs.iter().any(|need| need.nodes == 0 || need.duration.0 == 0),
                "a need has at least one node, for longer than 0",
            ),
            (self.needs.iter().any(is_named_twice), "two needs have the same name; rename one"),
        ];
        faults.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, fault)| Err(fault.into()))
    }

    pub fn reserve_for(&self, kind: Kind) -> Reserve {
        let pools_all = kind == Kind::Batch && self.rule == Rule::Watermark;
        self.reserve.unwrap_or(if pools_all { Reserve::Share(0) } else { Reserve::Surge })
    }

    /// The budget's period that a second is in. Periods count from the Unix epoch, so that a restart begins none.
    pub fn period_at(&self, now: i64) -> Range<i64> {
        let start = now - now.rem_euclid(self.budget_period.get());
        start..start + self.budget_period.get()
    }
}
