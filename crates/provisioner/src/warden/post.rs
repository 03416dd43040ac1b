//! The standing of one start of a node, which decides whether it is among its peers.

use crate::Locked;
use crate::legs::Circle;
use crate::outbox::Outbox;
use rackshare_api::provisioning::{Report, Standing};
use rackshare_stage::guard::Peer;
use std::sync::{Arc, Mutex};
use uuid::Uuid;

pub(super) struct Post {
    pub(super) node: Peer,
    pub(super) circle: Arc<Circle>,
    /// For a watched node, with its export, epoch and attempt.
    reports: Option<(Outbox, Uuid, u64, u32)>,
    /// None once this start is over.
    standing: Mutex<Option<Standing>>,
}

impl Post {
    pub(super) fn new(node: Peer, circle: Arc<Circle>, reports: Option<(Outbox, Uuid, u64, u32)>) -> Self {
        Self { node, circle, reports, standing: Mutex::new(Some(Standing::Unproven)) }
    }

    /// A failure is final, and silence ends only with a proof.
    pub(super) fn set(&self, new: Standing) {
        let mut standing = self.standing.locked();
        match (&*standing, &new) {
            (None | Some(Standing::Failed { .. }), _) | (Some(Standing::Silent), Standing::Unproven) => {}
            (Some(old), new) if old == new => {}
            _ => {
                self.seat(new == Standing::Passed);
                self.tell(standing.insert(new));
            }
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(*self.standing.locked(), Some(Standing::Failed { .. }))
    }

    pub(super) fn report(&self) {
        self.standing.locked().iter().for_each(|standing| self.tell(standing));
    }

    pub(super) fn retire(&self) {
        if self.standing.locked().take().is_some() {
            self.seat(false);
        }
    }

    fn seat(&self, is_seated: bool) {
        self.circle.send_if_modified(|circle| match is_seated {
            true => circle.insert(self.node.address, self.node.clone()).is_none(),
            false => circle.remove(&self.node.address).is_some(),
        });
    }

    fn tell(&self, standing: &Standing) {
        if let Some((outbox, export, epoch, attempt)) = &self.reports {
            outbox.push(Report::Watched {
                export: *export,
                epoch: *epoch,
                attempt: *attempt,
                standing: standing.clone(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::Ipv4Addr;

    #[test]
    fn only_a_node_that_has_passed_and_never_failed_is_among_its_peers() {
        let address = Ipv4Addr::new(198, 19, 0, 2);
        let node = Peer { name: "n1".into(), public_key: Default::default(), endpoint: address, address };
        let post = Post::new(node, Arc::default(), None);
        let is_seated_after = |standing| {
            post.set(standing);
            post.circle.borrow().contains_key(&address)
        };
        let failed = Standing::Failed { reason: "not_allowed".into(), message: String::new() };
        use Standing::{Passed, Silent, Unproven};
        let seats = [Unproven, Passed, Silent, Passed, Unproven, Passed, failed, Passed].map(is_seated_after);
        assert_eq!(seats, [false, true, false, true, false, true, false, false]);
    }
}
