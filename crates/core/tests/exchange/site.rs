//! A small site, driven through the core's commands, with a clock to set and hardware that obeys unless told not to.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Entry, Lease, PowerState};
use rackshare_core::request::*;
use rackshare_core::{
    Actor, Context, Credential, Credits, Digest, Event, Result, Sealed, Sealer, Secret, Settings, Sighting, State, Txn,
};
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) const HOUR: i64 = 3600;
pub(crate) const MINUTE: i64 = 60;

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("these tests have none")
    }
}

/// So many seconds after the midnight, in UTC, that begins Monday 1 March 2027.
pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::constant(1_803_859_200, 0) + SignedDuration::from_secs(second)
}

/// A request: `fields`, and of `usual` those that it leaves out.
pub(crate) fn body<T: serde::de::DeserializeOwned>(mut usual: Value, fields: Value) -> T {
    usual.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(usual).unwrap()
}

/// What the provisioner, BMCs and switches would. Gives whether the last two had anything to report.
fn report(txn: &mut Txn, stalled: bool, broken: bool) -> bool {
    let state = State::clone(txn);
    state.disks.iter().for_each(|disk| txn.disk_made(disk.id, Ok(1 << 20)));
    state.exports.iter().for_each(|export| txn.export_opened(export.id, export.epoch, Ok(())));
    let power = if broken { Err("no answer".into()) } else { Ok(PowerState::Off) };
    let mut sightings = Vec::new();
    for machine in txn.machines.iter() {
        let switches = machine.wiring.unconfirmed.iter().filter(|_| !stalled).cloned();
        sightings.extend(
            switches.map(|switch| (machine.id, machine.wiring.generation, Sighting::Wired { switch, result: Ok(()) })),
        );
        sightings.extend(
            machine.power.order.map(|_| (machine.id, machine.power.generation, Sighting::Powered(power.clone()))),
        );
    }
    sightings.into_iter().map(|(node, generation, sighting)| txn.sighted(node, generation, sighting)).count() > 0
}

#[derive(Clone)]
pub(crate) struct Site {
    pub state: State,
    pub now: i64,
    pub entries: Vec<Entry>,
    pub events: Vec<Event>,
    /// While this is set, no switch confirms anything.
    pub stalled: bool,
    /// And while this is, every BMC fails.
    pub broken: bool,
    commands: u128,
}

impl Site {
    /// Nodes n1… with these owners, where "" is the pool; the projects a, b, c and d with 100 credits each; and the
    /// posted market m.
    pub(crate) fn new(owners: &[&str]) -> Self {
        let mut site = Self {
            state: State::default(),
            now: 0,
            entries: vec![],
            events: vec![],
            stalled: false,
            broken: false,
            commands: 0,
        };
        let node = |(n, owner): (usize, &&str)| {
            let nics = json!([{"switch": "s", "port": format!("p{n}")}]);
            body(
                json!({"name": format!("n{n}"), "owner": owner, "bmc": "sim://", "nics": nics}),
                json!({"properties": {"n": n}}),
            )
        };
        site.ok("site", |txn, actor| {
            for name in ["a", "b", "c", "d"] {
                txn.create_project(actor, &NewProject { name: name.into(), description: None })?;
                txn.grant_credits(actor, name, &CreditGrant { amount: Credits::whole(100), note: None })?;
            }
            txn.add_switch(actor, &NewSwitch { name: "s".into(), url: "sim://".into(), ..Default::default() })?;
            txn.import_nodes(actor, &(1..).zip(owners).map(node).collect::<Vec<_>>())
        });
        site.market("m", "posted", json!({}));
        site
    }

    fn commit<T>(&mut self, command: impl FnOnce(&mut Txn) -> Result<T>) -> Result<T> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        let context = Context { now: at(self.now), entropy: self.commands << 40, sealer: &NoSecrets, settings };
        let mut txn = Txn::new(&self.state, context).knowing_zones(jiff::tz::db());
        txn.tick();
        let result = command(&mut txn)?;
        let outcome = txn.finish();
        self.state = outcome.state;
        self.entries.extend(outcome.entries);
        self.events.extend(outcome.events);
        Ok(result)
    }

    /// Carries out every order, and then audits.
    fn obey(&mut self) {
        let (stalled, broken) = (self.stalled, self.broken);
        while self.commit(|txn| Ok(report(txn, stalled, broken))).unwrap() {}
        assert_eq!(rackshare_core::audit(&self.state), [""; 0]);
        assert_eq!(self.entries.iter().map(|entry| entry.amount).sum::<Credits>(), Credits::ZERO);
    }

    /// As an operator who acts in a project.
    pub(crate) fn run<T>(&mut self, project: &str, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<T> {
        let result = self.commit(|txn| {
            txn.open_site();
            let token = Digest("operator".into());
            txn.local_token(Credential::Operator, |_| token.clone());
            let actor = txn.sign_in(&token, Some(project))?;
            command(txn, &actor)
        });
        self.obey();
        result
    }

    #[track_caller]
    pub(crate) fn ok<T>(&mut self, project: &str, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> T {
        self.run(project, command).unwrap()
    }

    /// With the site running, so that all that comes due on the way is done on time.
    pub(crate) fn wait_until(&mut self, second: i64) {
        self.obey();
        while self.now < second {
            let due = self.state.next_due().map(|due| due.as_second() - at(0).as_second());
            self.now = due.map_or(second, |due| due.clamp(self.now + 1, second));
            self.obey();
        }
    }

    /// With the site down until then.
    pub(crate) fn restart_at(&mut self, second: i64) {
        (self.now, self.state) = (second, State::from_rows(self.state.rows(), self.state.clock));
        self.ok("site", |_, _| Ok(()));
    }

    pub(crate) fn market(&mut self, name: &str, rule: &str, settings: Value) {
        let request = body(json!({"name": name, "rule": rule}), json!({"settings": settings}));
        self.ok("site", |txn, actor| txn.create_market(actor, &request));
    }

    /// Unless `fields` say otherwise: all of the seller's nodes, in m, from now until the tenth day, at 5.
    pub(crate) fn offer(&mut self, seller: &str, name: &str, fields: Value) -> Result<()> {
        let request = body(json!({"name": name, "market": "m", "end": at(240 * HOUR), "price": "5"}), fields);
        self.run(seller, |txn, actor| txn.create_offer(actor, &request)).map(drop)
    }

    /// Any `count` nodes between two hours, at up to 5 unless `fields` say otherwise. Gives their names.
    pub(crate) fn book(
        &mut self,
        buyer: &str,
        name: &str,
        count: u32,
        hours: (i64, i64),
        fields: Value,
    ) -> Result<String> {
        let (start, end) = (at(self.now.max(hours.0 * HOUR)), at(hours.1 * HOUR));
        let usual = json!({"name": name, "start": start, "end": end, "nodes": [{"count": count}], "max_price": "5"});
        self.run(buyer, |txn, actor| txn.create_lease(actor, &body(usual, fields)))?;
        Ok(self.nodes(name))
    }

    pub(crate) fn update(&mut self, project: &str, lease: &str, fields: Value) -> Result<()> {
        self.run(project, |txn, actor| txn.update_lease(actor, lease, &body(json!({}), fields))).map(drop)
    }

    /// Gives what it cost.
    pub(crate) fn end(&mut self, project: &str, lease: &str) -> String {
        self.ok(project, |txn, actor| txn.end_lease(actor, lease).map(|lease| txn.cost(&lease).to_string()))
    }

    pub(crate) fn recall(&mut self, seller: &str, offer: &str, fields: Value) -> Result<()> {
        self.run(seller, |txn, actor| txn.recall(actor, offer, &body(json!({}), fields))).map(drop)
    }

    pub(crate) fn maintain(&mut self, node: &str, hours: (i64, i64)) {
        let (start, end) = (at(hours.0 * HOUR), at(hours.1 * HOUR));
        let request = body(json!({"nodes": [node], "reason": "fan"}), json!({"start": start, "end": end}));
        self.ok("site", |txn, actor| txn.plan_maintenance(actor, &request));
    }

    pub(crate) fn lease(&self, name: &str) -> Option<&Arc<Lease>> {
        self.state.leases.iter().find(|lease| lease.name.as_str() == name)
    }

    /// In order of name.
    pub(crate) fn nodes(&self, lease: &str) -> String {
        let mut names: Vec<_> = self.lease(lease).unwrap().nodes().map(|node| node.name.as_str()).collect();
        names.sort_unstable();
        names.join(" ")
    }

    pub(crate) fn cost(&self, lease: &str) -> String {
        self.state.cost(self.lease(lease).unwrap()).to_string()
    }

    /// The name of the lease that has the node at this moment.
    pub(crate) fn holder(&self, node: &str) -> Option<&str> {
        let lease = self.state.machines[self.state.nodes.find(node).unwrap().id].holder()?;
        Some(self.state.leases[lease].name.as_str())
    }

    /// Its balance and what is held of that, like "100/30".
    pub(crate) fn funds(&self, project: &str) -> String {
        let project = self.state.projects.find(project).unwrap().id;
        format!("{}/{}", self.state.balance(project), self.state.held(project))
    }

    /// The details of the events with this action in a project's trail.
    pub(crate) fn told(&self, project: &str, action: &str) -> Vec<&str> {
        let project = self.state.projects.find(project).unwrap().id;
        let events = self.events.iter().filter(|event| event.project == Some(project) && event.action == action);
        events.map(|event| event.detail.as_str()).collect()
    }
}

/// Checks that a command was refused, and names the cause.
#[track_caller]
pub(crate) fn refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) -> rackshare_core::Refusal {
    let refusal = outcome.unwrap_err();
    assert!(refusal.message.contains(cause), "it should say {cause:?}, but says: {refusal}");
    refusal
}
