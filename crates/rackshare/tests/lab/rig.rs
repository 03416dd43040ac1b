//! A lab for one test, and the ways into its machines.

use crate::common::session::Session;
use crate::common::{RACKSHARE, Site, User, eventually};
use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// For anything that an emulated machine does on a busy host.
pub(crate) const PATIENCE_S: u64 = 300;

/// Emulated machines take a core each, so labs side by side would stall each other's boots.
pub(crate) fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks seldom, so as to leave the processors to the machines.
#[track_caller]
pub(crate) fn slowly<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    eventually(what, PATIENCE_S, || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        check()
    })
}

/// As `key` and `key.pub` in the user's home.
pub(crate) fn make_key(user: &User) {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", "key"]).current_dir(&user.home);
    assert!(keygen.status().unwrap().success());
}

pub(crate) struct Lab {
    site: Site,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Lab {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Site {
        &mut self.site
    }
}

impl Lab {
    /// Its node1 has a BIOS, and its node2 UEFI.
    pub(crate) fn start() -> Self {
        Self::of("--firmware bios,uefi")
    }

    /// `flags` are split at spaces.
    pub(crate) fn of(flags: &str) -> Self {
        Self::configured(flags, &format!("boot_timeout = \"{PATIENCE_S}s\""))
    }

    pub(crate) fn configured(flags: &str, config: &str) -> Self {
        let turn = take_turn();
        let launch: Vec<_> = [RACKSHARE, "lab", "up"].into_iter().chain(flags.split(' ')).collect();
        let site = Site::launch(&launch, config);
        make_key(&site);
        Self { site, _turn: turn }
    }

    pub(crate) fn machine_file(&self, node: &str, name: &str) -> std::path::PathBuf {
        self.data().join("lab").join(node).join(name)
    }

    /// All that a machine wrote to its serial port, whoever held it.
    pub(crate) fn serial_output(&self, node: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.machine_file(node, "console.log")).unwrap()).into()
    }

    /// How many of these the audit trail has.
    pub(crate) fn count_events(&self, action: &str) -> usize {
        self.json("audit --limit 5000").as_array().unwrap().iter().filter(|event| event["action"] == action).count()
    }

    #[track_caller]
    pub(crate) fn await_events(&self, action: &str, count: usize) {
        slowly(&format!("there are {count} of {action}"), || (self.count_events(action) >= count).then_some(()));
    }

    /// Also that no boot needed its second try, which would hide a hang.
    #[track_caller]
    pub(crate) fn assert_untroubled(&self) {
        assert_eq!(self.count_events("node.boot-retry"), 0);
        assert_eq!(self.json("doctor"), serde_json::json!({"findings": [], "warnings": []}));
    }
}

/// A machine, as its tenant reaches it.
#[derive(Clone, Copy)]
pub(crate) struct Guest<'a> {
    pub tenant: &'a User,
    pub node: &'a str,
}

impl Guest<'_> {
    /// Starts a shell script as root.
    pub(crate) fn start(self, script: &str) -> Session {
        let mut ssh = Session::start(&mut self.tenant.command(&format!("ssh {} -i key -- sh -e", self.node)));
        // In braces, so that the shell has read all of it before a command can.
        ssh.press(&format!("{{\n{script}\n}}; exit\n"));
        ssh
    }

    #[track_caller]
    pub(crate) fn attempt(self, script: &str) -> Result<String, String> {
        self.start(script).outcome(PATIENCE_S)
    }

    #[track_caller]
    pub(crate) fn sh(self, script: &str) -> String {
        self.attempt(script).unwrap_or_else(|said| panic!("`{script}` failed on {}: {said}", self.node))
    }

    pub(crate) fn console_log(self) -> String {
        self.tenant.ok(&format!("node console {} --log", self.node))
    }

    /// Until the console's log has this many.
    #[track_caller]
    pub(crate) fn await_login_prompts(self, count: usize) {
        let prompt = format!("{} login:", self.node);
        slowly(&format!("the log has {prompt:?} {count} times"), || {
            (self.console_log().matches(&prompt).count() >= count).then_some(())
        });
    }
}
