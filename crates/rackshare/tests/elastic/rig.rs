//! A site with a market, and controllers on it.

use crate::common::session::Session;
use crate::common::{RACKSHARE, Site, User, eventually};
use serde_json::Value;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// The top of a configuration in which nothing waits long.
pub(crate) const BRISK: &str = "interval = '1s'\nmove_time = '1s'\n";

/// Below those that the kernel hands out, so that no other test takes it before it is used, or while a site is down.
pub(crate) fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || u16::try_from(10_000 + (std::process::id() * 64 + TRIED.fetch_add(1, Relaxed)) % 10_000).unwrap();
    std::iter::repeat_with(next).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The project `cloud` owns the simulated nodes n1…, and it and `hpc` have 1,000 credits in the market `spare`.
pub(crate) fn exchange(nodes: u16, rule: &str) -> (Site, User, User) {
    let site = Site::launch(&[RACKSHARE, "serve", "--listen", &format!("127.0.0.1:{}", free_port())], "");
    site.add_nodes(nodes);
    site.add_image();
    let [cloud, hpc] = ["cloud", "hpc"].map(|name| site.project(name));
    (1..=nodes).for_each(|number| drop(site.ok(&format!("node update n{number} --owner cloud"))));
    site.ok(&format!("market create spare --rule {rule} --starting-grant 1000"));
    (site, cloud, hpc)
}

/// A [[cluster]] table. Each of `changes` is a dotted key and a value, in the place of the usual one.
pub(crate) fn cluster(name: &str, changes: &[&str]) -> String {
    let usual = [
        "kind = 'batch'",
        "market = 'spare'",
        "image = 'base'",
        "drain_ahead = '4s'",
        "preempt_ahead = '3s'",
        "strategy.price = 1",
        "strategy.max_price = 2",
        "strategy.lend_after = '1s'",
        "strategy.give_back_after = '1s'",
    ];
    let is_changed = |line: &str| changes.iter().any(|change| change.split(' ').next() == line.split(' ').next());
    let lines = usual.iter().filter(|line| !is_changed(line)).chain(changes);
    lines.fold(format!("[[cluster]]\nname = '{name}'\n"), |text, line| text + line + "\n")
}

/// It is killed when dropped.
pub(crate) struct Controller(Session);

impl Controller {
    pub(crate) fn start(user: &User, clusters: &str) -> Self {
        Self::with(user, &format!("{BRISK}{clusters}"), "")
    }

    pub(crate) fn with(user: &User, config: &str, flags: &str) -> Self {
        let file = format!("{}.toml", uuid::Uuid::new_v4());
        user.write(&file, config);
        Self(Session::start(user.command(&format!("elastic {file} {flags}")).env("RACKSHARE", RACKSHARE)))
    }

    pub(crate) fn log(&self) -> String {
        self.0.screen()
    }

    #[track_caller]
    pub(crate) fn await_line(&self, text: &str) {
        until(&format!("the log has {text:?}"), || self.log().contains(text));
    }

    #[track_caller]
    pub(crate) fn assert_untroubled(&self) {
        assert!(!self.log().contains("WARN"));
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if std::thread::panicking() || std::env::var_os("RACKSHARE_LOG").is_some() {
            eprintln!("a controller's log:\n{}", self.log());
        }
    }
}

#[track_caller]
pub(crate) fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, 60, || {
        let is_so = check();
        std::thread::sleep(Duration::from_millis(if is_so { 0 } else { 200 }));
        is_so.then_some(())
    });
}

pub(crate) fn items(user: &User, line: &str) -> Vec<Value> {
    serde_json::from_value(user.json(line)).unwrap()
}

/// Gives its path.
pub(crate) fn write_program(user: &User, name: &str, text: &str) -> String {
    let path = user.home.join(name);
    user.write(name, text);
    std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o755)).unwrap();
    path.display().to_string()
}
