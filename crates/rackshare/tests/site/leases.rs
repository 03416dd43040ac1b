//! The calendar: races, and leases that start and end by the clock.

use crate::common::{Site, User};
use crate::observe::{await_time, in_seconds, instant, shut, text};
use crate::wire::Reply;
use rustix::process::Signal;
use serde_json::json;
use std::collections::BTreeSet;

fn book(user: &User, name: &str, node: &str, start: impl ToString, end: impl ToString) -> Reply {
    let (start, end) = (start.to_string(), end.to_string());
    user.send("POST /v1/leases", json!({"name": name, "start": start, "end": end, "nodes": [{"names": [node]}]}))
}

#[test]
fn lc1_sixty_four_clients_racing_for_ten_nodes_get_exactly_ten() {
    let site = Site::with_nodes(10);
    let (projects, gate) = (["a", "b", "c", "d"].map(|name| site.project(name)), std::sync::Barrier::new(64));
    let race = |n: usize| {
        let lease = json!({"name": format!("l{n}"), "duration_s": 3600, "nodes": [{"count": 1}]});
        gate.wait();
        projects[n % 4].send("POST /v1/leases", lease)
    };
    let (won, lost): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
        let clients: Vec<_> = (0..64).map(|n| scope.spawn(move || race(n))).collect();
        clients.into_iter().map(|client| client.join().unwrap()).partition(|reply| reply.status == 201)
    });
    lost.iter().for_each(|reply| reply.problem(409, "not enough nodes"));
    let nodes: BTreeSet<_> = won.iter().map(|reply| text(&reply.expect(201)["nodes"][0])).collect();
    assert_eq!((won.len(), nodes.len(), site.items("/v1/leases").len()), (10, 10, 10));
    site.assert_sound();
}

#[test]
fn leases_start_and_end_by_the_clock_also_while_the_site_is_down() {
    let mut site = Site::with_nodes(4);
    let [soon, then, far] = [2, 3, 3600].map(in_seconds);
    book(&site, "ends", "n1", in_seconds(-1), then).expect(201);
    book(&site, "starts", "n2", soon, far).expect(201);
    book(&site, "missed", "n3", soon, then).expect(201);
    site.await_state("n1", "leased");
    site.end(Signal::KILL);
    await_time(then);
    site.start_again();
    let state = |lease: &str| text(&site.get(&format!("/v1/leases/{lease}"))["state"]);
    assert_eq!(["ends", "starts", "missed"].map(state), ["ended", "active", "ended"]);
    assert_eq!(instant(&site.get("/v1/leases/ends")["end"]), then);
    assert_eq!(site.trail("n3"), ["node.add"]);

    let [start, end] = [1, 3].map(in_seconds);
    assert_eq!(book(&site, "timed", "n4", start, end).expect(201)["state"], "pending");
    site.await_field("/v1/leases/timed", "/state", "ended");
    let events = site.items("/v1/events?subject=timed");
    assert_eq!(site.trail("timed"), ["lease.create", "lease.start", "lease.before-end", "lease.end"]);
    assert!(instant(&events[2]["at"]) >= start && instant(&events[0]["at"]) >= end);
    for (node, state) in [("n1", "free"), ("n2", "leased"), ("n3", "free"), ("n4", "free")] {
        site.await_state(node, state);
        assert_eq!(site.carried(node) == shut(), state == "free");
    }
    site.assert_sound();
}

#[test]
fn lc2_a_lease_can_begin_as_the_last_one_ends() {
    let site = Site::with_nodes(1);
    let at = |time: &str| format!("2090-03-01T{time}:00Z");
    book(&site, "first", "n1", at("10:00"), at("12:00")).expect(201);
    for (start, end) in [("11:59", "14:00"), ("09:00", "10:01"), ("10:30", "11:00"), ("09:00", "13:00")] {
        book(&site, "overlap", "n1", at(start), at(end)).problem(409, "n1 is taken");
    }
    book(&site, "after", "n1", at("12:00"), at("14:00")).expect(201);
    book(&site, "before", "n1", at("09:00"), at("10:00")).expect(201);
    site.assert_sound();
}

#[test]
fn lc3_back_to_back_the_second_lease_waits_for_the_teardown() {
    let site = Site::with_nodes(1);
    let (a, b) = (site.project("a"), site.project("b"));
    a.ok("lease create first --node n1 --for 1h --wait");
    site.ok("switch fault sw1 --ignore");
    let change = in_seconds(2);
    a.send("PATCH /v1/leases/first", json!({"end": change})).expect(200);
    book(&b, "second", "n1", change, in_seconds(3600)).expect(201);
    a.await_field("/v1/leases/first", "/progress/0/step", "cutting its networks");
    assert_eq!(b.get("/v1/leases/second")["progress"][0]["step"], "being cleaned after its last lease");
    a.refused("node power n1 on", "not in one of your leases");
    b.refused("node power n1 on", "has not been handed over");

    site.ok("switch fault sw1");
    b.await_field("/v1/leases/second", "/settled", true);
    let mut trail = site.trail("n1");
    trail.retain(|action| ["node.handover", "node.free"].contains(&action.as_str()));
    assert_eq!(trail, ["node.handover", "node.free", "node.handover"]);
    site.assert_sound();
}

#[test]
fn lc4_a_refused_update_leaves_the_lease_as_it_was() {
    let site = Site::with_nodes(1);
    site.ok("lease create run --node n1 --for 1h --wait");
    let before = site.everything();
    for (update, status, cause) in [
        (json!({"end": "next tuesday"}), 400, "end"),
        (json!({"end": "2090-03-01T10:00:00"}), 400, "end"),
        (json!({"end": "2001-03-01T10:00:00Z"}), 400, "not after the start"),
        (json!({"end": "9999-01-01T00:00:00Z"}), 400, "years away"),
        (json!({"ned": in_seconds(7200)}), 400, "unknown field"),
        (json!({"start": in_seconds(60), "end": in_seconds(7200)}), 409, "its start cannot move"),
    ] {
        site.send("PATCH /v1/leases/run", update).problem(status, cause);
    }
    assert_eq!(site.everything(), before);
    site.assert_sound();
}

#[test]
fn lc5_a_lease_whose_start_failed_still_ends() {
    let site = Site::with_nodes(2);
    site.add_image();
    site.ok("node fault n1 --fail");
    site.refused("lease create run --nodes 2 --for 1h --image base --wait", "n1");
    assert_eq!(site.json("lease update run --end +3s")["state"], "degraded");
    site.await_state("n2", "free");
    site.await_state("n1", "quarantined");
    assert_eq!(site.json("lease create next --nodes 1 --for 1h --wait")["nodes"], json!(["n2"]));
    site.ok("node fault n1");
    site.ok("node clean n1");
    site.await_state("n1", "free");
    site.assert_sound();
}

#[test]
fn lc7_a_started_lease_keeps_its_node_and_is_told_its_latest_end() {
    let site = Site::with_nodes(2);
    let (a, b, next) = (site.project("a"), site.project("b"), in_seconds(7200));
    assert_eq!(a.json("lease create run --nodes 1 --for 1h --wait")["nodes"], json!(["n1"]));
    book(&b, "booked", "n1", next, in_seconds(9000)).expect(201);
    let said = a.refused("lease update run --end +3h", &format!("the latest possible end is {next}"));
    assert!(!said.contains("booked"));
    assert_eq!(a.send("PATCH /v1/leases/run", json!({"end": next})).expect(200)["nodes"], json!(["n1"]));
    site.assert_sound();
}

/// The harness runs every site in America/New_York.
#[test]
fn lc8_times_are_compared_as_instants() {
    let site = Site::with_nodes(1);
    let lease = book(&site, "a", "n1", "2090-03-01T10:00:00+02:00", "2090-03-01T11:00:00+02:00").expect(201);
    assert_eq!(lease["start"], "2090-03-01T08:00:00Z");
    book(&site, "b", "n1", "2090-03-01T08:00:00Z", "2090-03-01T09:00:00Z").problem(409, "n1 is taken");
    book(&site, "b", "n1", "2090-03-01T10:00:00Z", "2090-03-01T11:00:00Z").expect(201);
    site.assert_sound();
}
