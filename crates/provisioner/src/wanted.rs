//! What the site last ordered for each of a kind of thing, each watched by a task of its own.

use crate::Locked;
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use tokio::sync::watch;
use uuid::Uuid;

pub(crate) struct WantedTable<T>(Mutex<HashMap<Uuid, watch::Sender<T>>>);

impl<T> Default for WantedTable<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + PartialEq> WantedTable<T> {
    /// Whatever is not among the orders gets `unlisted`, if that is given. Returns those that need a task.
    pub(crate) fn take(&self, mut orders: Vec<(Uuid, T)>, unlisted: Option<T>) -> Vec<(Uuid, watch::Receiver<T>)> {
        let mut wanted = self.0.locked();
        if let Some(unlisted) = unlisted {
            let listed: HashSet<_> = orders.iter().map(|(id, _)| *id).collect();
            orders.extend(wanted.keys().filter(|id| !listed.contains(id)).map(|id| (*id, unlisted.clone())));
        }
        let mut new = Vec::new();
        for (id, order) in orders {
            match wanted.entry(id) {
                Entry::Occupied(entry) => drop(entry.get().send_replace(order)),
                Entry::Vacant(entry) => new.push((id, entry.insert(watch::Sender::new(order)).subscribe())),
            }
        }
        new
    }

    /// Forgets one that is as `done` says, unless another order has come. Under the lock, so that no order is sent to
    /// a task that has ended, and no successor's report comes before this one's.
    pub(crate) fn retire(&self, id: Uuid, done: &T, report: impl FnOnce()) -> bool {
        let mut wanted = self.0.locked();
        let is_current = *wanted[&id].borrow() == *done;
        if is_current {
            wanted.remove(&id);
            report();
        }
        is_current
    }
}
