//! OpenStack Nova, through its API: a host is disabled, and its servers are migrated.

mod session;

use super::packing::{Size, nodes_for_running, nodes_for_waiting};
use super::{AWAY, Connector, LEAVING, Mark, Member, Survey};
use crate::count;
use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use session::Session;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// After these, a migration needs neither of its hosts.
const SETTLED: [&str; 7] = ["cancelled", "completed", "confirmed", "done", "error", "failed", "reverted"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    auth_url: String,
    credential_id: String,
    secret_file: PathBuf,
    region: Option<String>,
    #[serde(default = "public")]
    interface: String,
    ca_file: Option<PathBuf>,
    /// With overcommitment, which Nova's API does not tell.
    node_size: Size,
}

fn public() -> String {
    "public".into()
}

#[derive(Deserialize)]
struct Services {
    services: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    id: String,
    host: String,
    status: String,
    state: String,
    disabled_reason: Option<String>,
}

#[derive(Deserialize)]
struct Servers {
    servers: Vec<Server>,
    #[serde(default)]
    servers_links: Vec<Value>,
}

#[derive(Deserialize)]
struct Server {
    id: String,
    status: String,
    /// Null while it has none. A credential that may not see it gets no such key, and then no host may seem empty.
    #[serde(rename = "OS-EXT-SRV-ATTR:host", deserialize_with = "Option::deserialize")]
    host: Option<String>,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<String>,
    flavor: Flavor,
}

#[derive(Deserialize)]
struct Flavor {
    vcpus: f64,
    ram: f64,
}

impl Server {
    fn size(&self) -> Size {
        Size { cpus: self.flavor.vcpus, memory_gb: self.flavor.ram / 1024.0 }
    }

    fn migration(&self) -> Option<Value> {
        match self.status.as_str() {
            "ACTIVE" | "PAUSED" => Some(json!({"os-migrateLive": {"host": null, "block_migration": "auto"}})),
            "SHUTOFF" => Some(json!({"migrate": null})),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
struct Migrations {
    migrations: Vec<Migration>,
}

#[derive(Deserialize)]
struct Migration {
    instance_uuid: String,
    status: String,
    source_compute: Option<String>,
    migration_type: Option<String>,
}

pub(super) struct Nova(Session);

impl Nova {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        Session::new(settings).map(Self)
    }

    async fn services(&self, filter: &[(&str, &str)]) -> Result<Vec<Service>> {
        let query = [&[("binary", "nova-compute")], filter].concat();
        Ok(self.0.get::<Services>(&["os-services"], &query).await?.services)
    }

    async fn servers(&self, filter: &[(&str, &str)]) -> Result<Vec<Server>> {
        let mut all: Vec<Server> = Vec::new();
        loop {
            let marker = all.last().map(|last| ("marker", last.id.as_str()));
            let query = [&[("all_tenants", "true")], filter, marker.as_slice()].concat();
            let page: Servers = self.0.get(&["servers", "detail"], &query).await?;
            let is_last = page.servers.is_empty() || page.servers_links.is_empty();
            all.extend(page.servers);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Nova's filter by host is a pattern, which other hosts can match.
    async fn servers_at_rest_on(&self, host: &str) -> Result<Vec<Server>> {
        let mut servers = self.servers(&[("host", host)]).await?;
        servers.retain(|server| server.host.as_deref() == Some(host) && server.task.is_none());
        Ok(servers)
    }

    /// Those from the host and to it.
    async fn unsettled(&self, host: &str) -> Result<Vec<Migration>> {
        let mut migrations = self.0.get::<Migrations>(&["os-migrations"], &[("host", host)]).await?.migrations;
        migrations.retain(|migration| !SETTLED.contains(&migration.status.as_str()));
        Ok(migrations)
    }

    async fn mark(&self, host: &str, reason: Option<&str>) -> Result<()> {
        let service = self.services(&[("host", host)]).await?.pop().with_context(|| format!("Nova lacks {host}"))?;
        let change =
            reason.map_or(json!({"status": "enabled"}), |it| json!({"status": "disabled", "disabled_reason": it}));
        self.0.put(&["os-services", &service.id], change).await
    }
}

#[async_trait]
impl Connector for Nova {
    async fn survey(&self) -> Result<Survey> {
        let mut nodes = BTreeMap::new();
        for Service { host, status, state, disabled_reason, .. } in self.services(&[]).await? {
            let disabled = status != "enabled";
            let mark = disabled_reason.as_deref().and_then(Mark::of).filter(|_| disabled);
            // A server that is on its way to the host is not listed there yet.
            let work = if mark == Some(Mark::Leaving) { count(self.unsettled(&host).await?.len()) } else { 0 };
            nodes.insert(
                host,
                Member { work, mark, down: state != "up" || (disabled && mark.is_none()), ..Member::default() },
            );
        }
        let (mut running, mut waiting) = (Vec::new(), Vec::new());
        for server in self.servers(&[]).await? {
            if let Some(member) = server.host.as_ref().and_then(|host| nodes.get_mut(host)) {
                member.work += 1;
                member.pinned |= server.task.is_none() && server.migration().is_none();
                running.push(server.size());
            } else if server.status == "BUILD" {
                waiting.push(server.size());
            }
        }
        // One that has no host yet may have been given any, before that was disabled.
        let leaving = nodes.values_mut().filter(|member| member.mark == Some(Mark::Leaving));
        leaving.for_each(|member| member.work += count(waiting.len()));
        let size = Some(self.0.settings.node_size);
        Ok(Survey { used: nodes_for_running(running, size, &nodes), waiting: nodes_for_waiting(waiting, size), nodes })
    }

    async fn admit(&self, host: &str) -> Result<()> {
        self.mark(host, None).await
    }

    async fn drain(&self, host: &str) -> Result<()> {
        self.mark(host, Some(LEAVING)).await?;
        for migration in self.unsettled(host).await? {
            // A resize is its user's to confirm.
            let is_cold = migration.migration_type.as_deref() == Some("migration");
            if is_cold && migration.status == "finished" && migration.source_compute.as_deref() == Some(host) {
                self.0.act(&migration.instance_uuid, json!({"confirmResize": null})).await?;
            }
        }
        for server in self.servers_at_rest_on(host).await? {
            if let Some(action) = server.migration() {
                self.0.act(&server.id, action).await?;
            }
        }
        Ok(())
    }

    async fn preempt(&self, host: &str) -> Result<()> {
        for server in self.servers_at_rest_on(host).await?.iter().filter(|server| server.status == "ACTIVE") {
            self.0.act(&server.id, json!({"os-stop": null})).await?;
        }
        Ok(())
    }

    async fn park(&self, host: &str) -> Result<()> {
        self.mark(host, Some(AWAY)).await
    }
}
