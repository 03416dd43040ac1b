//! A stand-in for a provisioner, whose one node's evidence is a recorded boot.

use crate::common::{Site, eventually};
use rackshare_api::facts::{Architecture, Hardware, Nic};
use rackshare_api::provisioning::*;
use rackshare_api::{Client, ClientError};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use uuid::Uuid;

pub(crate) const MAC: &str = "02:00:00:00:00:01";
const ID: Uuid = Uuid::from_u128(7);

pub(crate) fn evidence() -> Arc<Value> {
    serde_json::from_str(include_str!("../../../attest/tests/boots/evidence.json")).unwrap()
}

fn hardware() -> Hardware {
    let key = evidence()["identity"]["endorsement_key"].as_str().unwrap().to_owned();
    Hardware {
        vendor: "Acme/West".into(),
        model: "R1".into(),
        tpm_key: Some(format!("{:04x}{key}", key.len() / 2)),
        nics: vec![Nic { mac: MAC.into(), boots: true, ..Nic::default() }],
        ..Hardware::default()
    }
}

#[derive(Default)]
pub(crate) struct Mind {
    pub trust: Option<Trust>,
    /// The node's export, as last ordered.
    pub host: Option<(Uuid, Host)>,
    epoch: u64,
    /// With this message.
    pub refuses: Option<String>,
    pub is_mute: bool,
    /// It is told with every order of the node's export.
    pub standing: Option<Standing>,
    pub outbox: Vec<Report>,
    berths: BTreeMap<Uuid, Berth>,
}

impl Mind {
    fn take(&mut self, work: Work) {
        self.trust = work.trust.or(self.trust.take());
        self.outbox.extend(work.disks.into_iter().map(|order| match order {
            DiskOrder::Delete { disk } => Report::DiskDeleted { disk },
            DiskOrder::Blank { volume: disk, .. }
            | DiskOrder::Clone { volume: disk, .. }
            | DiskOrder::Snapshot { image: disk, .. } => Report::DiskReady { disk, size: 1 << 20 },
            DiskOrder::Change { .. } => unreachable!("no test changes a volume"),
        }));
        for order in work.exports {
            match order {
                ExportOrder::Serve(served) => {
                    let (export, Holder::Node(host)) = (served.id, served.holder) else { continue };
                    self.outbox.push(Report::ExportOpen { export, epoch: served.epoch });
                    let attempt = host.attempt;
                    self.outbox.extend(self.standing.clone().map(|standing| Report::Watched {
                        epoch: served.epoch,
                        export,
                        attempt,
                        standing,
                    }));
                    (self.host, self.epoch) = (Some((export, host)), served.epoch);
                }
                ExportOrder::Close { export, epoch, .. } => self.outbox.push(Report::ExportClosed { export, epoch }),
                ExportOrder::Withdraw { .. } => {}
            }
        }
        for order in work.berths {
            match order {
                BerthOrder::Serve(berth) => _ = self.berths.insert(berth.id, *berth),
                BerthOrder::Close { berth } => {
                    self.berths.remove(&berth);
                    self.outbox.push(Report::Berth { berth, news: BerthNews::Closed });
                }
            }
        }
    }

    fn examination(&self, expected: Expected) -> Examination {
        let trust = self.trust.as_ref().unwrap();
        let verdict = match (trust.policies.get(&expected.model), self.refuses.clone()) {
            (None, _) => Verdict::Unjudged { flaw: None },
            (_, Some(message)) => Verdict::Refused { reason: "changed_stage".into(), message, hardware: None },
            (Some(policy), None) => Verdict::Passed { variant: policy.variants[0]["name"].as_str().unwrap().into() },
        };
        Examination { edition: trust.edition, expected, verdict, evidence: Some(evidence()) }
    }

    /// It cannot see the node's power, so it tells all of a stay again and again.
    fn reports(&mut self) -> Vec<Report> {
        let mut reports = std::mem::take(&mut self.outbox);
        for berth in self.berths.values() {
            let examined = berth.expected.clone().map(|it| BerthNews::Examined(self.examination(it).into()));
            let done = BerthNews::Done { boot_id: "b".into(), hardware: hardware().into(), erased: Vec::new() };
            let news = [Some(BerthNews::Open), examined, berth.chores.as_ref().map(|_| done)];
            reports.extend(news.into_iter().flatten().map(|news| Report::Berth { berth: berth.id, news }));
        }
        reports.extend(
            (!self.is_mute)
                .then_some(Report::Alive { provisioner: ID, space: Space { free: 1 << 40, total: 1 << 40 } }),
        );
        reports
    }
}

async fn serve(client: &Client, mind: &Mutex<Mind>) -> Result<(), ClientError> {
    let stages = vec![StageBuild { architecture: Architecture::X86_64, sha256: "0".repeat(64) }];
    let hello = Hello { id: ID, name: "host".into(), legs: true, portal: "host:1".into(), stages, ..Hello::default() };
    let mut feed = client.work(&hello).await?;
    loop {
        if let Ok(work) = tokio::time::timeout(Duration::from_millis(100), feed.next()).await {
            mind.lock().unwrap().take(work?);
        }
        let reports = mind.lock().unwrap().reports();
        client.report(&reports).await?;
    }
}

pub(crate) struct Verifier {
    mind: Arc<Mutex<Mind>>,
    _runtime: tokio::runtime::Runtime,
}

impl Verifier {
    pub(crate) fn connect(site: &Site) -> Self {
        let (client, mind) = (site.issue("--provisioner").client(), Arc::<Mutex<Mind>>::default());
        let verifier = Self { mind: mind.clone(), _runtime: tokio::runtime::Runtime::new().unwrap() };
        verifier._runtime.spawn(async move {
            while serve(&client, &mind).await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        verifier.until("it is connected", |mind| mind.trust.clone());
        verifier
    }

    pub(crate) fn mind(&self) -> MutexGuard<'_, Mind> {
        self.mind.lock().unwrap()
    }

    #[track_caller]
    pub(crate) fn until<T>(&self, what: &str, check: impl Fn(&Mind) -> Option<T>) -> T {
        eventually(what, 60, || check(&self.mind()))
    }

    #[track_caller]
    pub(crate) fn guard(&self, is_awaited: impl Fn(&Guard) -> bool) -> Box<Guard> {
        self.until("the guard is ordered", |mind| mind.host.as_ref()?.1.guard.clone().filter(|guard| is_awaited(guard)))
    }

    /// Of the node's present attempt.
    pub(crate) fn tell(&self, report: impl FnOnce(Uuid, u64, u32) -> Report) {
        let mut mind = self.mind();
        let (export, host) = mind.host.clone().unwrap();
        let report = report(export, mind.epoch, host.attempt);
        mind.outbox.push(report);
    }
}
