//! A node that has passed, and runs from a volume.

mod reports;

use super::airlock::{Found, Trial};
use super::calls::{Call, Sighting};
use super::{Lease, Node, State, Step};
use crate::terms::Terms;
use rackshare_api::provisioning::{Expected, Milestone, Standing};
use rackshare_api::{PowerAction, Secret};
use rackshare_core::{Mac, Name};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::time::{Duration, Instant};
use uuid::Uuid;

const KEXEC_PATIENCE: Duration = Duration::from_secs(120);

/// Its place in the list gives its node's address.
#[derive(Serialize, Deserialize)]
pub(super) struct Volume {
    pub(super) id: Uuid,
    pub(super) image: Uuid,
    pub(super) epoch: u64,
    pub(super) is_made: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Seat {
    pub(super) volume: usize,
    pub(super) export: Uuid,
    pub(super) chap_secret: Secret,
    pub(super) expected: Expected,
    nic: String,
    pub(super) mac: Mac,
    pub(super) found: Found,
    /// Of the lease's network, once it has been attached to that.
    pub(super) vlan: Option<u16>,
    pub(super) attempt: u32,
    pub(super) phase: Phase,
    /// It waits in the stage, and starts by a kexec.
    is_warm: bool,
    is_retry: bool,
    pub(super) record: Option<String>,
    pub(super) standing: Standing,
    /// The last of this attempt.
    pub(super) alarm: Option<String>,
    pub(super) is_cut_off: bool,
    #[serde(skip)]
    is_open: bool,
    #[serde(skip)]
    milestone: Option<Milestone>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Phase {
    /// The next attempt begins only when it is off, so that nothing of the last can be admitted in that.
    Stopping {
        action: PowerAction,
        is_asked: bool,
    },
    Connecting,
    Booting,
    Running,
    Stuck(String),
    /// It has left the lease, and keeps its volume while it shuts down.
    Leaving,
}

fn new_chap_secret() -> Secret {
    Secret(Uuid::new_v4().simple().to_string())
}

impl Seat {
    fn new(trial: &Trial, volume: usize) -> Option<Self> {
        let (plug, found) = trial.outcome()?;
        Some(Self {
            volume,
            export: Uuid::new_v4(),
            chap_secret: new_chap_secret(),
            expected: trial.expected.clone(),
            nic: plug.nic.clone(),
            mac: plug.mac.clone(),
            found: found.clone(),
            vlan: None,
            attempt: 1,
            phase: Phase::Connecting,
            is_warm: true,
            is_retry: false,
            record: None,
            standing: Standing::Unproven,
            alarm: None,
            is_cut_off: false,
            is_open: false,
            milestone: None,
        })
    }

    fn stop(&mut self, action: PowerAction) {
        if self.phase != Phase::Leaving {
            self.phase = Phase::Stopping { action, is_asked: false };
        }
    }

    pub(super) fn restart(&mut self) {
        let is_sound = self.phase == Phase::Running && !self.is_cut_off && !self.standing.is_alarm();
        self.stop(if is_sound { PowerAction::Shutdown } else { PowerAction::Off });
        self.is_retry = false;
    }

    pub(super) fn leave(&mut self) {
        self.phase = Phase::Leaving;
    }

    fn begin_attempt(&mut self) {
        (self.attempt, self.phase, self.is_warm) = (self.attempt + 1, Phase::Connecting, false);
        (self.record, self.standing, self.milestone) = (None, Standing::Unproven, None);
        (self.alarm, self.is_cut_off) = (None, false);
    }

    pub(super) fn powered(&mut self, done: PowerAction) {
        match &mut self.phase {
            Phase::Stopping { action, is_asked } if *action == done => *is_asked = true,
            Phase::Connecting if done == PowerAction::On => self.phase = Phase::Booting,
            _ => {}
        }
    }

    fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Booting)
    }

    fn is_in_kexec(&self) -> bool {
        self.is_warm && self.is_starting() && self.milestone < Some(Milestone::Disk)
    }

    fn give_up(&mut self, name: &Name, why: String) {
        tracing::warn!(node = %name, "it does not start: {why}");
        if !matches!(self.phase, Phase::Stopping { .. } | Phase::Leaving) {
            self.phase = Phase::Stuck(why);
        }
    }
}

impl Node {
    pub(super) fn time_seat(&mut self, name: &Name, now: Instant, terms: &Terms) {
        let Step::Seated(seat) = &mut self.step else { return };
        if seat.phase == Phase::Leaving {
            return;
        }
        let patience = terms.boot_timeout.min(if seat.is_in_kexec() { KEXEC_PATIENCE } else { Duration::MAX });
        // A power cycle would end a failure, which is the tenant's to do.
        if seat.phase == Phase::Booting && seat.alarm.is_none() {
            if now < *self.deadline.get_or_insert(now + patience) {
                return;
            } else if seat.is_retry {
                seat.give_up(name, "it stalled twice; `rackshare node console --log` shows what it printed".into());
            } else {
                tracing::warn!(node = %name, "its start has stalled, so it is power-cycled");
                seat.is_retry = !seat.is_in_kexec();
                seat.stop(PowerAction::Off);
            }
        }
        self.deadline = None;
    }

    /// The site shows nothing of a node that has left but that it is free again, which can take hours.
    pub(super) fn has_let_go(&mut self, seen: Option<&Sighting>, now: Instant, terms: &Terms) -> bool {
        let Some(seat) = self.seat().filter(|seat| seat.phase == Phase::Leaving) else { return false };
        let has_nothing_to_save = seat.record.is_none() || seat.is_cut_off || seen.is_some_and(|seen| seen.is_free);
        has_nothing_to_save || now >= *self.deadline.get_or_insert(now + terms.shutdown_grace)
    }

    pub(super) fn next_in_seat(&mut self, lease: &Lease, seen: &Sighting) -> Option<Call> {
        let Step::Seated(seat) = &mut self.step else { return None };
        if matches!(seat.phase, Phase::Stopping { is_asked: true, .. }) && seen.is_off {
            seat.begin_attempt();
        }
        match seat.phase {
            Phase::Leaving => None,
            _ if seat.is_cut_off && !seen.links.is_empty() => self.strip(None, lease, seen),
            Phase::Stopping { action, is_asked } => (!is_asked).then_some(Call::Power(action)),
            _ if seat.is_cut_off => None,
            Phase::Connecting => {
                if let Some(link) = self.airlock.as_ref().and_then(|airlock| seen.link_to(&airlock.network)) {
                    return Some(Call::Detach(link.network.clone()));
                }
                let Some(link) = seen.link_to(&lease.network) else {
                    return Some(Call::Attach {
                        network: lease.network.clone(),
                        nic: Some(seat.nic.clone()),
                        tagged: false,
                    });
                };
                seat.vlan = Some(link.vlan);
                if seat.is_open && seen.is_wired && seat.is_warm {
                    seat.phase = Phase::Booting;
                }
                (seat.is_open && seen.is_wired && !seat.is_warm).then_some(Call::Power(PowerAction::On))
            }
            _ => {
                let link = self.set_aside.first().filter(|_| seat.record.is_some())?.clone();
                Some(Call::Attach { network: link.network, nic: Some(link.nic), tagged: link.tagged })
            }
        }
    }
}

impl State {
    /// Each gets a volume that has no node. A new one is made only if no node is about to let go of one.
    pub(super) fn seat_those_that_passed(&mut self) {
        let has_passed = |node: &Node| matches!(&node.step, Step::Tried(trial) if trial.outcome().is_some());
        let Some(image) = self.image.filter(|_| self.nodes.values().any(has_passed)) else { return };
        let seats = || self.nodes.values().filter_map(Node::seat);
        let taken: HashSet<_> = seats().map(|seat| seat.volume).collect();
        let mut coming = 0..seats().filter(|seat| seat.phase == Phase::Leaving).count();
        let mut vacant = (0..self.volumes.len()).filter(|place| !taken.contains(place));
        for (name, node) in self.nodes.iter_mut().filter(|(_, node)| has_passed(node)) {
            let place = match vacant.next() {
                Some(place) => place,
                None if coming.next().is_some() => continue,
                None => {
                    self.volumes.push(Volume { id: Uuid::new_v4(), image, epoch: 0, is_made: false });
                    self.volumes.len() - 1
                }
            };
            let Step::Tried(trial) = &node.step else { continue };
            let Some(seat) = Seat::new(trial, place) else { continue };
            self.volumes[place].epoch += 1;
            tracing::info!(node = %name, volume = %self.volumes[place].id, "it gets its volume");
            node.enter(Step::Seated(seat.into()));
        }
    }
}
