//! The console and SSH. No system runs on a simulated node, so a real login is for the lab's tests.

use crate::common::session::Session;
use crate::common::{Site, User};
use crate::{site_on_a_fixed_port, text};
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;

fn holder_of_n1(site: &Site) -> User {
    site.add_image();
    let physics = site.project("physics");
    physics.ok("lease create a --node n1 --for 1h --image base --wait");
    physics
}

#[test]
fn a_console_outlasts_its_input_and_a_restart_but_not_its_lease() {
    let mut site = site_on_a_fixed_port("");
    site.add_nodes(1);
    let physics = holder_of_n1(&site);
    let mut console = Session::start(&mut physics.command("node console n1"));
    console.press("knock knock\n");
    console.close_input();
    console.await_text("knock knock");
    assert!(physics.ok("node console n1 --log").contains("knock knock"));

    site.end(Signal::KILL);
    site.start_again();
    console.await_text("reconnected");
    physics.ok("lease end a");
    assert_eq!(console.await_exit(60), Some(1));
    console.await_text("not in one of your leases");
}

#[test]
fn ssh_gives_the_sites_refusal() {
    let site = Site::with_nodes(2);
    let physics = holder_of_n1(&site);
    physics.refused("ssh n2 -- true", "not in one of your leases");
    physics.refused("ssh --stdio n2", "not in one of your leases");

    // This refusal comes by way of OpenSSH, its shell and our ProxyCommand.
    let awkward = tempfile::TempDir::with_prefix_in("100% of 'it' $HOME", env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::hard_link(crate::common::RACKSHARE, awkward.path().join("rackshare")).unwrap();
    let mut ssh = std::process::Command::new(awkward.path().join("rackshare"));
    ssh.args(["ssh", "n1", "--url", physics.url(), "--token", physics.token(), "--", "true"]);
    let output = ssh.env("XDG_CONFIG_HOME", awkward.path().join("config")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(text(&output.stderr).contains("n1 is simulated"), "{}", text(&output.stderr));
}

#[test]
fn ssh_gets_the_token_only_in_its_environment() {
    let site = Site::with_nodes(1);
    let mut physics = holder_of_n1(&site);
    physics.write("ssh", "#!/bin/sh\necho \"$RACKSHARE_TOKEN\" >&2\nprintf '%s\\n' \"$@\"\nexit 7\n");
    std::fs::set_permissions(physics.home.join("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    physics.settings.insert("PATH".into(), physics.home.to_str().unwrap().into());
    let boot = physics.json("node show n1")["status"]["boot"]["id"].take();
    let token = physics.settings.remove("RACKSHARE_TOKEN").unwrap();

    let output = physics.run(&format!("ssh --token {token} me@n1 -i key -t -L 1:localhost:2 -- ls -l --json"));
    let arguments = text(&output.stdout).replace('\n', " ");
    assert_eq!((output.status.code(), text(&output.stderr).trim()), (Some(7), token.as_str()));
    assert!(!arguments.contains(&token) && arguments.ends_with("-l me -- n1 ls -l --json "), "{arguments}");
    let alias = format!("HostKeyAlias=rackshare-{}", boot.as_str().unwrap());
    for expected in ["-i key", " -t ", "-L 1:localhost:2", "BatchMode=yes", &alias] {
        assert!(arguments.contains(expected), "{arguments}");
    }
}
