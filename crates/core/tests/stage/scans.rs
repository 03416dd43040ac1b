//! Who may scan what, whose turn it is, and what is left when a scan, its disk or its project ends.

use crate::rack::{Rack, on};
use jiff::SignedDuration;
use rackshare_core::model::*;
use rackshare_core::request::*;
use rackshare_core::{Actor, Digest, Ground, ProvisionerId, Result, Txn};
use std::sync::Arc;

const HOST: ProvisionerId = ProvisionerId(uuid::Uuid::from_u128(7));

/// The projects a and b, each with so many volumes, named a0…, and a member.
fn rack(volumes: usize) -> Rack {
    let mut rack = Rack::with_nodes(1);
    for project in ["a", "b"] {
        rack.issue(project, project, Role::Member);
        rack.ok(|txn, actor| {
            for n in 0..volumes {
                let (name, project, image) = (format!("{project}{n}"), Some(project.into()), Some("linux".into()));
                let volume = txn.create_volume(actor, &NewVolume { name, project, image, ..NewVolume::default() })?;
                txn.disk_made(volume.id, Ok(volume.size));
            }
            Ok(())
        });
    }
    rack
}

fn of(targets: &str) -> NewScans {
    let targets: Vec<_> = targets.split_whitespace().map(Into::into).collect();
    NewScans { all: targets.is_empty(), targets, ..NewScans::default() }
}

impl Rack {
    fn issue(&mut self, token: &str, project: &str, role: Role) {
        let request = NewToken { project: Some(project.into()), role: Some(role), ..NewToken::default() };
        self.ok(|txn, actor| txn.create_token(actor, &request, Digest(token.into())));
    }

    fn by<T>(&mut self, token: &str, command: impl FnOnce(&mut Txn, &Actor) -> Result<T>) -> Result<T> {
        self.run(|txn, _| txn.sign_in(&Digest(token.into()), None).and_then(|actor| command(txn, &actor)))
    }

    /// The names of the disks, or the refusal.
    fn scan(&mut self, token: &str, targets: &str) -> String {
        match self.by(token, |txn, actor| txn.request_scans(actor, &of(targets))) {
            Ok(scans) => self.names(scans.iter()),
            Err(refusal) => refusal.message,
        }
    }

    fn names<'a>(&self, scans: impl Iterator<Item = &'a Arc<Scan>>) -> String {
        scans.map(|scan| self.state.disks[scan.disk].name.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn running(&self) -> Vec<Arc<Scan>> {
        self.state.running_scans().cloned().collect()
    }

    /// Whether it was taken.
    fn answer(&mut self, from: ProvisionerId, scan: &Scan, news: &[(LeaseEvent, String)]) -> bool {
        let Scan { id, project, disk, .. } = *scan;
        let (release, feed, advisories, summary, record) = Default::default();
        let result = FiledResult { project, disk, scan: id, release, feed, advisories, summary, record };
        self.ok(|txn, _| Ok(txn.scan_done(from, result, news)))
    }

    fn schedule(&mut self, token: &str, target: Option<&str>, every_s: u32) -> Result<Arc<ScanSchedule>> {
        let name = format!("s{}", self.state.scan_schedules.iter().count());
        let request = NewScanSchedule { name, target: target.map(Into::into), every_s, ..NewScanSchedule::default() };
        self.by(token, |txn, actor| txn.schedule_scans(actor, &request))
    }
}

#[test]
fn only_a_projects_own_members_scan_its_disks() {
    let mut rack = rack(1);
    rack.issue("viewer", "a", Role::Viewer);
    let id = rack.state.disks.find("a0").unwrap().id;
    for target in ["a0".into(), "a/a0".into(), "volume:a0".into(), id.to_string(), format!("volume:{id}")] {
        for outsider in ["b", "operator"] {
            assert!(rack.scan(outsider, &target).starts_with("there is no"), "{outsider} {target}");
        }
        assert!(rack.scan("viewer", &target).contains("needs the role member"));
        assert_eq!(rack.scan("a", &target), "a0");
    }
    let in_a = rack.run(|txn, _| {
        let operator = txn.sign_in(&Digest("operator".into()), Some("a"))?;
        txn.request_scans(&operator, &of("a0"))
    });
    assert_eq!(in_a.unwrap_err().ground, Ground::Forbidden);
    assert_eq!(["a", "b", "operator"].map(|token| rack.scan(token, "linux")), ["linux"; 3]);
}

#[test]
fn a_node_means_its_holders_volume_and_an_ambiguous_name_is_refused() {
    let mut rack = rack(0);
    assert_eq!(rack.scan("a", "n1"), "n1 does not run from a volume of a");
    rack.lease("run", "a", on("n1")).unwrap();
    rack.settle();
    let root = rack.state.exports.iter().next().unwrap().volume;
    let root = rack.state.disks[root].name.to_string();
    assert_eq!(rack.scan("a", &format!("node:n1 volume:{root}")), root);
    assert_eq!(rack.scan("b", "n1"), "n1 does not run from a volume of b");
    rack.image("n1", crate::rack::linux());
    assert!(rack.scan("a", "n1").ends_with("write node:n1 or image:n1"));
    assert_eq!([rack.scan("a", "NODE:n1"), rack.scan("b", "n1")], [root, "n1".into()]);
    assert!(rack.scan("a", "disk:n1").contains("write node:NAME"));
}

#[test]
fn projects_take_turns_and_none_fills_a_provisioner() {
    let mut rack = rack(20);
    rack.scan("a", "");
    assert_eq!(rack.running().len(), SCANS_AT_ONCE - 2);
    rack.scan("b", "");
    let mut begun = String::new();
    for _ in 0..12 {
        let before = rack.running();
        assert_eq!(before.len(), SCANS_AT_ONCE);
        let of = |project| before.iter().filter(|scan| rack.state.project_name(scan.project) == project).count();
        let busier = if of("a") >= of("b") { "a" } else { "b" };
        let done = before.iter().find(|scan| rack.state.project_name(scan.project) == busier).unwrap();
        rack.answer(HOST, done, &[]);
        begun += &rack.names(rack.state.running_scans().filter(|scan| !before.contains(scan)))[..1];
    }
    assert!((5..=7).contains(&begun.matches('b').count()), "{begun}");
}

#[test]
fn a_disk_has_one_scan_at_a_time_and_the_same_one_waits_once() {
    let mut rack = rack(1);
    (0..5).for_each(|_| drop(rack.scan("a", "a0")));
    assert_eq!((rack.running().len(), rack.state.scans.iter().count(), rack.filed.plans.len()), (1, 2, 1));
    let first = rack.running().remove(0);
    assert!(!rack.answer(ProvisionerId(uuid::Uuid::max()), &first, &[]) && rack.filed.results.is_empty());
    assert!(rack.answer(HOST, &first, &[]));
    let second = rack.running().remove(0);
    assert_eq!((rack.running().len(), rack.state.scans.iter().count(), rack.filed.results.len()), (1, 1, 1));
    assert_eq!(rack.by("b", |txn, actor| txn.cancel_scans(actor)), Ok(0));
    assert_eq!(rack.by("a", |txn, actor| txn.cancel_scans(actor)), Ok(1));
    assert!(rack.filed.plans.is_empty() && !rack.answer(HOST, &second, &[]));
}

#[test]
fn a_projects_scan_of_an_image_does_not_wait_for_anothers() {
    let mut rack = rack(0);
    ["a", "a", "b"].into_iter().for_each(|token| drop(rack.scan(token, "linux")));
    let projects: Vec<_> = rack.state.running_scans().map(|scan| rack.state.project_name(scan.project)).collect();
    assert!(projects.len() == 2 && projects.contains(&"b"), "{projects:?}");
}

#[test]
fn a_scan_waits_for_its_disk_but_not_for_ever_and_a_run_of_failures_is_told_once() {
    let mut rack = rack(0);
    let blank = |name: &str| NewVolume { name: name.into(), size: Some(1 << 20), ..NewVolume::default() };
    let [good, bad] =
        ["good", "bad"].map(|it| rack.by("a", |txn, actor| txn.create_volume(actor, &blank(it))).unwrap());
    assert_eq!((rack.scan("a", "good bad"), rack.running().len()), ("good bad".into(), 0));
    rack.report(|txn| txn.disk_made(bad.id, Err("no space".into())));
    rack.report(|txn| txn.disk_made(good.id, Ok(good.size)));
    for _ in 0..2 {
        assert_eq!(rack.names(rack.state.running_scans()), "good");
        rack.wait(SignedDuration::from_mins(61));
        assert!(!rack.state.has_pending_scans());
        rack.scan("a", "good");
    }
    let told = rack.logged("scan.not-scanned");
    assert!(told.len() == 2 && told[0].ends_with("no space") && told[1].ends_with("within 1h"), "{told:?}");
    rack.answer(HOST, &rack.running()[0], &[]);
    assert_eq!(rack.names(rack.state.scans.iter()), "bad");
}

#[test]
fn a_schedule_scans_the_volumes_of_its_time_and_makes_up_no_missed_runs() {
    let mut rack = rack(2);
    assert_eq!(rack.schedule("a", None, 3599).unwrap_err().ground, Ground::Invalid);
    let daily = rack.schedule("a", None, 86_400).unwrap();
    assert!(daily.next <= rack.now + SignedDuration::from_hours(1));
    assert_ne!(rack.schedule("b", Some("linux"), 86_400).unwrap().next, daily.next);
    assert_eq!(rack.by("a", |txn, actor| txn.unschedule_scans(actor, "s1")).unwrap_err().ground, Ground::NotFound);
    rack.by("b", |txn, actor| txn.unschedule_scans(actor, "s1")).unwrap();
    rack.by("a", |txn, actor| txn.delete_disk(actor, DiskKind::Volume, "a0")).unwrap();
    rack.now = daily.next + SignedDuration::from_hours(5 * 24 + 1);
    rack.report(|txn| txn.tick());
    assert_eq!(rack.names(rack.state.scans.iter()), "a1");
    assert_eq!(rack.state.scan_schedules[daily.id].next, daily.next + SignedDuration::from_hours(6 * 24));
}

#[test]
fn all_goes_with_the_disk_the_right_to_read_it_or_the_project() {
    let mut rack = rack(1);
    for (token, target) in [("a", "a0"), ("a", "linux"), ("b", "b0"), ("operator", "linux")] {
        rack.scan(token, target);
        rack.answer(HOST, &rack.running()[0], &[]);
        rack.schedule(token, Some(target), 3600).unwrap();
    }
    rack.scan("a", "a0 linux");
    rack.scan("b", "b0");
    let left = |rack: &Rack| {
        [rack.filed.results.len(), rack.state.scan_schedules.iter().count(), rack.state.scans.iter().count()]
    };
    assert_eq!(left(&rack), [4, 4, 3]);
    let private = ImageUpdate { public: Some(false), ..ImageUpdate::default() };
    rack.ok(|txn, actor| txn.update_image(actor, "linux", &private));
    assert_eq!(left(&rack), [3, 3, 2]);
    let late = rack.running();
    rack.ok(|txn, actor| txn.delete_disk(actor, DiskKind::Volume, "a0"));
    rack.ok(|txn, actor| txn.delete_project(actor, "b", true));
    assert!(late.iter().all(|scan| !rack.answer(HOST, scan, &[])));
    assert_eq!((left(&rack), rack.filed.plans.len()), ([1, 1, 0], 1));
}

#[test]
fn a_flood_of_news_does_not_crowd_out_a_subscribers_messages() {
    let mut rack = rack(1);
    let (project, email) = (Some("a".into()), Some("a@example.org".into()));
    let request = NewSubscription { name: "all".into(), project, email, ..NewSubscription::default() };
    let subscription = rack.ok(|txn, actor| txn.subscribe(actor, &request)).id;
    rack.scan("a", "a0");
    rack.answer(HOST, &rack.running()[0], &vec![(LeaseEvent::Finding, "odd".into()); 600]);
    let waiting: Vec<_> = rack.state.notices_for(subscription).collect();
    assert!(waiting.len() == 50 && matches!(waiting[49].about, About::Disk { more: 550, .. }));
    assert_eq!(rack.logged("scan.finding").len(), 600);
}

#[test]
fn a_projects_queue_and_plans_are_limited() {
    let mut rack = rack(60);
    let ask = |targets: &str, n: usize| {
        let mut request = of(targets);
        request.options.plan.rules.push(rackshare_findings::Document { name: n.to_string(), text: String::new() });
        request
    };
    for (targets, cause) in [("", "at most 5000 waiting scans"), ("a0", "at most 100 different sets")] {
        let flood = |txn: &mut Txn, actor: &Actor| {
            (0..101).try_for_each(|n| txn.request_scans(actor, &ask(targets, n)).map(drop))
        };
        assert!(rack.by("a", flood).unwrap_err().message.contains(cause));
    }
}
