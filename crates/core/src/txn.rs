//! One command's work on a private copy of the state. Dropping it undoes everything.

use crate::id::{Id, Ids};
use crate::index::Due;
use crate::model::{BiosChoices, Entry, Filing, Machine, Token};
use crate::{Actor, Change, Digest, NodeId, ProjectId, Result, Sealer, State, Stored};
use jiff::tz::TimeZoneDatabase;
use jiff::{SignedDuration, Timestamp};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long a boot may go without reaching a further step.
    pub boot_stall: SignedDuration,
    /// No order is carried out, so none is given that could not be taken back.
    pub observe_only: bool,
}

/// Everything that a command takes from outside.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub entropy: u128,
    pub sealer: &'a dyn Sealer,
    pub settings: Settings,
}

/// A line of the audit trail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Timestamp,
    pub actor: String,
    /// Whose members may read it. Operators read all.
    pub project: Option<ProjectId>,
    pub action: String,
    pub subject: String,
    pub detail: String,
}

pub struct Outcome {
    pub state: State,
    pub changes: Vec<Change>,
    pub events: Vec<Event>,
    pub entries: Vec<Entry>,
    /// Each node's latest, in JSON, or that it has none any more. Only the database keeps it.
    pub evidence: Vec<(NodeId, Option<String>)>,
    pub filings: Vec<Filing>,
}

static NO_BIOS_CHOICES: BiosChoices = BiosChoices::new();

pub struct Txn<'a> {
    state: State,
    pub(crate) now: Timestamp,
    pub(crate) settings: Settings,
    pub(crate) sealer: &'a dyn Sealer,
    pub(crate) bios_choices: &'a BiosChoices,
    pub(crate) zones: Option<&'a TimeZoneDatabase>,
    ids: Ids,
    /// Whom the events are put down to.
    pub(crate) author: String,
    /// How many searches it has made for leases that wait for room.
    pub(crate) heals_tried: usize,
    changes: Vec<Change>,
    events: Vec<Event>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) evidence: Vec<(NodeId, Option<String>)>,
    pub(crate) filings: Vec<Filing>,
}

impl std::ops::Deref for Txn<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl<'a> Txn<'a> {
    pub fn new(state: &State, context: Context<'a>) -> Self {
        let now = context.now.max(state.clock);
        Self {
            state: state.clone(),
            now,
            settings: context.settings,
            sealer: context.sealer,
            bios_choices: &NO_BIOS_CHOICES,
            zones: None,
            ids: Ids::new(now, context.entropy),
            author: "site".into(),
            heals_tried: 0,
            changes: Vec::new(),
            events: Vec::new(),
            entries: Vec::new(),
            evidence: Vec::new(),
            filings: Vec::new(),
        }
    }

    /// Without this, no lease may ask for any.
    pub fn offering_bios(self, bios_choices: &'a BiosChoices) -> Self {
        Self { bios_choices, ..self }
    }

    /// Without this, an offer's weekly hours can only be in UTC.
    pub fn knowing_zones(self, zones: &'a TimeZoneDatabase) -> Self {
        Self { zones: Some(zones), ..self }
    }

    /// Checks a token against this very state, so that no command slips in after its revocation.
    pub fn sign_in(&mut self, token: &Digest, project: Option<&str>) -> Result<Actor> {
        let actor = self.state.authenticate(token, project, self.now)?;
        self.author = actor.label();
        Ok(actor)
    }

    /// Does what has come due, in the order that it did.
    pub fn tick(&mut self) {
        while let Some(&(at, due)) = self.index.due.get_min().filter(|(at, _)| *at <= self.now) {
            match due {
                Due::LeaseEnd(lease) => drop(self.finish_lease(lease, "expired")),
                Due::Leave(lease) => self.vacate_places(lease),
                Due::OfferEnd(offer) => self.close_offer(offer),
                Due::Payment(contract) => self.payment_due(contract),
                Due::Allowance(project) => self.give_allowance(project),
                Due::Bid(bid) => self.bid_due(bid),
                Due::LeaseStart(lease) => self.start_lease(lease),
                Due::MaintenanceEnd(window) => self.finish_maintenance(window),
                Due::MaintenanceStart(_) => self.begin_maintenance(at),
                Due::Heal(lease) => self.heal(lease),
                Due::Remind(lease) => self.remind(lease),
                Due::Warm(lease) => drop(self.edit(lease, |lease: &mut crate::model::Lease| lease.alarms.warm = None)),
                Due::Idle(lease) => self.check_idle(lease),
                Due::Machine(node) => self.wake_machine(node),
                Due::TokenExpiry(token) => self.remove::<Token>(token),
                Due::UploadExpiry(image) => self.expire_upload(image),
                Due::ScanDeadline(scan) => self.scan_overdue(scan),
                Due::ScanSchedule(schedule) => self.run_scan_schedule(schedule),
            }
        }
    }

    pub fn finish(mut self) -> Outcome {
        if !self.changes.is_empty() {
            self.as_site(Self::tend_stage);
            self.tend_scans();
        }
        if !self.changes.is_empty() || !self.events.is_empty() {
            self.state.clock = self.now;
        }
        let Self { state, changes, events, entries, evidence, filings, .. } = self;
        Outcome { state, changes, events, entries, evidence, filings }
    }

    pub(crate) fn fresh<I: Id>(&mut self) -> I {
        self.ids.fresh()
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Now, as leases count time.
    pub(crate) fn this_second(&self) -> Timestamp {
        whole_second(self.now)
    }

    pub(crate) fn put<T: Stored>(&mut self, record: T) -> Arc<T> {
        let record = Arc::new(record);
        if T::table(self).get(record.id()) != Some(&record) {
            self.record(Change::Put(T::row(record.clone())));
        }
        record
    }

    pub(crate) fn edit<T: Stored>(&mut self, id: T::Id, change: impl FnOnce(&mut T)) -> Arc<T> {
        let mut record = T::clone(&T::table(self)[id]);
        change(&mut record);
        self.put(record)
    }

    pub(crate) fn edit_machine(&mut self, node: NodeId, change: impl FnOnce(&mut Machine)) {
        let before = self.has_offers().then(|| self.machines[node].service());
        let after = self.edit(node, change);
        if before.is_some_and(|before| before != after.service()) {
            self.read_meters(node);
        }
    }

    pub(crate) fn remove<T: Stored>(&mut self, id: T::Id) {
        let record = T::table(self)[id].clone();
        self.record(Change::Remove(T::row(record)));
    }

    /// Rewrites a record that is history already, as if it were removed again.
    pub(crate) fn amend<T: Stored>(&mut self, record: Arc<T>) {
        self.record(Change::Remove(T::row(record)));
    }

    fn record(&mut self, change: Change) {
        self.state.apply(&change);
        self.changes.push(change);
    }

    pub fn log(&mut self, project: Option<ProjectId>, action: &str, subject: impl ToString, detail: impl ToString) {
        self.events.push(Event {
            at: self.now,
            actor: self.author.clone(),
            project,
            action: action.into(),
            subject: subject.to_string(),
            detail: detail.to_string(),
        });
    }

    /// For what follows from a command. The trail of one project must not name another's people.
    pub(crate) fn as_site<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let author = std::mem::replace(&mut self.author, "site".into());
        let result = work(self);
        self.author = author;
        result
    }
}

pub(crate) fn whole_second(instant: Timestamp) -> Timestamp {
    Timestamp::from_second(instant.as_second()).expect("cutting the fraction stays in range")
}
