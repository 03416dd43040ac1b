//! How far a node has come in its present attempt to boot.

use crate::outbox::Outbox;
use crate::ssh::Door;
use rackshare_api::provisioning::{Milestone, Report};
use std::fmt::Display;
use std::sync::Arc;
use tokio::sync::watch;
use uuid::Uuid;

#[derive(Clone)]
pub(crate) struct Progress {
    export: Uuid,
    outbox: Outbox,
    /// Reports are pushed under this lock, so that they are in the order of the changes.
    state: watch::Sender<State>,
}

struct State {
    attempt: u32,
    furthest: Option<Milestone>,
    /// The latest word on its launch, until it has reached its disk.
    launch: Option<Report>,
}

/// Speaks of one attempt, and says nothing once the next has begun.
#[derive(Clone)]
pub(crate) struct Attempt {
    progress: Progress,
    pub(crate) number: u32,
}

impl Attempt {
    pub(crate) fn reach(&self, milestone: Milestone) {
        self.progress.reach_if(milestone, |state| state.attempt == self.number);
    }

    pub(crate) fn kexec_failed(&self, reason: &dyn Display) {
        self.tell(Report::KexecFailed {
            export: self.progress.export,
            attempt: self.number,
            reason: reason.to_string(),
        });
    }

    pub(crate) fn launch_failed(&self, reason: &dyn Display) {
        let (export, attempt, reason) = (self.progress.export, self.number, reason.to_string());
        let report = Report::LaunchFailed { export, attempt, reason };
        // A loader asks again every few seconds.
        if !self.has_told(&report) {
            self.tell(report);
        }
    }

    pub(crate) fn installing(&self, done: bool) {
        self.tell(Report::Installing { export: self.progress.export, attempt: self.number, done });
    }

    pub(crate) fn has_reached(&self, milestone: Milestone) -> bool {
        self.progress.state.borrow().furthest >= Some(milestone)
    }

    pub(crate) async fn reached(&self, milestone: Milestone) {
        _ = self.progress.state.subscribe().wait_for(|state| state.furthest >= Some(milestone)).await;
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.has_told(&Report::Installing { export: self.progress.export, attempt: self.number, done: true })
    }

    fn has_told(&self, report: &Report) -> bool {
        self.progress.state.borrow().launch.as_ref() == Some(report)
    }

    fn tell(&self, report: Report) {
        self.progress.state.send_if_modified(|state| {
            if state.attempt == self.number {
                self.progress.outbox.push(report.clone());
                state.launch = Some(report);
            }
            false
        });
    }
}

impl Progress {
    pub(crate) fn new(export: Uuid, attempt: u32, outbox: Outbox) -> Self {
        Self { export, outbox, state: watch::Sender::new(State { attempt, furthest: None, launch: None }) }
    }

    pub(crate) fn attempt(&self, number: u32) -> Attempt {
        Attempt { progress: self.clone(), number }
    }

    pub(crate) fn set_attempt(&self, attempt: u32) {
        self.state.send_if_modified(|state| {
            let is_new = state.attempt != attempt;
            if is_new {
                *state = State { attempt, furthest: None, launch: None };
            }
            is_new
        });
    }

    pub(crate) fn reach(&self, milestone: Milestone) {
        self.reach_if(milestone, |_| true);
    }

    pub(crate) fn report_again(&self) {
        let state = self.state.borrow();
        self.report(&state);
        if let Some(launch) = &state.launch {
            self.outbox.push(launch.clone());
        }
    }

    /// Looks for an SSH server after each attempt's first disk login. One that answers sooner is the old system's.
    ///
    /// In the attempt `resumed` it looks at once: an installed system does not show itself again to a new provisioner.
    pub(crate) async fn watch_for_ssh(self, door: Arc<Door>, resumed: Option<u32>) {
        let mut states = self.state.subscribe();
        let logged_in = |state: &State| match state.furthest {
            Some(Milestone::Disk) => true,
            Some(Milestone::Ssh) => false,
            _ => resumed == Some(state.attempt),
        };
        while let Ok(attempt) = states.wait_for(logged_in).await.map(|state| state.attempt) {
            tokio::select! {
                () = door.banner() => self.reach_if(Milestone::Ssh, |state| state.attempt == attempt),
                _ = states.wait_for(|state| state.attempt != attempt) => {}
            }
        }
    }

    fn reach_if(&self, milestone: Milestone, applies: impl FnOnce(&State) -> bool) {
        self.state.send_if_modified(|state| {
            if milestone == Milestone::Disk {
                state.launch = None;
            }
            let is_further = applies(state) && Some(milestone) > state.furthest;
            if is_further {
                state.furthest = Some(milestone);
                self.report(state);
            }
            is_further
        });
    }

    fn report(&self, state: &State) {
        if let Some(milestone) = state.furthest {
            self.outbox.push(Report::Progress { export: self.export, attempt: state.attempt, milestone });
        }
    }
}
