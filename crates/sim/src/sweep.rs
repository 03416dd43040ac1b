//! A scenario run again for each move time, against each reserve, priority, slowdown and load.

use crate::results::PolicyResult;
use crate::run::run;
use crate::scenario::check_conditions;
use crate::work::Work;
use crate::{Policy, Scenario};
use anyhow::ensure;
use indicatif::ProgressBar;
use rackshare_strategy::{Kind, Reserve, Seconds};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const MOST_VALUES: usize = 32;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Sweep {
    /// The default is the market, unless the scenario has only watermarks.
    policy: Option<Policy>,
    move_time: Vec<Seconds>,
    reserve: Vec<Reserve>,
    priority: bool,
    slowdown: Vec<u32>,
    load: Vec<f64>,
}

impl Default for Sweep {
    fn default() -> Self {
        let shares = [5, 10, 15, 20, 25].map(Reserve::Share);
        Self {
            policy: None,
            move_time: [0, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048].map(Seconds::minutes).into(),
            reserve: shares.into_iter().chain([Reserve::Average, Reserve::Surge]).collect(),
            priority: true,
            slowdown: vec![0, 25, 50, 75, 100],
            load: vec![1.0, 2.0, 3.0, 4.0],
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Cell {
    pub utilisation: f64,
    pub mean_wait_s: f64,
    pub refused_share: f64,
    pub moves: u64,
}

impl From<PolicyResult> for Cell {
    fn from(PolicyResult { utilisation, mean_wait_s, refused_share, moves, .. }: PolicyResult) -> Self {
        Self { utilisation, mean_wait_s, refused_share, moves }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Line {
    pub value: String,
    #[serde(rename = "static")]
    pub alone: Cell,
    /// One for each move time.
    pub cells: Vec<Cell>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Grid {
    pub setting: &'static str,
    pub policy: Policy,
    pub move_time_s: Vec<u32>,
    pub rows: Vec<Line>,
}

/// The rows of a grid: each one's label and scenario.
type Variants = Vec<(String, Scenario)>;

fn variants<T: Copy>(base: &Scenario, values: &[T], set: impl Fn(&mut Scenario, T) -> String) -> Variants {
    let variant = |value: &T| {
        let mut scenario = base.clone();
        (set(&mut scenario, *value), scenario)
    };
    values.iter().map(variant).collect()
}

impl Sweep {
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let lengths = [self.move_time.len(), self.reserve.len(), self.slowdown.len(), self.load.len()];
        ensure!(lengths.iter().all(|length| *length <= MOST_VALUES), "a list has at most {MOST_VALUES} values");
        ensure!(!self.move_time.is_empty(), "move_time needs at least one value");
        ensure!(self.policy != Some(Policy::Static), "policy is watermark or market, since static moves nothing");
        let longest = self.move_time.iter().max().copied().unwrap_or_default();
        let slowest = self.slowdown.iter().max().copied().unwrap_or_default();
        self.load.iter().chain(&[1.0]).try_for_each(|load| check_conditions(longest, slowest, *load))
    }

    fn plan(&self, base: &Scenario) -> Vec<(&'static str, Policy, Variants)> {
        let shared = base.policies.last().copied().filter(|last| *last != Policy::Static);
        let policy = self.policy.or(shared).unwrap_or(Policy::Market);
        let of_kind =
            |kind| Vec::from_iter((0..base.clusters.len()).filter(|index| base.clusters[*index].kind == kind));
        let (batches, clouds) = (of_kind(Kind::Batch), of_kind(Kind::OnDemand));
        let reserves = variants(base, if clouds.is_empty() { &[] } else { &self.reserve }, |scenario, reserve| {
            clouds.iter().for_each(|cloud| scenario.clusters[*cloud].strategy.reserve = Some(reserve));
            reserve.to_string()
        });
        let rivals = if self.priority && batches.len() > 1 { &batches[..] } else { &[] };
        let priorities = variants(base, rivals, |scenario, first| {
            scenario.clusters[first].strategy.priority = i32::MAX;
            format!("{} first", scenario.clusters[first].name)
        });
        let slowdowns = variants(base, &self.slowdown, |scenario, percent| {
            scenario.slowdown = percent;
            format!("{percent}%")
        });
        let loads = variants(base, &self.load, |scenario, load| {
            scenario.load = load;
            format!("×{load}")
        });
        // Traders heed no priority.
        let mut grids = vec![
            ("reserve", policy, reserves),
            ("priority", Policy::Watermark, priorities),
            ("slowdown", policy, slowdowns),
            ("load", policy, loads),
        ];
        grids.retain(|(_, _, rows)| !rows.is_empty());
        if grids.is_empty() {
            grids.push(("move time", policy, vec![("as given".into(), base.clone())]));
        }
        grids
    }

    pub(crate) fn run(&self, base: &Scenario, works: &[Work], progress: &ProgressBar) -> anyhow::Result<Vec<Grid>> {
        let plan = self.plan(base);
        let lines: usize = plan.iter().map(|(_, _, rows)| rows.len()).sum();
        progress.inc_length((lines * (self.move_time.len() + 1)) as u64);
        let cell =
            |scenario: &Scenario, policy| run(scenario, works, policy).map(Cell::from).inspect(|_| progress.inc(1));
        let grid = |(setting, policy, rows): (&'static str, Policy, Variants)| {
            let line = |(value, scenario): (String, Scenario)| {
                let at = |&move_time: &Seconds| cell(&Scenario { move_time, ..scenario.clone() }, policy);
                let cells = self.move_time.par_iter().with_max_len(1).map(at).collect::<anyhow::Result<_>>()?;
                Ok(Line { value, alone: cell(&scenario, Policy::Static)?, cells })
            };
            let rows = rows.into_par_iter().map(line).collect::<anyhow::Result<_>>()?;
            Ok(Grid { setting, policy, move_time_s: self.move_time.iter().map(|time| time.0).collect(), rows })
        };
        plan.into_par_iter().map(grid).collect()
    }
}
