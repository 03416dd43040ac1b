//! `rackshare demo`, to its end and cut short.

use crate::common::RACKSHARE;
use crate::common::session::Session;
use crate::processes::{assert_leaves_nothing, pid};
use crate::rig::{PATIENCE_S, take_turn};
use rustix::process::{Signal, kill_process, kill_process_group};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Starts the demo, and calls `finish` once a machine is booting.
fn check(finish: impl FnOnce(&mut Session)) {
    let (_turn, folder) = (take_turn(), tempfile::tempdir().unwrap());
    let mut demo =
        Session::start(Command::new(RACKSHARE).args(["demo", "--exit"]).env("TMPDIR", folder.path()).process_group(0));
    demo.await_text("has its disk");
    assert_leaves_nothing(demo.pid(), || finish(&mut demo));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
#[ignore = "repeats the main job"]
fn the_demo_runs_to_its_end() {
    check(|demo| {
        let transcript = demo.outcome(5 * PATIENCE_S).unwrap();
        println!("{transcript}");
        assert!(transcript.contains("Every invariant holds"));
    });
}

#[test]
#[ignore = "starts two labs"]
fn an_interrupted_demo_leaves_nothing() {
    // Ctrl-C goes to the whole process group, and `kill` to one process.
    for (send, signal) in [(kill_process_group as fn(_, _) -> _, Signal::INT), (kill_process, Signal::TERM)] {
        check(|demo| {
            send(pid(demo.pid()), signal).unwrap();
            let transcript = demo.outcome(PATIENCE_S).unwrap_err();
            assert!(transcript.ends_with("the demo was interrupted, and its lab is gone"), "{transcript}");
        });
    }
}
