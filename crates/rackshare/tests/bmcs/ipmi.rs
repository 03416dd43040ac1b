//! Against a stand-in for `ipmitool`. The lab covers the real one.

use crate::common::{RACKSHARE, Site, eventually};
use crate::enrol;
use crate::stand_in::{Bmc, to};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use tempfile::TempDir;

/// A BMC with cipher suite 3 alone. It notes its commands, and any that overlap.
const IPMITOOL: &str = r#"#!/bin/sh
while getopts I:N:R:H:p:C:U:Ee: flag; do
    case $flag in p) port=$OPTARG ;; C) suite=$OPTARG ;; esac
done
shift $((OPTIND - 1))
[ "$suite" = 3 ] || { echo "Error: Unable to establish IPMI v2 / RMCP+ session" >&2; exit 1; }
[ "$*" = "sol activate" ] && printf '[SOL Session operational]\nhello from port %s\n' "$port" && exec cat
mkdir "$0.busy" 2> /dev/null || echo overlap >> "$0.log"
echo "$*" >> "$0.log"
power=$(cat "$0.power" 2> /dev/null || echo off)
case $* in
"chassis power status") echo "Chassis Power is $power" ;;
"chassis power on") echo on > "$0.power" ;;
"chassis power "*) echo off > "$0.power" ;;
"chassis bootdev "*) echo "Set Boot Device to $3" ;;
"chassis status") printf 'System Power         : %s\nDrive Fault          : false\nCooling/Fan Fault    : true\n' "$power" ;;
"chassis bootparam get 5") echo "Boot parameter data: e004000000" ;;
"fru print 0") printf ' Board Mfg Date        : Mon Jan  1 00:00:00 1996\n Board Mfg             : Example\n' ;;
esac
rmdir "$0.busy"
"#;

fn site_with_ipmitool(address: String) -> (Site, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ipmitool"), IPMITOOL).unwrap();
    std::fs::set_permissions(folder.path().join("ipmitool"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("PATH={}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    (enrol(Site::launch(&["env", &path, RACKSHARE, "serve", "--listen", "127.0.0.1:0"], ""), &[address]), folder)
}

#[test]
fn bmc5_each_node_is_told_its_own_boot_mode_in_calls_that_never_overlap() {
    let (site, folder) = site_with_ipmitool("ipmi://bmc.invalid".into());
    let hardware = site.json("node show r1")["hardware"].take();
    let told = ["protocol", "maker", "boot_mode", "health", "faults"].map(|field| &hardware[field]);
    assert_eq!(json!(told), json!(["IPMI 2.0, cipher suite 3", "Example", "uefi", "warning", ["cooling/fan fault"]]));
    let physics = site.project("physics");
    physics.ok("lease create run --node r1 --for 1h --wait");
    physics.ok("node power r1 on");
    site.ok("node update r1 --boot-mode bios");
    physics.ok("node power r1 cycle");
    let log = std::fs::read_to_string(folder.path().join("ipmitool.log")).unwrap();
    let overrides: Vec<_> = log.lines().filter_map(|line| line.strip_prefix("chassis bootdev ")).collect();
    assert_eq!(overrides, ["pxe options=persistent,efiboot", "pxe options=persistent"]);
    assert!(!log.contains("overlap"), "{log}");
}

#[test]
fn a_redfish_nodes_console_comes_through_ipmi() {
    let bmc = Bmc::plain();
    *bmc.world().at("/redfish/v1/Managers/1") = json!({"NetworkProtocol": to("/protocols")});
    *bmc.world().at("/protocols") = json!({"IPMI": {"ProtocolEnabled": true, "Port": 6231}});
    let (site, _folder) = site_with_ipmitool(bmc.address(""));
    let physics = site.project("physics");
    physics.ok("lease create run --node r1 --for 1h --wait");
    physics.ok("node power r1 on");
    eventually("it has printed", 60, || {
        physics.ok("node console r1 --log").contains("hello from port 6231").then_some(())
    });
}
