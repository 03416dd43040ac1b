//! Notices and resource hooks, from the command line, against receivers that the tests run on loopback.

#[path = "../common/mod.rs"]
mod common;

mod hooks;
mod mail;
mod reach;
mod receivers;
mod scans;
mod webhooks;

use common::{Site, User, eventually};
use receivers::ALLOW_LOOPBACK;
use rustix::process::Signal;
use serde_json::Value;

fn site_with_nodes(config: &str) -> Site {
    let site = Site::configured(config);
    site.add_nodes(2);
    site
}

impl Site {
    /// Kills the site, and starts it with this configuration.
    fn crash_into(&mut self, config: &str, user: &mut User) {
        self.end(Signal::KILL);
        self.write("site.toml", config);
        self.start_again();
        self.follow(user);
    }

    /// Looks in the log, the audit trail and the database's files.
    #[track_caller]
    fn assert_keeps_no(&self, secret: &str) {
        let files = self.data().read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
        for file in files.chain([self.home.join("site.log")]) {
            assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(secret), "{}", file.display());
        }
        assert!(!self.ok("--json audit").contains(secret));
    }
}

impl User {
    /// Repeats a command until its JSON has a problem with these words.
    #[track_caller]
    fn await_problem(&self, line: &str, words: &str) -> Value {
        eventually(&format!("`{line}` says {words:?}"), 60, || {
            Some(self.json(line)).filter(|it| it["problem"].as_str().is_some_and(|problem| problem.contains(words)))
        })
    }

    /// Until no message waits.
    #[track_caller]
    fn await_sent(&self, subscription: &str) -> Value {
        eventually(&format!("nothing waits for {subscription}"), 60, || {
            Some(self.json(&format!("subscription show {subscription}"))).filter(|it| it["waiting"] == 0)
        })
    }
}
