//! A stand-in for Keystone and Nova, written from their API references. It has only what the connector calls.

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub(crate) const SECRET: &str = "a-credential-secret";
pub(crate) const HOST: &str = "OS-EXT-SRV-ATTR:host";
const TASK: &str = "OS-EXT-STS:task_state";
const PAGE: usize = 2;

#[derive(Default)]
pub(crate) struct Cloud {
    url: String,
    /// The number of the one token that is valid.
    pub token: u32,
    pub services: Vec<Value>,
    pub servers: Vec<Value>,
    migrations: Vec<Value>,
}

type Shared = State<Arc<Mutex<Cloud>>>;
type Filters = Query<BTreeMap<String, String>>;

fn by<'a>(records: &'a mut [Value], key: &str, value: &Value) -> &'a mut Value {
    records.iter_mut().rfind(|record| record[key] == *value).unwrap()
}

impl Cloud {
    pub(crate) fn add_host(&mut self, host: &str) {
        let id = format!("id-of-{host}");
        self.services.push(json!({
            "id": id, "binary": "nova-compute", "host": host, "state": "up", "status": "enabled", "disabled_reason": null,
        }));
    }

    pub(crate) fn add_server(&mut self, id: &str, status: &str, host: Option<&str>) {
        self.servers
            .push(json!({"id": id, "status": status, HOST: host, TASK: null, "flavor": {"vcpus": 2, "ram": 2048}}));
    }

    /// Ends the migrations that are running. A cold one then waits to be confirmed.
    pub(crate) fn advance(&mut self) {
        for migration in self.migrations.iter_mut().filter(|migration| migration["status"] == "running") {
            let server = by(&mut self.servers, "id", &migration["instance_uuid"]);
            (server[HOST], server[TASK]) = (migration["dest_compute"].clone(), Value::Null);
            if migration["migration_type"] == "migration" {
                (migration["status"], server["status"]) = ("finished".into(), "VERIFY_RESIZE".into());
            } else {
                (migration["status"], server["status"]) = ("completed".into(), "ACTIVE".into());
            }
        }
    }

    fn act(&mut self, id: &str, action: &Value) -> StatusCode {
        let server = by(&mut self.servers, "id", &id.into());
        let (kind, status, task) = match server["status"].as_str().unwrap() {
            "ACTIVE" if *action == json!({"os-migrateLive": {"host": null, "block_migration": "auto"}}) => {
                ("live-migration", "MIGRATING", "migrating")
            }
            "SHUTOFF" if *action == json!({"migrate": null}) => ("migration", "RESIZE", "resize_migrating"),
            "VERIFY_RESIZE" if *action == json!({"confirmResize": null}) => {
                server["status"] = "SHUTOFF".into();
                by(&mut self.migrations, "instance_uuid", &id.into())["status"] = "confirmed".into();
                return StatusCode::NO_CONTENT;
            }
            "ACTIVE" if *action == json!({"os-stop": null}) => {
                server["status"] = "SHUTOFF".into();
                return StatusCode::ACCEPTED;
            }
            _ => return StatusCode::CONFLICT,
        };
        // The scheduler works after the answer, so a server that has nowhere to go just stays.
        if let Some(target) = self.services.iter().find(|it| it["status"] == "enabled" && it["host"] != server[HOST]) {
            (server["status"], server[TASK]) = (status.into(), task.into());
            self.migrations.push(json!({
                "instance_uuid": id, "migration_type": kind, "status": "running",
                "source_compute": server[HOST], "dest_compute": target["host"],
            }));
        }
        StatusCode::ACCEPTED
    }
}

async fn issue(State(cloud): Shared, Json(body): Json<Value>) -> Response {
    let identity =
        json!({"methods": ["application_credential"], "application_credential": {"id": "ours", "secret": SECRET}});
    if body["auth"]["identity"] != identity {
        return (StatusCode::UNAUTHORIZED, body.to_string()).into_response();
    }
    let cloud = cloud.lock().unwrap();
    let endpoint =
        |interface, path| json!({"interface": interface, "region_id": "one", "url": format!("{}/{path}", cloud.url)});
    let catalog = json!([
        {"type": "identity", "endpoints": [endpoint("public", "v3")]},
        {"type": "compute", "endpoints": [endpoint("admin", "elsewhere"), endpoint("public", "v2.1")]},
    ]);
    let header = [("x-subject-token", cloud.token.to_string())];
    (StatusCode::CREATED, header, Json(json!({"token": {"catalog": catalog}}))).into_response()
}

async fn guard(State(cloud): Shared, request: Request, next: Next) -> Response {
    if request.headers()["x-auth-token"] != cloud.lock().unwrap().token.to_string() {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    assert_eq!(request.headers()["openstack-api-version"], "compute 2.69");
    next.run(request).await
}

async fn services(State(cloud): Shared, Query(filters): Filters) -> Json<Value> {
    let mut services = cloud.lock().unwrap().services.clone();
    services.retain(|service| filters.iter().all(|(key, value)| service[key] == *value));
    Json(json!({"services": services}))
}

async fn update_service(State(cloud): Shared, Path(id): Path<String>, Json(body): Json<Value>) -> Json<Value> {
    let mut cloud = cloud.lock().unwrap();
    let service = by(&mut cloud.services, "id", &id.into());
    (service["status"], service["disabled_reason"]) = (body["status"].clone(), body["disabled_reason"].clone());
    Json(json!({"service": service}))
}

async fn servers(State(cloud): Shared, Query(filters): Filters) -> Json<Value> {
    let mut servers = cloud.lock().unwrap().servers.clone();
    let matches = |server: &Value, host: &String| server[HOST].as_str().is_some_and(|name| name.contains(host));
    servers
        .retain(|it| filters.contains_key("all_tenants") && filters.get("host").is_none_or(|host| matches(it, host)));
    let after = filters.get("marker").map_or(0, |id| 1 + servers.iter().position(|it| it["id"] == *id).unwrap());
    let mut page = json!({"servers": servers[after..servers.len().min(after + PAGE)]});
    if after + PAGE <= servers.len() {
        page["servers_links"] = json!([{"rel": "next", "href": "the next page"}]);
    }
    Json(page)
}

async fn migrations(State(cloud): Shared, Query(filters): Filters) -> Json<Value> {
    let mut migrations = cloud.lock().unwrap().migrations.clone();
    migrations.retain(|it| it["source_compute"] == filters["host"] || it["dest_compute"] == filters["host"]);
    Json(json!({"migrations": migrations}))
}

async fn act(State(cloud): Shared, Path(id): Path<String>, Json(action): Json<Value>) -> StatusCode {
    cloud.lock().unwrap().act(&id, &action)
}

/// Gives Keystone's address too.
pub(crate) async fn start() -> (Arc<Mutex<Cloud>>, String) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let cloud = Arc::new(Mutex::new(Cloud { url: url.clone(), ..Cloud::default() }));
    let routes = Router::new()
        .route("/v2.1/os-services", get(services))
        .route("/v2.1/os-services/{id}", put(update_service))
        .route("/v2.1/os-migrations", get(migrations))
        .route("/v2.1/servers/detail", get(servers))
        .route("/v2.1/servers/{id}/action", post(act))
        .route_layer(from_fn_with_state(cloud.clone(), guard))
        .route("/v3/auth/tokens", post(issue));
    tokio::spawn(axum::serve(listener, routes.with_state(cloud.clone())).into_future());
    (cloud, format!("{url}/v3"))
}
