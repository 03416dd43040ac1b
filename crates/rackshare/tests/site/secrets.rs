//! What reaches a BMC, seen by a stand-in for `ipmitool`.

use crate::common::{RACKSHARE, Site, eventually};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

const MARKER: &str = "m4rker-passw0rd";

/// It keeps its files in the site's working folder, and lets in only the marker.
const IPMITOOL: &str = r#"#!/bin/sh
echo "$*" >> arguments
case $IPMITOOL_PASSWORD/$* in
m4rker-passw0rd/*'power status') echo "Chassis Power is $(cat power)" ;;
m4rker-passw0rd/*'power on') echo on > power ;;
m4rker-passw0rd/*'power off' | m4rker-passw0rd/*'power soft') echo off > power ;;
m4rker-passw0rd/*'user list') echo 2,admin,true,true,true,ADMINISTRATOR ;;
m4rker-passw0rd/*bootdev*) echo "Set Boot Device to pxe" ;;
m4rker-passw0rd/*'sol activate') exec cat ;;
*) echo "Error: Unable to establish IPMI v2 / RMCP+ session with bmc.invalid" >&2; exit 1 ;;
esac
"#;

/// With a node n1 that is running, and has just been imported. It keeps its address when it is started again.
pub(crate) fn site_with_a_bmc(host: &str, config: &str) -> Site {
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let path = format!("PATH=.:{}", std::env::var("PATH").unwrap());
    let site = Site::launch(&["env", &path, RACKSHARE, "serve", "--listen", &address], config);
    site.write("ipmitool", IPMITOOL);
    std::fs::set_permissions(site.home.join("ipmitool"), PermissionsExt::from_mode(0o755)).unwrap();
    site.write("power", "on");
    site.write("arguments", "");
    site.ok("switch add sw1 sim://");
    site.write("n.csv", format!("name,bmc,bmc_user,bmc_password,switch,port\nn1,ipmi://{host},admin,{MARKER},sw1,p1"));
    site.ok("node import n.csv");
    site
}

fn read(site: &Site, file: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(site.home.join(file)).unwrap()).into()
}

#[test]
fn au3_a_bmc_password_goes_in_and_never_comes_out() {
    let site = site_with_a_bmc("bmc.invalid", "sweep = '1s'");
    let a = site.project("a");
    let mut said = site.ok("node enable n1");
    a.ok("lease create run --node n1 --for 1h --wait");
    said += &a.ok("node power n1 on");
    assert_eq!(read(&site, "power"), "on\n");
    eventually("the console is recorded", 60, || read(&site, "arguments").contains("sol activate").then_some(()));

    for (mut node, status) in [
        (json!({"bmc": format!("ipmi://admin:{MARKER}@bmc.invalid")}), 400),
        (json!({"bmc": MARKER}), 400),
        (json!({"bmc_password": format!("{MARKER}\n")}), 400),
        (json!({"properties": {"ipmi_pass": MARKER}}), 400),
        (json!({"bmc_password": format!("{MARKER}-wrong")}), 200),
    ] {
        node["name"] = "n1".into();
        let import = json!({"nodes": [node]}).to_string();
        let reply = site.attempt("POST /v1/inventory/import", "Idempotency-Key: k\r\n", import).unwrap();
        reply.expect(status);
        said += &reply.text;
    }
    said += &site.refused("node power n1 off", "Unable to establish");
    let told = a.refused("node power n1 off", "operators can see why") + &json!(a.items("/v1/events")).to_string();
    assert!(!told.contains("bmc.invalid"), "{told}");

    for seen in
        [said, told, json!(site.everything()).to_string(), site.ok("doctor"), site.log(), read(&site, "arguments")]
    {
        assert!(!seen.contains(MARKER), "{seen}");
    }
    assert!(site.files_holding(MARKER).is_empty() && !site.files_holding("bmc.invalid").is_empty());
    site.assert_sound();
}

#[test]
fn a_bmc_hears_nothing_until_its_node_is_enabled() {
    let mut site = site_with_a_bmc("bmc.invalid", "sweep = '1s'");
    site.refused("lease create run --node n1 --for 1h", "unmanaged");
    site.refused("node power n1 off", "unmanaged");
    site.refused("node clean n1", "unmanaged");
    let preview = site.ok("node enable n1 --dry-run");
    assert!(preview.contains("power off") && preview.contains("shut port p1 of sw1"), "{preview}");
    site.crash([]);
    site.assert_sound();
    assert_eq!((site.get("/v1/nodes/n1")["state"].take(), read(&site, "arguments")), ("unmanaged".into(), "".into()));

    site.ok("node enable n1");
    site.await_state("n1", "free");
    assert_eq!(read(&site, "power"), "off\n");
    site.assert_sound();
}
