//! The site's side of its provisioner: orders derived from the state, reports applied to it, and dialled streams.

use crate::engine::{Engine, to_json};
use crate::{Failure, Keys};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rackshare_api::provisioning::{
    self as wire, BOOT_SERVER, DiskOrder, ExportOrder, HEARTBEAT, Holder, Host, Milestone, Report, StreamJob,
    StreamOrder, StreamReply, Work,
};
use rackshare_core::model::{BootStep, Disk, DiskKind, DiskState, Export, ExportState, Node, OpenPorts, Seat};
use rackshare_core::{DiskId, ExportId, State, Txn};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_BYTES: u64 = 16 << 10;
/// The naming authority is one that nobody can register.
const IQN: &str = "iqn.2027-01.invalid.rackshare";

pub(crate) type Stream = BufReader<TokioIo<hyper::upgrade::Upgraded>>;

pub(crate) fn address(seat: &Seat) -> Ipv4Addr {
    Ipv4Addr::from_bits(BOOT_SERVER.to_bits() & 0xffff_0000 | u32::from(seat.host))
}

pub(crate) fn describe_export(export: &Export, state: &State, keys: &Keys) -> wire::Export {
    let public = |(address, ports): &(Ipv4Addr, OpenPorts)| wire::PublicAddress {
        address: *address,
        tcp: ports.tcp.clone(),
        udp: ports.udp.clone(),
    };
    let host = |seat: &Seat| {
        let user_data = seat.seed.user_data.as_ref().and_then(|sealed| keys.open(export.project.0, sealed));
        let label: String =
            seat.node_name.as_str().chars().take(63).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        Some(Holder::Node(Host {
            name: label.trim_end_matches('-').into(),
            vlan: seat.vlan.0,
            mac: seat.mac.as_ref()?.to_string(),
            address: address(seat),
            initiator_iqn: format!("{IQN}:node.{}", export.id),
            netboot: seat.netboot,
            attempt: seat.attempt,
            ssh_keys: seat.seed.ssh_keys.clone(),
            user: state.disks[export.volume].user.to_string(),
            user_data: user_data.map(|data| data.0),
            public: seat.public.iter().map(public).collect(),
        }))
    };
    wire::Export {
        id: export.id.0,
        volume: export.volume.0,
        target_iqn: format!("{IQN}:volume.{}", export.volume),
        chap_user: "rackshare".into(),
        chap_secret: keys.chap_secret(export.id).0,
        holder: export.seat().map_or(Holder::Portal, |seat| host(seat).unwrap_or(Holder::Simulated)),
    }
}

fn export_order(export: Option<&Export>, state: &State, keys: &Keys) -> Option<ExportOrder> {
    match export?.state {
        ExportState::Reserved => None,
        ExportState::Closing => Some(ExportOrder::Close { export: export?.id.0 }),
        _ => Some(ExportOrder::Serve(describe_export(export?, state, keys).into())),
    }
}

fn disk_order(disk: &Disk) -> Option<DiskOrder> {
    let id = disk.id.0;
    match (disk.state, disk.kind) {
        (DiskState::Creating, DiskKind::Volume) => {
            Some(DiskOrder::Clone { volume: id, image: disk.source?.0, size: Some(disk.size) })
        }
        (DiskState::Creating, DiskKind::Image) => Some(DiskOrder::Snapshot { image: id, volume: disk.source?.0 }),
        (DiskState::Deleting, _) => Some(DiskOrder::Delete { disk: id }),
        _ => None,
    }
}

/// The hosts in the addresses of BMCs and switches, whether or not we have a driver for them.
pub(crate) fn devices(state: &State) -> Vec<String> {
    let switches = state.switches.iter().filter(|switch| !switch.url.starts_with("ovs:")).map(|switch| &switch.url);
    let addresses =
        state.nodes.iter().filter_map(|node| node.bmc.as_ref()).chain(switches).filter(|url| !url.starts_with("sim:"));
    let hosts =
        addresses.filter_map(|url| Some(url::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).to_owned()));
    hosts.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The orders that differ between two states.
pub(crate) fn work_since(before: &State, state: &State, keys: &Keys) -> Work {
    let exports = state.exports.changed_since(&before.exports).filter_map(|(old, new)| {
        export_order(new, state, keys).filter(|order| export_order(old, before, keys).as_ref() != Some(order))
    });
    let disks = state.disks.changed_since(&before.disks).filter_map(|(_, disk)| disk_order(disk?));
    let other_bmc = |(old, new): (Option<&Node>, Option<&Node>)| old.map(|node| &node.bmc) != new.map(|node| &node.bmc);
    let devices = state.nodes.changed_since(&before.nodes).any(other_bmc)
        || state.switches.changed_since(&before.switches).next().is_some();
    let devices = devices.then(|| self::devices(state));
    Work { disks: disks.collect(), exports: exports.collect(), devices, ..Work::default() }
}

pub(crate) fn apply(txn: &mut Txn, report: Report) {
    let brief = |reason: String| reason.chars().take(500).collect();
    match report {
        Report::DiskReady { disk, size } => txn.disk_made(DiskId(disk), Ok(size)),
        Report::DiskFailed { disk, reason } => txn.disk_made(DiskId(disk), Err(brief(reason))),
        Report::DiskDeleted { disk } => txn.disk_deleted(DiskId(disk)),
        Report::ExportOpen { export } => txn.export_opened(ExportId(export), Ok(())),
        Report::ExportFailed { export, reason } => txn.export_opened(ExportId(export), Err(brief(reason))),
        Report::ExportClosed { export } => txn.export_closed(ExportId(export)),
        Report::Progress { export, attempt, milestone } => {
            let step = match milestone {
                Milestone::Dhcp => BootStep::Dhcp,
                Milestone::Script => BootStep::Script,
                Milestone::Disk => BootStep::Disk,
                Milestone::Ssh => BootStep::Ready,
            };
            txn.boot_progressed(ExportId(export), attempt, step);
        }
    }
}

/// The connection to the provisioner, if there is one.
#[derive(Default)]
pub(crate) struct Link {
    /// The newest feed's queue. Replacing it ends the feed before.
    feed: watch::Sender<Option<mpsc::Sender<StreamOrder>>>,
    awaited: Mutex<BTreeMap<Uuid, oneshot::Sender<OnUpgrade>>>,
}

impl Link {
    pub(crate) fn is_connected(&self) -> bool {
        self.feed.borrow().as_ref().is_some_and(|feed| !feed.is_closed())
    }

    pub(crate) async fn connected(&self) {
        let _ = self.feed.subscribe().wait_for(Option::is_some).await;
    }

    fn awaited(&self) -> MutexGuard<'_, BTreeMap<Uuid, oneshot::Sender<OnUpgrade>>> {
        self.awaited.lock().expect("nothing panics with the lock")
    }

    /// Sends lines of work until the provisioner hangs up or another feed opens.
    pub(crate) async fn feed(&self, engine: &Engine, lines: mpsc::Sender<String>) {
        let (orders, mut streams) = mpsc::channel(256);
        self.feed.send_replace(Some(orders));
        let mut snapshots = engine.watch();
        let mut seen = snapshots.borrow_and_update().clone();
        let mut work = Work {
            complete: true,
            devices: Some(devices(&seen)),
            ..work_since(&State::default(), &seen, &engine.world.keys)
        };
        while lines.send(to_json(&work) + "\n").await.is_ok() {
            let heartbeat = tokio::time::Instant::now() + HEARTBEAT;
            work = loop {
                let stream = tokio::select! {
                    () = lines.closed() => return,
                    stream = streams.recv() => if stream.is_some() { stream } else { return },
                    changed = snapshots.changed() => if changed.is_ok() { None } else { return },
                    () = tokio::time::sleep_until(heartbeat) => break Work::default(),
                };
                let state = snapshots.borrow_and_update().clone();
                let work =
                    Work { streams: stream.into_iter().collect(), ..work_since(&seen, &state, &engine.world.keys) };
                seen = state;
                if work.disks.len() + work.exports.len() + work.streams.len() > 0 || work.devices.is_some() {
                    break work;
                }
            };
        }
    }

    /// Has the provisioner dial back with a stream for this job.
    pub(crate) async fn open(self: &Arc<Self>, job: StreamJob) -> Result<Stream, Failure> {
        let (id, (sender, dialled)) = (Uuid::new_v4(), oneshot::channel());
        {
            let mut awaited = self.awaited();
            awaited.retain(|_, waiter| !waiter.is_closed());
            awaited.insert(id, sender);
        }
        let ordered = self.feed.borrow().as_ref().is_some_and(|feed| feed.try_send(StreamOrder { id, job }).is_ok());
        let stream = async { dialled.await.ok()?.await.ok() };
        match tokio::time::timeout(if ordered { DIAL_TIMEOUT } else { Duration::ZERO }, stream).await {
            Ok(Some(stream)) => Ok(BufReader::with_capacity(64 << 10, TokioIo::new(stream))),
            _ => Err(Failure::NoProvisioner),
        }
    }

    /// False if nobody waits for that stream.
    pub(crate) fn dialled(&self, id: Uuid, stream: OnUpgrade) -> bool {
        self.awaited().remove(&id).is_some_and(|waiter| waiter.send(stream).is_ok())
    }
}

/// The size that the provisioner replied on a stream.
pub(crate) async fn reply(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<u64, Failure> {
    let mut line = Vec::new();
    stream.take(REPLY_BYTES).read_until(b'\n', &mut line).await.map_err(|_| Failure::NoProvisioner)?;
    match serde_json::from_slice(&line).map_err(|_| Failure::NoProvisioner)? {
        StreamReply::Done { size } => Ok(size),
        StreamReply::Failed { reason } => Err(Failure::Downstream(reason)),
    }
}
