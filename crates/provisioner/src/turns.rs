//! Jobs that share a disk run in the order they were given. Others run side by side.

use std::collections::{HashMap, VecDeque};
use tokio::sync::watch;
use uuid::Uuid;

#[derive(Clone, Default)]
pub(crate) struct Turns(watch::Sender<Queues>);

#[derive(Default)]
struct Queues {
    tickets: HashMap<Uuid, VecDeque<u64>>,
    next_ticket: u64,
}

/// A place in the queues of some disks, given up when dropped.
pub(crate) struct Turn {
    turns: Turns,
    disks: Vec<Uuid>,
    ticket: u64,
}

impl Turns {
    /// Joins all the queues at once, so that no two jobs can wait for each other.
    pub(crate) fn queue(&self, disks: &[Uuid]) -> Turn {
        let mut ticket = 0;
        self.0.send_if_modified(|queues| {
            ticket = queues.next_ticket;
            queues.next_ticket += 1;
            for disk in disks {
                queues.tickets.entry(*disk).or_default().push_back(ticket);
            }
            // A newcomer is nobody's cue.
            false
        });
        Turn { turns: self.clone(), disks: disks.to_vec(), ticket }
    }

    pub(crate) async fn all_done(&self) {
        self.wait_for(|queues| queues.tickets.is_empty()).await;
    }

    async fn wait_for(&self, condition: impl FnMut(&Queues) -> bool) {
        // Fails only without a sender, and `self` is one.
        _ = self.0.subscribe().wait_for(condition).await;
    }
}

impl Turn {
    pub(crate) async fn wait(&self) {
        self.turns.wait_for(|queues| self.disks.iter().all(|disk| queues.tickets[disk][0] == self.ticket)).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.0.send_modify(|queues| {
            for disk in &self.disks {
                let Some(tickets) = queues.tickets.get_mut(disk) else { continue };
                tickets.retain(|ticket| *ticket != self.ticket);
                if tickets.is_empty() {
                    queues.tickets.remove(disk);
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_util::FutureExt;

    #[test]
    fn a_job_waits_only_for_earlier_jobs_on_its_disks() {
        let [a, b, c] = [1, 2, 3].map(Uuid::from_u128);
        let may_run = |turn: &Turn| turn.wait().now_or_never().is_some();
        let turns = Turns::default();
        let [first, both, last, apart] = [&[a][..], &[a, b], &[b], &[c, c]].map(|disks| turns.queue(disks));
        assert_eq!([&first, &both, &last, &apart].map(may_run), [true, false, false, true]);
        drop(first);
        assert_eq!([&both, &last].map(may_run), [true, false]);
        drop(both);
        assert!(may_run(&last));
        drop((last, apart));
        assert!(turns.0.borrow().tickets.is_empty());
    }
}
