//! What is derived from the records, so that a command need not scan them.

use crate::calendar::{FleetCache, Lanes};
use crate::model::{ExportState, Lease, LeasePhase, Port};
use crate::table::under;
use crate::{Digest, DiskId, ExportId, LeaseId, Mac, Name, NetworkId, NodeId, Row, State, TokenId, Vlan};
use crate::{MaintenanceId, NoticeId, ProjectId, ProvisionerId, ResourceId, SubscriptionId};
use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;

/// At one instant, ends come before starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    LeaseEnd(LeaseId),
    Leave(LeaseId),
    OfferEnd(crate::OfferId),
    Payment(crate::ContractId),
    Allowance(ProjectId),
    Bid(crate::BidId),
    MaintenanceEnd(MaintenanceId),
    MaintenanceStart(MaintenanceId),
    LeaseStart(LeaseId),
    Heal(LeaseId),
    Remind(LeaseId),
    Warm(LeaseId),
    Idle(LeaseId),
    Machine(NodeId),
    TokenExpiry(TokenId),
    UploadExpiry(DiskId),
    ScanDeadline(crate::ScanId),
    ScanSchedule(crate::ScheduleId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Indexes {
    pub(crate) due: OrdSet<(Timestamp, Due)>,
    pub(crate) digests: OrdSet<(Digest, TokenId)>,
    pub(crate) macs: OrdSet<(Mac, NodeId)>,
    pub(crate) ports: OrdSet<(Port, NodeId)>,
    /// The host and port of each real BMC.
    pub(crate) bmcs: OrdSet<((String, u16), NodeId)>,
    pub(crate) cabled: OrdSet<(Name, NodeId)>,
    /// How many nodes have each dotted property.
    pub(crate) properties: OrdMap<Arc<str>, u32>,
    pub(crate) lanes: Lanes,
    pub(crate) exchange: crate::exchange::index::ExchangeIndex,
    pub(crate) auctions: crate::exchange::bid_index::AuctionIndex,
    pub(crate) scans: crate::scans::index::ScanIndex,
    pub(crate) fleet: FleetCache,
    pub(crate) open_leases: OrdSet<(ProjectId, LeaseId)>,
    /// Leases that lack a node, those that have waited longest for another try first.
    pub(crate) unhealed: OrdSet<(Timestamp, LeaseId)>,
    pub(crate) suspects: OrdSet<NodeId>,
    /// Nodes that wait for a berth.
    pub(crate) stage_queue: OrdSet<NodeId>,
    /// Free nodes that could be warmed.
    pub(crate) cold: OrdSet<NodeId>,
    /// Free nodes whose disks are kept for a tenant's next lease.
    pub(crate) unerased: OrdSet<NodeId>,
    /// The node that has the spare ports.
    pub(crate) probing: OrdSet<NodeId>,
    /// By hardware model.
    pub(crate) approvals: OrdSet<(String, crate::ApprovalId)>,
    /// The exports of watched nodes, by the image whose programs they may run.
    pub(crate) watched: OrdSet<(DiskId, ExportId)>,
    pub(crate) windows: OrdSet<(NodeId, MaintenanceId)>,
    pub(crate) held_resources: OrdSet<(LeaseId, ResourceId)>,
    pub(crate) mapped: OrdSet<(NodeId, ResourceId)>,
    pub(crate) subscriptions: OrdSet<(ProjectId, SubscriptionId)>,
    pub(crate) notices: OrdSet<(SubscriptionId, NoticeId)>,
    /// The VLANs of networks that have no end, and of the gateway's uplink.
    pub(crate) standing_vlans: OrdMap<Vlan, u32>,
    pub(crate) held: OrdSet<(LeaseId, NodeId)>,
    pub(crate) attached: OrdSet<(NetworkId, NodeId)>,
    /// How many networks, ports and legs have each VLAN, or may still have it.
    pub(crate) vlans: OrdMap<Vlan, u32>,
    pub(crate) volume_exports: OrdSet<(DiskId, ExportId)>,
    pub(crate) writers: OrdSet<(DiskId, ExportId)>,
    /// Exports that wait for their turn.
    pub(crate) reserved: OrdSet<(DiskId, ExportId)>,
    /// Exports that a provisioner has.
    pub(crate) served: OrdSet<(ProjectId, ExportId)>,
    /// How many of those each provisioner has.
    pub(crate) posts: OrdMap<ProvisionerId, u32>,
    /// What counts against each project's storage quota, in bytes.
    pub(crate) stored: OrdMap<ProjectId, u128>,
    pub(crate) node_exports: OrdSet<(NodeId, ExportId)>,
    pub(crate) hosts: OrdSet<u16>,
    /// Disks that are being made from another, or rolled back to it.
    pub(crate) offspring: OrdSet<(DiskId, DiskId)>,
}

pub(crate) fn mark<T: Ord + Clone>(set: &mut OrdSet<T>, entries: impl IntoIterator<Item = T>, present: bool) {
    for entry in entries {
        if present {
            set.insert(entry)
        } else {
            set.remove(&entry)
        };
    }
}

pub(crate) fn count<K: Ord + Clone>(counts: &mut OrdMap<K, u32>, keys: impl IntoIterator<Item = K>, present: bool) {
    for key in keys {
        match (counts.get(&key).copied().unwrap_or(0), present) {
            (0 | 1, false) => counts.remove(&key),
            (n, false) => counts.insert(key, n - 1),
            (n, true) => counts.insert(key, n + 1),
        };
    }
}

fn dotted_paths(path: &str, value: &Value, paths: &mut Vec<Arc<str>>) {
    paths.push(path.into());
    for (key, inner) in value.as_object().into_iter().flatten() {
        dotted_paths(&format!("{path}.{key}"), inner, paths);
    }
}

impl Indexes {
    pub(crate) fn replace(&mut self, old: Option<&Row>, new: Option<&Row>) {
        let [was, is] = [old, new].map(|row| if let Some(Row::Lease(lease)) = row { Some(&**lease) } else { None });
        // One grant can move hundreds of leases, which changes only their lanes.
        let noted = |lease: &Lease| (lease.project, lease.phase, lease.start, lease.end, lease.alarms);
        if was.is_none() || was.map(noted) != is.map(noted) {
            old.into_iter().for_each(|row| self.note(row, false));
            new.into_iter().for_each(|row| self.note(row, true));
        }
        self.lanes.replace_lease(was, is);
    }

    /// Enters a record, or takes it out.
    fn note(&mut self, row: &Row, present: bool) {
        match row {
            Row::Token(token) => {
                mark(&mut self.digests, [(token.digest.clone(), token.id)], present);
                mark(&mut self.due, token.expires.map(|at| (at, Due::TokenExpiry(token.id))), present);
            }
            Row::Node(node) => {
                self.fleet = FleetCache::default();
                mark(&mut self.macs, node.nics.iter().filter_map(|nic| Some((nic.mac.clone()?, node.id))), present);
                mark(&mut self.ports, node.ports().map(|port| (port.clone(), node.id)), present);
                mark(&mut self.cabled, node.ports().map(|port| (port.switch.clone(), node.id)), present);
                mark(&mut self.bmcs, node.bmc_endpoint().map(|endpoint| (endpoint, node.id)), present);
                let mut paths = Vec::new();
                node.properties.iter().for_each(|(key, value)| dotted_paths(key, value, &mut paths));
                count(&mut self.properties, paths, present);
            }
            Row::Machine(machine) => {
                let id = machine.id;
                mark(&mut self.due, machine.wake.map(|at| (at, Due::Machine(id))), present);
                mark(&mut self.suspects, machine.suspect.as_ref().map(|_| id), present);
                mark(&mut self.stage_queue, machine.awaits_berth().then_some(id), present);
                mark(&mut self.cold, machine.can_be_warmed().then_some(id), present);
                mark(&mut self.unerased, machine.keeps_tenants_data().then_some(id), present);
                mark(&mut self.probing, machine.upkeep.probe.as_ref().map(|_| id), present);
                mark(&mut self.held, machine.lease.map(|lease| (lease, id)), present);
                mark(&mut self.attached, machine.attachments.iter().map(|link| (link.network, id)), present);
                count(&mut self.vlans, machine.wiring.carried.iter().copied(), present);
            }
            Row::Lease(lease) if lease.phase != LeasePhase::Ended => {
                let (id, alarms) = (lease.id, lease.alarms);
                let due = [
                    ((lease.phase == LeasePhase::Pending).then_some(lease.start), Due::LeaseStart(id)),
                    (Some(lease.end), Due::LeaseEnd(id)),
                    (alarms.leave, Due::Leave(id)),
                    (alarms.heal, Due::Heal(id)),
                    (alarms.remind.filter(|_| lease.phase == LeasePhase::Active), Due::Remind(id)),
                    (alarms.warm, Due::Warm(id)),
                    (alarms.idle, Due::Idle(id)),
                ];
                mark(&mut self.due, due.into_iter().filter_map(|(at, due)| Some((at?, due))), present);
                mark(&mut self.unhealed, alarms.heal.map(|at| (at, id)), present);
                mark(&mut self.open_leases, [(lease.project, id)], present);
            }
            Row::Maintenance(window) => {
                let start = (!window.begun).then_some((window.start, Due::MaintenanceStart(window.id)));
                mark(
                    &mut self.due,
                    start.into_iter().chain(window.end.map(|at| (at, Due::MaintenanceEnd(window.id)))),
                    present,
                );
                mark(&mut self.windows, [(window.node, window.id)], present);
                self.lanes.note_maintenance(window, present);
            }
            Row::Resource(resource) => {
                mark(&mut self.held_resources, resource.lease.map(|lease| (lease, resource.id)), present);
                let node = resource.mapping.as_ref().and_then(|mapping| mapping.node);
                mark(&mut self.mapped, node.map(|node| (node, resource.id)), present);
            }
            Row::Provisioner(provisioner) => {
                count(&mut self.vlans, provisioner.uplink, present);
                count(&mut self.standing_vlans, provisioner.uplink, present);
            }
            Row::Approval(approval) => mark(&mut self.approvals, [(approval.model.clone(), approval.id)], present),
            Row::Berth(berth) => count(&mut self.vlans, [berth.vlan], present),
            Row::Subscription(target) => mark(&mut self.subscriptions, [(target.project, target.id)], present),
            Row::Notice(notice) => mark(&mut self.notices, [(notice.subscription, notice.id)], present),
            Row::Network(network) => {
                count(&mut self.vlans, network.vlan, present);
                count(&mut self.standing_vlans, network.vlan.filter(|_| network.lease.is_none()), present);
            }
            Row::Disk(disk) => {
                mark(&mut self.due, disk.upload_expiry().map(|at| (at, Due::UploadExpiry(disk.id))), present);
                mark(&mut self.offspring, disk.needs().map(|source| (source, disk.id)), present);
                let (before, size) = (self.stored.remove(&disk.project).unwrap_or(0), u128::from(disk.billed_size()));
                let after = if present { before + size } else { before - size };
                self.stored.extend((after > 0).then_some((disk.project, after)));
            }
            Row::Export(export) => {
                let of_volume = |is: bool| is.then_some((export.volume, export.id));
                mark(&mut self.volume_exports, of_volume(true), present);
                mark(&mut self.writers, of_volume(export.writes()), present);
                mark(&mut self.reserved, of_volume(export.state == ExportState::Reserved), present);
                mark(&mut self.served, export.provisioner.map(|_| (export.project, export.id)), present);
                count(&mut self.posts, export.provisioner, present);
                mark(&mut self.node_exports, export.node().map(|node| (node, export.id)), present);
                if let Some(seat) = export.seat() {
                    mark(&mut self.watched, export.watched_by().map(|image| (image, export.id)), present);
                    mark(&mut self.hosts, [seat.host], present);
                    count(&mut self.vlans, [seat.vlan], present);
                }
            }
            Row::Scan(scan) => self.note_scan(scan, present),
            Row::ScanSchedule(schedule) => self.note_scan_schedule(schedule, present),
            _ => self.note_exchange(row, present),
        }
    }
}

impl State {
    /// When [`crate::Txn::tick`] next has work.
    pub fn next_due(&self) -> Option<Timestamp> {
        self.index.due.get_min().map(|(at, _)| *at)
    }

    pub fn cabled_to(&self, switch: &Name) -> impl Iterator<Item = NodeId> + use<'_> {
        under(&self.index.cabled, switch.clone())
    }

    /// The switch's ports that nodes are cabled to.
    pub fn cabled_ports(&self, switch: &Name) -> Vec<crate::PortName> {
        let ports = self.cabled_to(switch).flat_map(|node| self.nodes[node].ports());
        ports.filter(|port| port.switch == *switch).map(|port| port.name.clone()).collect()
    }

    pub fn node_with_mac(&self, mac: &str) -> Option<&Arc<crate::model::Node>> {
        under(&self.index.macs, Mac::parse(mac).ok()?).next().map(|node| &self.nodes[node])
    }

    pub fn attached_to(&self, network: NetworkId) -> impl Iterator<Item = NodeId> {
        under(&self.index.attached, network)
    }

    pub fn exports_of(&self, volume: DiskId) -> impl Iterator<Item = &Arc<crate::model::Export>> {
        under(&self.index.volume_exports, volume).map(|id| &self.exports[id])
    }

    pub(crate) fn exports_on(&self, node: NodeId) -> Vec<ExportId> {
        under(&self.index.node_exports, node).collect()
    }
}
