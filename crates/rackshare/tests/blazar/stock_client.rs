//! The real python-blazarclient, which is installed once into a virtualenv in the target folder.

use crate::{column, site, text};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

const CLIENT: &str = "python-blazarclient==4.6.0";

/// Its command line fails on any `resource_type=network` before it sends anything, so this goes through its library.
const BOOK_NETWORK: &str = r#"
import os
from blazarclient.client import Client
from keystoneauth1 import session, token_endpoint

auth = token_endpoint.Token(os.environ["OS_ENDPOINT"], os.environ["OS_TOKEN"])
network = {"resource_type": "network", "network_name": "net", "resource_properties": '["==", "$segment_id", "200"]'}
Client(session=session.Session(auth=auth)).lease.create("vlan", "now", "2090-01-01 00:00", [network], [])
"#;

/// What it prints, or what it says when it fails.
fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().map_err(|error| format!("{}: {error}", command.get_program().display()))?;
    let [printed, said] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    if output.status.success() { Ok(printed) } else { Err(said + &printed) }
}

/// The folder of its programs.
fn install() -> Result<PathBuf, String> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(CLIENT.replace("==", "-"));
    let (programs, done) = (folder.join("bin"), folder.join("installed"));
    if !done.exists() {
        output(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
        output(Command::new(programs.join("pip")).args(["install", "--quiet", "--retries", "1", CLIENT]))?;
        std::fs::write(done, "").unwrap();
    }
    Ok(programs)
}

#[test]
fn the_stock_client_manages_leases_and_lists_hosts() {
    let programs = match install() {
        Ok(programs) => programs,
        Err(why) => {
            assert!(std::env::var_os("CI").is_none(), "cannot install {CLIENT}: {why}");
            // Past the harness, which hides what a passing test prints.
            return writeln!(std::io::stderr(), "skipped: cannot install {CLIENT}: {why}").unwrap();
        }
    };
    let site = site();
    let physics = site.project("physics");
    let endpoint = format!("{}/blazar/v1", physics.url());
    let run = |program: &str, arguments: &[&str]| {
        let settings = [("OS_AUTH_TYPE", "admin_token"), ("OS_ENDPOINT", &endpoint), ("OS_TOKEN", physics.token())];
        output(
            Command::new(programs.join(program)).env_clear().env("HOME", &physics.home).envs(settings).args(arguments),
        )
    };
    // Arguments are split at `|`, since they hold spaces.
    let blazar = |line: &str| run("blazar", &line.split('|').collect::<Vec<_>>());
    let read = |line: &str| serde_json::from_str::<Value>(&blazar(&format!("{line}|-f|json")).unwrap()).unwrap();

    assert_eq!(column(&read("host-list"), "memory_mb"), json!([16384, 65536, 262144, 512]));
    assert_eq!(read("host-show|n3")["node_type"], "gpu_rtx");
    assert!(column(&read("host-property-list|--detail"), "property_values").to_string().contains("RTX 6000"));
    assert_eq!(read("floatingip-list").as_array().unwrap().len(), 3);

    let hosts = r#"--physical-reservation|min=1,max=1,hypervisor_properties=[">=","$vcpus","16"]"#;
    let addresses =
        r#"--reservation|resource_type=virtual:floatingip,network_id=x,amount=2,required_floatingips=["192.0.2.2"]"#;
    blazar(&format!("lease-create|{hosts}|{addresses}|--end-date|2090-01-01 00:00|my run")).unwrap();
    run("python", &["-c", BOOK_NETWORK]).unwrap();
    assert_eq!(physics.json("network show net")["vlan"], 200);

    let lease = physics.read("/leases")["leases"][0].take();
    let resize = format!("--reservation|id={},max=2", text(&lease["reservations"][0]["id"]));
    blazar(&format!("lease-update|--prolong-for|1d|--name|longer run|{resize}|my run")).unwrap();
    let shown = read("lease-show|longer run");
    assert_eq!((text(&shown["status"]), text(&shown["end_date"])), ("ACTIVE", "2090-01-02T00:00:00.000000"));
    assert!(text(&shown["reservations"]).contains("192.0.2.2"));
    assert_eq!(read("allocation-list|host").to_string().matches(text(&lease["id"])).count(), 2);
    assert!(text(&read("allocation-show|host|n3")["reservations"]).contains(text(&lease["id"])));
    let refusal = blazar(&format!("lease-create|{hosts}|more")).unwrap_err();
    assert!(refusal.contains("the earliest start that fits"), "{refusal}");

    blazar("lease-delete|longer run").unwrap();
    assert_eq!(column(&read("lease-list"), "name"), json!(["vlan"]));
    site.await_state("n3", "free");
    site.assert_sound();
}
