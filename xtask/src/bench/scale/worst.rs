//! The heaviest requests that the limits allow, and how long each keeps another writer waiting.

use super::workload::{self, NODES, STARTS, Users};
use crate::bench::http::Api;
use crate::bench::report::{Goal, Row, Unit};
use crate::bench::rig::{Site, eventually};
use serde_json::{Value, json};
use std::time::Duration;

const LONG_MS: f64 = 1000.0;
const PAUSE: Duration = Duration::from_millis(2);
/// Long enough for the turns of the leases that a window does not heal before it answers.
const HEALING: Duration = Duration::from_secs(5);

/// Nearly 2 KiB. With a `test` of the name, every term is worked out for every node.
fn slow_filter(test: &str) -> String {
    format!("{}cpus > 0 and {test}", "cpus+".repeat(400))
}

fn watch_healing(_: &Api) -> anyhow::Result<()> {
    std::thread::sleep(HEALING);
    Ok(())
}

struct Trials {
    api: Api,
    bystander: Api,
    rows: Vec<Row>,
}

impl Trials {
    /// Small writes go on from before the request until `settle` returns, and the slowest of them is the result.
    fn time_until(
        &mut self,
        what: &str,
        (line, body): (&str, Value),
        settle: impl FnOnce(&Api) -> anyhow::Result<()> + Send,
    ) -> anyhow::Result<()> {
        let (granted, longest) = std::thread::scope(|scope| {
            let request = scope.spawn(|| {
                let granted = self.api.ask(line, &body)?.granted;
                settle(&self.api).map(|()| granted)
            });
            let mut longest = 0.0_f64;
            loop {
                let update = json!({"description": jiff::Timestamp::now()});
                longest = longest.max(self.bystander.ask("PATCH projects/site", &update)?.milliseconds);
                if request.is_finished() {
                    return anyhow::Ok((request.join().expect("a request panicked")?, longest));
                }
                std::thread::sleep(PAUSE);
            }
        })?;
        let what = format!("Wait behind {what} ({})", if granted { "granted" } else { "refused" });
        eprintln!("scale, {what}: {longest:.0} ms");
        self.rows.push(Row::new(what, Unit::Milliseconds, vec![longest], Goal::Under(LONG_MS)));
        Ok(())
    }

    fn time(&mut self, what: &str, line: &str, body: Value) -> anyhow::Result<()> {
        self.time_until(what, (line, body), |_| Ok(()))
    }

    fn searches(&mut self, users: &Users) -> anyhow::Result<()> {
        let middle = users.hour(STARTS.start.midpoint(STARTS.end));
        let week = |name: &str, groups: Vec<Value>| json!({"name": name, "start": middle, "duration_s": 168 * 3600, "nodes": groups});
        let filter = slow_filter("name != 0");
        self.time("a 2 KiB filter", "POST leases", week("filter", vec![json!({"count": 400, "filter": filter})]))?;
        let part = |part| json!({"count": 12, "filter": format!("cpus + memory_gb > {part}"), "same": "rack"});
        self.time("32 parts, each in one rack", "POST leases", week("parts", (0..32).map(part).collect()))?;
        let mut hopeless = week("hopeless", vec![json!({"count": 41, "same": "rack"})]);
        hopeless["earliest"] = true.into();
        self.time("a hopeless earliest start", "POST leases", hopeless)?;
        let mut half = week("half", vec![json!({"count": NODES / 2})]);
        (half["earliest"], half["start"]) = (true.into(), json!(users.hour(STARTS.start)));
        self.time("the earliest week for 2,500 nodes", "POST leases", half)
    }

    /// Each lease in the way has a slow filter of its own, which only one other node matches, among the last tried.
    fn slow_moves(&mut self, users: &Users) -> anyhow::Result<()> {
        let hour = |name: String, group: Value| json!({"name": name, "start": users.hour(STARTS.end + 200), "duration_s": 3600, "nodes": [group]});
        for n in 0..100 {
            let filter = slow_filter(&format!(r#"name in ["n{n}", "n{}"]"#, NODES - 1 - n));
            self.api.call("POST leases", &hour(format!("slow{n}"), json!({"count": 1, "filter": filter})))?;
        }
        let names: Vec<_> = (0..100).map(|n| format!("n{n}")).collect();
        let request = hour("through".into(), json!({"names": names}));
        self.time("moving 100 leases with 2 KiB filters", "POST leases", request)
    }

    /// In the empty time before the calendar's first lease.
    fn huge_leases(&mut self, users: &Users) -> anyhow::Result<()> {
        let boot = |name: &str, count: usize| json!({"name": name, "duration_s": 3600, "nodes": [{"count": count}], "image": "blank"});
        let booted = |api: &Api| {
            eventually("all have booted", || {
                std::thread::sleep(Duration::from_millis(250));
                Ok((api.call("GET leases/all", &Value::Null)?["settled"] == true).then_some(()))
            })
        };
        self.time_until("booting all 5,000 nodes", ("POST leases", boot("all", NODES)), booted)?;
        self.time("extending that over the calendar", "PATCH leases/all", json!({"end": users.hour(STARTS.end)}))?;
        self.time_until("ending it", ("DELETE leases/all", Value::Null), workload::wait_until_all_are_free)?;
        self.api.call("POST leases", &json!({"name": "large", "duration_s": 3600, "nodes": [{"count": NODES / 5}]}))?;
        let into_the_calendar = json!({"end": users.hour(STARTS.start + 48)});
        self.time("extending 1,000 nodes two days into it", "PATCH leases/large", into_the_calendar)?;
        self.time("extending those over all of it", "PATCH leases/large", json!({"end": users.hour(STARTS.end)}))?;
        let end = users.hour(STARTS.start + 168);
        let window = json!({"filter": r#"state != "free""#, "reason": "recall", "end": end});
        self.time_until("maintenance of those, and healing", ("POST maintenance", window), watch_healing)
    }
}

pub(super) fn measure(site: &Site, users: &Users) -> anyhow::Result<Vec<Row>> {
    let mut trials = Trials { api: Api::of(site)?, bystander: Api::of(site)?, rows: Vec::new() };
    std::fs::write(site.folder().join("blank.raw"), vec![1; 1 << 20])?;
    site.run("image import blank blank.raw")?;
    trials.searches(users)?;
    trials.slow_moves(users)?;
    trials.huge_leases(users)?;
    let import = ("POST inventory/import", workload::cable(&trials.api, 1)?);
    let everything = json!({"filter": "cpus > 0", "reason": "power works", "start": users.hour(STARTS.start + 168)});
    trials.time_until("maintenance of every node, with no end", ("POST maintenance", everything), watch_healing)?;
    trials.time_until("importing 5,000 more nodes", import, |api| {
        let last = format!("GET nodes/n{}", 2 * NODES - 1);
        eventually("the last is free", || Ok((api.call(&last, &Value::Null)?["state"] == "free").then_some(())))
    })?;
    Ok(trials.rows)
}
