//! What the site is asked to do next for a node.

use super::airlock::Leg;
use super::{Judgement, Lease, Node, State, Step};
use crate::terms::Terms;
use rackshare_api::PowerAction;
use rackshare_api::view::Link;
use rackshare_core::{Mac, Name};
use rackshare_tpm::Digest;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// After a turn-down that the site refused, which it does when they come too fast.
const TURN_DOWN_PAUSE: Duration = Duration::from_secs(60);

/// A node as the site shows it, read after the last call for it was answered.
#[derive(Clone, Default)]
pub(crate) struct Sighting {
    /// The lease that it has been handed over to.
    pub(crate) lease: Option<String>,
    /// It is free, so whatever it ran has ended.
    pub(crate) is_free: bool,
    pub(crate) tpm: Option<Digest>,
    pub(crate) model: String,
    /// By NIC.
    pub(crate) macs: BTreeMap<String, Mac>,
    pub(crate) links: Vec<Link>,
    /// The switch has confirmed them.
    pub(crate) is_wired: bool,
    pub(crate) is_off: bool,
    pub(crate) problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    MakeAirlock(String),
    DeleteAirlock(String),
    Attach { network: String, nic: Option<String>, tagged: bool },
    Detach(String),
    Power(PowerAction),
    TurnDown { reason: String },
}

pub(crate) enum Answer {
    Done,
    Refused(String),
    /// It may or may not have been done.
    Lost(String),
}

impl Sighting {
    pub(super) fn link_to(&self, network: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.network == network)
    }
}

impl State {
    /// Moves a node on as far as it gets without the site. Without a sighting, only time passes.
    pub(crate) fn advance(
        &mut self,
        name: &Name,
        seen: Option<&Sighting>,
        now: Instant,
        terms: &Terms,
    ) -> Option<Call> {
        let node = self.nodes.get_mut(name)?;
        node.time_trial(name, now, terms);
        node.time_seat(name, now, terms);
        if node.has_let_go(seen, now, terms) {
            node.enter(Step::Waiting);
            self.seat_those_that_passed();
        }
        let (node, lease, seen) = (self.nodes.get_mut(name)?, self.lease.as_ref()?, seen?);
        let is_held = node.is_leased && seen.lease.as_ref() == Some(&lease.name);
        if is_held && node.step == Step::Waiting {
            node.begin_trial(name, lease, seen, terms);
        }
        if is_held && let Some(problem) = &seen.problem {
            node.complain(name, problem.clone());
        }
        let call = match node.step {
            _ if !is_held => None,
            Step::Waiting => None,
            Step::Tried(_) => node.next_in_trial(lease, seen),
            Step::Seated(_) => node.next_in_seat(lease, seen),
            Step::Refused { is_turned_down } => {
                node.deadline.take_if(|deadline| now >= *deadline);
                node.strip(None, lease, seen).or_else(|| node.turn_down().filter(|_| !is_turned_down))
            }
        };
        call.or_else(|| node.clear_away(seen))
    }

    pub(crate) fn answered(&mut self, name: &Name, call: &Call, answer: Answer, now: Instant) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        match (answer, call) {
            (Answer::Done, _) => node.done(name, call),
            (Answer::Refused(why), Call::Attach { network, .. })
                if node.set_aside.iter().any(|it| it.network == *network) =>
            {
                tracing::warn!(node = %name, "cannot give it back the network {network:?}: {why}");
                node.set_aside.retain(|link| link.network != *network);
            }
            (Answer::Refused(why), Call::TurnDown { .. }) if matches!(node.step, Step::Refused { .. }) => {
                node.deadline = Some(now + TURN_DOWN_PAUSE);
                node.complain(name, why);
            }
            (Answer::Refused(why) | Answer::Lost(why), _) => node.complain(name, why),
        }
    }
}

impl Node {
    fn complain(&mut self, name: &Name, problem: String) {
        if self.problem.as_ref() != Some(&problem) {
            tracing::warn!(node = %name, "it is held up: {problem}");
            self.problem = Some(problem);
        }
    }

    fn done(&mut self, name: &Name, call: &Call) {
        self.problem = None;
        match (call, &mut self.step) {
            (Call::MakeAirlock(_), _) => self.airlock.iter_mut().for_each(|airlock| airlock.is_made = true),
            (Call::DeleteAirlock(_), _) => self.airlock = None,
            (Call::Attach { network, .. }, _) => self.set_aside.retain(|link| link.network != *network),
            (Call::Power(PowerAction::Cycle), Step::Tried(trial)) => trial.is_powered = true,
            (&Call::Power(action), Step::Seated(seat)) => seat.powered(action),
            (Call::TurnDown { .. }, Step::Refused { is_turned_down }) => {
                tracing::info!(node = %name, "it is turned down");
                *is_turned_down = true;
            }
            _ => {}
        }
    }

    /// Takes the node off one more network, until it has none but `kept`.
    pub(super) fn strip(&mut self, kept: Option<&str>, lease: &Lease, seen: &Sighting) -> Option<Call> {
        let link = seen.links.iter().find(|link| Some(&*link.network) != kept)?;
        let is_ours =
            link.network == lease.network || self.airlock.as_ref().is_some_and(|it| it.network == link.network);
        if !is_ours && !self.set_aside.contains(link) {
            self.set_aside.push(link.clone());
        }
        Some(Call::Detach(link.network.clone()))
    }

    fn turn_down(&self) -> Option<Call> {
        let Some(Judgement::Refused { reason, .. }) = &self.judgement else { return None };
        // The message can quote the tenant's policy.
        self.deadline.is_none().then(|| Call::TurnDown { reason: reason.clone() })
    }

    /// Only once the leg is gone, since the VLAN may be another project's next.
    fn clear_away(&self, seen: &Sighting) -> Option<Call> {
        let airlock = self.airlock.as_ref().filter(|airlock| airlock.leg == Leg::Closed)?;
        Some(match seen.link_to(&airlock.network) {
            Some(link) => Call::Detach(link.network.clone()),
            None => Call::DeleteAirlock(airlock.network.clone()),
        })
    }
}
