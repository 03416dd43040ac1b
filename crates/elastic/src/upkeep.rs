//! What needs no decision: finishing the moves that are under way, renewing leases, and meeting deadlines.

use crate::census::{Census, Held, Standing};
use crate::connector::Mark;
use crate::holdings::{Boot, Place, Seat};
use crate::step::{Deed, Step};
use crate::{NEVER, instant};
use jiff::Timestamp;
use rackshare_api::Credits;
use std::collections::BTreeMap;

impl Census<'_> {
    fn term(&self, held: &Held) -> i64 {
        if held.seat.is_own { self.settings.own_term } else { self.settings.strategy.term }.get()
    }

    /// What it should end at instead. `is_unknown` says that it may have work.
    fn renewal(&self, held: &Held, is_unknown: bool, budget: &mut Credits) -> Option<Step> {
        let (lease, tenure, ahead) = (held.tenure.lease.as_ref()?, held.tenure, self.settings.drain_ahead.get());
        let (end, has_work) = (lease.end.as_second(), is_unknown || held.work() > 0);
        let is_wanted = has_work || matches!(held.standing, Standing::Serving | Standing::Arriving) || held.seat.is_own;
        let set_end = |end, reason| Deed::SetEnd { lease: lease.id.to_string(), end }.on(&held.seat.node, reason);
        let (wanted, reason) = if tenure.window <= self.now + ahead {
            (has_work && end < self.now + ahead).then_some((end.max(self.now) + ahead, "it still has work"))?
        } else if tenure.window < end {
            return Some(set_end(tenure.window, "it was offered from then"));
        } else {
            let is_time = is_wanted && end - self.now <= self.term(held) / 2;
            is_time.then(|| (tenure.window.min(end + self.term(held)), "half of its term is gone"))?
        };
        let wanted = wanted.min(tenure.limit);
        let cost = lease.max_price.unwrap_or_default().rent(wanted - end);
        (wanted > end && cost <= (*budget).max(Credits::ZERO)).then(|| {
            *budget = *budget - cost;
            set_end(wanted, reason)
        })
    }

    pub(crate) fn renewals(&self, is_demand_unknown: bool, budget: &mut Credits) -> Vec<Step> {
        self.held().filter_map(|held| self.renewal(&held, is_demand_unknown, budget)).collect()
    }

    fn departure(&self, held: &Held) -> (Deed, &'static str) {
        let is_called_off = held.seat.is_own && held.due.is_none();
        let offer_at = self.price.filter(|_| is_called_off);
        if is_called_off && held.is_pinned() {
            (Deed::Admit, "it has got work that cannot move")
        } else if is_called_off && self.survey.waiting > 0 {
            (Deed::Admit, "work waits again")
        } else if held.work() > 0 && held.tenure.ends <= self.now + self.settings.preempt_ahead.get() {
            (Deed::Preempt, "its time is up")
        } else if held.work() > 0 {
            (Deed::Drain, held.due.unwrap_or("it still has work"))
        } else if let Some(lease) = &held.tenure.lease {
            (Deed::Release { lease: lease.id.to_string(), offer_at }, "it is drained")
        } else {
            (offer_at.map_or(Deed::Park, |price| Deed::Offer { price }), "it is drained")
        }
    }

    fn tend(&self, held: &Held) -> Option<(Deed, &'static str)> {
        let (tenure, lease) = (held.tenure, held.tenure.lease.as_ref().map(|lease| lease.id.to_string()));
        let is_present = held.member.is_some() && held.mark() != Some(Mark::Away);
        let missing_for = self.missing.get(&held.seat.node).map_or(0, |since| self.now - since);
        Some(match (held.standing, held.due) {
            (Standing::Leaving, _) => self.departure(held),
            // Even one that is down is marked before it goes, since it could come up and be given work.
            (_, Some(reason)) if is_present && held.mark().is_none() => (Deed::Drain, reason),
            (Standing::Out, _) if is_present && !held.seat.is_own && held.work() == 0 => (Deed::Drain, "it is down"),
            (Standing::Out, _) if !held.seat.is_own && missing_for > self.settings.join_timeout.get() => {
                (Deed::GiveUp { lease: lease? }, "the cluster no longer knows it")
            }
            (Standing::Arriving, Some(reason)) => (Deed::Release { lease: lease?, offer_at: None }, reason),
            (Standing::Overdue, _) => (Deed::GiveUp { lease: lease? }, "it has not joined in time"),
            (Standing::Serving, _) if !tenure.has_joined() => (Deed::NoteJoined { lease: lease? }, "it has joined"),
            (Standing::Arriving | Standing::Out, None) if tenure.boot == Boot::Wanted && held.work() == 0 => {
                (Deed::Boot, "it lacks its volume")
            }
            (_, None) if tenure.boot == Boot::Done && held.mark().is_some() => (Deed::Admit, "it is back"),
            (Standing::Arriving | Standing::Out, None)
                if tenure.boot == Boot::Done && self.settings.on_boot.is_some() =>
            {
                (held.standing == Standing::Arriving || !is_present).then_some((Deed::Enlist, "it has booted"))?
            }
            _ => return None,
        })
    }

    /// The cluster must not count on a node that has gone.
    fn tidy(&self, seat: &Seat) -> Option<(Deed, &'static str)> {
        let (_, member) = self.survey.find(&seat.node).filter(|(_, member)| !member.outside)?;
        let is_at_home = seat.is_own && self.settings.at_home;
        Some(match (&seat.place, member.mark) {
            (Place::Held(_) | Place::Diverted, _) | (_, Some(Mark::Away)) => return None,
            (Place::Unsold { .. }, None) if is_at_home => (Deed::CloseOffer, "somebody has put it back to work"),
            (_, Some(Mark::Leaving)) if is_at_home => (Deed::Park, "it is on offer"),
            // Work on it may be that of whoever has it now.
            (_, None) if is_at_home || !seat.has_volume || member.work > 0 => return None,
            _ => (Deed::Remove, "its lease is over"),
        })
    }

    pub(crate) fn upkeep(&self) -> Vec<Step> {
        let tended = self.held().filter_map(|held| Some((held.seat, self.tend(&held)?)));
        let tidied = self.holdings.seats.iter().filter_map(|seat| Some((seat, self.tidy(seat)?)));
        let in_use = self.held().filter(|held| held.standing != Standing::Leaving).map(|held| held.seat);
        let diverted = self.holdings.seats.iter().filter(|seat| matches!(seat.place, Place::Diverted));
        let offered = in_use.chain(diverted).filter(|seat| seat.price.is_some());
        let closed = offered.map(|seat| (seat, (Deed::CloseOffer, "its owner has it")));
        tended.chain(tidied).chain(closed).map(|(seat, (deed, reason))| deed.on(&seat.node, reason)).collect()
    }

    /// From when each member is known to be gone, by the cluster's name for it.
    pub(crate) fn reservations(&self) -> BTreeMap<String, Timestamp> {
        let present = self.held().filter(|held| held.mark() != Some(Mark::Away));
        let reserved = present.filter_map(|held| {
            let tenure = held.tenure;
            let is_unrenewed = tenure.lease.is_some() && tenure.ends - self.now < self.term(&held) * 2 / 5;
            let gone = tenure.window.min(if is_unrenewed { tenure.ends } else { tenure.limit });
            let name = self.survey.find(&held.seat.node)?.0;
            (self.now < gone && gone < NEVER).then(|| (name.clone(), instant(gone - self.settings.preempt_ahead.get())))
        });
        reserved.collect()
    }
}
