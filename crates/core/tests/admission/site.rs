//! A few simulated nodes, driven through the core's commands, with time in whole hours.

use crate::brute::Booking;
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{Choice, Lease, LeasePhase, Limit};
use rackshare_core::request::*;
use rackshare_core::{
    Actor, Context, Credential, Digest, LeaseId, Result, Sealed, Sealer, Secret, Settings, State, Txn, audit,
};

/// Later than any lease ends.
pub(crate) const HORIZON: i64 = 150;

#[derive(Clone, Debug)]
pub(crate) struct Ask {
    /// From now.
    pub start: i64,
    pub length: i64,
    pub count: usize,
    /// A bit for each model that would do.
    pub models: Option<u8>,
    pub named: Option<usize>,
    pub same: bool,
}

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("these tests have none")
    }
}

#[derive(Clone)]
pub(crate) struct Site {
    state: State,
    models: Vec<u8>,
    turnaround: i64,
    commands: u128,
    pub now: i64,
}

fn at(hour: i64) -> Timestamp {
    Timestamp::from_second(hour * 3600).unwrap()
}

fn hour(instant: Timestamp) -> i64 {
    instant.as_second() / 3600
}

fn bit(name: &rackshare_core::Name) -> u8 {
    1 << name.as_str()[1..].parse::<u8>().unwrap()
}

impl Site {
    pub(crate) fn new(models: &[u8], turnaround: i64) -> Self {
        let mut site = Self { state: State::default(), models: models.into(), turnaround, commands: 0, now: 0 };
        let node = |(n, model): (usize, &u8)| NodeSpec {
            name: format!("n{n}"),
            bmc: Some("sim://".into()),
            nics: Some(vec![NicSpec { switch: Some("s".into()), port: Some(format!("p{n}")), ..NicSpec::default() }]),
            properties: [("model".into(), (*model).into())].into(),
            ..NodeSpec::default()
        };
        let policy = PolicyUpdate {
            set: [(Limit::Turnaround, u32::try_from(turnaround * 3600).ok())].into(),
            unset: Vec::new(),
        };
        let built = site.run(|txn, actor| {
            txn.add_switch(actor, &NewSwitch { name: "s".into(), url: "sim://".into(), ..Default::default() })?;
            txn.update_policy(actor, None, &policy)?;
            txn.import_nodes(actor, &models.iter().enumerate().map(node).collect::<Vec<_>>())
        });
        built.unwrap();
        site
    }

    fn run<T>(&mut self, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<T> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        let mut txn = Txn::new(
            &self.state,
            Context { now: at(self.now), entropy: self.commands << 40, sealer: &NoSecrets, settings },
        );
        txn.open_site();
        txn.tick();
        let token = Digest("operator".into());
        txn.local_token(Credential::Operator, |_| token.clone());
        let actor = txn.sign_in(&token, None)?;
        let result = command(&mut txn, &actor)?;
        self.state = txn.finish().state;
        Ok(result)
    }

    fn with_models(&self, models: u8) -> u8 {
        self.models.iter().enumerate().filter(|(_, model)| models >> **model & 1 == 1).map(|(n, _)| 1 << n).sum()
    }

    fn blank(&self, start: i64, end: i64) -> Booking {
        let closures = self.state.maintenance.iter();
        let closures = closures
            .map(|window| (bit(&self.state.nodes[window.node].name), hour(window.start), hour(window.end.unwrap())));
        let end = end + self.turnaround;
        Booking {
            start,
            end,
            fixed: 0,
            count: 0,
            allowed: 0,
            alike: vec![u8::MAX],
            closures: closures.collect(),
            kept: 0,
            kept_until: end,
        }
    }

    pub(crate) fn booking_for(&self, ask: &Ask) -> Booking {
        let blank = self.blank(self.now + ask.start, self.now + ask.start + ask.length);
        match ask.named {
            Some(node) => Booking { fixed: 1 << (node % self.models.len()), ..blank },
            None => Booking {
                count: ask.count,
                allowed: self.with_models(ask.models.unwrap_or(u8::MAX)),
                alike: if ask.same {
                    (0..3).map(|model| self.with_models(1 << model)).collect()
                } else {
                    vec![u8::MAX]
                },
                ..blank
            },
        }
    }

    /// What a lease was promised, whichever nodes it has for now.
    fn booking(&self, lease: &Lease) -> Booking {
        let held = lease.nodes().map(|node| bit(&node.name)).sum();
        let group = &lease.groups[0];
        let models = lease.labels["models"].parse::<u8>().unwrap();
        let same = group.same.as_ref().map_or(u8::MAX, |same| 1 << same.value.as_ref().unwrap().as_u64().unwrap());
        let allowed = if group.choice == Choice::Name { 0 } else { self.with_models(models & same) };
        let booking = Booking { allowed, kept: held, ..self.blank(hour(lease.start).max(self.now), hour(lease.end)) };
        match lease.phase == LeasePhase::Active || allowed == 0 {
            true => Booking { fixed: held, ..booking },
            false => Booking { count: group.nodes.len(), ..booking },
        }
    }

    fn open(&self) -> impl Iterator<Item = &std::sync::Arc<Lease>> {
        self.state.leases.iter().filter(|lease| lease.phase != LeasePhase::Ended)
    }

    pub(crate) fn bookings(&self, except: Option<LeaseId>) -> Vec<Booking> {
        self.open().filter(|lease| Some(lease.id) != except).map(|lease| self.booking(lease)).collect()
    }

    pub(crate) fn lease(&self, number: usize) -> Option<(LeaseId, Booking)> {
        self.open().nth(number % self.open().count().max(1)).map(|lease| (lease.id, self.booking(lease)))
    }

    /// A refusal gives the earliest start.
    pub(crate) fn book(&mut self, ask: &Ask) -> std::result::Result<(), Option<i64>> {
        let models = ask.models.map(|models| (0..3).filter(|model| models >> model & 1 == 1).collect::<Vec<u8>>());
        let group = match ask.named {
            Some(node) => NodeGroup { names: vec![format!("n{}", node % self.models.len())], ..NodeGroup::default() },
            None => NodeGroup {
                count: ask.count.try_into().ok(),
                filter: models.map(|models| format!("model in {models:?}")),
                same: ask.same.then(|| "model".into()),
                ..NodeGroup::default()
            },
        };
        let request = NewLease {
            name: format!("l{}", self.commands),
            start: Some(at(self.now + ask.start)),
            end: Some(at(self.now + ask.start + ask.length)),
            nodes: vec![group],
            labels: [("models".into(), ask.models.unwrap_or(u8::MAX).to_string())].into(),
            ..NewLease::default()
        };
        self.run(|txn, actor| txn.create_lease(actor, &request)).map(drop).map_err(|refusal| refusal.earliest.map(hour))
    }

    /// A refusal gives by how much it could be extended.
    pub(crate) fn extend(&mut self, id: LeaseId, by: i64) -> std::result::Result<(), i64> {
        let end = hour(self.state.leases[id].end);
        let update = LeaseUpdate { end: Some(at(end + by)), ..LeaseUpdate::default() };
        let result = self.run(|txn, actor| txn.update_lease(actor, &id.to_string(), &update));
        result.map(drop).map_err(|refusal| {
            hour(refusal.message.split_once("latest possible end is ").unwrap().1.parse().unwrap()) - end
        })
    }

    pub(crate) fn grow(&mut self, id: LeaseId) -> bool {
        let update = LeaseUpdate {
            nodes: (self.state.leases[id].nodes().count() + 1).try_into().ok(),
            ..LeaseUpdate::default()
        };
        self.run(|txn, actor| txn.update_lease(actor, &id.to_string(), &update)).is_ok()
    }

    pub(crate) fn end(&mut self, number: usize) {
        if let Some((id, _)) = self.lease(number) {
            self.run(|txn, actor| txn.end_lease(actor, &id.to_string())).unwrap();
        }
    }

    /// Refused if the node has a window then already.
    pub(crate) fn maintain(&mut self, node: usize, start: i64, length: i64) {
        let (start, end) = (Some(at(self.now + start)), Some(at(self.now + start + length)));
        let request = NewMaintenance {
            nodes: vec![format!("n{}", node % self.models.len())],
            reason: "test".into(),
            start,
            end,
            ..NewMaintenance::default()
        };
        let _ = self.run(|txn, actor| txn.plan_maintenance(actor, &request));
    }

    pub(crate) fn wait(&mut self, hours: i64) {
        self.now += hours;
        self.run(|_, _| Ok(())).unwrap();
    }

    /// Every lease has nodes that it accepts, and none was harmed. Gives how many were moved.
    pub(crate) fn check_against(&self, before: &Self, by_a_booking: bool) -> usize {
        assert_eq!(audit(&self.state), [""; 0]);
        let mut moved = 0;
        for lease in self.open() {
            let (now, old) = (self.booking(lease), before.state.leases.get(lease.id).map(|old| before.booking(old)));
            assert!(now.allowed == 0 || now.kept & !now.allowed == 0, "{lease:?} has a node that it did not ask for");
            let had = old.as_ref().map_or(0, |old| old.kept);
            let mut gained = lease.nodes().filter(|node| bit(&node.name) & had == 0);
            assert!(
                gained.all(|node| self.state.maintenance_during(lease, node.id).is_none()),
                "{lease:?} was given a node in maintenance"
            );
            let Some(old) = old else { continue };
            assert!(now.kept.count_ones() >= had.count_ones());
            let healing = !old.closures.is_empty() || !by_a_booking;
            assert!(healing || old.fixed & !now.kept == 0, "{lease:?} lost a node that it had for good");
            moved += usize::from(had & !now.kept != 0);
        }
        moved
    }
}
