//! Operations on the same disk take turns; others run side by side.

use std::collections::HashSet;
use std::sync::{Condvar, LockResult, Mutex, PoisonError};

use uuid::Uuid;

/// Nothing here leaves shared state half-changed across a call that can panic, so a poisoned lock is still good.
pub(crate) trait Unpoison<T> {
    fn unpoison(self) -> T;
}

impl<T> Unpoison<T> for LockResult<T> {
    fn unpoison(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct IdLocks {
    held: Mutex<HashSet<Uuid>>,
    released: Condvar,
}

pub(super) struct IdGuard<'a> {
    locks: &'a IdLocks,
    ids: Vec<Uuid>,
}

impl IdLocks {
    /// Takes all the ids at once, so that two callers cannot deadlock.
    pub(super) fn lock(&self, ids: &[Uuid]) -> IdGuard<'_> {
        let held = self.held.lock().unpoison();
        let mut held = self.released.wait_while(held, |held| ids.iter().any(|id| held.contains(id))).unpoison();
        held.extend(ids);
        IdGuard { locks: self, ids: ids.to_vec() }
    }
}

impl Drop for IdGuard<'_> {
    fn drop(&mut self) {
        self.locks.held.lock().unpoison().retain(|id| !self.ids.contains(id));
        self.locks.released.notify_all();
    }
}
