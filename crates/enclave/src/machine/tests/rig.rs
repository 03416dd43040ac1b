//! Stand-ins for the site, the provisioner and the clock.

use crate::machine::*;
use rackshare_api::PowerAction;
use rackshare_api::facts::{Hardware, Nic};
use rackshare_api::provisioning::*;
use rackshare_core::Mac;
use std::time::Duration;

pub(super) const NETWORK: &str = "secret";
pub(super) const TPM: Digest = Digest([1; 32]);
const MAC: &str = "52:54:00:00:00:01";

pub(super) struct Rig {
    pub state: State,
    pub terms: Terms,
    /// What the site publishes for the nodes that arrive.
    pub tpm: Option<Digest>,
    pub takes_turn_downs: bool,
    pub airlocks: BTreeSet<String>,
    pub calls: Vec<(Name, Call)>,
    pub berths: BTreeMap<Uuid, Berth>,
    pub exports: BTreeMap<Uuid, Export>,
    nodes: BTreeMap<String, Sighting>,
    given: Orders,
    now: Instant,
}

fn link(network: &str, tagged: bool) -> Link {
    Link { network: network.into(), vlan: 100, nic: "nic1".into(), tagged }
}

impl Rig {
    pub(super) fn new(nodes: &[&str]) -> Self {
        let terms = Terms {
            passphrase: Some(Secret("key".into())),
            allowed: Some("".into()),
            cut_off: true,
            boot_timeout: Duration::from_secs(600),
            shutdown_grace: Duration::from_secs(60),
            ..Terms::default()
        };
        let (airlocks, calls, berths, exports, site, given) = Default::default();
        let (state, tpm, now) = (State::new(Digest::default()), Some(TPM), Instant::now());
        let mut rig = Self {
            state,
            terms,
            tpm,
            takes_turn_downs: true,
            airlocks,
            calls,
            berths,
            exports,
            nodes: site,
            given,
            now,
        };
        rig.state.set_image(Uuid::new_v4());
        rig.lease(nodes);
        rig
    }

    /// With n1 ready.
    pub(super) fn running() -> Self {
        let mut rig = Self::new(&["n1"]);
        rig.pass("n1");
        rig.admit("n1", false);
        rig.reach("n1", Milestone::Ssh);
        rig.stand("n1", Standing::Passed);
        rig
    }

    pub(super) fn lease(&mut self, names: &[&str]) {
        let names: Vec<String> = names.iter().map(ToString::to_string).collect();
        self.nodes.retain(|name, _| names.contains(name));
        for name in &names {
            self.nodes.entry(name.clone()).or_insert(Sighting {
                lease: Some("own".into()),
                tpm: self.tpm,
                model: "r650".into(),
                macs: [("nic1".into(), Mac::parse(MAC).unwrap())].into(),
                links: vec![link(NETWORK, false), link("data", true)],
                is_wired: true,
                is_off: true,
                ..Sighting::default()
            });
        }
        self.state.follow(Lease { id: Uuid::nil(), name: "own".into(), network: NETWORK.into() }, &names, &self.terms);
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..30 {
            for name in self.state.nodes.keys().cloned().collect::<Vec<_>>() {
                let seen = self.nodes.get(name.as_str()).cloned().unwrap_or_default();
                if let Some(call) = self.state.advance(&name, Some(&seen), self.now, &self.terms) {
                    let answer = self.make(name.as_str(), &call);
                    self.state.answered(&name, &call, answer, self.now);
                    self.calls.push((name, call));
                }
            }
            let orders = self.state.orders(&self.terms);
            let work = orders.since(&self.given);
            self.given = orders;
            self.carry_out(work).into_iter().for_each(|report| drop(self.state.hear(report, &self.terms)));
        }
    }

    fn make(&mut self, node: &str, call: &Call) -> Answer {
        match (call, self.nodes.get_mut(node)) {
            (Call::MakeAirlock(name), _) => drop(self.airlocks.insert(name.clone())),
            (Call::DeleteAirlock(name), node) => {
                assert!(node.is_none_or(|node| node.link_to(name).is_none()));
                self.airlocks.remove(name);
            }
            (_, None) => panic!("{node} is not in the lease"),
            (Call::Attach { network, tagged, .. }, Some(node)) => {
                assert!(*tagged || node.links.iter().all(|link| link.tagged), "a NIC has one native network");
                node.links.push(link(network, *tagged));
            }
            (Call::Detach(network), Some(node)) => node.links.retain(|link| link.network != *network),
            (Call::Power(action), Some(node)) => {
                node.is_off = matches!(action, PowerAction::Off | PowerAction::Shutdown)
            }
            (Call::TurnDown { .. }, _) if self.takes_turn_downs => {}
            (Call::TurnDown { .. }, _) => return Answer::Refused("too many".into()),
        }
        Answer::Done
    }

    fn carry_out(&mut self, work: Work) -> Vec<Report> {
        let mut reports = Vec::new();
        for order in work.disks {
            let DiskOrder::Clone { volume, .. } = order else { panic!("{order:?}") };
            reports.push(Report::DiskReady { disk: volume, size: 1 });
        }
        for order in work.berths {
            match order {
                BerthOrder::Serve(berth) => {
                    reports.push(Report::Berth { berth: berth.id, news: BerthNews::Open });
                    self.berths.insert(berth.id, *berth);
                }
                BerthOrder::Close { berth } => {
                    reports.push(Report::Berth { berth, news: BerthNews::Closed });
                    self.berths.remove(&berth);
                }
            }
        }
        for order in work.exports {
            match order {
                ExportOrder::Serve(export) => {
                    reports.push(Report::ExportOpen { export: export.id, epoch: export.epoch });
                    self.exports.insert(export.id, *export);
                }
                ExportOrder::Withdraw { export } | ExportOrder::Close { export, .. } => {
                    drop(self.exports.remove(&export))
                }
            }
        }
        reports
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.settle();
    }

    pub(super) fn restart(&mut self, node: &str) {
        self.state.restart(node).unwrap();
        self.settle();
    }

    pub(super) fn restart_enclave(&mut self) {
        self.state = serde_json::from_slice(&serde_json::to_vec(&self.state).unwrap()).unwrap();
        self.state.resume();
        (self.given, self.berths, self.exports) = Default::default();
        self.settle();
    }

    pub(super) fn hear(&mut self, report: Report) -> Option<Evidence> {
        let evidence = self.state.hear(report, &self.terms);
        self.settle();
        evidence
    }

    pub(super) fn examine(&mut self, berth: &Berth, verdict: Verdict) -> Option<Evidence> {
        let (expected, evidence) = (berth.expected.clone().unwrap(), Some(Arc::default()));
        let news = BerthNews::Examined(Examination { edition: 1, expected, verdict, evidence }.into());
        self.hear(Report::Berth { berth: berth.id, news })
    }

    pub(super) fn finish_chores(&mut self, berth: &Berth) {
        let nic = Nic { mac: MAC.into(), modaliases: vec!["pci:nic".into()], ..Nic::default() };
        let hardware = Hardware { nics: vec![Nic::default(), nic], ..Hardware::default() }.into();
        self.hear(Report::Berth {
            berth: berth.id,
            news: BerthNews::Done { boot_id: "1".into(), hardware, erased: vec![] },
        });
    }

    pub(super) fn pass(&mut self, node: &str) {
        let berth = self.berth(node);
        self.examine(&berth, Verdict::Passed { variant: "good".into() });
        self.finish_chores(&berth);
    }

    pub(super) fn admit(&mut self, node: &str, unexpected: bool) {
        let admission =
            Admission { variant: "good".into(), unexpected, record: "record".into(), evidence: Arc::default() };
        self.hear(Report::Admitted {
            epoch: self.export(node).epoch,
            export: self.export(node).id,
            attempt: self.host(node).attempt,
            admission: admission.into(),
        });
    }

    pub(super) fn reach(&mut self, node: &str, milestone: Milestone) {
        self.hear(Report::Progress { export: self.export(node).id, attempt: self.host(node).attempt, milestone });
    }

    pub(super) fn stand(&mut self, node: &str, standing: Standing) {
        self.hear(Report::Watched {
            epoch: self.export(node).epoch,
            export: self.export(node).id,
            attempt: self.host(node).attempt,
            standing,
        });
    }

    pub(super) fn berth(&self, node: &str) -> Berth {
        self.berths.values().find(|berth| berth.name == node).unwrap().clone()
    }

    pub(super) fn export(&self, node: &str) -> Export {
        self.exports[&self.state.export_of(node).unwrap()].clone()
    }

    pub(super) fn host(&self, node: &str) -> Host {
        let Holder::Node(host) = self.export(node).holder else { panic!("it is not a node's") };
        host
    }

    pub(super) fn networks(&self, node: &str) -> Vec<String> {
        self.nodes[node].links.iter().map(|link| link.network.clone()).collect()
    }

    pub(super) fn powers(&self, node: &str) -> Vec<PowerAction> {
        let calls = self.calls.iter().filter(|(name, _)| name.as_str() == node);
        calls.filter_map(|(_, call)| if let Call::Power(action) = call { Some(*action) } else { None }).collect()
    }

    pub(super) fn turn_downs(&self) -> usize {
        self.calls.iter().filter(|(_, call)| matches!(call, Call::TurnDown { .. })).count()
    }

    pub(super) fn status(&self, node: &str) -> NodeStatus {
        self.state.status(true, true).nodes.into_iter().find(|status| status.name == node).unwrap()
    }

    pub(super) fn step(&self, node: &str) -> String {
        self.status(node).step
    }
}
