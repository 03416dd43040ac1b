//! A node's trial, alone on a network of its own.

use super::calls::{Call, Sighting};
use super::{Evidence, Judgement, Lease, Node, Step};
use crate::terms::Terms;
use rackshare_api::PowerAction;
use rackshare_api::facts::{Firmware, Hardware};
use rackshare_api::provisioning::{BerthNews, Examination, Expected, Verdict};
use rackshare_core::{Mac, Name};
use rackshare_tpm::Digest;
use serde::{Deserialize, Serialize};
use std::time::Instant;
use uuid::Uuid;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Airlock {
    pub(super) network: String,
    /// Another for each power-on, since a berth has its chores done once.
    pub(super) berth: Uuid,
    pub(super) is_made: bool,
    #[serde(skip)]
    pub(super) leg: Leg,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Leg {
    #[default]
    Unknown,
    Open,
    Closed,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Trial {
    pub(super) expected: Expected,
    /// Once it is in its airlock.
    pub(super) plug: Option<Plug>,
    pub(super) is_powered: bool,
    is_retry: bool,
    /// Why it is not tried a third time.
    pub(super) failure: Option<String>,
    has_passed: bool,
    found: Option<Found>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Plug {
    pub(super) nic: String,
    pub(super) mac: Mac,
    pub(super) vlan: u16,
}

/// What a volume's kernel must be fitted to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Found {
    pub(super) modaliases: Vec<String>,
    pub(super) firmware: Firmware,
}

impl Trial {
    fn new(expected: Expected) -> Self {
        Self { expected, plug: None, is_powered: false, is_retry: false, failure: None, has_passed: false, found: None }
    }

    /// Only a pass counts: the chores are also done for a node that nobody has judged.
    pub(super) fn outcome(&self) -> Option<(&Plug, &Found)> {
        self.plug.as_ref().zip(self.found.as_ref()).filter(|_| self.has_passed)
    }

    fn note(&mut self, hardware: Hardware) {
        let mac = self.plug.as_ref().map(|plug| plug.mac.to_string());
        let nic = hardware.nics.into_iter().find(|nic| Some(&nic.mac) == mac.as_ref());
        self.found = Some(Found { modaliases: nic.unwrap_or_default().modaliases, firmware: hardware.firmware });
    }
}

fn judge(Examination { expected, verdict, .. }: &Examination) -> Judgement {
    match verdict.clone() {
        Verdict::Passed { variant } => Judgement::Passed { variant },
        Verdict::Refused { reason, message, .. } => Judgement::Refused { reason, message },
        Verdict::Unjudged { flaw } => {
            let flaw = flaw.map(|flaw| format!(", and {flaw}")).unwrap_or_default();
            let message = format!("the tenant has no policy for the model {:?}{flaw}", expected.model);
            Judgement::Refused { reason: "no_policy".into(), message }
        }
    }
}

impl Node {
    pub(super) fn begin_trial(&mut self, name: &Name, lease: &Lease, seen: &Sighting, terms: &Terms) {
        self.tpm = self.tpm.or(seen.tpm);
        let tpm = match &terms.tpms {
            // The site names the nodes, so a pin would mean nothing if another name got round it.
            Some(pins) => pins.get(name).copied().ok_or(("unknown_node", "it is not among the tenant's known TPMs")),
            None => self.tpm.ok_or(("no_tpm", "the site publishes no TPM for it")),
        };
        match tpm {
            Ok(tpm) => {
                self.enter(Step::Tried(Trial::new(Expected { tpm: tpm.to_string(), model: seen.model.clone() })));
                self.judgement = None;
                self.renew_airlock(name, lease);
                tracing::info!(node = %name, %tpm, model = ?seen.model, "it goes into its airlock");
            }
            Err((reason, message)) => {
                self.conclude(name, Judgement::Refused { reason: reason.into(), message: message.into() })
            }
        }
    }

    fn renew_airlock(&mut self, name: &Name, lease: &Lease) {
        // The same after a crash, so that a network that was made and not noted is found again.
        let network = format!("airlock-{:.12}", Digest::of(&[lease.id.as_bytes(), name.as_str().as_bytes()]));
        let network = self.airlock.take().map_or(network, |old| old.network);
        self.airlock = Some(Airlock { network, berth: Uuid::new_v4(), is_made: false, leg: Leg::Unknown });
    }

    fn conclude(&mut self, name: &Name, judgement: Judgement) {
        match (&judgement, &mut self.step) {
            (Judgement::Passed { variant }, Step::Tried(trial)) => {
                tracing::info!(node = %name, "it has passed, as {variant:?}");
                trial.has_passed = true;
            }
            (Judgement::Passed { .. }, _) => return,
            (Judgement::Refused { reason, message }, _) => {
                tracing::warn!(node = %name, reason, "it is refused: {message}");
                self.enter(Step::Refused { is_turned_down: false });
            }
        }
        self.judgement = Some(judgement);
    }

    pub(super) fn hear_of_berth(&mut self, name: &Name, news: BerthNews) -> Option<Evidence> {
        match (news, &mut self.step) {
            (BerthNews::Closed, _) => self.airlock.as_mut()?.leg = Leg::Closed,
            (BerthNews::Open, Step::Tried(_)) => (self.airlock.as_mut()?.leg, self.problem) = (Leg::Open, None),
            (BerthNews::Unserved { reason }, Step::Tried(_)) => self.problem = Some(reason),
            (BerthNews::Present { .. }, Step::Tried(_)) => self.deadline = None,
            (BerthNews::Done { hardware, .. }, Step::Tried(trial)) => trial.note(*hardware),
            (BerthNews::Failed { reason }, Step::Tried(_)) => self.retry_trial(name, reason),
            (BerthNews::Examined(examination), Step::Tried(trial)) if examination.expected == trial.expected => {
                self.conclude(name, judge(&examination));
                let is_refused = matches!(self.step, Step::Refused { .. });
                return Some(Evidence { node: name.clone(), is_refused, json: examination.evidence? });
            }
            _ => {}
        }
        None
    }

    /// The fault may be the enclave's own leg, so the node is not turned down for it.
    fn retry_trial(&mut self, name: &Name, why: String) {
        let (Step::Tried(trial), Some(airlock)) = (&mut self.step, &mut self.airlock) else { return };
        self.deadline = None;
        if trial.is_retry {
            tracing::warn!(node = %name, "it cannot be examined: {why}");
            trial.failure = Some(why);
        } else {
            tracing::warn!(node = %name, "it is power-cycled once more: {why}");
            *trial = Trial { is_retry: true, ..Trial::new(trial.expected.clone()) };
            (airlock.berth, airlock.leg) = (Uuid::new_v4(), Leg::Unknown);
        }
    }

    pub(super) fn time_trial(&mut self, name: &Name, now: Instant, terms: &Terms) {
        let Step::Tried(trial) = &self.step else { return };
        if !trial.is_powered || trial.failure.is_some() || trial.outcome().is_some() {
            self.deadline = None;
        } else if now >= *self.deadline.get_or_insert(now + terms.boot_timeout) {
            self.retry_trial(
                name,
                "it has not reached the boot stage; `rackshare node console` shows what it does".into(),
            );
        }
    }

    pub(super) fn next_in_trial(&mut self, lease: &Lease, seen: &Sighting) -> Option<Call> {
        let Airlock { network, is_made, leg, .. } = self.airlock.clone()?;
        if let Some(detach) = self.strip(Some(&network), lease, seen) {
            return Some(detach);
        } else if !is_made {
            return Some(Call::MakeAirlock(network));
        }
        let Some(link) = seen.link_to(&network) else {
            return Some(Call::Attach { network, nic: None, tagged: false });
        };
        let Step::Tried(trial) = &mut self.step else { return None };
        let Some(mac) = seen.macs.get(&link.nic) else {
            self.problem = Some(format!("the site gives no MAC address for its NIC {:?}", link.nic));
            return None;
        };
        trial.plug.get_or_insert_with(|| Plug { nic: link.nic.clone(), mac: mac.clone(), vlan: link.vlan });
        (leg == Leg::Open && seen.is_wired && !trial.is_powered).then_some(Call::Power(PowerAction::Cycle))
    }
}
