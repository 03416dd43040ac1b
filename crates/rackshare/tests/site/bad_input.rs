//! Bad input, and a bad environment, get a clear error and change nothing.

use crate::common::Site;
use crate::namespaces::{in_namespaces, run};
use crate::observe::{await_time, in_seconds};
use crate::wire::Reply;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;
use std::net::Shutdown;

fn lease(changes: Value) -> String {
    let mut lease = json!({"name": "run", "duration_s": 3600, "nodes": [{"count": 1}]});
    lease.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    lease.to_string()
}

#[test]
fn a_bad_request_gets_a_clear_error_and_changes_nothing() {
    let site = Site::with_nodes(2);
    site.add_image();
    let filter = |filter: &str| lease(json!({"nodes": [{"count": 1, "filter": filter}]}));
    let times = |start: &str, end: &str| lease(json!({"start": start, "end": end, "duration_s": null}));
    let import = |node: Value| json!({"nodes": [{"name": "fine"}, node]}).to_string();
    let [leases, imports] = ["POST /v1/leases", "POST /v1/inventory/import"];
    let before = site.everything();
    for (route, body, status, cause) in [
        (leases, lease(json!({"nodes": [{"names": ["n1", "n22"]}]})), 404, "did you mean n2?"),
        (leases, lease(json!({"image": "bsae"})), 404, "did you mean base?"),
        (leases, lease(json!({"project": "nobody"})), 404, "no project \"nobody\""),
        (leases, filter("cpu > 1"), 400, "did you mean cpus?"),
        (leases, times("2090-01-02T00:00:00Z", "2090-01-01T00:00:00Z"), 400, "not after the start"),
        (leases, times("2001-01-01T00:00:00Z", "2090-01-01T00:00:00Z"), 400, "in the past"),
        (leases, lease(json!({"start": "9999-12-30T22:00:00Z", "duration_s": u32::MAX})), 400, "100 years"),
        (leases, lease(json!({"nodes": [{"count": u32::MAX}]})), 409, "not enough nodes"),
        (leases, lease(json!({"nodes": [{"count": 0}]})), 400, "at least 1"),
        (leases, lease(json!({"nodes": [{"names": ["n1", "n1"]}]})), 400, "named twice"),
        (leases, lease(json!({"nodes": [{"count": "1"}]})), 400, "nodes[0].count"),
        (leases, lease(json!({"name": "a\0b"})), 400, "cannot be a name"),
        (leases, lease(json!({"name": "a\u{1b}[2J\n"})), 400, "cannot be a name"),
        (leases, lease(json!({"image": "base", "ssh_keys": ["ssh-ed25519 AAAA\nruncmd:"]})), 400, "one line"),
        (leases, filter(&"(".repeat(2000)), 400, "nested more than 32"),
        (leases, filter(&"1+".repeat(5000)), 400, "at most 2048 bytes"),
        (leases, "{\"name\": ".into(), 400, "EOF"),
        (leases, lease(json!({})) + "}", 400, "trailing"),
        (leases, String::new(), 400, "not what this route takes"),
        (leases, lease(json!({"name": "x".repeat(2 << 20)})), 413, "limit of 2 MiB"),
        ("POST /v1/networks", json!({"name": "x".repeat(1 << 20)}).to_string(), 413, "limit of 1 MiB"),
        (imports, format!(r#"{{"nodes": [{{"properties": {{"a": {}"#, "[".repeat(100_000)), 400, "not what this route"),
        (imports, import(json!({"name": "n3", "properties": {"a\0": 1}})), 400, "cannot name a property"),
        (imports, import(json!({"name": "n3", "bmc_user": "a\0"})), 400, "one line"),
        (imports, import(json!({"name": "n3", "nics": [{"switch": "sw1", "port": "p1"}]})), 400, "belongs to n1"),
        (imports, import(json!({"name": "n3", "nics": [{"switch": "sw1", "port": "--all"}]})), 400, "port name"),
        ("POST /v1/projects", json!({"name": "a", "description": "\u{7}"}).to_string(), 400, "one line"),
        ("POST /v1/volumes", json!({"name": "v", "image": "base", "size": u64::MAX}).to_string(), 400, "8 TiB"),
        ("GET /v1/leases/a%00b", String::new(), 404, "no lease"),
        ("GET /v1/nodes/%ff", String::new(), 400, "UTF-8"),
        ("GET /v1/nodes?limit=-1", String::new(), 400, "limit"),
        ("GET /v1/nodes?after=nowhere", String::new(), 400, "`next`"),
        ("GET /v2/nodes", String::new(), 404, "/openapi.json"),
        ("PUT /v1/nodes", String::new(), 405, "/openapi.json"),
    ] {
        let reply = site.send(route, body);
        reply.problem(status, cause);
        assert!(reply.text.len() < 1000 && !reply.text.contains("\\u001b"), "{}", reply.text);
    }
    assert_eq!(site.everything(), before);
    site.assert_sound();
}

#[test]
fn op1_a_mac_address_belongs_to_one_node_however_it_is_written() {
    let site = Site::empty();
    let import = |name: &str, mac: &str| {
        site.send("POST /v1/inventory/import", json!({"nodes": [{"name": name, "nics": [{"mac": mac}]}]}))
    };
    import("n1", "02:00:00:00:00:0a").expect(200);
    let before = site.everything();
    for mac in ["02-00-00-00-00-0A", "0200.0000.000a", "02000000000A"] {
        import("n2", mac).problem(400, "02:00:00:00:00:0a also belongs to n1");
    }
    assert_eq!(site.everything(), before);
    site.assert_sound();
}

#[test]
fn what_is_not_http_is_turned_away() {
    let site = Site::empty();
    let before = site.everything();
    let huge_header = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(1 << 20));
    for garbage in
        [&b"\x16\x03\x01\x02\0\x01\0"[..], b"\0\0\0\0\r\n\r\n", b"GET / HTTP/9\r\n\r\n", huge_header.as_bytes()]
    {
        let mut socket = site.connect().unwrap();
        // The site may hang up before it has all of it.
        let _ = socket.write_all(garbage);
        match Reply::read(socket) {
            Ok(reply) => assert!([400, 431].contains(&reply.status), "{reply:?}"),
            Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
    site.attempt("POST /v1/projects", "", b"{\"name\": \"\xff\"}").unwrap().problem(400, "name");
    assert_eq!(site.everything(), before);
    site.assert_sound();
}

#[test]
fn a_qcow2_with_a_backing_file_leaves_no_image_and_a_truncated_upload_an_unfinished_one() {
    let site = Site::empty();
    let folder = site.home.display();
    site.write("host.img", [7; 4096]);
    run(&format!("qemu-img create -f qcow2 -F raw -b {folder}/host.img {folder}/overlay.qcow2"));
    let overlay = std::fs::read(site.home.join("overlay.qcow2")).unwrap();
    let route = "PUT /v1/images/disk/content";

    site.send("POST /v1/images", json!({"name": "disk"})).expect(201);
    site.attempt(route, "", overlay).unwrap().problem(424, "backing file");
    assert!(site.items("/v1/images").is_empty());

    site.send("POST /v1/images", json!({"name": "disk"})).expect(201);
    let mut socket = site.begin(route, "", 1 << 20).unwrap();
    socket.write_all(&[1; 5000]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    Reply::read(socket).unwrap().problem(400, "broke off");
    assert_eq!(site.get("/v1/images/disk")["state"], "uploading");
    site.assert_sound();
}

#[test]
fn op2_a_full_disk_refuses_writes_and_the_site_recovers_by_itself() {
    in_namespaces(|| {
        let mut site = Site::empty();
        site.end(Signal::TERM);
        let (data, filler) = (site.data(), site.data().join("filler"));
        run(&format!("mount -t tmpfs -o size=8m tmpfs {}", data.display()));
        site.start_again();
        site.add_nodes(2);
        site.write("large.img", vec![1; 12 << 20]);
        site.refused("image import large large.img", "full");
        // More than SQLite keeps in memory, so that it fails amid a transaction and not at its end.
        let node = |n| json!({"name": format!("big{n}"), "properties": {"note": "x".repeat(60_000)}});
        let large_import = json!({"nodes": (0..64).map(node).collect::<Vec<_>>()});

        let start = in_seconds(3);
        site.send("POST /v1/leases", lease(json!({"name": "due", "start": start}))).expect(201);
        let before = site.everything();
        assert_eq!(std::fs::write(&filler, vec![1; 8 << 20]).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        for _ in 0..4 {
            site.send("POST /v1/leases", lease(json!({}))).problem(503, "full");
            site.send("POST /v1/inventory/import", &large_import).problem(503, "full");
        }
        await_time(start);
        assert_eq!(site.get("/v1/health")["database"], false);
        assert_eq!(site.everything(), before);

        std::fs::remove_file(filler).unwrap();
        site.await_state("n1", "leased");
        assert_eq!(site.get("/v1/health")["database"], true);
        for n in 0..8 {
            site.ok(&format!("project create p{n}"));
        }
        let acknowledged = site.everything();
        site.crash([]);
        assert_eq!(site.everything(), acknowledged);
        site.assert_sound();
        site.end(Signal::KILL);
        run(&format!("umount {}", data.display()));
    });
}

#[test]
fn a_site_that_cannot_start_says_why_and_harms_nothing() {
    let mut site = Site::with_nodes(1);
    let (before, key_file) = (site.everything(), site.data().join("site.key"));
    let serve = "serve --data data --listen 127.0.0.1:0 --config other.toml";
    site.write("other.toml", "");
    site.refused(serve, "another site is running");
    assert!(site.data().join("client.env").exists());
    site.end(Signal::TERM);

    for (config, cause) in [
        ("swep = '5m'", "unknown field `swep`"),
        ("[provisioner]\nportl = 1", "unknown field `portl`"),
        ("sweep = '0s'", "sweep must be between"),
        ("sweep = ", "other.toml"),
    ] {
        site.write("other.toml", config);
        site.refused(serve, cause);
    }
    site.write("other.toml", "");
    let key = std::fs::read(&key_file).unwrap();
    std::fs::remove_file(&key_file).unwrap();
    site.refused(serve, "site.key is missing");
    assert!(!key_file.exists());
    for wrong in [&[0; 32][..], &key[..31]] {
        std::fs::write(&key_file, wrong).unwrap();
        site.refused(serve, "is not this database's");
    }
    std::fs::write(&key_file, key).unwrap();
    site.start_again();
    assert_eq!(site.everything(), before);
    site.assert_sound();
}
