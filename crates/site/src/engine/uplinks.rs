//! What a switch's reconciler remembers of its uplinks. None of it is stored: after a restart they are just read again.

use super::reconcile::{TRIES, backoff};
use rackshare_core::{PortName, Vlan};
use rackshare_hardware::{Applied, Batch};
use std::collections::BTreeSet;
use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Uplinks {
    /// The uplinks and VLANs of the last batch.
    tried: (BTreeSet<PortName>, BTreeSet<Vlan>),
    failures: u32,
    retry_at: Option<Instant>,
}

fn failure(batch: &Batch, applied: &Applied) -> Option<String> {
    let seen = match &applied.seen {
        Ok(seen) => seen,
        Err(error) => return Some(error.to_string()),
    };
    batch.uplinks.iter().find_map(|uplink| match (seen.get(uplink), applied.failures.get(uplink)) {
        (None, _) => Some(format!("{uplink} does not exist")),
        (_, Some(reason)) => Some(format!("{uplink}: {reason}")),
        (Some(seen), None) => {
            batch.uplink_changes(seen).0.first().map(|vlan| format!("{uplink} did not take VLAN {vlan}"))
        }
    })
}

impl Uplinks {
    fn is_same(&self, batch: &Batch) -> bool {
        (&self.tried.0, &self.tried.1) == (&batch.uplinks, &batch.in_use)
    }

    pub(super) fn due_at(&self, batch: &Batch, sweep: bool) -> Option<Instant> {
        let at = if sweep || !self.is_same(batch) { Some(Instant::now()) } else { self.retry_at };
        at.filter(|_| !batch.uplinks.is_empty())
    }

    /// Gives the actions and details for the audit trail.
    pub(super) fn note(&mut self, batch: &Batch, applied: &Applied) -> Vec<(&'static str, String)> {
        let mut news = Vec::new();
        if self.failures == 0 && self.is_same(batch) {
            let repaired = applied.written.iter().filter(|(name, _)| batch.uplinks.contains(name));
            news.extend(repaired.map(|(name, had)| {
                ("switch.drift", format!("the uplink {name} was found with {had}, and is being repaired"))
            }));
        }
        let failure = failure(batch, applied).filter(|_| !batch.uplinks.is_empty());
        self.tried = (batch.uplinks.clone(), batch.in_use.clone());
        self.retry_at = failure.as_ref().map(|_| Instant::now() + backoff(self.failures));
        self.failures = if failure.is_some() { self.failures.saturating_add(1) } else { 0 };
        news.extend(failure.filter(|_| self.failures == TRIES).map(|reason| ("switch.uplink-failed", reason)));
        news
    }
}
