//! One method for each route. Things are named by name or id; lists return every page.

use crate::client::Result;
use crate::provisioning::{Hello, Report};
use crate::request::*;
use crate::view::*;
use crate::{BootDevice, Client, DiskKind, Follower, PowerAction, Role, Stream, WorkFeed};
use bytes::Bytes;
use jiff::Timestamp;
use reqwest::Method;
use uuid::Uuid;

const ALL: usize = usize::MAX;

fn plural(kind: DiskKind) -> &'static str {
    match kind {
        DiskKind::Image => "images",
        DiskKind::Volume => "volumes",
    }
}

/// Access.
impl Client {
    pub async fn health(&self) -> Result<Health> {
        self.call(Method::GET, &["health"]).await
    }

    pub async fn whoami(&self) -> Result<Identity> {
        self.call(Method::GET, &["whoami"]).await
    }

    pub async fn projects(&self) -> Result<Vec<Project>> {
        self.list("projects", &(), ALL).await
    }

    pub async fn project(&self, project: &str) -> Result<Project> {
        self.call(Method::GET, &["projects", project]).await
    }

    pub async fn create_project(&self, request: &NewProject) -> Result<Project> {
        self.submit(Method::POST, &["projects"], request).await
    }

    pub async fn update_project(&self, project: &str, update: &ProjectUpdate) -> Result<Project> {
        self.submit(Method::PATCH, &["projects", project], update).await
    }

    /// With `force`, its leases end and its networks, images and volumes are deleted.
    pub async fn delete_project(&self, project: &str, force: bool) -> Result<()> {
        self.fetch(self.request(Method::DELETE, &["projects", project])?.query(&[("force", force)])).await
    }

    pub async fn set_member(&self, project: &str, user: &str, role: Role) -> Result<Project> {
        self.submit(Method::PUT, &["projects", project, "members", user], &Membership { role }).await
    }

    pub async fn remove_member(&self, project: &str, user: &str) -> Result<Project> {
        self.call(Method::DELETE, &["projects", project, "members", user]).await
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        self.list("users", &(), ALL).await
    }

    pub async fn user(&self, user: &str) -> Result<User> {
        self.call(Method::GET, &["users", user]).await
    }

    pub async fn create_user(&self, request: &NewUser) -> Result<User> {
        self.submit(Method::POST, &["users"], request).await
    }

    pub async fn update_user(&self, user: &str, update: &UserUpdate) -> Result<User> {
        self.submit(Method::PATCH, &["users", user], update).await
    }

    pub async fn delete_user(&self, user: &str) -> Result<()> {
        self.call(Method::DELETE, &["users", user]).await
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.list("tokens", &(), ALL).await
    }

    pub async fn token(&self, token: &str) -> Result<Token> {
        self.call(Method::GET, &["tokens", token]).await
    }

    pub async fn create_token(&self, request: &NewToken) -> Result<Token> {
        self.submit(Method::POST, &["tokens"], request).await
    }

    pub async fn revoke_token(&self, token: &str) -> Result<()> {
        self.call(Method::DELETE, &["tokens", token]).await
    }

    /// The newest first, perhaps only those about the thing with a given name.
    pub async fn events(&self, subject: Option<&str>, most: usize) -> Result<Vec<Event>> {
        self.list("events", &[("subject", subject)], most).await
    }

    pub async fn doctor(&self) -> Result<Diagnosis> {
        self.call(Method::GET, &["doctor"]).await
    }
}

/// Inventory.
impl Client {
    pub async fn switches(&self) -> Result<Vec<Switch>> {
        self.list("switches", &(), ALL).await
    }

    /// Reads its ports from the device.
    pub async fn switch(&self, switch: &str) -> Result<Switch> {
        self.call(Method::GET, &["switches", switch]).await
    }

    pub async fn add_switch(&self, request: &NewSwitch) -> Result<Switch> {
        self.submit(Method::POST, &["switches"], request).await
    }

    pub async fn update_switch(&self, switch: &str, update: &SwitchUpdate) -> Result<Switch> {
        self.submit(Method::PATCH, &["switches", switch], update).await
    }

    pub async fn switch_host_key(&self, url: &str) -> Result<HostKey> {
        self.submit(Method::POST, &["host-keys"], &HostKeyQuery { url: url.into() }).await
    }

    pub async fn check_switch(&self, switch: &str, port: &str) -> Result<SwitchCheck> {
        self.submit(Method::POST, &["switches", switch, "check"], &SparePort { port: port.into() }).await
    }

    pub async fn delete_switch(&self, switch: &str) -> Result<()> {
        self.call(Method::DELETE, &["switches", switch]).await
    }

    pub async fn set_switch_faults(&self, switch: &str, faults: &Faults) -> Result<Faults> {
        self.submit(Method::PUT, &["switches", switch, "faults"], faults).await
    }

    pub async fn set_bmc_faults(&self, node: &str, faults: &Faults) -> Result<Faults> {
        self.submit(Method::PUT, &["nodes", node, "faults"], faults).await
    }

    pub async fn import_nodes(&self, request: &NodeImport) -> Result<ImportReport> {
        self.submit(Method::POST, &["inventory", "import"], request).await
    }

    pub async fn bmc_certificates(&self, selection: &NodeSelection) -> Result<Vec<BmcCertificate>> {
        self.submit(Method::POST, &["inventory", "certificates"], selection).await
    }

    pub async fn enable_nodes(&self, selection: &NodeSelection) -> Result<AdoptionReport> {
        self.submit(Method::POST, &["inventory", "enable"], selection).await
    }

    pub async fn disable_nodes(&self, selection: &NodeSelection) -> Result<AdoptionReport> {
        self.submit(Method::POST, &["inventory", "disable"], selection).await
    }

    pub async fn delete_node(&self, node: &str) -> Result<()> {
        self.call(Method::DELETE, &["nodes", node]).await
    }
}

/// Nodes. A change returns once it is stored; [`Client::follow_node`] shows the hardware carrying it out.
impl Client {
    pub async fn nodes(&self, filter: Option<&str>) -> Result<Vec<Node>> {
        self.list("nodes", &[("filter", filter)], ALL).await
    }

    pub async fn node(&self, node: &str) -> Result<Node> {
        self.call(Method::GET, &["nodes", node]).await
    }

    pub fn follow_node(&self, node: &str) -> Follower<Node> {
        self.follow("nodes", node)
    }

    pub async fn set_power(&self, node: &str, action: PowerAction) -> Result<Node> {
        self.submit(Method::POST, &["nodes", node, "power"], &PowerRequest { action }).await
    }

    pub async fn set_boot_device(&self, node: &str, device: BootDevice) -> Result<Node> {
        self.submit(Method::PUT, &["nodes", node, "boot-device"], &BootDeviceRequest { device }).await
    }

    pub async fn boot_node(&self, node: &str, request: &BootRequest) -> Result<Node> {
        self.submit(Method::POST, &["nodes", node, "boot"], request).await
    }

    /// Tries a quarantined node's cleaning again at once, or cleans a free one.
    /// None takes the bond apart.
    pub async fn set_bond(&self, node: &str, bond: Option<&NewBond>) -> Result<Node> {
        match bond {
            Some(bond) => self.submit(Method::PUT, &["nodes", node, "bond"], bond).await,
            None => self.call(Method::DELETE, &["nodes", node, "bond"]).await,
        }
    }

    pub async fn clean_node(&self, node: &str, erase_disks: bool) -> Result<Node> {
        self.fetch(self.request(Method::POST, &["nodes", node, "clean"])?.query(&[("erase_disks", erase_disks)])).await
    }

    /// The live serial console. The site closes it when access ends.
    pub async fn console(&self, node: &str) -> Result<Stream> {
        self.stream(&["nodes", node, "console"]).await
    }

    pub async fn console_log(&self, node: &str) -> Result<Bytes> {
        self.bytes(&["nodes", node, "console", "log"]).await
    }

    /// A connection to the node's port 22.
    pub async fn tunnel(&self, node: &str) -> Result<Stream> {
        self.stream(&["nodes", node, "tunnel"]).await
    }
}

/// Leases and networks.
impl Client {
    /// With `all`, ended ones too.
    pub async fn leases(&self, all: bool) -> Result<Vec<Lease>> {
        self.list("leases", &[("all", all)], ALL).await
    }

    /// A name that no present lease has means the last that had it.
    pub async fn lease(&self, lease: &str) -> Result<Lease> {
        self.call(Method::GET, &["leases", lease]).await
    }

    pub fn follow_lease(&self, lease: Uuid) -> Follower<Lease> {
        self.follow("leases", &lease.to_string())
    }

    pub async fn create_lease(&self, request: &NewLease) -> Result<Lease> {
        self.submit(Method::POST, &["leases"], request).await
    }

    pub async fn update_lease(&self, lease: &str, update: &LeaseUpdate) -> Result<Lease> {
        self.submit(Method::PATCH, &["leases", lease], update).await
    }

    /// With `rotate`, the password that it had stops working.
    pub async fn lease_bmc(&self, lease: &str, rotate: bool) -> Result<crate::view::LeaseBmc> {
        match rotate {
            true => self.call(Method::POST, &["leases", lease, "bmc", "rotate"]).await,
            false => self.call(Method::PUT, &["leases", lease, "bmc"]).await,
        }
    }

    /// Ending one that has ended is no error.
    pub async fn end_lease(&self, lease: &str) -> Result<Lease> {
        self.call(Method::DELETE, &["leases", lease]).await
    }

    /// With `all`, boot networks too.
    pub async fn networks(&self, all: bool) -> Result<Vec<Network>> {
        self.list("networks", &[("all", all)], ALL).await
    }

    pub async fn network(&self, network: &str) -> Result<Network> {
        self.call(Method::GET, &["networks", network]).await
    }

    pub async fn create_network(&self, request: &NewNetwork) -> Result<Network> {
        self.submit(Method::POST, &["networks"], request).await
    }

    pub async fn delete_network(&self, network: &str) -> Result<()> {
        self.call(Method::DELETE, &["networks", network]).await
    }

    pub async fn share_network(&self, network: &str, project: &str, shared: bool) -> Result<Network> {
        self.call(if shared { Method::PUT } else { Method::DELETE }, &["networks", network, "shares", project]).await
    }

    pub async fn attach(&self, network: &str, node: &str, request: &Attach) -> Result<Node> {
        self.submit(Method::PUT, &["networks", network, "nodes", node], request).await
    }

    pub async fn detach(&self, network: &str, node: &str) -> Result<Node> {
        self.call(Method::DELETE, &["networks", network, "nodes", node]).await
    }
}

/// The calendar.
impl Client {
    pub async fn release_nodes(&self, lease: &str, nodes: Vec<String>) -> Result<Lease> {
        self.submit(Method::POST, &["leases", lease, "release"], &NodeRelease { nodes }).await
    }

    pub async fn replace_node(&self, lease: &str, node: &str) -> Result<Lease> {
        self.submit(Method::POST, &["leases", lease, "replace"], &NodeReplacement { node: node.into() }).await
    }

    /// What is live from `from` (now by default) to `to` (a week on).
    pub async fn calendar(
        &self,
        filter: Option<&str>,
        from: Option<Timestamp>,
        to: Option<Timestamp>,
    ) -> Result<Vec<CalendarRow>> {
        self.list("calendar", &(("filter", filter), ("from", from), ("to", to)), ALL).await
    }

    pub async fn calendar_feed(&self) -> Result<CalendarFeed> {
        self.call(Method::GET, &["calendar", "feed"]).await
    }

    /// The caller's leases, and maintenance, as iCalendar.
    pub async fn icalendar(&self) -> Result<Bytes> {
        self.bytes(&["calendar.ics"]).await
    }

    /// The default is the last 30 days.
    pub async fn usage(&self, from: Option<Timestamp>, to: Option<Timestamp>) -> Result<UsageReport> {
        self.fetch(self.request(Method::GET, &["usage"])?.query(&[("from", from), ("to", to)])).await
    }

    pub async fn maintenance(&self) -> Result<Vec<Maintenance>> {
        self.list("maintenance", &(), ALL).await
    }

    pub async fn plan_maintenance(&self, request: &NewMaintenance) -> Result<MaintenanceReport> {
        self.submit(Method::POST, &["maintenance"], request).await
    }

    /// By a window's id, or by a node for its present or next one.
    pub async fn end_maintenance(&self, window: &str) -> Result<()> {
        self.call(Method::DELETE, &["maintenance", window]).await
    }

    /// A project's, or the site's.
    pub async fn policy(&self, project: Option<&str>) -> Result<Policy> {
        self.call(Method::GET, &policy_path(project)).await
    }

    pub async fn update_policy(&self, project: Option<&str>, update: &PolicyUpdate) -> Result<Policy> {
        self.submit(Method::PATCH, &policy_path(project), update).await
    }

    pub async fn resources(&self, kind: Option<&str>) -> Result<Vec<Resource>> {
        self.list("resources", &[("kind", kind)], ALL).await
    }

    pub async fn resource(&self, resource: &str) -> Result<Resource> {
        self.call(Method::GET, &["resources", resource]).await
    }

    pub async fn add_resources(&self, request: &NewResources) -> Result<Vec<Resource>> {
        self.submit(Method::POST, &["resources"], request).await
    }

    pub async fn delete_resource(&self, resource: &str) -> Result<()> {
        self.call(Method::DELETE, &["resources", resource]).await
    }

    pub async fn map_address(&self, address: &str, mapping: &AddressMapping) -> Result<Resource> {
        self.submit(Method::PUT, &["resources", address, "mapping"], mapping).await
    }

    pub async fn unmap_address(&self, address: &str) -> Result<Resource> {
        self.call(Method::DELETE, &["resources", address, "mapping"]).await
    }
}

fn policy_path(project: Option<&str>) -> Vec<&str> {
    project.map_or(vec!["policy"], |project| vec!["projects", project, "policy"])
}

/// Images and volumes. A new volume or snapshot is `creating` until [`Client::follow_disk`] shows it `ready`.
impl Client {
    pub async fn disks(&self, kind: DiskKind) -> Result<Vec<Disk>> {
        self.list(plural(kind), &(), ALL).await
    }

    pub async fn disk(&self, kind: DiskKind, disk: &str) -> Result<Disk> {
        self.call(Method::GET, &[plural(kind), disk]).await
    }

    pub fn follow_disk(&self, kind: DiskKind, disk: Uuid) -> Follower<Disk> {
        self.follow(plural(kind), &disk.to_string())
    }

    pub async fn delete_disk(&self, kind: DiskKind, disk: &str) -> Result<()> {
        self.call(Method::DELETE, &[plural(kind), disk]).await
    }

    pub async fn update_image(&self, image: &str, update: &ImageUpdate) -> Result<Disk> {
        self.submit(Method::PATCH, &["images", image], update).await
    }

    pub async fn create_volume(&self, request: &NewVolume) -> Result<Disk> {
        self.submit(Method::POST, &["volumes"], request).await
    }

    /// A volume that grows is `changing` until that is done.
    pub async fn update_volume(&self, volume: &str, update: &VolumeUpdate) -> Result<Disk> {
        self.submit(Method::PATCH, &["volumes", volume], update).await
    }

    /// It is `changing` until that is done.
    pub async fn roll_back_volume(&self, volume: &str, request: &Rollback) -> Result<Disk> {
        self.submit(Method::POST, &["volumes", volume, "rollback"], request).await
    }

    pub async fn attach_volume(&self, volume: &str, request: &VolumeAttachment) -> Result<Disk> {
        self.submit(Method::POST, &["volumes", volume, "attachments"], request).await
    }

    pub async fn detach_volume(&self, volume: &str, node: &str) -> Result<Disk> {
        self.call(Method::DELETE, &["volumes", volume, "attachments", node]).await
    }

    pub async fn share_image(&self, image: &str, project: &str, shared: bool) -> Result<Disk> {
        self.call(if shared { Method::PUT } else { Method::DELETE }, &["images", image, "shares", project]).await
    }

    pub async fn storage(&self) -> Result<Storage> {
        self.call(Method::GET, &["storage"]).await
    }

    pub async fn forget_provisioner(&self, provisioner: &str) -> Result<()> {
        self.call(Method::DELETE, &["storage", "provisioners", provisioner]).await
    }

    pub async fn snapshot_volume(&self, volume: &str, request: &NewSnapshot) -> Result<Disk> {
        self.submit(Method::POST, &["volumes", volume, "snapshots"], request).await
    }

    /// Returns once the portal serves it.
    pub async fn export_volume(&self, volume: &str) -> Result<VolumeExport> {
        self.call(Method::PUT, &["volumes", volume, "export"]).await
    }

    /// Ends an export, or shuts down the node that runs from it. It is `in_use` until that is confirmed.
    pub async fn release_volume(&self, volume: &str) -> Result<Disk> {
        self.call(Method::POST, &["volumes", volume, "release"]).await
    }
}

/// For provisioners.
impl Client {
    pub async fn work(&self, hello: &Hello) -> Result<WorkFeed> {
        let response = self.send(self.request(Method::POST, &["provisioner", "work"])?.json(hello)).await?;
        Ok(WorkFeed { client: self.clone(), response, unread: Vec::new() })
    }

    pub async fn report(&self, reports: &[Report]) -> Result<()> {
        self.submit(Method::POST, &["provisioner", "reports"], reports).await
    }

    pub async fn dial(&self, stream: Uuid) -> Result<Stream> {
        self.stream(&["provisioner", "streams", &stream.to_string()]).await
    }
}
