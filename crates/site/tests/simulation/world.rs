//! A small site, and all that outlasts its crashes.

use crate::checks;
use crate::stand_ins::{Commits, MemoryJournal, provisioner};
use jiff::{SignedDuration, Timestamp};
use rackshare_core::model::{NodeState, Provisioner};
use rackshare_core::request::{NewImage, NewNetwork, NewProject, NewResources, NewSwitch, NicSpec, NodeSpec};
use rackshare_core::{Actor, Credential, Digest, Txn, audit, audit_filed};
use rackshare_hardware::{Device, Faults, Simulator};
use rackshare_site::engine::{Engine, Surroundings};
use rackshare_site::{Config, Failure, Keys};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(crate) const PROJECTS: [&str; 3] = ["a", "b", "c"];
pub(crate) const NODES: usize = 6;

pub(crate) struct World {
    pub random: StdRng,
    pub journal: Arc<MemoryJournal>,
    pub hardware: Simulator,
    pub provisioner_up: watch::Sender<bool>,
    pub engine: Engine,
    tasks: JoinSet<()>,
    clock: Clock,
}

/// When simulated time began, and by how much the wall clock has been set since.
type Clock = (Instant, Arc<Mutex<SignedDuration>>);

fn operator() -> Digest {
    Digest("operator".into())
}

async fn start(
    journal: &Arc<MemoryJournal>,
    hardware: &Simulator,
    (began, set_by): Clock,
    seed: u64,
) -> (Engine, JoinSet<()>) {
    let entropy = Mutex::new(StdRng::seed_from_u64(seed));
    let epoch: Timestamp = "2027-03-01T00:00:00Z".parse().unwrap();
    let world = Surroundings {
        journal: journal.clone(),
        keys: Arc::new(Keys::new(&[7; 32])),
        simulator: hardware.clone(),
        config: Config {
            sweep: SignedDuration::from_secs(20),
            boot_timeout: SignedDuration::from_mins(2),
            bios_settings: [("Sriov".into(), vec!["Enabled".into()])].into(),
            ..Config::default()
        },
        clock: Box::new(move || epoch + began.elapsed() + *set_by.lock().unwrap()),
        entropy: Box::new(move || entropy.lock().unwrap().random()),
    };
    let mut tasks = JoinSet::new();
    (Engine::start(world, &mut tasks).await.unwrap(), tasks)
}

/// Few VLANs, so that they run out and are reused. Every other node has a second NIC, on another switch.
fn populate(txn: &mut Txn) -> rackshare_core::Result<()> {
    txn.local_token(Credential::Operator, |_| operator());
    let actor = txn.sign_in(&operator(), None)?;
    for name in PROJECTS {
        txn.create_project(&actor, &NewProject { name: name.into(), description: None })?;
    }
    for name in ["s1", "s2"] {
        txn.add_switch(
            &actor,
            &NewSwitch { name: name.into(), url: "sim://".into(), vlans: Some("100-107".into()), ..Default::default() },
        )?;
    }
    let node = |n: usize| {
        let nic =
            |switch: &str| NicSpec { switch: Some(switch.into()), port: Some(format!("p{n}")), ..NicSpec::default() };
        let nics = ["s1", "s2"][..=n % 2].iter().map(|switch| nic(switch)).collect();
        NodeSpec { name: format!("n{n}"), bmc: Some("sim://".into()), nics: Some(nics), ..NodeSpec::default() }
    };
    txn.import_nodes(&actor, &(0..NODES).map(node).collect::<Vec<_>>())?;
    txn.create_network(&actor, &NewNetwork { name: "open".into(), provider: true, ..NewNetwork::default() })?;
    txn.add_resources(&actor, &NewResources { kind: "address".into(), names: vec!["203.0.113.0/31".into()] })?;
    let image = txn.create_image(&actor, &NewImage { name: "base".into(), public: true, ..NewImage::default() })?;
    txn.disk_made(image.id, Ok(1 << 20));
    txn.local_token(Credential::Provisioner, |_| Digest("provisioner".into()));
    let actor = txn.sign_in(&Digest("provisioner".into()), None)?;
    let (id, name, portal) = (uuid::Uuid::max().into(), "host".into(), "host:3260".into());
    let (pool, legs, gateway, uplink, lost, room, stages) = Default::default();
    txn.admit_provisioner(&actor, Provisioner { id, name, pool, portal, legs, gateway, uplink, lost, room, stages })
}

impl World {
    pub(crate) async fn new(seed: u64) -> Self {
        let (journal, hardware, clock) = (Arc::default(), Simulator::default(), (Instant::now(), Arc::default()));
        let (engine, mut tasks) = start(&journal, &hardware, clock.clone(), !seed).await;
        engine.write(populate).await.unwrap();
        let provisioner_up = watch::Sender::new(true);
        tasks.spawn(provisioner(engine.clone(), provisioner_up.subscribe()));
        Self { random: StdRng::seed_from_u64(seed), journal, hardware, provisioner_up, engine, tasks, clock }
    }

    /// Whether the command was carried out. It runs as the operator, in a project if one is given.
    pub(crate) async fn command(
        &self,
        project: Option<String>,
        command: impl FnOnce(&mut Txn, &Actor) -> rackshare_core::Result<()> + Send + 'static,
    ) -> bool {
        match self
            .engine
            .write(move |txn| txn.sign_in(&operator(), project.as_deref()).and_then(|actor| command(txn, &actor)))
            .await
        {
            Ok(()) => true,
            Err(Failure::Refused(_) | Failure::Database(_)) => false,
            Err(other) => panic!("{other}"),
        }
    }

    /// Stops every task wherever it is. What was sent to the hardware still arrives.
    pub(crate) async fn crash(&mut self) {
        self.assert_running();
        self.tasks.shutdown().await;
        let downtime = [0, 0, 1, 90][self.random.random_range(0..4)];
        tokio::time::sleep(Duration::from_secs(downtime)).await;
        self.journal.set(Commits::Work);
        (self.engine, self.tasks) =
            start(&self.journal, &self.hardware, self.clock.clone(), self.random.random()).await;
        self.tasks.spawn(provisioner(self.engine.clone(), self.provisioner_up.subscribe()));
    }

    pub(crate) fn set_clock_by(&self, seconds: i64) {
        *self.clock.1.lock().unwrap() += SignedDuration::from_secs(seconds);
    }

    fn assert_running(&mut self) {
        assert!(self.tasks.try_join_next().is_none(), "a part of the site has ended");
    }

    /// Lets time pass. It checks at every commit, and in between for what the hardware does late.
    pub(crate) async fn watch_for(&mut self, time: Duration) {
        let (end, mut snapshots) = (Instant::now() + time, self.engine.watch());
        loop {
            let next_look = end.min(Instant::now() + Duration::from_millis(250));
            if tokio::time::timeout_at(next_look, snapshots.changed()).await.is_ok() {
                assert_eq!(audit(&snapshots.borrow_and_update()), [""; 0]);
                crate::trade::check(&snapshots.borrow());
            }
            self.assert_running();
            checks::hardware(&self.engine.snapshot(), &self.hardware);
            if end <= Instant::now() {
                return;
            }
        }
    }

    /// Once nothing fails any more, everything that was begun is finished, with no operator's help but for nodes that
    /// were set aside.
    pub(crate) async fn heal_and_drain(&mut self) {
        let state = self.engine.snapshot();
        let switches = state.switches.iter().map(|switch| Device::Switch(switch.id));
        switches
            .chain(state.nodes.iter().map(|node| Device::Bmc(node.id)))
            .for_each(|device| self.hardware.set_faults(device, Faults::default()));
        self.provisioner_up.send_replace(true);
        let healed = self.engine.now();
        self.watch_for(Duration::from_secs(1500)).await;
        let state = self.engine.snapshot();
        for node in
            state.machines.iter().filter(|machine| machine.suspect.is_some()).map(|machine| machine.id.to_string())
        {
            assert!(self.command(None, move |txn, actor| txn.retry_cleaning(actor, &node, false).map(drop)).await);
        }
        self.watch_for(Duration::from_secs(20)).await;

        let state = self.engine.snapshot();
        assert_eq!(state.leases.iter().next(), None);
        assert!(state.contracts.is_empty() && state.meters.is_empty() && state.titles.is_empty());
        for machine in state.machines.iter() {
            let idle = matches!(machine.state(), NodeState::Free | NodeState::Unmanaged);
            assert!(idle && machine.wiring.is_confirmed() && machine.wiring.carried.is_empty(), "{machine:?}");
        }
        assert_eq!(state.exports.iter().find(|export| export.node().is_some() || export.is_leaving()), None);
        assert_eq!(state.disks.iter().find(|disk| disk.is_gone()), None);
        assert_eq!(
            state.resources.iter().find(|resource| resource.lease.is_some() || resource.mapping.is_some()),
            None
        );
        assert_eq!(state.networks.iter().find(|network| network.lease.is_some()), None);
        let mut stored = rackshare_site::engine::Journal::load(&*self.journal).await.unwrap();
        assert_eq!(audit_filed(&stored, &self.journal.filed()), [""; 0]);
        assert_eq!(state.scans.iter().find(|scan| !scan.has_failed() && scan.requested < healed), None);
        stored.clock = state.clock;
        assert!(stored == *state, "the database and the memory disagree");
    }
}
