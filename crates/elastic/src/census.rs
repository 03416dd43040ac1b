//! The site's and the cluster's views put together, and counted for the strategy.

use crate::config::Settings;
use crate::connector::{Mark, Member, Survey};
use crate::holdings::{Boot, Holdings, JOINED, Place, Seat, Tenure};
use crate::lots::Lot;
use crate::{count, names};
use rackshare_api::Credits;
use rackshare_strategy::{Cluster, Nodes, Rung, Seconds};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) struct Census<'a> {
    pub settings: &'a Settings,
    pub holdings: &'a Holdings,
    pub survey: &'a Survey,
    pub now: i64,
    pub move_time: Seconds,
    /// What it asks for its nodes.
    pub price: Option<Credits>,
    /// Nodes that were refused to it or did not join it, and when to try them again.
    pub shunned: &'a BTreeMap<String, i64>,
    /// Nodes that joined and that the cluster no longer knows, and since when.
    pub missing: &'a BTreeMap<String, i64>,
}

/// Where a node that the cluster holds stands in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Arriving,
    /// It has not joined in time.
    Overdue,
    Serving,
    /// It is down, or the cluster no longer knows it.
    Out,
    Leaving,
}

pub(crate) struct Held<'a> {
    pub seat: &'a Seat,
    pub tenure: &'a Tenure,
    /// None if the cluster does not know it.
    pub member: Option<Member>,
    pub standing: Standing,
    /// Why it must go, whatever the demand.
    pub due: Option<&'static str>,
}

impl Held<'_> {
    pub(crate) fn work(&self) -> u32 {
        self.member.map_or(0, |member| member.work)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.member.is_some_and(|member| member.pinned)
    }

    pub(crate) fn mark(&self) -> Option<Mark> {
        self.member?.mark
    }
}

impl Tenure {
    pub(crate) fn has_joined(&self) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.labels.contains_key(JOINED))
    }
}

impl<'a> Census<'a> {
    fn due(&self, tenure: &Tenure) -> Option<&'static str> {
        let soon = self.now + self.settings.drain_ahead.get();
        let reasons = [
            (tenure.is_recalled, "it is recalled"),
            (tenure.window <= soon, "a time is near for which it was offered"),
            (tenure.ends <= soon, "its time is nearly over"),
        ];
        reasons.into_iter().find(|(is_so, _)| *is_so).map(|(_, reason)| reason)
    }

    fn standing(&self, tenure: &Tenure, member: Option<Member>) -> Standing {
        let present = member.filter(|member| member.mark != Some(Mark::Away));
        // What the cluster remembers of an earlier stay does not show that the node is back.
        let is_here = |member: &Member| tenure.has_joined() || tenure.boot == Boot::Done || member.work > 0;
        let began = tenure.lease.as_ref().map_or(self.now, |lease| lease.start.as_second());
        match present.filter(is_here) {
            Some(member) if member.mark.is_some() => Standing::Leaving,
            Some(member) if !member.down => Standing::Serving,
            Some(member) if tenure.has_joined() || member.work > 0 => Standing::Out,
            None if tenure.has_joined() && member.is_none() => Standing::Out,
            _ if self.now - began > self.settings.join_timeout.get() && !tenure.has_joined() => Standing::Overdue,
            _ => Standing::Arriving,
        }
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = Held<'a>> {
        self.holdings.seats.iter().filter_map(|seat| {
            let Place::Held(tenure) = &seat.place else { return None };
            let member = self.survey.find(&seat.node).map(|(_, member)| *member);
            Some(Held { seat, tenure, member, standing: self.standing(tenure, member), due: self.due(tenure) })
        })
    }

    pub(crate) fn staying(&self) -> impl Iterator<Item = Held<'a>> {
        self.held().filter(|held| held.standing == Standing::Serving && held.due.is_none())
    }

    /// The least time from now for which a node is worth getting.
    pub(crate) fn shortest_stay(&self) -> Range<i64> {
        self.now..self.now + 2 * self.move_time.get() + self.settings.drain_ahead.get()
    }

    /// Its own nodes that it could take, and until when.
    pub(crate) fn unsold(&self) -> impl Iterator<Item = (&'a Seat, i64)> {
        self.holdings.seats.iter().filter(|seat| !self.shunned.contains_key(&seat.node)).filter_map(|seat| {
            match seat.place {
                Place::Unsold { until } if until >= self.shortest_stay().end => Some((seat, until)),
                _ => None,
            }
        })
    }

    /// The member that a node would be mistaken for, if it were borrowed.
    pub(crate) fn namesake(&self, node: &str) -> Option<&'a String> {
        let (name, member) = self.survey.find(node)?;
        let is_held = || self.holdings.seats.iter().any(|it| it.node == node && matches!(it.place, Place::Held(_)));
        (member.mark != Some(Mark::Away) && !is_held()).then_some(name)
    }

    /// The cheapest first, and then those that start soonest.
    pub(crate) fn lots(&self, time: &Range<i64>, recallable: bool) -> Vec<Lot> {
        let lanes = self.holdings.lanes.iter().filter(|lane| !self.shunned.contains_key(&lane.node));
        let mut lots: Vec<_> = lanes.filter_map(|lane| lane.lot(time, recallable)).collect();
        let mistakable = lots.extract_if(.., |lot| self.namesake(&lot.node).is_some());
        // A bid cannot choose its node.
        let auctions: BTreeSet<_> = mistakable.filter_map(|lot| lot.auction).collect();
        lots.retain(|lot| lot.auction.as_ref().is_none_or(|market| !auctions.contains(market)));
        lots.sort_by_key(|lot| (lot.price, lot.auction.is_some(), !lot.warm));
        // It would only bid against itself.
        let mut bid_for = if time.start == self.now { 0..self.holdings.bids.len() } else { 0..0 };
        lots.retain(|lot| lot.auction.is_none() || bid_for.next().is_none());
        lots
    }

    /// Idle members that are not the controller's to move.
    fn spare_fixtures(&self) -> u32 {
        let seats = self.holdings.seats.iter().filter(|seat| !matches!(seat.place, Place::Diverted));
        let ours: BTreeSet<_> = seats.filter_map(|seat| self.survey.find(&seat.node)).map(|(name, _)| name).collect();
        count(self.survey.nodes.iter().filter(|(name, it)| !ours.contains(name) && **it == Member::default()).count())
    }

    fn nodes(&self) -> Nodes {
        let held = |test: &dyn Fn(&Held) -> bool| count(self.held().filter(|held| test(held)).count());
        let staying = |test: &dyn Fn(&Held) -> bool| count(self.staying().filter(|held| test(held)).count());
        let seats = |test: fn(&Seat) -> bool| count(self.holdings.seats.iter().filter(|seat| test(seat)).count());
        let is_arriving = |it: &Held| it.standing == Standing::Arriving && it.due.is_none();
        let is_leaving =
            |it: &Held| it.standing == Standing::Leaving || (it.standing == Standing::Serving && it.due.is_some());

        // Work that could be packed closer leaves nodes to spare, unless some waits that has found no room as it is.
        let working = count(self.survey.nodes.values().filter(|member| member.work > 0).count());
        let slack = if self.survey.waiting == 0 { working.saturating_sub(self.survey.used) } else { 0 };
        let displaced = held(&|it| is_leaving(it) && it.work() > 0);
        let emptiable = slack.saturating_sub(displaced);
        let idle_of = |test: &dyn Fn(&Held) -> bool| {
            let movable = staying(&|it| test(it) && it.work() > 0 && !it.is_pinned());
            staying(&|it| test(it) && it.work() == 0) + movable.min(emptiable)
        };
        let (idle, bids) = (idle_of(&|_| true), count(self.holdings.bids.len()));
        Nodes {
            owned: seats(|seat| seat.is_own),
            busy: staying(&|_| true) - idle,
            idle,
            arriving: held(&is_arriving) + bids,
            bid_for: bids,
            leaving: held(&is_leaving),
            borrowed: staying(&|it| !it.seat.is_own) + held(&|it| is_arriving(it) && !it.seat.is_own) + bids,
            borrowed_idle: idle_of(&|it| !it.seat.is_own),
            waiting: self
                .survey
                .waiting
                .saturating_add(displaced.saturating_sub(slack))
                .saturating_sub(self.spare_fixtures()),
            unsold: count(self.unsold().count()),
            lent: seats(|seat| matches!(seat.place, Place::Lent)),
            returning: seats(|seat| matches!(seat.place, Place::Returning)),
        }
    }

    pub(crate) fn observed(&self) -> Cluster<'a> {
        let Settings { name, kind, strategy, .. } = self.settings;
        let lots = self.lots(&self.shortest_stay(), true);
        let rungs =
            lots.chunk_by(|a, b| a.price == b.price).map(|it| Rung { price: it[0].price, nodes: count(it.len()) });
        let mut booked = BTreeMap::new();
        for need in self.holdings.purchases.iter().filter_map(|purchase| names::purpose(name, purchase)?) {
            *booked.entry(need.into()).or_default() += 1;
        }
        Cluster {
            name,
            kind: *kind,
            strategy,
            nodes: self.nodes(),
            offer_price: self.price,
            on_offer: rungs.collect(),
            budget_left: self.holdings.budget_left,
            booked,
        }
    }
}
