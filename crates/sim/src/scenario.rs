//! The file that says what to simulate.

use crate::sweep::Sweep;
use crate::synthetic::Synthetic;
use crate::trace::Unit;
use crate::workload::Scheduler;
use crate::{DAY, LONGEST, rounded};
use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;
use rackshare_core::Credits;
use rackshare_core::model::MarketRule;
use rackshare_strategy::{Goal, Kind, Rule, Seconds, Strategy};
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_BYTES: u64 = 1 << 20;
const MOST_CLUSTERS: usize = 100;
const MOST_NODES: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Each cluster keeps its own nodes.
    Static,
    /// One controller moves nodes between all of them, for nothing.
    Watermark,
    /// Each has a trader.
    Market,
}

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::Watermark => "watermark",
            Self::Market => "market",
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub(crate) title: Option<String>,
    pub(crate) policies: Vec<Policy>,
    pub(crate) days: Option<f64>,
    /// It matters only to needs, and to the periods of budgets.
    pub(crate) start: Timestamp,
    pub(crate) seed: u64,
    pub(crate) move_time: Seconds,
    pub(crate) interval: Seconds,
    pub(crate) market: MarketRule,
    pub(crate) goal: Goal,
    pub(crate) slowdown: u32,
    pub(crate) load: f64,
    pub(crate) sweep: Option<Sweep>,
    #[serde(rename = "cluster")]
    pub(crate) clusters: Vec<Cluster>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            title: None,
            policies: vec![Policy::Static, Policy::Watermark, Policy::Market],
            days: None,
            start: Timestamp::constant(1_803_859_200, 0),
            seed: 1,
            move_time: Seconds::minutes(5),
            interval: Seconds::minutes(1),
            market: MarketRule::Posted,
            goal: Goal::default(),
            slowdown: 0,
            load: 1.0,
            sweep: None,
            clusters: Vec::new(),
        }
    }
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cluster {
    pub name: String,
    pub kind: Kind,
    pub nodes: u32,
    #[serde(default = "one")]
    pub cores_per_node: u32,
    #[serde(default)]
    pub scheduler: Scheduler,
    /// Jobs share no node.
    #[serde(default)]
    pub exclusive: bool,
    /// It really had no work after its last job, so it can go on lending.
    #[serde(default)]
    pub idle_after_trace: bool,
    pub trace: Option<PathBuf>,
    pub synthetic: Option<Synthetic>,
    /// So much of the trace's beginning is left out.
    #[serde(default)]
    pub skip: Seconds,
    pub column: Option<String>,
    pub unit: Option<Unit>,
    /// The percentage of the cluster that the highest demand fills.
    pub peak: Option<u32>,
    pub step: Option<Seconds>,
    pub decimal: Option<char>,
    #[serde(default)]
    pub strategy: Strategy,
}

impl Cluster {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(self.nodes > 0, "it needs at least one node");
        ensure!((1..=10_000).contains(&self.cores_per_node), "cores_per_node is from 1 to 10000");
        ensure!(self.trace.is_some() != self.synthetic.is_some(), "give it either a trace or a synthetic load");
        ensure!(self.peak.is_none_or(|peak| (1..=1000).contains(&peak)), "peak is a percentage, from 1 to 1000");
        ensure!(self.step.is_none_or(|step| step.0 > 0), "step is longer than 0");
        ensure!(self.decimal.is_none_or(|mark| ".,".contains(mark)), "decimal is \".\" or \",\"");
        ensure!(
            self.strategy.max_nodes.is_none_or(|most| most >= self.nodes),
            "max_nodes is under its nodes; raise it"
        );
        ensure!(self.strategy.term <= Seconds::days(180), "term is at most 180d");
        self.synthetic.iter().try_for_each(Synthetic::check)?;
        self.strategy.check().map_err(|fault| anyhow!(fault))
    }

    /// The policy sets the rule. In the market, prices that were left out are such that there is trade.
    pub(crate) fn strategy_under(&self, policy: Policy) -> Strategy {
        let given = self.strategy.clone();
        if policy != Policy::Market {
            return Strategy { rule: Rule::Watermark, price: Credits::ZERO, budget: None, ..given };
        }
        let price = if given.price == Credits::ZERO { Credits::whole(1) } else { given.price };
        let max_price = given.max_price.or((self.kind == Kind::Batch).then_some(Credits::whole(2)));
        Strategy { rule: Rule::Trader, price, max_price, ..given }
    }
}

pub(crate) fn check_conditions(move_time: Seconds, slowdown: u32, load: f64) -> anyhow::Result<()> {
    ensure!(move_time <= Seconds::days(30), "move_time is at most 30d");
    ensure!(slowdown <= 1000, "slowdown is a percentage, from 0 to 1000");
    ensure!((0.01..=100.0).contains(&load), "load is a factor, from 0.01 to 100");
    Ok(())
}

impl Scenario {
    pub const EXAMPLE: &str = include_str!("example.toml");

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over 1 MiB; a scenario is a TOML file that names traces");
            Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, path.parent().unwrap_or(path))
        };
        read().with_context(|| format!("cannot use the scenario {}", path.display()))
    }

    /// Its traces are found from `folder`.
    pub fn parse(text: &str, folder: &Path) -> anyhow::Result<Self> {
        let mut scenario: Self = toml::from_str(text)?;
        scenario.clusters.iter_mut().flat_map(|it| &mut it.trace).for_each(|path| *path = folder.join(&path));
        scenario.policies.sort();
        scenario.policies.dedup();
        scenario.check()?;
        Ok(scenario)
    }

    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.policies.is_empty(), "policies is empty; name some of static, watermark and market");
        ensure!((1..=MOST_CLUSTERS).contains(&self.clusters.len()), "it needs 1 to {MOST_CLUSTERS} [[cluster]] tables");
        let nodes: u64 = self.clusters.iter().map(|cluster| u64::from(cluster.nodes)).sum();
        ensure!(nodes <= MOST_NODES, "it has {nodes} nodes, and the limit is {MOST_NODES}");
        ensure!(self.end().is_none_or(|end| (1..=LONGEST).contains(&end)), "days is above 0, and at most ten years");
        ensure!((Seconds(1)..=Seconds::days(1)).contains(&self.interval), "interval is from 1s to 1d");
        ensure!((0..1 << 36).contains(&self.start.as_second()), "start is between the years 1970 and 4000");
        check_conditions(self.move_time, self.slowdown, self.load)?;
        self.sweep.iter().try_for_each(Sweep::check).context("in [sweep]")?;
        for (index, cluster) in self.clusters.iter().enumerate() {
            let name = &cluster.name;
            ensure!(!name.is_empty() && !name.contains(char::is_control), "a cluster's name is one line of text");
            ensure!(self.clusters[..index].iter().all(|other| other.name != *name), "two clusters are named {name:?}");
            ensure!(cluster.synthetic.is_none() || self.days.is_some(), "{name:?} has a synthetic load, so set days");
            cluster.check().with_context(|| format!("in the cluster {name:?}"))?;
        }
        Ok(())
    }

    /// In seconds from the start.
    pub(crate) fn end(&self) -> Option<i64> {
        self.days.map(|days| rounded(days * DAY as f64))
    }

    pub(crate) fn nodes(&self) -> u32 {
        self.clusters.iter().map(|cluster| cluster.nodes).sum()
    }
}
