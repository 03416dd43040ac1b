//! The single writer and the reconcilers: the site without its API. The simulation runs this very code.

mod gauges;
mod health;
mod power;
mod reconcile;
mod rounds;
mod stagger;
mod switch_drivers;
mod uplinks;
mod wiring;
mod writer;

pub(crate) use writer::Idempotency;
pub use writer::Journal;

use crate::{Config, Failure, Keys};
use jiff::Timestamp;
use rackshare_core::model::Node;
use rackshare_core::{Context, Settings, State, Txn};
use rackshare_hardware::{self as hardware, Bmcs, Simulator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

/// Everything that the engine takes from outside.
pub struct Surroundings {
    pub journal: Arc<dyn Journal>,
    pub keys: Arc<Keys>,
    pub simulator: Simulator,
    pub config: Config,
    pub clock: Box<dyn Fn() -> Timestamp + Send + Sync>,
    pub entropy: Box<dyn Fn() -> u128 + Send + Sync>,
}

impl Surroundings {
    fn txn(&self, state: &State) -> Txn<'_> {
        let settings = Settings { boot_stall: self.config.boot_timeout, observe_only: self.config.observe_only };
        Txn::new(state, Context { now: (self.clock)(), entropy: (self.entropy)(), sealer: &*self.keys, settings })
            .offering_bios(&self.config.bios_settings)
            .knowing_zones(jiff::tz::db())
    }
}

/// A handle. The engine runs for as long as the tasks that [`Engine::start`] made.
#[derive(Clone)]
pub struct Engine {
    pub(crate) world: Arc<Surroundings>,
    jobs: mpsc::Sender<writer::Job>,
    snapshots: watch::Receiver<Arc<State>>,
    healthy: Arc<AtomicBool>,
    gauges: Arc<gauges::Gauges>,
    pub(crate) bmcs: Arc<Bmcs>,
    power_ons: Arc<stagger::Stagger>,
    switch_drivers: Arc<switch_drivers::Kept>,
}

impl Engine {
    pub async fn start(world: Surroundings, tasks: &mut JoinSet<()>) -> Result<Self, Failure> {
        let world = Arc::new(world);
        let writer = writer::Writer::open(world.clone()).await?;
        let (jobs, queue) = mpsc::channel(writer::QUEUE);
        let power_ons = Arc::new(stagger::Stagger::new(world.config.power_on_interval.unsigned_abs()));
        let engine = Self {
            world,
            jobs,
            bmcs: Arc::default(),
            power_ons,
            gauges: Arc::default(),
            snapshots: writer.published.subscribe(),
            healthy: writer.healthy.clone(),
            switch_drivers: Arc::default(),
        };
        tasks.spawn(writer.run(queue));
        if engine.require_active().is_ok() {
            tasks.spawn(reconcile::run(engine.clone()));
        }
        tasks.spawn(health::run(engine.clone()));
        tasks.spawn(rounds::run(engine.clone()));
        Ok(engine)
    }

    /// Comes before anything that changes a BMC or a switch.
    pub(crate) fn require_active(&self) -> Result<(), Failure> {
        match self.world.config.observe_only {
            true => Err(Failure::conflict("the site only observes; take observe_only out of its configuration")),
            false => Ok(()),
        }
    }

    /// What was last committed.
    pub fn snapshot(&self) -> Arc<State> {
        self.snapshots.borrow().clone()
    }

    /// Its first `changed` returns at once.
    pub fn watch(&self) -> watch::Receiver<Arc<State>> {
        let mut snapshots = self.snapshots.clone();
        snapshots.mark_changed();
        snapshots
    }

    pub fn now(&self) -> Timestamp {
        (self.world.clock)()
    }

    /// Whether the last commit succeeded.
    pub fn is_healthy(&self) -> bool {
        self.healthy.load(Ordering::Relaxed)
    }

    /// Runs a command, and answers once what it did, or what its refusal rests on, is stored.
    pub async fn write<T: Serialize + DeserializeOwned>(
        &self,
        command: impl FnOnce(&mut Txn) -> rackshare_core::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        serde_json::from_str(&self.write_json(None, command).await?).map_err(|_| Failure::Bug)
    }

    /// Tells the writer what was done. It keeps trying while the database is down, so that an action is not repeated
    /// for want of its report.
    pub(crate) async fn report(&self, command: impl FnOnce(&mut Txn) + Clone + Send + 'static) {
        for failures in 0.. {
            let command = command.clone();
            let written = self.write(move |txn| {
                command(txn);
                Ok(())
            });
            if written.await.is_ok() {
                return;
            }
            tokio::time::sleep(reconcile::backoff(failures)).await;
        }
    }

    /// The answer is JSON, because that is what is kept for a retry with the same key.
    pub(crate) async fn write_json<T: Serialize>(
        &self,
        idempotency: Option<Idempotency>,
        command: impl FnOnce(&mut Txn) -> rackshare_core::Result<T> + Send + 'static,
    ) -> Result<String, Failure> {
        let (done, answer) = oneshot::channel();
        let command = Box::new(|txn: &mut Txn| command(txn).map(|reply| to_json(&reply)));
        self.jobs.send(writer::Job { idempotency, command, done }).await.map_err(|_| Failure::Stopping)?;
        answer.await.map_err(|_| Failure::Stopping)?
    }

    /// Runs a command on a copy, which is then dropped.
    pub(crate) fn preview<T>(&self, command: impl FnOnce(&mut Txn) -> T) -> T {
        command(&mut self.world.txn(&self.snapshot()))
    }

    pub(crate) fn bmc_driver(&self, node: &Node) -> hardware::Result<Box<dyn hardware::Bmc>> {
        let password = node.bmc_password.as_ref().and_then(|sealed| self.world.keys.open(node.id.0, sealed));
        self.bmcs.driver(node, password, &self.world.simulator)
    }
}

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("replies are plain data")
}
