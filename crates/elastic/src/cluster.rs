//! One cluster's part of a round.

use crate::census::{Census, Standing};
use crate::connector::Survey;
use crate::hands::Hands;
use crate::holdings::Holdings;
use crate::journal::Journal;
use crate::step::{Deed, Step};
use futures_util::StreamExt;
use jiff::Timestamp;
use rackshare_api::{ClientError, Credits};
use rackshare_strategy::Seconds;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::task::JoinHandle;

const STEPS_AT_ONCE: usize = 16;

pub(crate) struct Cluster {
    hands: Arc<Hands>,
    dry_run: bool,
    move_time: Seconds,
    pub journal: Journal,
    /// The last that could be read.
    holdings: Option<Holdings>,
    /// Empty while the demand is unknown.
    survey: Survey,
    /// Whether both are this round's.
    is_known: bool,
    /// Whether this round has drained a node that was empty.
    pub has_emptied: bool,
    pub price: Option<Credits>,
    /// How many clusters spend its project's credits in the same round.
    pub spenders: u32,
    shunned: BTreeMap<String, i64>,
    missing: BTreeMap<String, i64>,
    enlisting: BTreeMap<String, JoinHandle<anyhow::Result<()>>>,
}

impl Cluster {
    pub(crate) fn new(hands: Hands, move_time: Seconds, dry_run: bool) -> Self {
        let (journal, hands) = (Journal::new(&hands.settings.name, dry_run), Arc::new(hands));
        let (holdings, survey, price, shunned, missing, enlisting) = Default::default();
        Self {
            hands,
            dry_run,
            move_time,
            journal,
            holdings,
            survey,
            is_known: false,
            has_emptied: false,
            spenders: 1,
            price,
            shunned,
            missing,
            enlisting,
        }
    }

    /// None until the site has answered.
    pub(crate) fn project(&self) -> Option<&str> {
        self.holdings.as_ref().map(|holdings| &*holdings.project)
    }

    fn last_census(&self) -> Option<Census<'_>> {
        let Self { hands, survey, shunned, missing, move_time, price, .. } = self;
        let (settings, holdings, now) = (&hands.settings, self.holdings.as_ref()?, Timestamp::now().as_second());
        Some(Census { settings, holdings, survey, now, move_time: *move_time, price: *price, shunned, missing })
    }

    /// None unless a decision can be made on it.
    pub(crate) fn census(&self) -> Option<Census<'_>> {
        self.last_census().filter(|_| self.is_known)
    }

    /// Says whether the site answered, and whether the cluster did.
    async fn look(&mut self) -> (bool, bool) {
        let (hands, now) = (self.hands.clone(), Timestamp::now().as_second());
        self.shunned.retain(|_, until| now < *until);
        let (holdings, survey) = tokio::join!(Holdings::read(&hands.client, &hands.settings), hands.connector.survey());
        let holdings = holdings.map(|mut holdings| {
            if hands.settings.strategy.budget.is_some() {
                holdings.budget_left = holdings.budget_left.share(1, self.spenders.into());
            }
            holdings
        });
        let holdings = holdings.inspect_err(|error| self.journal.warn(format!("cannot read the site: {error:#}"))).ok();
        let survey = survey.inspect_err(|error| self.journal.warn(format!("its demand is unknown: {error:#}"))).ok();
        let answered = (holdings.is_some(), survey.is_some());
        (self.holdings, self.survey) = (holdings.or(self.holdings.take()), survey.unwrap_or_default());
        // After a restart, its offers say what price it had come to.
        let offered = self.holdings.iter().flat_map(|it| &it.seats).find_map(|seat| seat.price);
        self.price = self.price.or(offered).filter(|_| hands.settings.strategy.lend);
        answered
    }

    /// Notes which of its nodes the cluster has lost, and which others it cannot take.
    fn take_stock(&mut self) {
        let Some(census) = self.census() else { return };
        let lost = census.held().filter(|held| held.standing == Standing::Out && held.member.is_none());
        let since = |node: &String| (node.clone(), self.missing.get(node).copied().unwrap_or(census.now));
        let missing = lost.map(|held| since(&held.seat.node)).collect();
        let on_offer = census.holdings.lanes.iter().filter_map(|lane| lane.lot(&census.shortest_stay(), true));
        let clashes = on_offer.filter_map(|lot| {
            let (member, node) = (census.namesake(&lot.node)?, &lot.node);
            let bids = lot.auction.as_ref().map(|market| format!(", or bid in {market}")).unwrap_or_default();
            Some(format!("will not borrow {node}{bids}: it would be mistaken for the member {member}"))
        });
        Vec::from_iter(clashes).into_iter().for_each(|line| self.journal.note(line));
        self.missing = missing;
    }

    /// Reads the site and the cluster, and does what needs no decision.
    pub(crate) async fn keep_up(&mut self) {
        self.has_emptied = false;
        self.collect_enlistments().await;
        let (has_site, has_cluster) = self.look().await;
        self.is_known = has_site && has_cluster;
        self.take_stock();
        let Some(census) = self.last_census() else { return };
        let (mut steps, reservations) = (if has_cluster { census.upkeep() } else { Vec::new() }, census.reservations());
        let mut budget = census.holdings.budget_left;
        if has_site {
            steps.extend(census.renewals(!has_cluster, &mut budget));
        } else {
            // Leases run out while the site is down, and it takes those nodes as soon as it is back.
            steps.retain(|step| matches!(step.deed, Deed::Drain));
        }
        // This round's decisions get only what the renewals leave.
        self.holdings.iter_mut().for_each(|holdings| holdings.budget_left = budget);
        if has_cluster && !self.dry_run {
            // First, since a node that is reserved cannot be removed.
            if let Err(error) = self.hands.connector.reserve(&self.hands.settings.name, &reservations).await {
                self.journal.warn(format!("cannot reserve the nodes that are to go: {error:#}"));
            }
        }
        self.take(steps).await;
    }

    async fn collect_enlistments(&mut self) {
        for (node, task) in Vec::from_iter(self.enlisting.extract_if(.., |_, task| task.is_finished())) {
            if let Ok(Err(error)) = task.await {
                self.journal.warn(format!("on_boot failed for {node}: {error:#}"));
            }
        }
    }

    /// A step that fails is taken again in the next round, if its reason still holds.
    pub(crate) async fn take(&mut self, mut steps: Vec<Step>) {
        steps.iter().for_each(|step| self.journal.note(step));
        if self.dry_run {
            return;
        }
        // These can take a minute, which a recall may not have.
        for step in steps.extract_if(.., |step| matches!(step.deed, Deed::Enlist)) {
            let (hands, node) = (self.hands.clone(), step.node.clone());
            let task = async move { hands.carry_out(&step, &Survey::default()).await };
            self.enlisting.entry(node).or_insert_with(|| tokio::spawn(task));
        }
        let tries = steps.iter().map(async |step| (step, self.hands.carry_out(step, &self.survey).await));
        let outcomes: Vec<_> = futures_util::stream::iter(tries).buffer_unordered(STEPS_AT_ONCE).collect().await;
        for (step, outcome) in outcomes {
            let is_refused =
                matches!(outcome.as_ref().map_err(|it| it.downcast_ref()), Err(Some(ClientError::Refused(_))));
            if matches!(step.deed, Deed::GiveUp { .. }) || (is_refused && matches!(step.deed, Deed::Buy(_))) {
                self.shunned.insert(step.node.clone(), Timestamp::now().as_second() + self.move_time.get());
            }
            let is_empty = self.survey.find(&step.node).is_some_and(|(_, member)| member.work == 0);
            self.has_emptied |= matches!(step.deed, Deed::Drain) && is_empty && outcome.is_ok();
            if let Err(error) = outcome {
                self.journal.warn(format!("failed to {step}: {error:#}"));
            }
        }
    }
}
