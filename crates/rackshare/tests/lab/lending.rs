//! An owner lends a machine by auction and takes it back.

use crate::rig::{Guest, Lab};
use jiff::Timestamp;
use serde_json::Value;

const NOTICE_S: i64 = 15;

fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

fn millionths(amount: &Value) -> i64 {
    format!("{:.6}", amount.as_str().unwrap().parse::<f64>().unwrap()).replace('.', "").parse().unwrap()
}

fn rent(statement: &Value) -> i64 {
    let entries = statement.as_array().unwrap().iter();
    entries.filter(|entry| entry["kind"] == "rent").map(|entry| millionths(&entry["amount"])).sum()
}

#[test]
#[ignore = "boots six times"]
fn a_machine_is_won_booted_and_recalled_and_both_statements_are_right() {
    let lab = Lab::of("--nodes 1 --firmware bios --local-disk 1");
    let [physics, biology, chemistry] = ["physics", "biology", "chemistry"].map(|name| lab.project(name));
    let [owner, borrower] = [&physics, &biology].map(|tenant| Guest { tenant, node: "node1" });
    lab.ok("node update node1 --owner physics");
    lab.ok("market create spare --rule auction --starting-grant 100");
    physics.ok("lease create run --node node1 --for 2h --image debian --ssh-key key.pub --wait");
    owner.sh("echo 42 > result; echo physics | dd of=/dev/vda conv=fsync");
    physics.ok("lease end run --wait");

    let terms = format!("--end +1d --price 2 --recall-notice {NOTICE_S}s --erase-disks");
    physics.ok(&format!("offer create idle --market spare --node node1 {terms}"));
    let bid = "--market spare --nodes 1 --for 1h --recallable";
    biology.ok(&format!("bid create fold {bid} --price 10 --image debian --ssh-key key.pub"));
    chemistry.ok(&format!("bid create dock {bid} --price 7.2"));
    lab.ok("market clear spare");
    biology.ok("lease wait fold");
    let used_bytes = "test -b /dev/vda; head -c 4096 /dev/vda | tr -d '\\0' | wc -c";
    assert_eq!(borrower.sh(&format!("{used_bytes}; echo biology | dd of=/dev/vda conv=fsync status=none")), "0");

    let starts = || lab.serial_output("node1").matches("SeaBIOS (version").count();
    let before = starts();
    physics.ok("offer recall idle");
    let recalled = Timestamp::now().as_second();
    let home = physics.json("lease create home --node node1 --start earliest --for 1h --volume run-node1 --wait");
    assert_eq!(owner.sh(&format!("cat result; {used_bytes}")), "42\n0");
    assert_eq!(starts(), before + 1, "the cleaning's is the only self-test");
    biology.refused("ssh node1 -i key -- true", "not in one of your leases");
    assert_eq!(biology.json("volume show fold-node1")["in_use"], false);

    let contract = biology.json("contract list --all")[0].take();
    let (start, end) = (second(&contract["rates"][0]["start"]), second(&contract["rates"][0]["end"]));
    assert!(end <= recalled + NOTICE_S + 1 && end <= second(&home["start"]), "{contract}");
    // 7.2 an hour is 2,000 millionths a second. The wait for the owner's disk to be erased is not paid for.
    let paid = millionths(&contract["paid"]);
    assert!(paid % 2000 == 0 && (NOTICE_S..end - start).contains(&(paid / 2000)), "{contract}");
    let rents = [&physics, &biology, &chemistry].map(|project| rent(&project.json("credit statement")));
    assert_eq!(rents, [paid, -paid, 0]);
    assert!([&biology, &chemistry].iter().all(|bidder| bidder.json("credit balance")["held"] == "0"));
    lab.assert_untroubled();
}
