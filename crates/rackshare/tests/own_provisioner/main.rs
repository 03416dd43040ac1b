//! Tenants who bring their own provisioner: the Redfish endpoint, leases without the boot service, and exports.

mod access;
mod boot_service;
#[path = "../common/mod.rs"]
mod common;
mod control;
mod enclave;
mod exports;
mod validator;

use common::{Site, User};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

const SYSTEMS: &str = "/redfish/v1/Systems";
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// A site, and a tenant whose lease `run` has n1 and n2 of three nodes.
fn leased() -> (Site, User) {
    let site = Site::with_nodes(3);
    let tenant = site.project("alpha");
    tenant.ok("lease create run --node n1 n2 --for 1h --wait");
    (site, tenant)
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

impl Reply {
    #[track_caller]
    fn refused(&self, status: u16, cause: &str) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(text(&self.body["error"]["message"]).contains(cause), "{}", self.body);
    }
}

/// A Redfish client. It uses its session if it has one, and else Basic.
#[derive(Clone)]
struct Bmc {
    url: String,
    user: String,
    password: String,
    session: Option<String>,
}

impl Bmc {
    /// `arguments` are those of `lease bmc`.
    fn of(tenant: &User, arguments: &str) -> Self {
        let shown = tenant.json(&format!("lease bmc {arguments}"));
        let [url, user, password] = ["url", "user", "password"].map(|key| text(&shown[key]).to_owned());
        Self { url, user, password, session: None }
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        rackshare_api::crypto_provider();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let request = match &self.session {
            Some(token) => request.header("x-auth-token", token),
            None => request.basic_auth(&self.user, Some(&self.password)),
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Reply { status, headers, body: response.json().await.unwrap_or_default() }
        })
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let reply = self.call("GET", path, Value::Null);
        assert_eq!(reply.status, 200, "{path}: {}", reply.body);
        reply.body
    }

    #[track_caller]
    fn system(&self, node: &str) -> Value {
        self.get(&format!("{SYSTEMS}/{node}"))
    }

    /// The last part of each member's path.
    #[track_caller]
    fn members(&self, path: &str) -> Vec<String> {
        let id = |member: &Value| text(&member["@odata.id"]).rsplit('/').next().unwrap().to_owned();
        self.get(path)["Members"].as_array().unwrap().iter().map(id).collect()
    }

    fn reset(&self, node: &str, kind: &str) -> Reply {
        self.call("POST", &format!("{SYSTEMS}/{node}/Actions/ComputerSystem.Reset"), json!({"ResetType": kind}))
    }

    fn try_log_in(&self) -> Reply {
        self.call("POST", SESSIONS, json!({"UserName": self.user, "Password": self.password}))
    }

    /// A client with a new session, and the session's path.
    #[track_caller]
    fn log_in(&self) -> (Self, String) {
        let reply = self.try_log_in();
        assert_eq!(reply.status, 201, "{}", reply.body);
        let [token, path] = ["x-auth-token", "location"].map(|name| reply.headers[name].to_str().unwrap().to_owned());
        (Self { session: Some(token), ..self.clone() }, path)
    }

    #[track_caller]
    fn assert_shut_out(&self) {
        self.call("GET", SYSTEMS, Value::Null).refused(401, "rackshare lease bmc");
        self.reset("n1", "On").refused(401, "rackshare lease bmc");
    }
}
