//! What was acknowledged survives `kill -9`, and what was retried happens once.

use crate::common::{Site, User, eventually};
use crate::observe::{shut, text};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::Mutex;

/// A path, and the state that it must show if that is known.
type Promise = (String, Option<&'static str>);

/// Writes until the site is gone.
fn write_on(user: &User, client: &str, promises: &Mutex<Vec<Promise>>) -> std::io::Result<()> {
    let write = |route: &str, body: Value, promise: Promise| {
        let reply = user.attempt(route, "", body.to_string())?;
        match reply.status {
            200 | 201 => promises.lock().unwrap().push(promise),
            _ => reply.problem(409, "not enough nodes"),
        }
        std::io::Result::Ok(reply.status != 409)
    };
    for n in 0.. {
        let name = format!("{client}-{n}");
        let [lease, volume] = ["leases", "volumes"].map(|list| format!("/v1/{list}/{name}"));
        write("POST /v1/volumes", json!({"name": name, "image": "base"}), (volume, None))?;
        let request = json!({"name": name, "duration_s": 3600, "nodes": [{"count": 1}], "image": "base"});
        if write("POST /v1/leases", request, (lease.clone(), None))? && n % 2 == 0 {
            write(&format!("DELETE {lease}"), Value::Null, (lease, Some("ended")))?;
        }
    }
    Ok(())
}

#[test]
fn after_kill_9_under_load_every_acknowledged_write_is_there_and_the_work_completes() {
    let mut site = Site::with_nodes(48);
    site.add_image();
    // So that each kill finds hand-overs and cleanings under way.
    site.ok("switch fault sw1 --delay 200ms");
    let (mut a, promises) = (site.project("a"), Mutex::new(Vec::new()));
    for round in 1..=4 {
        let enough = promises.lock().unwrap().len() + 20 + 7 * round;
        std::thread::scope(|scope| {
            for client in 0..6 {
                let (a, promises) = (&a, &promises);
                scope.spawn(move || write_on(a, &format!("r{round}c{client}"), promises));
            }
            eventually("enough is written", 60, || (promises.lock().unwrap().len() >= enough).then_some(()));
            site.end(Signal::KILL);
        });
        site.crash([&mut a]);
        for (path, state) in promises.lock().unwrap().iter() {
            let found = a.get(path);
            assert!(state.is_none_or(|state| found["state"] == state), "{found}");
        }
        site.assert_sound();
    }
    eventually("all work is done", 60, || {
        let leases = a.items("/v1/leases?all=true").iter().all(|lease| lease["settled"] == true);
        (leases && a.items("/v1/volumes").iter().all(|volume| volume["state"] == "ready")).then_some(())
    });
    let ports = site.get("/v1/switches/sw1")["ports"].take();
    for node in site.items("/v1/nodes") {
        let port = ports.as_array().unwrap().iter().find(|port| port["node"] == node["name"]).unwrap();
        let is_shut = json!([port["enabled"], port["native"], port["tagged"]]) == shut();
        let seen = json!([node["state"], node["status"]["power"], is_shut]);
        assert!([json!(["free", "off", true]), json!(["leased", "on", false])].contains(&seen), "{node}");
    }
    site.assert_sound();
}

#[test]
fn a_retry_with_an_idempotency_key_gets_the_first_answer() {
    let mut site = Site::with_nodes(2);
    let (mut a, b) = (site.project("a"), site.project("b"));
    let keyed = |user: &User, key: &str, route: &str, body: &str| {
        user.attempt(route, &format!("Idempotency-Key: {key}\r\n"), body).unwrap()
    };
    let lease = r#"{"name": "run", "duration_s": 3600, "nodes": [{"count": 1}]}"#;
    let answers = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| keyed(&a, "k", "POST /v1/leases", lease).expect(201)))
            .map(|it| it.join().unwrap())
    });
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    assert_eq!(keyed(&b, "k", "POST /v1/leases", lease).expect(201)["project"], "b");
    let token = keyed(&a, "t", "POST /v1/tokens", "{}").expect(201);
    keyed(&a, "refused", "POST /v1/networks", r#"{"name": "boot"}"#).problem(409, "exists already");

    site.crash([&mut a]);
    assert_eq!(keyed(&a, "k", "POST /v1/leases", lease).expect(201), answers[0]);
    assert_eq!(keyed(&a, "t", "POST /v1/tokens", "{}").expect(201), token);
    keyed(&a, "k", "POST /v1/leases", &lease.replace("run", "other")).problem(409, "another request");
    keyed(&a, "t", "PATCH /v1/leases/run", "{}").problem(409, "another request");
    keyed(&a, "refused", "POST /v1/networks", r#"{"name": "net"}"#).expect(201);
    assert_eq!([a.items("/v1/leases").len(), a.items("/v1/tokens").len()], [1, 2]);
    assert!(!site.files_holding(&text(&token["id"])).is_empty());
    assert!(site.files_holding(&text(&token["token"])).is_empty());
    site.assert_sound();
}
