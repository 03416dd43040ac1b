//! The core by itself, with no database, and time that the caller sets.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::{Actor, Context, Credential, Digest, Sealed, Sealer, Secret, Settings, State, Txn};

struct NoSecrets;

impl Sealer for NoSecrets {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        unreachable!("a benchmark has none")
    }
}

pub(super) struct Core {
    token: Digest,
    state: State,
    commands: u128,
}

impl Core {
    pub(super) fn new() -> Self {
        let mut core = Self { token: Digest("operator".into()), state: State::default(), commands: 0 };
        let mut txn = core.txn(Timestamp::UNIX_EPOCH);
        txn.open_site();
        txn.local_token(Credential::Operator, |_| core.token.clone());
        Self { state: txn.finish().state, ..core }
    }

    fn txn(&mut self, now: Timestamp) -> Txn<'static> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        Txn::new(&self.state, Context { now, entropy: self.commands << 40, sealer: &NoSecrets, settings })
    }

    /// As the site's writer does it: what is due is kept even if the command is refused.
    pub(super) fn run<T>(
        &mut self,
        now: Timestamp,
        command: impl FnOnce(&mut Txn, &Actor) -> rackshare_core::Result<T>,
    ) -> rackshare_core::Result<()> {
        let mut txn = self.txn(now);
        txn.tick();
        self.state = txn.finish().state;
        let mut txn = self.txn(now);
        let actor = txn.sign_in(&self.token, None)?;
        command(&mut txn, &actor)?;
        self.state = txn.finish().state;
        Ok(())
    }
}
