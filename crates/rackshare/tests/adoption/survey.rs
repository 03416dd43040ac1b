//! Looking without touching.

use crate::Rack;
use serde_json::{Value, json};

#[test]
fn a_site_that_only_observes_shows_its_plan_and_changes_nothing() {
    let mut rack = Rack::in_production();
    let before = rack.hardware();
    rack.site.write("site.toml", "observe_only = true\nsweep = '1s'");
    rack.behind_its_back(&[]);
    rack.site.ok("node adopt n1");
    rack.site.ok("node enable n2");
    let plan = rack.site.json("plan");
    let changes = plan["changes"].as_array().unwrap();
    let said = |change: &Value| ["node", "device", "to"].map(|field| change[field].as_str().unwrap()).join(" / ");
    assert_eq!(
        changes.iter().map(said).collect::<Vec<_>>(),
        ["n2 / power / shutdown", "n2 / port a2 of sw1 / nothing (shut)", "n2 / port b2 of sw1 / nothing (shut)"]
    );
    assert!(changes[1]["from"].as_str().unwrap().starts_with("native VLAN 20"));
    rack.owner.ok("lease create trial --node n1 --for 1h");
    assert!(rack.site.ok("plan").contains("shutdown, for a lease"));
    rack.owner.ok("lease end trial");
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(rack.site.ok("doctor").contains("only observes"));
    assert_eq!(rack.hardware(), before);

    rack.site.write("site.toml", "");
    rack.behind_its_back(&[]);
    rack.site.await_state("n2", "free");
    assert!(!rack.site.ok("audit").contains("node.leave-home"));
    assert_eq!(rack.site.json("plan"), json!({"observe_only": false, "changes": []}));
}

#[test]
fn a_check_finds_swapped_cables_and_dead_bmcs() {
    let mut rack = Rack::in_production();
    let switch = rack.id("switch", "sw1");
    let heard = |port, macs: &[&str], lldp: &[&str]| json!({"Heard": [switch, port, {"macs": macs, "lldp": lldp}]});
    rack.behind_its_back(&[
        heard("a1", &["02:00:00:00:00:01"], &[]),
        heard("b1", &[], &["02:00:00:00:01:01"]),
        heard("a3", &["02:00:00:00:00:02"], &[]),
    ]);
    let before = rack.hardware();
    assert!(rack.site.ok("node check n1").contains("2 confirmed"));
    rack.site.ok("node fault n1 --fail");

    let output = rack.site.run("--json node check");
    assert_eq!(output.status.code(), Some(1));
    let nodes: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(nodes[0]["bmc"].is_null() && nodes[0]["problems"][0].as_str().unwrap().starts_with("its BMC"));
    assert_eq!(nodes[1]["problems"], json!(["nic1: 02:00:00:00:00:02 is heard on port a3 of sw1"]));
    assert_eq!(nodes[1]["cables"][1]["verdict"], "unknown");
    assert_eq!(nodes[2]["problems"], json!(["nic1: n2 is heard on it"]));
    assert!(before.iter().all(|(part, was)| rack.hardware()[part] == *was));
}

#[test]
fn a_node_with_a_link_of_its_own_passes_to_others_only_once_that_is_accepted() {
    let Rack { site, owner } = Rack::in_production();
    owner.ok("lease create later --nodes 1 --start +1h --for 1h");
    site.ok("node update n3 --set infiniband=true");
    assert_eq!(owner.json("lease show later")["state"], "degraded");
    owner.refused("lease create run --node n3 --for 1h", "does not control");
    owner.refused("lease create run --nodes 1 --for 1m", "ask for less");
    assert!(site.ok("doctor").contains("rackshare node accept-links n3"));
    owner.refused("node accept-links n3", "operators");

    site.ok("node accept-links n3");
    site.ok("node update n3 --set rack=r1");
    owner.ok("lease create run --node n3 --for 10m --wait");
    assert!(site.ok("doctor").contains("which its owner accepts: InfiniBand"));
    owner.ok("lease end run --wait");
    site.ok("node update n3 --set uncontrolled_links=SAS");
    owner.refused("lease create run --node n3 --for 10m", "does not control");
    owner.ok("lease end later");
    site.ok("node accept-links n3");
    owner.ok("lease create soon --node n3 --start +3s --for 1h");
    site.ok("node accept-links n3 --revoke");
    crate::common::eventually("it starts", 60, || (owner.json("lease show soon")["started"] == true).then_some(()));
    assert_eq!(site.json("node show n3")["state"], "free");
    site.ok("node accept-links n3");
    site.await_state("n3", "leased");
    site.assert_sound();
}
