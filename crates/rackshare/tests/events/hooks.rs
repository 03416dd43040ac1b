//! Resources of a kind that the operator defines, and the programs that hand them over and take them back.

use crate::common::{Site, User, eventually};
use std::path::PathBuf;
use tempfile::TempDir;

/// It notes each call, and then does what the file `start` or `end` says. Its argument is its folder.
const HOOK: &str = r#"
cd "$1"
echo "$RACKSHARE_HOOK $RACKSHARE_KIND $RACKSHARE_RESOURCE $RACKSHARE_PROJECT/$RACKSHARE_LEASE" >> calls
. "./$RACKSHARE_HOOK"
"#;
const HANG: &str = "sleep 600 & echo $! >> children; wait";
const FAIL: &str = "echo 'no answer from m4rker' >&2; exit 3";

/// The kind `licence`, with one resource, `seat`.
struct Kind {
    folder: TempDir,
    config: String,
}

impl Kind {
    fn start(timeout: &str) -> (Self, Site, User) {
        let folder = tempfile::tempdir().unwrap();
        let hook = format!("['/bin/sh', '{0}/hook', '{0}']", folder.path().display());
        let config = format!("[resource_kinds.licence]\nstart = {hook}\nend = {hook}\ntimeout = '{timeout}'");
        let kind = Self { folder, config };
        for (name, content) in [("hook", HOOK), ("start", ""), ("end", ""), ("calls", ""), ("children", "")] {
            kind.write(name, content);
        }
        let site = Site::configured(&kind.config);
        site.ok("resource add licence seat");
        let physics = site.project("physics");
        (kind, site, physics)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// At one stroke, since a hook may be about to read it.
    fn write(&self, name: &str, content: &str) {
        std::fs::write(self.path("new"), content).unwrap();
        std::fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    fn lines(&self, name: &str) -> Vec<String> {
        std::fs::read_to_string(self.path(name)).unwrap().lines().map(String::from).collect()
    }

    /// Without repeats.
    fn calls(&self) -> Vec<String> {
        let mut calls = self.lines("calls");
        calls.dedup();
        calls.iter().map(|call| call.replace(" licence seat", "")).collect()
    }

    fn await_child(&self) -> String {
        eventually("the hook has started a child", 60, || self.lines("children").into_iter().next())
    }
}

#[track_caller]
fn await_death(pid: &str) {
    let is_alive = || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    eventually("the hook's child is dead", 60, || (!is_alive()).then_some(()));
}

#[test]
fn the_hooks_run_at_the_start_and_the_end_with_the_lease_and_nothing_else_in_their_environment() {
    let (kind, site, physics) = Kind::start("1m");
    kind.write("start", "env > environment");
    let lease = physics.json("lease create run --resource licence --for 1h --wait");
    assert_eq!(kind.calls(), ["start physics/run"]);
    let environment = kind.lines("environment");
    for (name, field) in [("LEASE_ID", "id"), ("START", "start"), ("END", "end")] {
        assert!(environment.contains(&format!("RACKSHARE_{name}={}", lease[field].as_str().unwrap())), "{name}");
    }
    assert!(!environment.iter().any(|line| line.starts_with("RACKSHARE_LOG=") || line.starts_with("TZ=")));
    physics.refused("lease create more --resource licence --for 1h", "licence");
    physics.ok("lease end run --wait");
    assert_eq!(kind.calls(), ["start physics/run", "end physics/run"]);
    assert_eq!(site.json("resource show seat")["state"], "free");
    site.assert_sound();
}

#[test]
fn a_failing_start_hook_is_tried_again_and_only_operators_read_its_words() {
    let (kind, site, physics) = Kind::start("1m");
    kind.write("start", FAIL);
    physics.ok("lease create run --resource licence --for 1h");
    site.await_problem("resource show seat", "start hook failed with exit status: 3: no answer from m4rker");
    physics.await_problem("resource show seat", "operators can see why");
    assert_eq!(physics.json("lease show run")["state"], "degraded");
    for line in ["lease show run", "resource list", "audit"] {
        assert!(!physics.json(line).to_string().contains("m4rker"), "{line}");
    }
    assert!(site.json("doctor")["warnings"].to_string().contains("m4rker"));
    physics.ok("lease update run --extend 1h");
    kind.write("start", "");
    eventually("the lease is active", 60, || (physics.json("lease show run")["state"] == "active").then_some(()));
    assert!(kind.lines("calls").len() > 1);
    site.assert_sound();
}

#[test]
fn nobody_gets_a_resource_until_its_end_hook_has_succeeded() {
    let (kind, site, physics) = Kind::start("1m");
    let biology = site.project("biology");
    kind.write("end", &format!("until [ -e go ]; do sleep 0.1; done; {FAIL}"));
    physics.ok("lease create run --resource licence --for 1h --wait");
    site.ok("project delete physics --force");
    biology.ok("lease create next --resource licence --for 1h");
    kind.write("go", "");
    site.await_problem("resource show seat", "end hook failed");
    biology.refused("lease create later --resource licence --start +1d --for 1h", "of 0 that are in service");
    let seen = biology.ok("--json lease show next") + &biology.ok("--json resource list");
    assert!(seen.contains("degraded") && !seen.contains("physics") && !seen.contains("m4rker"), "{seen}");
    assert_eq!(kind.calls(), ["start physics/run", "end physics/run"]);
    kind.write("end", "");
    eventually("the next lease has it", 60, || (biology.json("resource show seat")["state"] == "held").then_some(()));
    assert_eq!(kind.calls(), ["start physics/run", "end physics/run", "start biology/next"]);
    site.assert_sound();
}

#[test]
fn a_hook_that_overruns_is_killed_with_its_children_and_the_end_hook_still_runs() {
    let (kind, site, physics) = Kind::start("1s");
    kind.write("start", HANG);
    physics.ok("lease create run --resource licence --for 1h");
    site.await_problem("resource show seat", "start hook was killed after 1s");
    await_death(&kind.await_child());
    physics.ok("lease end run");
    eventually("the resource is free", 60, || (site.json("resource show seat")["state"] == "free").then_some(()));
    assert_eq!(kind.calls(), ["start physics/run", "end physics/run"]);
    site.assert_sound();
}

#[test]
fn a_hook_dies_with_the_site_and_runs_again_only_if_it_had_not_finished() {
    let (kind, mut site, mut physics) = Kind::start("10m");
    kind.write("start", HANG);
    physics.ok("lease create run --resource licence --for 1h");
    let child = kind.await_child();
    kind.write("start", "");
    site.crash_into(&kind.config, &mut physics);
    await_death(&child);
    physics.ok("lease wait run");

    site.crash_into("", &mut physics);
    physics.ok("lease end run");
    site.await_problem("resource show seat", "add [resource_kinds.licence]");
    site.crash_into(&kind.config, &mut physics);
    eventually("the resource is free", 60, || (site.json("resource show seat")["state"] == "free").then_some(()));
    assert_eq!(kind.lines("calls"), ["start", "start", "end"].map(|hook| format!("{hook} licence seat physics/run")));
    site.assert_sound();
}

#[test]
fn a_kind_must_be_defined_and_defined_well() {
    let site = Site::configured("[resource_kinds.desk]");
    site.refused("resource add licence seat", "address, desk");
    site.ok("resource add desk window");
    site.ok("lease create plain --resource desk:window --for 1h --wait");
    for (config, cause) in [
        ("[resource_kinds.x]\nstart = ['grant']", "absolute path"),
        ("[resource_kinds.x]\nend = []", "absolute path"),
        ("[resource_kinds.x]\ntimeout = '0s'", "between 1s and 24h"),
        ("[resource_kinds.address]", "built in"),
    ] {
        site.write("bad.toml", config);
        site.refused("serve --data other --listen 127.0.0.1:0 --config bad.toml", cause);
    }
}
