//! A stateful Redfish BMC that serves a tree of documents. It keeps sessions, refuses what its documents do not allow,
//! and takes BIOS settings only when its system starts.

// Each test program uses a part of this.
#![allow(dead_code)]

mod wire;

use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) const PASSWORD: &str = "marker-9f3b-password";
pub(crate) const SYSTEM: &str = "/redfish/v1/Systems/1";
pub(crate) const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
const MOST_SESSIONS: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

pub(crate) struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

pub(crate) fn status(status: u16) -> Response {
    Response { status, headers: Vec::new(), body: Value::Null }
}

pub(crate) fn refusal(code: u16, message: &str) -> Response {
    Response { body: json!({"error": {"@Message.ExtendedInfo": [{"Message": message}]}}), ..status(code) }
}

pub(crate) fn to(path: &str) -> Value {
    json!({"@odata.id": path})
}

fn target(link: &Value) -> String {
    link["@odata.id"].as_str().unwrap_or_default().into()
}

/// Captures differ from their own links in these ways.
fn key(path: &str) -> String {
    path.trim_end_matches('/').to_lowercase()
}

/// It sees each request first, and may answer it.
type Quirk = Box<dyn FnMut(&mut World, &Request) -> Option<Response> + Send>;

pub(crate) struct World {
    tree: BTreeMap<String, Value>,
    identity: (Arc<rustls::ServerConfig>, String),
    quirk: Option<Quirk>,
    pub delay: Duration,
    pub requests: Vec<Request>,
    pub sessions: BTreeSet<String>,
    pub logins: usize,
    /// Its firmware starts without taking the settings that wait.
    pub ignores_bios: bool,
}

impl World {
    pub(crate) fn at(&mut self, path: &str) -> &mut Value {
        self.tree.entry(key(path)).or_default()
    }

    fn read(&self, path: &str) -> Value {
        self.tree.get(&key(path)).cloned().unwrap_or_default()
    }

    /// The bodies of the requests that it got with this method, logins apart.
    pub(crate) fn got(&self, method: &str) -> Vec<Value> {
        let asked = self.requests.iter().filter(|request| request.method == method && request.path != SESSIONS);
        asked.map(|request| request.body.clone()).collect()
    }

    pub(crate) fn renew_certificate(&mut self) {
        self.identity = wire::identity();
    }

    fn answer(&mut self, request: Request) -> Response {
        self.requests.push(request.clone());
        let mut quirk = self.quirk.take();
        let odd = quirk.as_mut().and_then(|quirk| quirk(self, &request));
        self.quirk = quirk;
        odd.unwrap_or_else(|| self.serve(&request))
    }

    pub(crate) fn serve(&mut self, Request { method, path, headers, body }: &Request) -> Response {
        let known = headers.get("x-auth-token").is_some_and(|token| self.sessions.contains(token));
        match method.as_str() {
            "POST" if path == SESSIONS => self.log_in(body),
            _ if !known && key(path) != "/redfish/v1" => status(401),
            "GET" if self.read(path).is_null() => status(404),
            "GET" => Response { body: self.read(path), ..status(200) },
            "DELETE" if path.starts_with(SESSIONS) => {
                status(if self.sessions.remove(path.rsplit('/').next().unwrap()) { 204 } else { 404 })
            }
            "DELETE" if self.at(path)["JobState"] == "Scheduled" => {
                self.at(path)["JobState"] = "Deleted".into();
                status(200)
            }
            "PATCH" if body["Boot"].is_object() => self.set_boot(path, &body["Boot"]),
            "PATCH" => self.set_bios(path, body),
            "POST" if path.ends_with("/Jobs") && body["TargetSettingsURI"].is_string() => self.add_job(path),
            "POST" => match path.split_once("/Actions/") {
                Some((system, "ComputerSystem.Reset")) => self.reset(system, &body["ResetType"]),
                Some((waiting, "Oem/DellManager.ClearPending")) => {
                    self.at(waiting)["Attributes"] = json!({});
                    status(200)
                }
                _ => status(404),
            },
            _ => status(405),
        }
    }

    fn log_in(&mut self, body: &Value) -> Response {
        if *body != json!({"UserName": "admin", "Password": PASSWORD}) {
            return status(401);
        } else if self.sessions.len() == MOST_SESSIONS {
            return refusal(503, "The maximum number of user sessions is reached.");
        }
        self.logins += 1;
        let token = format!("session{}", self.logins);
        self.sessions.insert(token.clone());
        // By a name of its own, as BMCs do.
        let place = format!("https://bmc.invalid{SESSIONS}/{token}");
        Response { headers: vec![("X-Auth-Token", token), ("Location", place)], ..status(201) }
    }

    fn set_boot(&mut self, path: &str, changes: &Value) -> Response {
        let boot = &mut self.at(path)["Boot"];
        for (name, value) in changes.as_object().unwrap() {
            let allowed = boot.get(format!("{name}@Redfish.AllowableValues")).and_then(Value::as_array);
            if boot.get(name).is_none() || allowed.is_some_and(|allowed| !allowed.contains(value)) {
                return refusal(400, &format!("The value {value} for {name} is not acceptable."));
            }
        }
        boot.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        status(204)
    }

    /// Among the Dell jobs of these waiting settings.
    fn scheduled_job(&self, waiting: &Value) -> Option<String> {
        let jobs = self.read(&target(&waiting["Oem"]["Dell"]["Jobs"]));
        jobs["Members"].as_array()?.iter().map(target).find(|job| self.read(job)["JobState"] == "Scheduled")
    }

    fn add_job(&mut self, jobs: &str) -> Response {
        let job = format!("{jobs}/JID_9{:011}", self.requests.len());
        *self.at(&job) = json!({"JobType": "BIOSConfiguration", "JobState": "Scheduled"});
        self.at(jobs)["Members"].as_array_mut().unwrap().push(to(&job));
        status(202)
    }

    fn set_bios(&mut self, path: &str, body: &Value) -> Response {
        let (bios, waiting) = (self.read(key(path).rsplit_once('/').unwrap().0), self.read(path));
        if key(&target(&bios["@Redfish.Settings"]["SettingsObject"])) != key(path) {
            return status(405);
        } else if self.scheduled_job(&waiting).is_some() {
            return refusal(400, "Pending configuration values are already committed.");
        }
        for (name, value) in body["Attributes"].as_object().unwrap() {
            if std::mem::discriminant(value) != std::mem::discriminant(&bios["Attributes"][name]) {
                return refusal(400, &format!("The value {value} for {name} is of another type."));
            }
            self.at(path)["Attributes"][name] = value.clone();
        }
        match target(&waiting["Oem"]["Dell"]["Jobs"]) {
            jobs if !jobs.is_empty() && body["@Redfish.SettingsApplyTime"]["ApplyTime"] == "OnReset" => {
                self.add_job(&jobs)
            }
            _ => status(204),
        }
    }

    fn reset(&mut self, path: &str, kind: &Value) -> Response {
        let system = self.read(path);
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        let info = self.read(action["@Redfish.ActionInfo"].as_str().unwrap_or_default());
        let offered =
            action.get("ResetType@Redfish.AllowableValues").unwrap_or(&info["Parameters"][0]["AllowableValues"]);
        if !offered.as_array().unwrap().contains(kind) {
            return refusal(400, "That reset type is not supported.");
        }
        let is_off = system["PowerState"] == "Off";
        if kind != "PushPowerButton" && kind.as_str().unwrap().ends_with("On") != is_off {
            return refusal(409, "The server is in that state already.");
        }
        self.at(path)["PowerState"] = if is_off { "On" } else { "Off" }.into();
        if is_off && !self.ignores_bios {
            self.start_firmware(&target(&system["Bios"]));
        }
        status(204)
    }

    fn start_firmware(&mut self, bios: &str) {
        let waiting = self.read(&target(&self.read(bios)["@Redfish.Settings"]["SettingsObject"]));
        match self.scheduled_job(&waiting) {
            Some(job) => {
                self.at(&job)["JobState"] = "Completed".into();
                self.at(&target(&waiting))["Attributes"] = json!({});
            }
            None if waiting["Oem"]["Dell"].is_object() => return,
            None => {}
        }
        for (name, value) in waiting["Attributes"].as_object().into_iter().flatten() {
            self.at(bios)["Attributes"][name] = value.clone();
        }
    }

    /// A plain server that is off, at `/redfish/v1/Systems/ID`.
    pub(crate) fn add_system(&mut self, id: usize) {
        let path = format!("/redfish/v1/Systems/{id}");
        let (bios, waiting) = (format!("{path}/Bios"), format!("{path}/Bios/Settings"));
        *self.at(&path) = json!({
            "PowerState": "Off", "Manufacturer": "Example", "Model": "S1", "Status": {"Health": "OK"}, "Bios": to(&bios),
            "Links": {"ManagedBy": [to("/redfish/v1/Managers/1")]},
            "Boot": {"BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideTarget": "None", "BootSourceOverrideMode": "UEFI"},
            "Actions": {"#ComputerSystem.Reset": {
                "target": format!("{path}/Actions/ComputerSystem.Reset"),
                "ResetType@Redfish.AllowableValues": ["On", "ForceOff", "GracefulShutdown"],
            }},
        });
        *self.at(&bios) = json!({
            "@odata.id": bios, "@Redfish.Settings": {"SettingsObject": to(&waiting)},
            "Attributes": {"HyperThreading": "Enabled", "Cores": 8, "Turbo": true, "SecureBoot": "Enabled", "AdminPassword": ""},
        });
        *self.at(&waiting) = json!({"@odata.id": waiting, "Attributes": {}});
        self.at("/redfish/v1/Systems")["Members"].as_array_mut().unwrap().push(to(&path));
    }
}

pub(crate) struct Bmc {
    world: Mutex<World>,
    port: u16,
    in_flight: AtomicUsize,
    overlaps: AtomicUsize,
}

impl Bmc {
    pub(crate) fn serving(documents: impl IntoIterator<Item = (String, Value)>) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let world = Mutex::new(World {
            tree: documents.into_iter().map(|(path, document)| (key(&path), document)).collect(),
            identity: wire::identity(),
            quirk: None,
            delay: Duration::ZERO,
            requests: Vec::new(),
            sessions: BTreeSet::new(),
            logins: 0,
            ignores_bios: false,
        });
        let port = listener.local_addr().unwrap().port();
        let bmc = Arc::new(Self { world, port, in_flight: 0.into(), overlaps: 0.into() });
        wire::listen(listener, Arc::downgrade(&bmc));
        bmc
    }

    /// With one system, [`SYSTEM`], and no IPMI.
    pub(crate) fn plain() -> Arc<Self> {
        let root = json!({"RedfishVersion": "1.6.0", "Systems": to("/redfish/v1/Systems"), "Links": {"Sessions": to(SESSIONS)}});
        let bmc = Self::serving([("/redfish/v1".into(), root), ("/redfish/v1/Systems".into(), json!({"Members": []}))]);
        bmc.world().add_system(1);
        bmc
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub(crate) fn quirk(&self, quirk: impl FnMut(&mut World, &Request) -> Option<Response> + Send + 'static) {
        self.world().quirk = Some(Box::new(quirk));
    }

    pub(crate) fn fingerprint(&self) -> String {
        self.world().identity.1.clone()
    }

    pub(crate) fn unpinned(&self) -> String {
        format!("redfish://127.0.0.1:{}", self.port)
    }

    /// `system` may be empty.
    pub(crate) fn address(&self, system: &str) -> String {
        format!("{}{system}?fingerprint={}", self.unpinned(), self.fingerprint())
    }

    /// How often a request arrived while another was being answered.
    pub(crate) fn overlaps(&self) -> usize {
        self.overlaps.load(Ordering::SeqCst)
    }
}
