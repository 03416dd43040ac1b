//! The one task that changes the state. Commands that arrive together share a commit.

use super::Surroundings;
use crate::Failure;
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use rackshare_core::{Sealer, Secret, State, TokenId, Txn};
use rackshare_store::{Batch, Reply, Store, StoreError};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

pub(super) const QUEUE: usize = 1024;
const MOST_IN_A_COMMIT: usize = 256;
const RETRY: Duration = Duration::from_secs(1);
/// Sleeping counts elapsed time and leases follow the wall clock, which can be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// A greater difference between the wall clock and elapsed time is a jump.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(60);

/// What the writer needs of a database.
#[async_trait]
pub trait Journal: Send + Sync {
    async fn load(&self) -> Result<State, StoreError>;
    async fn commit(&self, batch: &Batch, now: Timestamp) -> Result<(), StoreError>;
    async fn reply(&self, key: &str) -> Result<Option<Reply>, StoreError>;
}

#[async_trait]
impl Journal for Store {
    async fn load(&self) -> Result<State, StoreError> {
        self.load().await
    }

    async fn commit(&self, batch: &Batch, now: Timestamp) -> Result<(), StoreError> {
        self.commit(batch, now).await
    }

    async fn reply(&self, key: &str) -> Result<Option<Reply>, StoreError> {
        self.reply(key).await
    }
}

pub(crate) struct Idempotency {
    /// Keys are each token's own, so that nobody can fetch another's answer.
    pub token: TokenId,
    pub key: String,
    pub request: String,
}

type Command = Box<dyn FnOnce(&mut Txn) -> rackshare_core::Result<String> + Send>;

pub(super) struct Job {
    pub idempotency: Option<Idempotency>,
    pub command: Command,
    pub done: oneshot::Sender<Result<String, Failure>>,
}

/// What is not committed yet. Nobody else sees it.
struct Round {
    state: State,
    batch: Batch,
}

impl Round {
    fn take(&mut self, txn: Txn) {
        let outcome = txn.finish();
        self.state = outcome.state;
        self.batch.changes.extend(outcome.changes);
        self.batch.events.extend(outcome.events);
        self.batch.entries.extend(outcome.entries);
        self.batch.evidence.extend(outcome.evidence);
        self.batch.filings.extend(outcome.filings);
    }
}

pub(super) struct Writer {
    world: Arc<Surroundings>,
    pub published: watch::Sender<Arc<State>>,
    /// False after a failed commit, which may yet have been stored.
    pub healthy: Arc<AtomicBool>,
    /// Both clocks, as they stood at the last round.
    clocks: (Timestamp, Instant),
}

impl Writer {
    /// Whatever came due while the site was down is done before anybody sees the state.
    pub(super) async fn open(world: Arc<Surroundings>) -> Result<Self, Failure> {
        let mut round = Round { state: world.journal.load().await?, batch: Batch::default() };
        let mut txn = world.txn(&round.state);
        txn.open_site();
        txn.tick();
        round.take(txn);
        let clocks = ((world.clock)(), Instant::now());
        let writer =
            Self { world, clocks, published: watch::Sender::default(), healthy: Arc::new(AtomicBool::new(true)) };
        writer.published.send_replace(Arc::new(round.state.clone()));
        writer.commit(round).await?;
        Ok(writer)
    }

    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Job>) {
        loop {
            let mut jobs = Vec::new();
            tokio::select! {
                biased;
                received = queue.recv_many(&mut jobs, MOST_IN_A_COMMIT) => if received == 0 { return },
                () = self.until_due() => {}
            }
            let (work, waiters): (Vec<_>, Vec<_>) =
                jobs.into_iter().map(|job| ((job.idempotency, job.command), job.done)).unzip();
            let answers = self.round(work).await.unwrap_or_else(|failure| {
                if self.healthy.swap(false, Ordering::Relaxed) {
                    tracing::error!("{failure}");
                }
                vec![Err(failure); waiters.len()]
            });
            for (waiter, answer) in waiters.into_iter().zip(answers) {
                // The caller may have hung up.
                let _ = waiter.send(answer);
            }
        }
    }

    async fn until_due(&self) {
        let due = self.published.borrow().next_due();
        let wait = match due {
            _ if !self.healthy.load(Ordering::Relaxed) => RETRY,
            Some(due) => {
                Duration::try_from(due.duration_since((self.world.clock)())).unwrap_or_default().min(LONGEST_SLEEP)
            }
            None => return std::future::pending().await,
        };
        tokio::time::sleep(wait).await;
    }

    async fn round(
        &mut self,
        work: Vec<(Option<Idempotency>, Command)>,
    ) -> Result<Vec<Result<String, Failure>>, Failure> {
        if !self.healthy.load(Ordering::Relaxed) {
            let mut state = self.world.journal.load().await?;
            state.clock = state.clock.max(self.published.borrow().clock);
            self.published.send_replace(Arc::new(state));
        }
        let mut round = Round { state: State::clone(&self.published.borrow()), batch: Batch::default() };
        self.tick(&mut round);
        let mut answers = Vec::with_capacity(work.len());
        for (idempotency, command) in work {
            answers.push(match idempotency {
                Some(idempotency) => self.once(&mut round, idempotency, command).await,
                None => self.execute(&mut round, command),
            });
        }
        self.commit(round).await?;
        Ok(answers)
    }

    fn tick(&mut self, round: &mut Round) {
        let mut txn = self.world.txn(&round.state);
        let (then, elapsed_since) = std::mem::replace(&mut self.clocks, ((self.world.clock)(), Instant::now()));
        let jump = self.clocks.0.duration_since(then + self.clocks.1.duration_since(elapsed_since));
        if jump.abs() > CLOCK_SLACK {
            tracing::warn!("the clock was set by {jump:#.0}");
            txn.clock_jumped(jump);
        }
        txn.tick();
        round.take(txn);
    }

    fn execute(&self, round: &mut Round, command: Command) -> Result<String, Failure> {
        let mut txn = self.world.txn(&round.state);
        // Time has passed since the round began, and a command must not meet a lease that is past its end.
        txn.tick();
        // A command works on a copy, so even its panic changes nothing.
        let answer = catch_unwind(AssertUnwindSafe(|| command(&mut txn))).map_err(|_| Failure::Bug)??;
        round.take(txn);
        Ok(answer)
    }

    /// A refusal is not kept, so the same request can be tried again under its key.
    async fn once(&self, round: &mut Round, asked: Idempotency, command: Command) -> Result<String, Failure> {
        let key = format!("{}:{}", asked.token, asked.key);
        let earlier = match round.batch.replies.iter().find(|reply| reply.key == key) {
            Some(reply) => Some(reply.clone()),
            None => self.world.journal.reply(&key).await?,
        };
        match earlier {
            Some(reply) if reply.request != asked.request => Err(Failure::KeyReused),
            Some(reply) => self.world.keys.open(asked.token.0, &reply.body).map(|body| body.0).ok_or(Failure::Bug),
            None => {
                let answer = Secret(self.execute(round, command)?);
                let body = self.world.keys.seal(asked.token.0, &answer);
                round.batch.replies.push(Reply { key, request: asked.request, body });
                Ok(answer.0)
            }
        }
    }

    async fn commit(&self, mut round: Round) -> Result<(), Failure> {
        if !self.healthy.load(Ordering::Relaxed) {
            // Only a write shows that the database works again.
            let mut txn = self.world.txn(&round.state);
            txn.log(None, "site.recover", "database", "it takes writes again");
            round.take(txn);
        }
        if !round.batch.is_empty() {
            self.world.journal.commit(&round.batch, (self.world.clock)()).await?;
            self.published.send_replace(Arc::new(round.state));
            self.healthy.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
