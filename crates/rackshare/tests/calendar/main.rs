//! The calendar from the command line, on simulated hardware: booking, changing, healing, policies and reports.

#[path = "../common/mod.rs"]
mod common;

mod binding;
mod changes;
mod health;
mod parts;
mod policies;
mod reading;

use common::{Site, User, eventually};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use std::sync::LazyLock;

/// So many hours after the midnight, in UTC, that comes after the next.
fn hour(hours: i64) -> Timestamp {
    static MIDNIGHT: LazyLock<Timestamp> =
        LazyLock::new(|| Timestamp::now().to_zoned_datetime(TimeZone::UTC).start_of_day().unwrap().timestamp());
    *MIDNIGHT + SignedDuration::from_hours(48 + hours)
}

/// The flags for a time between two such hours.
fn during(start: i64, end: i64) -> String {
    format!("--start {} --end {}", hour(start), hour(end))
}

/// Use is counted in whole seconds.
fn let_a_second_pass() {
    let then = Timestamp::now() + SignedDuration::from_millis(1100);
    eventually("a second has passed", 60, || (Timestamp::now() > then).then_some(()));
}

fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

fn instant(value: &Value) -> Timestamp {
    serde_json::from_value(value.clone()).unwrap()
}

impl Site {
    /// Nodes n1… on sw1, with these further columns of the inventory.
    fn with_fleet(columns: &str, rows: &[&str]) -> Self {
        let site = Self::empty();
        site.ok("switch add sw1 sim://");
        let rows: String = rows.iter().zip(1..).map(|(row, n)| format!("n{n},sim://,sw1,p{n},{row}\n")).collect();
        site.write("nodes.csv", format!("name,bmc,switch,port,{columns}\n{rows}"));
        site.ok("node import nodes.csv");
        site
    }

    /// Nodes that nothing tells apart.
    fn with_alike(count: usize) -> Self {
        Self::with_fleet("model", &vec!["a"; count])
    }
}

impl User {
    /// The nodes that `lease create` gives.
    #[track_caller]
    fn book(&self, flags: &str) -> Vec<String> {
        strings(&self.json(&format!("lease create {flags}"))["nodes"])
    }

    #[track_caller]
    fn lease(&self, name: &str) -> Value {
        self.json(&format!("lease show {name}"))
    }

    #[track_caller]
    fn nodes_of(&self, lease: &str) -> Vec<String> {
        strings(&self.lease(lease)["nodes"])
    }

    #[track_caller]
    fn await_lease(&self, name: &str, state: &str) -> Value {
        eventually(&format!("{name} is {state}"), 60, || Some(self.lease(name)).filter(|it| it["state"] == state))
    }

    /// The actions in the audit trail about a subject, oldest first.
    fn trail(&self, subject: &str) -> Vec<String> {
        let events = self.json(&format!("audit --subject {subject}"));
        events.as_array().unwrap().iter().rev().map(|event| event["action"].as_str().unwrap().into()).collect()
    }
}
