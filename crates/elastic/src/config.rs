//! The configuration file.

use crate::connector;
use crate::program::Program;
use anyhow::{Context, Result, ensure};
use rackshare_api::DiskConsent;
use rackshare_api::request::NetworkLink;
use rackshare_strategy::{Goal, Kind, Seconds, Strategy};
use serde::Deserialize;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const LONGEST_NAME: usize = 24;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "seconds::<10>")]
    pub(crate) interval: Seconds,
    #[serde(default = "seconds::<300>")]
    pub(crate) move_time: Seconds,
    #[serde(default)]
    pub(crate) goal: Goal,
    #[serde(rename = "cluster")]
    pub(crate) clusters: Vec<Settings>,
}

/// One cluster's.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub name: String,
    pub kind: Kind,
    pub token_file: Option<PathBuf>,
    pub connector: connector::Settings,
    #[serde(default)]
    pub strategy: Strategy,
    pub filter: Option<String>,
    /// Its own nodes were adopted, and run their own systems with no lease.
    #[serde(default)]
    pub at_home: bool,

    pub market: Option<String>,
    #[serde(default)]
    pub to: Vec<String>,
    pub disks: Option<DiskConsent>,

    pub image: Option<String>,
    pub user_data_file: Option<PathBuf>,
    #[serde(default)]
    pub ssh_keys: Vec<String>,
    #[serde(default)]
    pub networks: Vec<NetworkLink>,
    pub on_boot: Option<Program>,

    #[serde(default = "seconds::<1200>")]
    pub join_timeout: Seconds,
    #[serde(default = "seconds::<600>")]
    pub drain_ahead: Seconds,
    #[serde(default = "seconds::<30>")]
    pub preempt_ahead: Seconds,
    #[serde(default = "seconds::<{ 14 * 86_400 }>")]
    pub own_term: Seconds,
}

fn seconds<const COUNT: u32>() -> Seconds {
    Seconds(COUNT)
}

pub(crate) fn read(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

impl Settings {
    fn check(&self, interval: Seconds) -> Result<()> {
        self.strategy.check().map_err(anyhow::Error::msg)?;
        for name in self.strategy.needs.iter().map(|need| &need.name).chain([&self.name]) {
            let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            let fits = (1..=LONGEST_NAME).contains(&name.len());
            ensure!(is_plain && fits, "{name:?} cannot be a name; use 1 to {LONGEST_NAME} letters, digits, - and _");
        }
        ensure!(self.image.is_some() || self.at_home, "give the `image` that its nodes boot");
        ensure!(
            self.market.is_some() || !self.strategy.lend,
            "give the `market` to lend in, or set strategy.lend = false"
        );
        ensure!(
            self.preempt_ahead >= interval,
            "`preempt_ahead` must be at least the `interval`, or a round may miss it"
        );
        ensure!(self.drain_ahead > self.preempt_ahead, "`drain_ahead` must be longer than `preempt_ahead`");
        ensure!(
            self.strategy.term.min(self.own_term).get() > 2 * self.drain_ahead.get(),
            "`term` and `own_term` must be more than twice `drain_ahead`, or nodes are drained before their leases are renewed"
        );
        Ok(())
    }
}

impl Config {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&read(file)?).with_context(|| format!("cannot use {}", file.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let config: Self = toml::from_str(text)?;
        ensure!(config.interval.0 > 0, "`interval` is at least 1s");
        ensure!(!config.clusters.is_empty(), "it has no [[cluster]]");
        let mut names = BTreeSet::new();
        for cluster in &config.clusters {
            ensure!(names.insert(&cluster.name), "two clusters are named {:?}; rename one", cluster.name);
            cluster.check(config.interval).with_context(|| format!("in the cluster {:?}", cluster.name))?;
        }
        Ok(config)
    }
}
