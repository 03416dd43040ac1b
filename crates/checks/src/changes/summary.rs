//! What is kept of a system's state, to compare a later one with.

use crate::System;
use crate::formats::accounts::Accounts;
use crate::inquiry::Inquiry;
use rackshare_findings::{Check, Gap, Severity};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

pub(super) const LOCKED: &str = "!";

/// Holds no password hash, private key or command's arguments. Whoever stores it gives it a format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub(super) accounts: BTreeMap<String, Account>,
    /// Sorted by identity.
    pub(super) facts: Vec<Fact>,
    pub(super) partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) home: String,
    pub(super) shell: String,
    /// Empty, [`LOCKED`], or a digest of the salted hash.
    pub(super) password: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Topic {
    Group,
    Member,
    Key,
    Sudo,
    Service,
    Enabled,
    Cron,
    Module,
}

/// Something that a system either has or has not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fact {
    pub(super) topic: Topic,
    pub(super) subject: String,
    pub(super) path: String,
    pub(super) words: String,
    /// Of its appearing.
    pub(super) severity: Severity,
}

impl Fact {
    pub(super) fn identity(&self) -> (Topic, &str) {
        (self.topic, &self.subject)
    }
}

impl Summary {
    pub fn of(system: &dyn System) -> (Self, Vec<Gap>) {
        let mut inquiry = Inquiry::new(system, Check::Changes);
        let users = Accounts::read(&mut inquiry);
        let mut facts = super::survey::facts(&mut inquiry, &users);
        facts.sort_by(|a, b| (a.identity(), b.severity, &a.path).cmp(&(b.identity(), a.severity, &b.path)));
        facts.dedup_by(|a, b| a.identity() == b.identity());
        // Of two with one name, the first counts.
        let accounts = users.users.into_iter().rev().map(|user| {
            let password = match user.hash() {
                _ if user.password.is_empty() => String::new(),
                Some(hash) if hash == user.password => hex::encode(Sha256::digest(hash)),
                _ => LOCKED.to_owned(),
            };
            (user.name, Account { uid: user.uid, gid: user.gid, home: user.home, shell: user.shell, password })
        });
        let gaps = inquiry.finish().gaps;
        (Self { accounts: accounts.collect(), facts, partial: !gaps.is_empty() }, gaps)
    }
}
