//! Blazar's v1 API: over HTTP, and with the stock client.

#[path = "../common/mod.rs"]
mod common;
mod hosts;
mod leases;
mod stock_client;

use common::{Site, User};
use serde_json::{Value, json};

/// Only the last has any of Blazar's own fields. The properties are JSON, so that their types are as written.
fn site() -> Site {
    let site = Site::empty();
    site.ok("switch add sw1 sim://");
    let properties = [
        json!({"cpus": 8, "memory_gb": 16, "slot": "9", "note": "say \"hi\""}),
        json!({"cpus": 16, "memory_gb": 64, "slot": "10", "note": "it's", "gpu": {"gpu": false}}),
        json!({"cpus": 128, "memory_gb": 256, "node_type": "gpu_rtx", "gpu": {"gpu": true, "gpu_model": "RTX 6000"}}),
        json!({"cpus": 2, "memory_mb": 512, "local_gb": 40, "uid": "c0ffee"}),
    ];
    let node = |(n, properties)| {
        let nic = json!({"mac": format!("52:54:00:00:00:0{n}"), "switch": "sw1", "port": format!("port{n}")});
        json!({"name": format!("n{n}"), "bmc": "sim://", "nics": [nic], "properties": properties})
    };
    site.native("POST /v1/inventory/import", json!({"nodes": (1..).zip(properties).map(node).collect::<Value>()}));
    site.native("POST /v1/resources", json!({"kind": "address", "names": ["192.0.2.1-192.0.2.3"]}));
    site
}

fn hosts(min: u32, max: u32) -> Value {
    json!({"resource_type": "physical:host", "min": min, "max": max, "hypervisor_properties": "", "resource_properties": ""})
}

/// For the first day of 2090.
fn request(name: &str, reservations: Value) -> Value {
    json!({
        "name": name, "start_date": "2090-01-01 00:00", "end_date": "2090-01-02 00:00",
        "reservations": reservations, "events": [], "before_end_date": null,
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn column(rows: &Value, key: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

impl User {
    /// `route` is like `GET /v1/nodes`.
    fn http(&self, route: &str, header: (&str, &str), body: &Value) -> (u16, Value) {
        let (method, path) = route.split_once(' ').unwrap();
        // Making one of our clients chooses the process's TLS provider, without which reqwest makes none.
        drop(self.client());
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", self.url()));
        let request = request.header(header.0, header.1);
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let response = if body.is_null() { request } else { request.json(body) }.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or_default())
        })
    }

    #[track_caller]
    fn native(&self, route: &str, body: Value) -> Value {
        let (status, reply) = self.http(route, ("authorization", &format!("Bearer {}", self.token())), &body);
        assert!(status < 300, "{route}: {reply}");
        reply
    }

    /// `route` is like `GET /leases`.
    #[track_caller]
    fn blazar(&self, route: &str, body: Value, expected: u16) -> Value {
        let (status, reply) = self.http(&route.replacen(' ', " /blazar/v1", 1), ("x-auth-token", self.token()), &body);
        assert_eq!(status, expected, "{route} {body}: {reply}");
        reply
    }

    #[track_caller]
    fn read(&self, path: &str) -> Value {
        self.blazar(&format!("GET {path}"), Value::Null, 200)
    }

    #[track_caller]
    fn book(&self, request: Value) -> Value {
        self.blazar("POST /leases", request, 201)["lease"].take()
    }

    /// Checks that the error has Blazar's shape, and names the cause.
    #[track_caller]
    fn denied(&self, route: &str, body: Value, status: u16, cause: &str) {
        let error = self.blazar(route, body, status);
        assert!(error["error_code"] == status && error["error_name"].is_string(), "{error}");
        assert!(text(&error["error_message"]).contains(cause), "it should say {cause:?}: {error}");
    }
}

#[test]
fn every_error_has_blazars_shape() {
    let site = site();
    let mut stranger = site.clone();
    stranger.settings.insert("RACKSHARE_TOKEN".into(), "rks_wrong".into());
    stranger.denied("GET /leases", Value::Null, 401, "unknown, expired or revoked");
    let (status, error) = site.http("GET /blazar/v1/leases", ("accept", "*/*"), &Value::Null);
    assert!(status == 401 && text(&error["error_message"]).contains("X-Auth-Token"), "{error}");
    site.denied("POST /os-hosts", json!({"name": "n9"}), 405, "rackshare node");
    site.denied("GET /devices", Value::Null, 404, "does not support");
    site.denied("GET /os-hosts/allocations?lease_id=x", Value::Null, 400, "lease_id");
    site.denied("POST /leases", json!("text"), 400, "body");
    site.denied("POST /leases", json!({"name": "x".repeat(1 << 20)}), 413, "limit");

    let (status, problem) = site.http("GET /v1/leases", ("x-auth-token", site.token()), &Value::Null);
    assert_eq!((status, &problem["type"]), (401, &json!("urn:rackshare:unauthenticated")));
    site.assert_sound();
}
