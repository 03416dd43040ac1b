//! What the provisioner says of a node that has a volume. A report about an earlier attempt is dropped.

use super::{Phase, Seat, Volume, new_chap_secret};
use crate::machine::{Evidence, Judgement, Node, State, Step};
use crate::terms::Terms;
use rackshare_api::PowerAction;
use rackshare_api::provisioning::{Milestone, Report, Standing};
use rackshare_core::Name;

impl Seat {
    fn raise(&mut self, name: &Name, alarm: String, terms: &Terms) {
        tracing::error!(node = %name, "alarm: {alarm}{}", if terms.cut_off { "; it is cut off" } else { "" });
        (self.alarm, self.is_cut_off) = (Some(alarm), terms.cut_off);
    }

    fn stand(&mut self, name: &Name, standing: Standing, terms: &Terms) {
        let is_going = matches!(self.phase, Phase::Stopping { .. } | Phase::Leaving);
        match &standing {
            _ if standing == self.standing || matches!(self.standing, Standing::Failed { .. }) => return,
            Standing::Silent if is_going => return,
            Standing::Silent => self.raise(name, "it has stopped answering its verifier".into(), terms),
            Standing::Failed { message, .. } => self.raise(name, message.clone(), terms),
            Standing::Passed => tracing::info!(node = %name, "it has proved all that it ran"),
            Standing::Unproven => {}
        }
        self.standing = standing;
    }
}

impl State {
    pub(in crate::machine) fn hear_of_volume(&mut self, report: Report, terms: &Terms) -> Option<Evidence> {
        let is_about = |seat: &Seat, volume: &Volume| match report {
            Report::DiskReady { disk, .. } | Report::DiskFailed { disk, .. } => disk == volume.id,
            Report::ExportOpen { export, epoch }
            | Report::ExportFailed { export, epoch, .. }
            | Report::ExportInterrupted { export, epoch } => (export, epoch) == (seat.export, volume.epoch),
            Report::Progress { export, attempt, .. }
            | Report::KexecFailed { export, attempt, .. }
            | Report::LaunchFailed { export, attempt, .. } => (export, attempt) == (seat.export, seat.attempt),
            Report::Admitted { export, epoch, attempt, .. }
            | Report::StartRefused { export, epoch, attempt, .. }
            | Report::Watched { export, epoch, attempt, .. } => {
                (export, epoch, attempt) == (seat.export, volume.epoch, seat.attempt)
            }
            _ => false,
        };
        let is_its = |node: &Node| node.seat().is_some_and(|seat| is_about(seat, &self.volumes[seat.volume]));
        let (name, node) = self.nodes.iter_mut().find(|(_, node)| is_its(node))?;
        let Step::Seated(seat) = &mut node.step else { return None };
        let volume = &mut self.volumes[seat.volume];
        match report {
            Report::DiskReady { .. } => volume.is_made = true,
            Report::DiskFailed { reason, .. } => seat.give_up(name, format!("its volume cannot be made: {reason}")),
            Report::ExportOpen { .. } => (seat.is_open, node.problem) = (true, None),
            Report::ExportFailed { reason, .. } => (seat.is_open, node.problem) = (false, Some(reason)),
            Report::ExportInterrupted { .. } => {
                tracing::error!(node = %name, "writes to its volume were lost, so it is power-cycled");
                // With another secret, the system that runs cannot go on past them.
                (volume.epoch, seat.chap_secret, seat.is_open) = (volume.epoch + 1, new_chap_secret(), false);
                if seat.alarm.is_none() {
                    seat.stop(PowerAction::Off);
                }
            }
            Report::Progress { milestone, .. } if Some(milestone) > seat.milestone => {
                seat.milestone = Some(milestone);
                if seat.is_starting() {
                    node.deadline = None;
                }
                if milestone == Milestone::Ssh && (seat.is_starting() || matches!(seat.phase, Phase::Stuck(_))) {
                    tracing::info!(node = %name, "it is ready");
                    seat.phase = Phase::Running;
                }
            }
            Report::KexecFailed { reason, .. } if seat.is_in_kexec() && seat.alarm.is_none() => {
                tracing::warn!(node = %name, "its kexec failed, so it is power-cycled: {reason}");
                seat.stop(PowerAction::Off);
            }
            Report::LaunchFailed { reason, .. } => seat.give_up(name, reason),
            Report::Watched { standing, .. } => seat.stand(name, standing, terms),
            Report::StartRefused { reason, message, evidence, .. } => {
                node.judgement = Some(Judgement::Refused { reason, message });
                return Some(Evidence { node: name.clone(), is_refused: true, json: evidence });
            }
            Report::Admitted { admission, .. } => {
                tracing::info!(node = %name, "it is admitted, as {:?}, and gets its keys", admission.variant);
                if admission.unexpected {
                    seat.raise(name, "it has restarted without an order".into(), terms);
                }
                seat.record = Some(admission.record);
                node.judgement = Some(Judgement::Passed { variant: admission.variant });
                return Some(Evidence { node: name.clone(), is_refused: false, json: admission.evidence });
            }
            _ => {}
        }
        None
    }
}
