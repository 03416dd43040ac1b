//! The core by itself, with no database, and time that the caller sets.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::Entry;
use rackshare_core::{
    Actor, Change, Context, Credential, Digest, Result, Sealed, Sealer, Secret, Settings, State, Txn,
};

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("simulated hardware has none")
    }
}

/// What commands have done.
#[derive(Default)]
pub(super) struct Journal {
    pub changes: Vec<Change>,
    pub entries: Vec<Entry>,
}

pub struct Core {
    token: Digest,
    pub(super) state: State,
    commands: u128,
    pub(super) journal: Journal,
}

impl Default for Core {
    fn default() -> Self {
        let token = Digest("operator".into());
        let mut core = Self { token: token.clone(), state: State::default(), commands: 0, journal: Journal::default() };
        core.apply(Timestamp::UNIX_EPOCH, |txn| {
            txn.open_site();
            txn.local_token(Credential::Operator, |_| token.clone());
        });
        core
    }
}

impl Core {
    fn txn(&mut self, now: Timestamp) -> Txn<'static> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        Txn::new(&self.state, Context { now, entropy: self.commands << 40, sealer: &NoSecrets, settings })
    }

    fn keep(&mut self, txn: Txn) {
        let outcome = txn.finish();
        self.state = outcome.state;
        self.journal.changes.extend(outcome.changes);
        self.journal.entries.extend(outcome.entries);
    }

    /// For what cannot be refused. With no copy of the old state left, the new one is changed in place.
    pub(super) fn apply(&mut self, now: Timestamp, work: impl FnOnce(&mut Txn)) {
        let mut txn = self.txn(now);
        self.state = State::default();
        work(&mut txn);
        self.keep(txn);
    }

    /// As an operator, who acts in a project if one is named.
    pub(super) fn command<T>(
        &mut self,
        now: Timestamp,
        project: Option<&str>,
        command: impl FnOnce(&mut Txn, &Actor) -> Result<T>,
    ) -> Result<T> {
        let mut txn = self.txn(now);
        let actor = txn.sign_in(&self.token, project)?;
        let answer = command(&mut txn, &actor)?;
        self.keep(txn);
        Ok(answer)
    }

    /// As the site's writer does it: what is due is kept even if the command is refused.
    pub fn run<T>(&mut self, now: Timestamp, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<()> {
        self.journal = Journal::default();
        self.apply(now, |txn| txn.tick());
        self.command(now, None, command).map(drop)
    }
}
