//! Ways of looking at a site that several subjects share.

use crate::common::{Site, User, eventually};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

pub(crate) fn instant(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

/// A whole second, as leases count.
pub(crate) fn in_seconds(seconds: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap() + SignedDuration::from_secs(seconds)
}

pub(crate) fn await_time(at: Timestamp) {
    eventually("the time has come", 60, || (Timestamp::now() > at).then_some(()));
}

pub(crate) fn shut() -> Value {
    json!([false, null, []])
}

impl User {
    /// Asks for `path` until the field at `pointer` is as wanted.
    #[track_caller]
    pub(crate) fn await_field(&self, path: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        eventually(&format!("{path} has {wanted} at {pointer}"), 60, || {
            Some(self.get(path)).filter(|view| view.pointer(pointer) == Some(&wanted))
        })
    }

    /// The actions in the audit trail about a subject, oldest first.
    pub(crate) fn trail(&self, subject: &str) -> Vec<String> {
        self.items(&format!("/v1/events?subject={subject}")).iter().rev().map(|event| text(&event["action"])).collect()
    }
}

impl Site {
    /// All that an operator can list, and the audit trail.
    pub(crate) fn everything(&self) -> Vec<Vec<Value>> {
        let lists =
            ["projects", "users", "tokens", "switches", "nodes", "leases", "networks", "images", "volumes", "events"];
        let lists = [&lists[..], &["markets", "offers", "contracts", "accounts", "ledger"]].concat();
        // The provisioner tells of its space in its own time.
        let is_steady = |item: &Value| !item["action"].as_str().is_some_and(|action| action.starts_with("storage."));
        lists
            .iter()
            .map(|list| self.items(&format!("/v1/{list}?all=true")).into_iter().filter(is_steady).collect())
            .collect()
    }

    /// `[enabled, native, tagged]` of a node's port on sw1.
    pub(crate) fn carried(&self, node: &str) -> Value {
        let port = self.port("sw1", node);
        json!([port["enabled"], port["native"], port["tagged"]])
    }

    /// Kills the site and starts it again. The users learn its new address.
    pub(crate) fn crash<const N: usize>(&mut self, users: [&mut User; N]) {
        self.end(Signal::KILL);
        self.start_again();
        users.into_iter().for_each(|user| self.follow(user));
    }

    /// The files at the top of the data folder, which include the database and its log, that hold `secret`.
    pub(crate) fn files_holding(&self, secret: &str) -> Vec<std::path::PathBuf> {
        let files = self.data().read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        files.filter(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(secret)).collect()
    }
}
