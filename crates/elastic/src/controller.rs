//! The rounds: look, keep up, decide, act.

use crate::Config;
use crate::choice::Chooser;
use crate::cluster::Cluster;
use crate::config::read;
use crate::hands::Hands;
use crate::program::TOKEN;
use anyhow::{Context, Result};
use futures_util::future::join_all;
use jiff::Timestamp;
use rackshare_api::{Client, Secret};
use rackshare_strategy::{Goal, Memory, Observation, Seconds, decide};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::MissedTickBehavior;

pub struct Controller {
    clusters: Vec<Cluster>,
    interval: Seconds,
    move_time: Seconds,
    goal: Goal,
    memory: Memory,
}

impl Controller {
    /// `connect` is given a cluster's own token, if it has one.
    pub fn new(config: Config, dry_run: bool, connect: impl Fn(Option<Secret>) -> Result<Client>) -> Result<Self> {
        let Config { interval, move_time, goal, clusters } = config;
        let clusters = clusters.into_iter().map(|settings| {
            let name = settings.name.clone();
            let open = || {
                let token =
                    settings.token_file.as_deref().map(read).transpose()?.map(|text| Secret(text.trim().into()));
                anyhow::ensure!(token.as_ref().is_none_or(|token| !token.0.is_empty()), "its token_file is empty");
                let (client, connector) = (connect(token.clone())?, settings.connector.clone().open()?);
                let token = token.or(std::env::var(TOKEN).ok().filter(|text| !text.is_empty()).map(Secret));
                let hands = Hands { settings, client, connector, token };
                hands.user_data()?;
                Ok(Cluster::new(hands, move_time, dry_run))
            };
            open().with_context(|| format!("in the cluster {name:?}"))
        });
        Ok(Self { clusters: clusters.collect::<Result<_>>()?, interval, move_time, goal, memory: Memory::default() })
    }

    /// It never returns, and can be dropped at any moment.
    pub async fn run(mut self) {
        let interval = Duration::from_secs(self.interval.0.into());
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            self.clusters.iter_mut().for_each(|cluster| cluster.journal.turn());
            self.round().await;
            // An empty node need not wait for the next round, only for work that was placed just before its mark.
            let emptied = self.clusters.iter_mut().filter(|cluster| cluster.has_emptied);
            join_all(emptied.map(async |cluster| {
                tokio::time::sleep(interval / 4).await;
                cluster.keep_up().await;
            }))
            .await;
        }
    }

    /// Each cluster sees all that is left of its project's budget, so together they could pass it.
    fn count_spenders(&mut self) {
        for index in 0..self.clusters.len() {
            let own = self.clusters[index].project();
            let may_share = |other: &&Cluster| own.zip(other.project()).is_none_or(|(own, other)| own == other);
            self.clusters[index].spenders = crate::count(self.clusters.iter().filter(may_share).count());
        }
    }

    async fn round(&mut self) {
        let Self { interval, move_time, goal, .. } = *self;
        self.count_spenders();
        join_all(self.clusters.iter_mut().map(Cluster::keep_up)).await;
        let mut known: Vec<_> = self.clusters.iter_mut().filter(|cluster| cluster.census().is_some()).collect();
        let censuses: Vec<_> = known.iter().filter_map(|cluster| cluster.census()).collect();
        let clusters = censuses.iter().map(|census| census.observed()).collect();
        let seen = Observation { now: Timestamp::now().as_second(), interval, move_time, goal, clusters };
        let decisions = decide(&seen, &mut self.memory);

        // In the order of the decisions, which is that of the clusters' claims.
        let (mut spoken_for, mut plans) = (BTreeSet::new(), vec![None; known.len()]);
        for index in decisions.iter().map(|decision| decision.cluster).chain(0..known.len()) {
            plans[index].get_or_insert_with(|| {
                let mut chooser = Chooser::new(&censuses[index], &mut spoken_for);
                decisions.iter().filter(|it| it.cluster == index).for_each(|it| chooser.follow(&it.action));
                chooser.finish()
            });
        }
        decisions.iter().for_each(|decision| known[decision.cluster].journal.note(format!("decided to {decision}")));
        let acts = known.into_iter().zip(plans.into_iter().flatten()).map(async |(cluster, (steps, price))| {
            cluster.price = price;
            cluster.take(steps).await;
        });
        join_all(acts).await;
    }
}
