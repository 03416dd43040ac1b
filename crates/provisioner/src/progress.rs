//! How far a node has come in its present attempt to boot.

use crate::outbox::Outbox;
use crate::ssh::Door;
use rackshare_api::provisioning::{Milestone, Report};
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

#[derive(Clone, Copy)]
struct State {
    attempt: u32,
    furthest: Option<Milestone>,
}

impl Progress {
    pub(crate) fn new(export: Uuid, attempt: u32, outbox: Outbox) -> Self {
        Self { export, outbox, state: watch::Sender::new(State { attempt, furthest: None }) }
    }

    pub(crate) fn set_attempt(&self, attempt: u32) {
        self.state.send_if_modified(|state| {
            let is_new = state.attempt != attempt;
            if is_new {
                *state = State { attempt, furthest: None };
            }
            is_new
        });
    }

    pub(crate) fn reach(&self, milestone: Milestone) {
        self.reach_if(milestone, |_| true);
    }

    pub(crate) fn report_again(&self) {
        self.report(&self.state.borrow());
    }

    /// Looks for an SSH server after each attempt's first disk login. One that answers sooner is the old system's.
    pub(crate) async fn watch_for_ssh(self, door: Arc<Door>) {
        let mut states = self.state.subscribe();
        let logged_in = |state: &State| state.furthest == Some(Milestone::Disk);
        while let Ok(attempt) = states.wait_for(logged_in).await.map(|state| state.attempt) {
            tokio::select! {
                () = door.banner() => self.reach_if(Milestone::Ssh, |state| state.attempt == attempt),
                _ = states.wait_for(|state| state.attempt != attempt) => {}
            }
        }
    }

    fn reach_if(&self, milestone: Milestone, applies: impl FnOnce(&State) -> bool) {
        self.state.send_if_modified(|state| {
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
