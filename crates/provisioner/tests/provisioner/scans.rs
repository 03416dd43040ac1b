//! Scans of a volume that an initiator is writing, and what they leave in the data directory.

use crate::initiator::Session;
use crate::site::{Site, export};
use crate::{eventually, in_time};
use rackshare_api::Secret;
use rackshare_api::provisioning::*;
use rackshare_findings::{Check, Document, Observed, Plan};
use rackshare_provisioner::Config;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use tempfile::TempDir;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use uuid::Uuid;

const PROGRAM_BYTES: u64 = 4 << 20;
const BLOCK: usize = 4096;

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// A clone of a small system, and a copy of it in which changes are made first.
struct Scene {
    site: Site,
    portal: String,
    work: TempDir,
    image: Uuid,
    volume: Uuid,
    key: Option<Secret>,
}

impl Scene {
    async fn new() -> Self {
        Self::with(Config::default()).await
    }

    async fn with(config: Config) -> Self {
        let status = "Package: tool\nStatus: install ok installed\nArchitecture: all\nVersion: 1\n";
        let work = tempfile::tempdir().unwrap();
        for (path, content) in [
            ("root/etc/os-release", &b"ID=debian\nVERSION_ID=12\n"[..]),
            ("root/etc/passwd", b"root:x:0:0::/root:/bin/sh\n"),
            ("root/var/lib/dpkg/status", status.as_bytes()),
            ("root/var/lib/dpkg/info/tool.list", b"/usr/bin/tool\n"),
            ("root/var/lib/dpkg/info/tool.md5sums", b"0cc175b9c0f1b6a831c399e269772661  usr/bin/tool\n"),
            ("root/usr/bin/tool", b"a"),
            ("root/usr/bin/telltale", &vec![b'x'; PROGRAM_BYTES.try_into().unwrap()]),
        ] {
            fs::create_dir_all(work.path().join(path).parent().unwrap()).unwrap();
            fs::write(work.path().join(path), content).unwrap();
        }
        run(Command::new("/usr/sbin/mke2fs").args("-q -t ext4 -b 4096 -d root disk 16M".split(' ')).current_dir(&work));
        let (mut site, hello) = Site::start(config).await;
        let image = site.image(&fs::read(work.path().join("disk")).unwrap()).await;
        let mut scene = Self { site, portal: hello.portal, work, image, volume: Uuid::nil(), key: None };
        scene.volume = scene.clone_image().await;
        scene
    }

    async fn clone_image(&mut self) -> Uuid {
        let volume = Uuid::new_v4();
        self.site.order_disks(&[DiskOrder::Clone { volume, image: self.image, size: None }]);
        self.site.expect(Report::DiskReady { disk: volume, size: 16 << 20 }).await;
        volume
    }

    async fn log_in(&mut self) -> Session {
        let export = export(self.volume, Holder::Portal);
        self.site.open(&export).await;
        Session::open(tokio::process::Command::new("qemu-io"), &self.portal, &export).await.unwrap()
    }

    async fn add_user(&self, session: &mut Session, name: &str) {
        let users = fs::read_to_string(self.work.path().join("root/etc/passwd")).unwrap();
        let id = 1000 + users.lines().count();
        self.replace(session, "/etc/passwd", &format!("{users}{name}:x:{id}:{id}::/home/{name}:/bin/sh\n")).await;
    }

    /// Writes only the blocks that change.
    async fn replace(&self, session: &mut Session, path: &str, content: &str) {
        let (disk, (folder, name)) = (self.work.path().join("disk"), path.rsplit_once('/').unwrap());
        let before = fs::read(&disk).unwrap();
        fs::write(self.work.path().join(format!("root{path}")), content).unwrap();
        fs::write(self.work.path().join("script"), format!("cd {folder}\nrm {name}\nwrite root{path} {name}\n"))
            .unwrap();
        run(Command::new("/usr/sbin/debugfs").args(["-w", "-f", "script", "disk"]).current_dir(&self.work));
        for (number, (old, new)) in before.chunks(BLOCK).zip(fs::read(&disk).unwrap().chunks(BLOCK)).enumerate() {
            if old != new {
                session.write_at(new, number * BLOCK).await;
            }
        }
    }

    fn prepare(&self, volume: Uuid, plan: Plan, since: Since) -> (ScanCall, UnboundedReceiver<ScanOutcome>) {
        self.prepare_for(Uuid::nil(), ScanDisk::Volume { volume, image: Some(self.image) }, plan, since)
    }

    fn prepare_for(
        &self,
        tenant: Uuid,
        disk: ScanDisk,
        plan: Plan,
        since: Since,
    ) -> (ScanCall, UnboundedReceiver<ScanOutcome>) {
        let id = Uuid::new_v4();
        let order = ScanOrder { id, tenant, disk, plan, since, key: self.key.clone() };
        let (sender, outcomes) = unbounded_channel();
        self.site.board.scans.lock().unwrap().insert(id, (order, sender));
        (ScanCall { id, ticket: Secret("ticket".into()) }, outcomes)
    }

    fn call(&self, calls: Vec<ScanCall>) {
        self.site.send(Work { scans: Some(calls), ..Work::default() });
    }

    async fn scan_with(&self, plan: Plan, since: Since) -> Observed {
        let (call, outcomes) = self.prepare(self.volume, plan, since);
        self.call(vec![call]);
        observed(outcomes).await
    }

    async fn scan(&self, since: Since) -> Observed {
        self.scan_with(Plan::default(), since).await
    }

    async fn delete(&mut self, disk: Uuid) {
        self.site.order_disks(&[DiskOrder::Delete { disk }]);
        self.site.expect(Report::DiskDeleted { disk }).await;
    }

    /// Leaves out writers' marks and drafts.
    fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.site.data.path().join(folder)).into_iter().flatten();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| !folder.starts_with("disks/") || path.extension().is_none()).collect()
    }

    fn baselines(&self, disk: Uuid) -> Vec<PathBuf> {
        self.files(&format!("scans/{disk}")).into_iter().filter(|path| !path.ends_with("result")).collect()
    }

    async fn await_disks(&self, count: usize) {
        eventually(&format!("{count} disks"), async || self.files("disks/disks").len() == count).await;
    }

    async fn restart(&mut self) {
        self.site.start_provisioner();
        self.portal = self.site.reconnect(Vec::new()).await.portal;
    }
}

async fn observed(mut outcomes: UnboundedReceiver<ScanOutcome>) -> Observed {
    match in_time("a scan", outcomes.recv()).await.unwrap() {
        ScanOutcome::Scanned { observed } => *observed,
        ScanOutcome::Failed { reason } => panic!("{reason}"),
    }
}

fn only(check: Check) -> Plan {
    Plan { checks: [check].into(), ..Plan::default() }
}

fn added(observed: &Observed) -> Vec<&str> {
    let findings = observed.findings.iter().filter(|finding| finding.rule == "user-added");
    findings.map(|finding| &*finding.subject).collect()
}

fn cannot_tell_changes(observed: &Observed) -> bool {
    observed.not_scanned.iter().any(|gap| gap.check == Some(Check::Changes))
}

#[tokio::test]
async fn a_scan_reads_what_changed_and_keeps_one_snapshot() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    let mut names = Vec::new();
    for name in ["ada", "bob", "cy", "di"] {
        scene.add_user(&mut session, name).await;
        let observed = scene.scan(Since::LastScan).await;
        assert_eq!(added(&observed), [name]);
        assert!(observed.read_bytes < PROGRAM_BYTES / 2, "{}", observed.read_bytes);
        names.push(name);
    }
    assert_eq!(added(&scene.scan(Since::Image).await), names);
    scene.await_disks(3).await;
    eventually("the chain is merged", async || scene.files("disks/layers").len() == 3).await;

    let (disks, baselines) = (scene.files("disks/disks"), scene.baselines(scene.volume));
    assert_eq!(added(&scene.scan(Since::LastScan).await), [""; 0]);
    assert_eq!((scene.files("disks/disks"), scene.baselines(scene.volume)), (disks, baselines));

    scene.delete(scene.volume).await;
    scene.await_disks(1).await;
    assert_eq!(scene.baselines(scene.volume).len(), 0);
}

#[tokio::test]
async fn the_same_scan_of_an_unwritten_volume_reads_nothing() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.add_user(&mut session, "ada").await;
    let first = scene.scan(Since::Image).await;
    assert!(first.read_bytes > 0 && first.not_scanned.is_empty(), "{first:?}");
    assert_eq!(scene.scan(Since::Image).await, Observed { read_bytes: 0, ..first });

    let text = "[severity]\nuser-added = 'OFF'".into();
    let lenient = Plan { rules: vec![Document { name: "rules".into(), text }], ..Plan::default() };
    assert_eq!(added(&scene.scan_with(lenient, Since::Image).await), [""; 0]);
    assert_eq!(added(&scene.scan(Since::Image).await), ["ada"]);
    assert_eq!(added(&scene.scan(Since::LastScan).await), [""; 0]);
    assert_eq!(added(&scene.scan(Since::Image).await), ["ada"]);
    scene.add_user(&mut session, "bob").await;
    assert_eq!(added(&scene.scan(Since::Image).await), ["ada", "bob"]);
}

#[tokio::test]
async fn untouched_clones_share_their_images_baseline_and_need_no_snapshot() {
    let (mut scene, mut prepared) = (Scene::new().await, Vec::new());
    for _ in 0..SCANS_AT_ONCE {
        let volume = scene.clone_image().await;
        prepared.push(scene.prepare(volume, Plan::default(), Since::Image));
    }
    let (calls, outcomes): (Vec<_>, Vec<_>) = prepared.into_iter().unzip();
    scene.call(calls);
    for outcomes in outcomes {
        let observed = observed(outcomes).await;
        assert!(observed.findings.iter().all(|finding| finding.check != Check::Changes) && observed.files > 0);
    }
    scene.site.stop_provisioner().await;
    let [baseline] = &scene.baselines(scene.image)[..] else { panic!("the image has one baseline") };
    assert_eq!(std::os::unix::fs::MetadataExt::nlink(&baseline.metadata().unwrap()), 1 + SCANS_AT_ONCE as u64);
    assert_eq!(scene.files("disks/disks").len(), 2 + SCANS_AT_ONCE);
}

#[tokio::test]
async fn no_change_is_lost_to_a_result_that_did_not_arrive_or_a_scan_that_did_not_look() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.add_user(&mut session, "ada").await;
    scene.scan(Since::LastScan).await;
    scene.add_user(&mut session, "bob").await;
    scene.call(vec![scene.prepare(scene.volume, Plan::default(), Since::LastScan).0]);
    eventually("the answer is refused", async || scene.site.board.refused_reports.load(SeqCst) == 1).await;
    for check in [Check::Packages, Check::Malware] {
        scene.scan_with(only(check), Since::LastScan).await;
    }
    assert_eq!(added(&scene.scan(Since::LastScan).await), ["bob"]);
}

#[tokio::test]
async fn a_crash_costs_only_reading() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.add_user(&mut session, "ada").await;
    scene.scan(Since::LastScan).await;
    drop(session);

    scene.site.stop_provisioner().await;
    let torn = fs::File::options().write(true).open(&scene.baselines(scene.volume)[0]).unwrap();
    torn.set_len(torn.metadata().unwrap().len() - 1).unwrap();
    scene.restart().await;
    assert_eq!(added(&scene.scan(Since::LastScan).await), ["ada"]);

    scene.site.stop_provisioner().await;
    assert_eq!(scene.files("disks/disks").len(), 3);
    fs::remove_file(&scene.baselines(scene.volume)[0]).unwrap();
    scene.restart().await;
    scene.await_disks(2).await;
}

#[tokio::test]
async fn a_clone_of_a_deleted_image_says_that_changes_cannot_be_told() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.delete(scene.image).await;
    let first = scene.scan(Since::LastScan).await;
    assert!(cannot_tell_changes(&first) && first.read_bytes > PROGRAM_BYTES, "{first:?}");
    scene.add_user(&mut session, "ada").await;
    let second = scene.scan(Since::LastScan).await;
    assert!(!cannot_tell_changes(&second) && added(&second) == ["ada"], "{second:?}");

    let (call, mut outcomes) = scene.prepare(Uuid::new_v4(), Plan::default(), Since::Image);
    scene.call(vec![call]);
    let outcome = in_time("a scan", outcomes.recv()).await.unwrap();
    assert!(matches!(outcome, ScanOutcome::Failed { reason } if reason.contains("no volume")));
}

#[tokio::test]
async fn a_baseline_made_with_a_key_is_of_no_use_without_it() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.add_user(&mut session, "ada").await;
    let mut told = Vec::new();
    for key in [Some("passphrase"), None, Some("passphrase")] {
        scene.key = key.map(|key| Secret(key.into()));
        told.push(added(&scene.scan(Since::LastScan).await).len());
    }
    assert_eq!(told, [1, 1, 0]);
    for file in [scene.volume, scene.image].into_iter().flat_map(|disk| scene.baselines(disk)) {
        assert!(!fs::read(file).unwrap().windows(8).any(|bytes| bytes == b"telltale"));
    }
}

#[tokio::test]
async fn changes_that_are_asked_for_with_nothing_to_compare_are_not_scanned() {
    let scene = Scene::new().await;
    let (image, blank) =
        (ScanDisk::Image { image: scene.image }, ScanDisk::Volume { volume: scene.volume, image: None });
    for (step, (disk, plan, since, is_gap)) in [
        (image, Plan::default(), Since::Image, false),
        (image, only(Check::Changes), Since::Image, true),
        (blank, Plan::default(), Since::LastScan, true),
        (blank, Plan::default(), Since::LastScan, false),
        (blank, Plan::default(), Since::Image, false),
        (blank, only(Check::Changes), Since::Image, true),
    ]
    .into_iter()
    .enumerate()
    {
        let (call, outcomes) = scene.prepare_for(Uuid::nil(), disk, plan, since);
        scene.call(vec![call]);
        assert_eq!(cannot_tell_changes(&observed(outcomes).await), is_gap, "step {step}");
    }
}

#[tokio::test]
async fn a_scan_of_integrity_alone_sees_through_a_rewritten_checksum() {
    let mut scene = Scene::new().await;
    let mut session = scene.log_in().await;
    scene.replace(&mut session, "/usr/bin/tool", "abc").await;
    let md5sums = "900150983cd24fb0d6963f7d28e17f72  usr/bin/tool\n";
    scene.replace(&mut session, "/var/lib/dpkg/info/tool.md5sums", md5sums).await;
    for since in [Since::Image, Since::Image, Since::LastScan] {
        let findings = scene.scan_with(only(Check::Integrity), since).await.findings;
        assert_eq!(findings.iter().map(|it| &*it.rule).collect::<Vec<_>>(), ["checksum-rewritten"]);
    }
}

#[tokio::test]
async fn one_tenants_slow_scans_leave_room_for_anothers() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("clamd");
    let silent = tokio::net::UnixListener::bind(&socket).unwrap();
    let scene = Scene::with(Config { clamd: Some(socket), ..Config::default() }).await;
    let prepare =
        |tenant, check| scene.prepare_for(tenant, ScanDisk::Image { image: scene.image }, only(check), Since::Image);
    let (mut calls, slow): (Vec<_>, Vec<_>) = (0..SCANS_AT_ONCE).map(|_| prepare(Uuid::nil(), Check::Malware)).unzip();
    scene.call(calls.clone());
    let _held = in_time("two scans to hang", async { [silent.accept().await, silent.accept().await] }).await;

    let (call, outcomes) = prepare(Uuid::max(), Check::Packages);
    calls.push(call);
    scene.call(calls);
    assert_eq!(observed(outcomes).await.inventory.packages.len(), 1);
    assert!(slow.iter().all(UnboundedReceiver::is_empty));
    drop(silent);
}
