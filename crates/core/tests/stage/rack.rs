//! Servers that remember who left what on their disks and in their memory, and a site that has them.

use jiff::{SignedDuration, Timestamp};
use rackshare_core::facts::{self, Architecture, Erasure, Firmware, Hardware, Kernel, LocalDisk, Neighbour, System};
use rackshare_core::model::*;
use rackshare_core::request::*;
use rackshare_core::{
    Actor, BerthId, BerthNews, Context, Credential, Digest, Event, LeaseId, ProvisionerId, Result, Sealed, Sealer,
    Secret, Settings, Sighting, State, Txn, audit,
};
use std::collections::BTreeMap;
use std::sync::Arc;

struct Plain;

impl Sealer for Plain {
    fn seal(&self, _: uuid::Uuid, _: &Secret) -> Sealed {
        Sealed("sealed".into())
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Server {
    pub hardware: Hardware,
    /// Whose data they hold.
    pub disk: Option<String>,
    pub memory: Option<String>,
    pub setup: BmcSetup,
    /// BIOS settings that the firmware takes at its next start.
    pub waiting: BiosSettings,
    pub power_ons: usize,
    pub is_on: bool,
    /// It never reaches the stage.
    pub is_dead: bool,
    pub erase_fails: bool,
    /// What its TPM measures.
    pub boot: String,
    /// Its TPM is refused while the site trusts no maker.
    pub needs_maker: bool,
    pub is_never_examined: bool,
    pub has_passed: bool,
    pub holder: Option<LeaseId>,
}

pub(crate) struct Rack {
    pub state: State,
    pub now: Timestamp,
    pub servers: BTreeMap<String, Server>,
    pub events: Vec<Event>,
    pub filed: rackshare_core::Filed,
    /// What the stage's chores take.
    pub chores: SignedDuration,
    /// Whether tenants' systems come up without the test's help.
    pub boots: bool,
    /// By which edition, and as which machine.
    pub examined: BTreeMap<BerthId, (u64, Expected)>,
    commands: u128,
}

pub(crate) fn linux() -> System {
    let kernel = Kernel { version: "6.1".into(), nic_drivers: ["ixgbe".into()].into(), ..Kernel::default() };
    let loaders = [Firmware::Bios, Firmware::Uefi].into();
    System { name: "Linux".into(), architecture: Some(Architecture::X86_64), loaders, kernel: Some(kernel) }
}

fn hardware(number: usize) -> Hardware {
    let neighbour =
        Neighbour { system_name: "s.example".into(), port_id: format!("p{number}"), ..Neighbour::default() };
    let nic = facts::Nic {
        mac: format!("02:00:00:00:00:{number:02x}"),
        driver: "ixgbe".into(),
        has_link: true,
        boots: true,
        neighbour: Some(neighbour),
        ..facts::Nic::default()
    };
    let disk = LocalDisk { id: format!("d{number}"), bytes: 100_000_000_000, ..LocalDisk::default() };
    let dimms = ["A1", "B1"].map(|slot| facts::Dimm { slot: slot.into(), size_mb: 8192 }).into();
    Hardware { threads: 8, memory_mb: 16384, dimms, disks: vec![disk], nics: vec![nic], ..Hardware::default() }
}

impl Rack {
    /// With the projects a and b, the image `linux`, and no node yet.
    pub(crate) fn new() -> Self {
        let now = "2027-03-01T00:00:00Z".parse().unwrap();
        let (state, servers, events, examined) = Default::default();
        let mut rack = Self {
            state,
            now,
            servers,
            events,
            filed: Default::default(),
            examined,
            chores: SignedDuration::from_secs(5),
            boots: true,
            commands: 0,
        };
        rack.ok(|txn, actor| {
            for name in ["a", "b"] {
                txn.create_project(actor, &NewProject { name: name.into(), description: None })?;
            }
            let (vlans, spare_ports) = (Some("100-119".into()), Some((1..9).map(|n| format!("p{n}")).collect()));
            txn.add_switch(
                actor,
                &NewSwitch { name: "s".into(), url: "sim://".into(), vlans, spare_ports, ..Default::default() },
            )?;
            txn.local_token(Credential::Provisioner, |_| Digest("provisioner".into()));
            let provisioner = Provisioner {
                id: ProvisionerId(uuid::Uuid::from_u128(7)),
                name: "host".into(),
                pool: None,
                portal: "host:3260".into(),
                legs: true,
                gateway: false,
                uplink: None,
                lost: false,
                room: Room::Enough,
                stages: [(Architecture::X86_64, "0".repeat(64)), (Architecture::Aarch64, "1".repeat(64))].into(),
            };
            let actor = txn.sign_in(&Digest("provisioner".into()), None)?;
            txn.admit_provisioner(&actor, provisioner)
        });
        rack.image("linux", linux());
        rack
    }

    /// Enabled and settled, from n1 on.
    pub(crate) fn with_nodes(count: usize) -> Self {
        let mut rack = Self::new();
        (0..count).for_each(|_| rack.enrol(|_, _| {}));
        rack
    }

    pub(crate) fn image(&mut self, name: &str, system: System) {
        self.ok(|txn, actor| {
            let image =
                txn.create_image(actor, &NewImage { name: name.into(), public: true, ..NewImage::default() })?;
            txn.upload_stored(image.id, 1 << 30, None, system).unwrap();
            Ok(())
        });
    }

    pub(crate) fn enrol(&mut self, adjust: impl FnOnce(&mut NodeSpec, &mut Server)) {
        let number = self.servers.len() + 1;
        let setup = BmcSetup { bios: [("Turbo".into(), "On".into())].into(), accounts: ["admin".into()].into() };
        let mut server = Server { hardware: hardware(number), setup, ..Server::default() };
        let (mac, port) = (Some(server.hardware.nics[0].mac.clone()), Some(format!("p{number}")));
        let mut spec = NodeSpec {
            name: format!("n{number}"),
            bmc: Some(format!("ipmi://192.0.2.{number}")),
            bmc_user: Some("admin".into()),
            bmc_password: Some(Secret("secret".into())),
            nics: Some(vec![NicSpec { name: None, mac, switch: Some("s".into()), port }]),
            ..NodeSpec::default()
        };
        adjust(&mut spec, &mut server);
        self.servers.insert(spec.name.clone(), server);
        self.ok(|txn, actor| {
            txn.import_nodes(actor, std::slice::from_ref(&spec))?;
            txn.enable_nodes(actor, &named(&spec.name))
        });
        self.settle();
    }

    pub(crate) fn run<T>(&mut self, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<T> {
        self.commands += 1;
        let settings = Settings { boot_stall: SignedDuration::from_mins(10), observe_only: false };
        let choices = [("Turbo".into(), ["Off".into()].into())].into();
        let mut txn =
            Txn::new(&self.state, Context { now: self.now, entropy: self.commands << 32, sealer: &Plain, settings })
                .offering_bios(&choices);
        if self.commands == 1 {
            txn.open_site();
            txn.local_token(Credential::Operator, |_| Digest("operator".into()));
        }
        let actor = txn.sign_in(&Digest("operator".into()), None)?;
        let answer = command(&mut txn, &actor)?;
        let outcome = txn.finish();
        self.state = outcome.state;
        self.events.extend(outcome.events);
        outcome.filings.iter().for_each(|filing| self.filed.apply(filing));
        assert_eq!([audit(&self.state), rackshare_core::audit_filed(&self.state, &self.filed)].concat(), [""; 0]);
        self.check_hand_overs();
        self.use_held_nodes();
        Ok(answer)
    }

    pub(crate) fn ok<T>(&mut self, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> T {
        self.run(command).unwrap()
    }

    pub(crate) fn report(&mut self, report: impl FnOnce(&mut Txn)) {
        self.ok(|txn, _| {
            report(txn);
            Ok(())
        });
    }

    /// Each holder finds nothing of another's, and leaves its own everywhere.
    fn use_held_nodes(&mut self) {
        for machine in self.state.machines.iter() {
            let Some(lease) = machine.holder() else { continue };
            let (name, project) =
                (self.state.nodes[machine.id].name.as_str(), self.state.leases[lease].project_name.to_string());
            let server = self.servers.get_mut(name).unwrap();
            for place in [&mut server.memory].into_iter().chain(server.hardware.disks.first().map(|_| &mut server.disk))
            {
                let found = place.replace(project.clone());
                assert!(
                    found.as_ref().is_none_or(|found| *found == project),
                    "{project} finds data of {found:?} on {name}"
                );
            }
        }
    }

    pub(crate) fn lease(
        &mut self,
        name: &str,
        project: &str,
        adjust: impl FnOnce(&mut NewLease),
    ) -> Result<Arc<Lease>> {
        let mut request = NewLease {
            name: name.into(),
            project: Some(project.into()),
            duration_s: Some(3600),
            nodes: vec![NodeGroup { count: Some(1), ..NodeGroup::default() }],
            image: Some("linux".into()),
            ..NewLease::default()
        };
        adjust(&mut request);
        self.run(|txn, actor| txn.create_lease(actor, &request))
    }

    /// Leases can then turn its `Turbo` off.
    pub(crate) fn offer_bios(&mut self, node: &str) {
        let (node, survey) = (self.node(node).id, Survey { bios: ["Turbo".into()].into(), ..Survey::default() });
        self.report(|txn| txn.surveyed(node, survey));
    }

    pub(crate) fn end(&mut self, lease: &str) {
        self.ok(|txn, actor| txn.end_lease(actor, lease));
        self.settle();
    }

    pub(crate) fn keep_warm(&mut self, nodes: u32) {
        self.ok(|txn, actor| txn.set_warm_pool(actor, "any", &WarmPoolSetting { nodes, filter: None }));
        self.settle();
    }

    pub(crate) fn node(&self, name: &str) -> Arc<Node> {
        self.state.nodes.find(name).unwrap()
    }

    pub(crate) fn machine(&self, name: &str) -> Arc<Machine> {
        self.state.machines[self.node(name).id].clone()
    }

    pub(crate) fn server(&mut self, name: &str) -> &mut Server {
        self.servers.get_mut(name).unwrap()
    }

    pub(crate) fn quarantine(&self, name: &str) -> String {
        let Phase::Cleaning(cleaning) = &self.machine(name).phase else { return String::new() };
        cleaning.quarantine.clone().unwrap_or_default()
    }

    pub(crate) fn warm(&self) -> Vec<&str> {
        let warm = self.state.nodes.by_name(None).filter(|node| self.state.machines[node.id].is_warm());
        warm.map(|node| node.name.as_str()).collect()
    }

    pub(crate) fn logged(&self, action: &str) -> Vec<&str> {
        self.events.iter().filter(|event| event.action == action).map(|event| event.detail.as_str()).collect()
    }

    /// The hardware keeps up meanwhile.
    pub(crate) fn wait(&mut self, time: SignedDuration) {
        let end = self.now + time;
        while let Some(due) = self.state.next_due().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.report(|txn| txn.tick());
            self.settle();
        }
        self.now = self.now.max(end);
    }

    pub(crate) fn settle(&mut self) {
        assert!((0..10_000).any(|_| !self.step(0)), "it never comes to rest");
    }

    /// One of the things that hardware and provisioner have to do. False if there is none.
    pub(crate) fn step(&mut self, choice: usize) -> bool {
        type Job = Box<dyn FnOnce(&mut Rack)>;
        let state = self.state.clone();
        let mut jobs: Vec<Job> = Vec::new();
        for machine in state.machines.iter().cloned() {
            let (id, generation) = (machine.id, machine.wiring.generation);
            if let Some(switch) = machine.wiring.unconfirmed.first().cloned() {
                let wired = Sighting::Wired { switch, result: Ok(()) };
                jobs.push(Box::new(move |rack| rack.report(|txn| txn.sighted(id, generation, wired))));
            }
            let is_due = |boot: &Boot| self.boots && matches!(boot.step, BootStep::Firmware | BootStep::Warm);
            if let Some(Boot { export, .. }) = machine.boot.filter(is_due) {
                let attempt = state.exports[export].seat().unwrap().attempt;
                jobs.push(Box::new(move |rack| {
                    rack.report(|txn| txn.boot_progressed(export, attempt, BootStep::Ready))
                }));
            }
            if machine.power.order.is_some() {
                jobs.push(Box::new(move |rack| rack.switch_power(&machine)));
            }
        }
        for berth in state.berths.iter().cloned() {
            let is_up =
                || state.machines[berth.node].power.order.is_none() && !self.servers[berth.node_name.as_str()].is_dead;
            let (id, news) = match berth.step {
                BerthStep::Closing => (berth.id, BerthNews::Closed),
                _ if !berth.served => (berth.id, BerthNews::Served(Ok(()))),
                BerthStep::Starting if is_up() => (berth.id, BerthNews::Present),
                BerthStep::Working | BerthStep::Warm if self.is_examination_due(&berth) => {
                    // One that is examined again goes on with its chores meanwhile.
                    if self.examined.contains_key(&berth.id)
                        && berth.step == BerthStep::Working
                        && berth.scrutiny.claims.is_none()
                    {
                        let berth = berth.clone();
                        jobs.push(Box::new(move |rack| rack.do_chores(&berth)));
                    }
                    jobs.push(Box::new(move |rack| rack.examine(&berth)));
                    continue;
                }
                BerthStep::Working if berth.scrutiny.claims.is_none() => {
                    jobs.push(Box::new(move |rack| rack.do_chores(&berth)));
                    continue;
                }
                _ => continue,
            };
            jobs.push(Box::new(move |rack| rack.report(|txn| txn.berth_reported(id, news))));
        }
        for disk in state.disks.iter().filter(|disk| disk.state == DiskState::Creating).cloned() {
            jobs.push(Box::new(move |rack| rack.report(|txn| txn.disk_made(disk.id, Ok(disk.size)))));
        }
        for export in state.exports.iter() {
            let (id, epoch) = (export.id, export.epoch);
            match export.state {
                ExportState::Opening => {
                    jobs.push(Box::new(move |rack| rack.report(|txn| txn.export_opened(id, epoch, Ok(())))))
                }
                ExportState::Closing => {
                    jobs.push(Box::new(move |rack| rack.report(|txn| txn.export_closed(id, epoch))))
                }
                _ => {}
            }
        }
        choice.checked_rem(jobs.len()).map(|job| jobs.swap_remove(job)(self)).is_some()
    }

    fn switch_power(&mut self, machine: &Machine) {
        let name = self.state.nodes[machine.id].name.clone();
        let server = self.server(name.as_str());
        match machine.power.order {
            Some(PowerOrder::Switch(PowerAction::Off | PowerAction::Shutdown)) => server.is_on = false,
            Some(PowerOrder::Switch(_)) => {
                (server.is_on, server.power_ons, server.has_passed) = (true, server.power_ons + 1, false);
                server.setup.bios.append(&mut server.waiting);
            }
            Some(PowerOrder::SetBios) => server.setup.bios.extend(machine.bios.wanted.clone()),
            _ => {}
        }
        let seen = match machine.power.order {
            Some(PowerOrder::Inspect) => Sighting::Inspected(server.setup.clone()),
            _ => Sighting::Powered(Ok(if server.is_on { PowerState::On } else { PowerState::Off })),
        };
        self.report(|txn| txn.sighted(machine.id, machine.power.generation, seen));
    }

    fn do_chores(&mut self, berth: &Berth) {
        self.now += self.chores;
        let server = self.server(berth.node_name.as_str());
        let erases = berth.erase && server.hardware.disks.iter().all(|disk| berth.known_disks.contains(&disk.id));
        let news = if erases && server.erase_fails {
            BerthNews::Failed("a disk cannot be written".into())
        } else {
            let is_honest = server.boot != crate::verifier::ROOTKIT;
            server.memory.take_if(|_| is_honest);
            server.disk.take_if(|_| erases && is_honest);
            let mut hardware = server.hardware.clone();
            hardware.disks.iter_mut().for_each(|disk| disk.blank = server.disk.is_none());
            let erased = hardware.disks.iter().filter(|_| erases);
            let erased = erased.map(|disk| Erasure { disk: disk.id.clone(), method: "overwrite".into() }).collect();
            BerthNews::Done { hardware: hardware.into(), erased }
        };
        self.report(|txn| {
            txn.tick();
            txn.berth_reported(berth.id, news);
        });
    }
}

pub(crate) fn named(node: &str) -> NodeSelection {
    NodeSelection { nodes: vec![node.into()], ..NodeSelection::default() }
}

pub(crate) fn on(node: &str) -> impl FnOnce(&mut NewLease) {
    let names = vec![node.into()];
    |request| request.nodes = vec![NodeGroup { names, ..NodeGroup::default() }]
}
