//! One cluster for all the tests, and a namespace in its pool for each.

use rackshare_ceph::{CephConfig, CephStore};
use rackshare_disk::testing::add_image;
use rustix::process::{Pid, Signal, kill_process};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use tempfile::TempDir;
use uuid::Uuid;

pub(crate) const MIB: usize = 1 << 20;

/// The shell ends the cluster when its input closes, however this process ends.
static CLUSTER: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let script = r#"trap '' INT TERM; "$0" up "$1" 2> "$1.log" && echo up || cat "$1.log" >&2
        exec > /dev/null 2>&1; cat; "$0" down "$1"; rm -r "$1" "$1.log""#;
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ceph-{}", Uuid::new_v4()));
    let mut shell = Command::new("sh");
    shell.args(["-c", script, concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/ceph-cluster")]).arg(&directory);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(shell.stdout.take().unwrap()).lines().next().is_some(), "the cluster did not start");
    (directory, shell)
});

pub(crate) fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let began = Instant::now();
    while !check() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

/// Runs `work` while the only OSD is stopped. Other tests just wait.
pub(crate) fn without_osd<T>(work: impl FnOnce() -> T) -> T {
    struct Resume(u32);
    impl Drop for Resume {
        fn drop(&mut self) {
            signal(self.0, Signal::CONT);
        }
    }
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let osd = Resume(std::fs::read_to_string(CLUSTER.0.join("osd.pid")).unwrap().trim().parse().unwrap());
    signal(osd.0, Signal::STOP);
    work()
}

/// What one of Ceph's tools prints, as the administrator.
pub(crate) fn tool(program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(program);
    let output = command.env("CEPH_CONF", CLUSTER.0.join("ceph.conf")).env("PATH", "/usr/bin").args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) struct Rig {
    /// The keys of a `[provisioner.ceph]` table.
    pub(crate) table: String,
    pub(crate) config: CephConfig,
    namespace: String,
    scratch: TempDir,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let namespace = Uuid::new_v4().to_string();
        tool("rbd", &["namespace", "create", "--namespace", &namespace]);
        let table = std::fs::read_to_string(CLUSTER.0.join("store.toml")).unwrap();
        let table = format!("{table}namespace = '{namespace}'");
        let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Self { config: toml::from_str(&table).unwrap(), table, namespace, scratch }
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Each has a connection of its own, as another provisioner's would.
    pub(crate) fn open(&self) -> CephStore {
        CephStore::open(&self.config, self.scratch()).unwrap()
    }

    pub(crate) fn image(&self, store: &CephStore, bytes: &[u8]) -> Uuid {
        add_image(store, self.scratch(), Uuid::new_v4(), bytes).unwrap().id
    }

    pub(crate) fn rbd(&self, arguments: &[&str]) -> String {
        tool("rbd", &[&["--namespace", &self.namespace], arguments].concat())
    }

    pub(crate) fn rados(&self, arguments: &[&str]) -> String {
        tool("rados", &[&["--pool", "rbd", "--namespace", &self.namespace], arguments].concat())
    }

    pub(crate) fn record(&self, id: Uuid) -> serde_json::Value {
        serde_json::from_str(&self.rados(&["getomapval", "rackshare.catalog", &format!("disk.{id}"), "-"])).unwrap()
    }

    pub(crate) fn rbd_name(&self, id: Uuid) -> String {
        format!("rackshare-{}", self.record(id)["place"]["rbd"].as_str().unwrap())
    }

    pub(crate) fn assert_empty(&self) {
        assert_eq!(self.rados(&["listomapkeys", "rackshare.catalog"]), "revision\nstore\n");
        assert_eq!(self.rbd(&["ls"]) + &self.rbd(&["trash", "ls", "--all"]), "");
    }
}
