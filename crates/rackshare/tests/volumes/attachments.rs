//! Data volumes on simulated nodes. `guests` has them on real ones.

use crate::common::{User, eventually};
use crate::set_up;

/// Each holder as "node LUN r|w".
fn holders(user: &User, volume: &str) -> Vec<String> {
    let mut volume = user.json(&format!("volume show {volume}"));
    let describe = |it: &serde_json::Value| {
        format!("{} {} {}", it["node"].as_str().unwrap(), it["lun"], if it["read_only"] == true { "r" } else { "w" })
    };
    let mut holders: Vec<_> = volume["attachments"].take().as_array().unwrap().iter().map(describe).collect();
    holders.sort();
    holders
}

#[test]
fn a_volume_has_one_writer_or_many_readers() {
    let (site, a) = set_up(4);
    a.ok("volume create data --size 1M");
    a.ok("lease create run --node n1 n2 n3 --for 1h --image base --wait");
    site.project("b").ok("lease create run --node n4 --for 1h --wait");
    a.refused("volume attach data n1 n2", "--read-only");
    a.refused("volume attach data n1 n4 --read-only", "not in one of your leases");
    a.refused("volume attach run-n1 n2 --read-only", "n1 runs from");
    assert!(holders(&a, "data").is_empty());

    a.ok("volume attach data n1");
    for line in
        ["volume attach data n2", "volume attach data n2 --read-only", "volume export data", "volume delete data"]
    {
        a.refused(line, "is attached to n1");
    }
    a.ok("volume snapshot data copy");
    a.ok("volume detach data n1");
    a.refused("volume detach data n1", "not attached");

    for _ in 0..2 {
        a.ok("volume attach data n1 n2 --read-only");
    }
    for line in
        ["volume attach data n3", "volume export data", "node boot n1 --volume data", "volume rollback data copy"]
    {
        a.refused(line, "is attached to n");
    }
    a.refused("volume update data --size 2M", "are reading");
    a.ok("node boot n1 --image base --wait");
    assert_eq!(holders(&a, "data"), ["n1 3 r", "n2 2 r"], "n1 may still have the old disk at LUN 2");
    site.assert_sound();

    assert_eq!(a.json("volume release data")["in_use"], false);
    a.ok("volume attach data n3");
    a.ok("lease end run --wait");
    assert!(holders(&a, "data").is_empty());
    site.assert_sound();
}

#[test]
fn a_lease_gives_its_data_to_every_node_and_attachments_follow_a_replacement() {
    let (site, a) = set_up(4);
    ["data", "scratch"].iter().for_each(|name| drop(a.ok(&format!("volume create {name} --size 1M"))));
    a.refused("lease create run --nodes 1 --for 1h --volume data --data data", "cannot read it");
    a.ok("lease create later --nodes 1 --start +5h --for 1h --image base --data data");
    a.refused("volume delete data", "the lease later");
    a.refused("lease create writer --nodes 1 --start +5h --for 1h --volume data", "the lease later has the volume");

    let lease = a.json("lease create run --nodes 2 --for 1h --image base --data data --wait");
    let [first, second] = [0, 1].map(|index| lease["nodes"][index].as_str().unwrap().to_owned());
    assert_eq!(holders(&a, "data"), [format!("{first} 2 r"), format!("{second} 2 r")]);
    for verb in ["attach", "detach", "attach"] {
        a.ok(&format!("volume {verb} scratch {first}"));
    }
    let spare = a.json(&format!("lease replace run {first} --wait"))["nodes"].take();
    let spare = spare.as_array().unwrap().iter().find(|node| **node != second).unwrap().as_str().unwrap();
    assert_eq!(holders(&a, "scratch"), [format!("{spare} 4 w")]);
    eventually("the old node lets go", 60, || (holders(&a, "data").len() == 2).then_some(()));

    a.ok("lease update run --nodes 3 --wait");
    assert_eq!(holders(&a, "data").len(), 3);
    site.assert_sound();
}

#[test]
fn a_lease_does_not_start_without_its_data() {
    let (site, a) = set_up(1);
    a.ok("volume create data --size 1M");
    a.ok("volume export data");
    a.refused("lease create run --nodes 1 --for 1h --image base --data data", "is exported");
    assert_eq!(a.json("volume list").as_array().unwrap().len(), 1);
    site.assert_sound();
}
