//! Members asking for scans, and what the provisioner answers.

use crate::world::World;
use rackshare_core::model::{FiledResult, LeaseEvent, Role};
use rackshare_core::request::{NewScanSchedule, NewScans, NewToken};
use rackshare_core::{Actor, Digest, Result, State, Txn};
use rackshare_findings::FeedSummary;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

/// An operator has to make itself one.
fn member(txn: &mut Txn, operator: &Actor, project: &str) -> Result<Actor> {
    let digest = Digest(project.into());
    if txn.sign_in(&digest, None).is_err() {
        let request = NewToken { project: Some(project.into()), role: Some(Role::Member), ..NewToken::default() };
        txn.create_token(operator, &request, digest.clone())?;
    }
    txn.sign_in(&digest, None)
}

pub(crate) async fn random(world: &mut World) {
    let (state, random) = (world.engine.snapshot(), &mut world.random);
    let project = *crate::world::PROJECTS.choose(random).unwrap();
    let target = state.disks.iter().choose(random).map(|disk| disk.id.to_string()).filter(|_| random.random_bool(0.6));
    let (name, choice) = (format!("s{}", random.random_range(0..3)), random.random_range(0..10));
    let command = move |txn: &mut Txn, operator: &Actor| {
        let actor = &member(txn, operator, project)?;
        match choice {
            0 => txn.cancel_scans(actor).map(drop),
            1 => txn.unschedule_scans(actor, &name),
            2 | 3 => {
                let request = NewScanSchedule { name, target, every_s: 3600, ..NewScanSchedule::default() };
                txn.schedule_scans(actor, &request).map(drop)
            }
            4 => txn
                .put_feed(operator, FeedSummary { release: name, advisories: 0, newest: txn.now() }, vec![])
                .map(drop),
            _ => {
                let request =
                    NewScans { all: target.is_none(), targets: Vec::from_iter(target), ..NewScans::default() };
                txn.request_scans(actor, &request).map(drop)
            }
        }
    };
    world.command(None, command).await;
}

/// `orders` may be out of date by now.
pub(crate) fn answer(txn: &mut Txn, orders: &State) {
    for scan in orders.running_scans() {
        let from = scan.provisioner().unwrap();
        if scan.id.0.as_u128() % 8 == 0 {
            txn.scan_failed(from, scan.id, "the store failed".into());
            continue;
        }
        let (project, disk) = (scan.project, scan.disk);
        let (release, feed, advisories, summary, record) = Default::default();
        let result = FiledResult { project, disk, scan: scan.id, release, feed, advisories, summary, record };
        txn.scan_done(from, result, &[(LeaseEvent::Finding, scan.id.to_string())]);
    }
}
