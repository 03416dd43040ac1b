//! Changing a lease that exists, and its end.

use crate::common::{Site, eventually};
use crate::{during, hour};
use serde_json::json;

#[test]
fn an_active_lease_grows_shrinks_and_releases_single_nodes() {
    let site = Site::with_alike(4);
    site.add_image();
    let (physics, rival) = (site.project("physics"), site.project("rival"));
    physics.book("run --nodes 2 --image base --for 1h --wait");
    physics.refused("lease update run --nodes 5", "not enough nodes");
    let grown = physics.json("lease update run --nodes 4 --wait");
    assert_eq!(grown["progress"][3]["volume"], "run-n4");

    physics.ok("node power n2 off");
    assert_eq!(physics.json("lease update run --nodes 3")["nodes"], json!(["n1", "n3", "n4"]));
    assert_eq!(physics.json("lease release run n1 n4")["nodes"], json!(["n3"]));
    physics.refused("node power n1 on", "not in one of your leases");
    physics.refused("lease release run n1", "not in the lease");
    physics.refused("lease release run n3", "lease end run");
    assert_eq!(rival.book("rest --nodes 3 --for 1h --wait").len(), 3);
    assert_eq!(physics.json("volume show run-n1")["in_use"], false);
    assert_eq!(physics.json("node show n3")["status"]["power"], "on");
    site.assert_sound();
}

#[test]
fn a_pending_lease_changes_its_times_groups_name_and_labels() {
    let site = Site::with_fleet("gpu", &["", "", "A100", "A100"]);
    let physics = site.project("physics");
    physics.book(&format!("draft --nodes 1 --group 1:gpu --label a=1 --label b=2 {}", during(0, 2)));
    physics.book(&format!("wall --node n1 n2 n3 n4 {}", during(4, 6)));
    physics.refused("lease update draft --nodes 2", "say which");
    let lease = physics.json("lease update draft --nodes 2 --group 2 --name run --label a= --label c=3");
    assert_eq!(lease["groups"][1]["nodes"], json!(["n3", "n4"]));
    assert_eq!((&lease["name"], &lease["labels"]), (&json!("run"), &json!({"b": "2", "c": "3"})));

    physics.refused("lease update run --extend 3h", &format!("the latest possible end is {}", hour(4)));
    physics.refused(&format!("lease update run {}", during(3, 5)), &format!("that fits is {}", hour(6)));
    physics.refused("lease update run --name wall", "exists");
    assert_eq!(physics.lease("run"), lease);
    assert_eq!(physics.json(&format!("lease update run {}", during(6, 8)))["nodes"], lease["nodes"]);
    site.assert_sound();
}

#[test]
fn a_volume_is_in_one_lease_at_a_time_also_after_a_change() {
    let site = Site::with_alike(2);
    site.add_image();
    let physics = site.project("physics");
    physics.ok("volume create work --image base");
    physics.book(&format!("first --nodes 1 --volume work --end {} --wait", hour(1)));
    physics.refused(&format!("lease create second --nodes 1 --volume work {}", during(0, 3)), "has the volume work");
    physics.book(&format!("second --nodes 1 --volume work {}", during(2, 3)));
    physics.refused("lease update first --extend 90m", "has the volume work");
    physics.refused("lease update second --start now", "has the volume work");
    physics.ok("lease update first --extend 1h");
    site.assert_sound();
}

#[test]
fn a_snapshot_is_taken_at_the_end_if_it_is_asked_for() {
    let site = Site::with_alike(3);
    site.add_image();
    let physics = site.project("physics");
    physics.book("kept --nodes 1 --image base --snapshot --for 1h --wait");
    physics.book("late --nodes 1 --image base --for 1h --wait");
    physics.book("plain --nodes 1 --image base --snapshot --for 1h --wait");
    for line in ["update plain --no-snapshot", "end plain --wait", "update late --snapshot --end +2s", "end kept"] {
        physics.ok(&format!("lease {line}"));
    }
    let ready = json!([["base", "ready"], ["kept-n1-final", "ready"], ["late-n2-final", "ready"]]);
    eventually("both snapshots are ready", 60, || {
        let images = physics.json("image list");
        let states: Vec<_> = images.as_array()?.iter().map(|image| [&image["name"], &image["state"]]).collect();
        (json!(states) == ready).then_some(())
    });
    physics.book("again --nodes 1 --image kept-n1-final --for 1h --wait");
    site.assert_sound();
}

#[test]
fn a_lease_that_lacks_its_nodes_still_gets_its_snapshots() {
    let site = Site::with_alike(2);
    site.add_image();
    let physics = site.project("physics");
    physics.book("run --nodes 2 --image base --snapshot --for 1h --wait");
    site.ok("node maintain n1 --reason fan");
    site.await_state("n1", "maintenance");
    physics.ok("lease release run n1");
    // Its volume is still open when the lease ends.
    site.ok("node fault n2 --delay 1s");
    site.ok("node maintain n2 --reason fan");
    physics.ok("lease end run");
    for image in ["run-n1-final", "run-n2-final"] {
        eventually("the snapshot is made", 60, || {
            physics.run(&format!("image show {image}")).status.success().then_some(())
        });
    }
    site.assert_sound();
}

#[test]
fn a_lease_cannot_come_to_outlast_another_leases_network_that_it_uses() {
    let site = Site::with_alike(2);
    let physics = site.project("physics");
    physics.book(&format!("lan --vlan data --end {} --wait", hour(2)));
    physics.book(&format!("run --node n1 --network data --end {} --wait", hour(1)));
    physics.book(&format!("next --node n2 --network data {}", during(0, 1)));
    let cause = format!("the network data ends at {}", hour(2));
    physics.refused("lease update run --extend 2h", &cause);
    physics.refused(&format!("lease update next {}", during(3, 4)), &cause);
    physics.refused("lease create late --node n1 --network data --start earliest --for 2h", &cause);
    physics.ok("lease update run --extend 1h");
    physics.ok("network detach data n1");
    physics.ok("lease update run --extend 1h");
    physics.ok("lease update lan --extend 2h");
    physics.ok(&format!("lease update next {}", during(3, 4)));
    site.assert_sound();
}
