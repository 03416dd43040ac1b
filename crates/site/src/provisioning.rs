//! What the site and a provisioner say: orders derived from the state, and reports applied to it.

use crate::{Failure, Keys, berths, scans, verifiers};
use hyper_util::rt::TokioIo;
use rackshare_api::provisioning::{
    self as wire, BOOT_SERVER, DiskOrder, ExportOrder, Holder, Host, IQN, Milestone, Report, StreamReply, Work,
    host_name,
};
use rackshare_core::model::{Bay, DiskChange, Node, OpenPorts, Seat};
use rackshare_core::model::{BootStep, Disk, DiskKind, DiskState, Export, ExportPlace, ExportState};
use rackshare_core::{BerthId, DiskId, ExportId, ProvisionerId, State, Txn};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

const REPLY_BYTES: u64 = 16 << 10;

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
        Some(Holder::Node(Host {
            node: seat.node.0,
            name: host_name(&seat.node_name),
            vlan: seat.vlan.0,
            mac: seat.mac.as_ref()?.to_string(),
            address: address(seat),
            initiator_iqn: format!("{IQN}:node.{}", export.id),
            netboot: seat.netboot,
            launch: berths::launch(seat, state),
            attempt: seat.attempt,
            ssh_keys: seat.seed.ssh_keys.clone(),
            user: state.disks[export.volume].user.to_string(),
            user_data: user_data.map(|data| data.0),
            public: seat.public.iter().map(public).collect(),
            guard: seat.guard.as_ref().map(|guard| verifiers::guard(guard, export.project, state, keys).into()),
        }))
    };
    wire::Export {
        id: export.id.0,
        volume: export.volume.0,
        epoch: export.epoch,
        tenant: export.project.0,
        target_iqn: format!("{IQN}:volume.{}", export.volume),
        chap_user: "rackshare".into(),
        chap_secret: keys.chap_secret(export.id).0,
        holder: match &export.place {
            ExportPlace::Portal => Holder::Portal,
            ExportPlace::Node(seat) => host(seat).unwrap_or(Holder::Simulated),
            &ExportPlace::Bay(Bay { node, lun, read_only, .. }) => Holder::Bay { node: node.0, lun, read_only },
        },
    }
}

/// Whom a feed is for.
#[derive(Clone, Copy)]
pub(crate) struct Addressee {
    pub id: ProvisionerId,
    /// It works on the disks that no provisioner has open.
    pub is_foreman: bool,
}

fn export_order(export: Option<&Export>, state: &State, keys: &Keys, to: Addressee) -> Option<ExportOrder> {
    let export = export.filter(|export| export.provisioner == Some(to.id))?;
    Some(match export.state {
        ExportState::Closing => ExportOrder::Close {
            export: export.id.0,
            epoch: export.epoch,
            fence: export.writes().then_some(export.volume.0),
        },
        _ => ExportOrder::Serve(describe_export(export, state, keys).into()),
    })
}

fn disk_order(disk: &Disk) -> Option<DiskOrder> {
    let (id, size) = (disk.id.0, disk.size);
    Some(match (disk.state, disk.kind, disk.source) {
        (DiskState::Creating, DiskKind::Volume, None) => DiskOrder::Blank { volume: id, size },
        (DiskState::Creating, DiskKind::Volume, Some(image)) => {
            DiskOrder::Clone { volume: id, image: image.0, size: Some(size) }
        }
        (DiskState::Creating, DiskKind::Image, source) => DiskOrder::Snapshot { image: id, volume: source?.0 },
        (DiskState::Changing, ..) => {
            let DiskChange { order, size, back_to } = disk.change?;
            DiskOrder::Change { volume: id, order, size, back_to: back_to.map(|image| image.0) }
        }
        (DiskState::Deleting, ..) => DiskOrder::Delete { disk: id },
        _ => return None,
    })
}

/// An open volume is snapshotted and grown where it is open.
pub(crate) fn pending_disk_orders(before: &State, state: &State, to: Addressee) -> Vec<DiskOrder> {
    let is_theirs = |order: &DiskOrder| match order {
        DiskOrder::Snapshot { volume, .. } | DiskOrder::Change { volume, .. } => {
            let holder = state.exports_of(DiskId(*volume)).find_map(|export| export.provisioner);
            holder.map_or(to.is_foreman, |holder| holder == to.id)
        }
        _ => to.is_foreman,
    };
    state.disks.changed_since(&before.disks).filter_map(|(_, disk)| disk_order(disk?)).filter(is_theirs).collect()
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
pub(crate) fn work_since(before: &State, state: &State, keys: &Keys, to: Addressee) -> Work {
    let mut changed: BTreeMap<_, _> = state
        .exports
        .changed_since(&before.exports)
        .map(|(old, new)| (old.or(new).map(|it| it.id), (old, new)))
        .collect();
    for list in state.allow_lists.changed_since(&before.allow_lists).filter_map(|(_, list)| list) {
        let takes_it =
            |export: &Export| export.seat().and_then(|it| it.guard.as_ref()).is_some_and(|it| it.lease == list.id);
        for export in state.exports.iter().filter(|export| takes_it(export)) {
            changed.entry(Some(export.id)).or_insert((Some(export), Some(export)));
        }
    }
    let exports = changed.into_values().filter_map(|(old, new)| {
        match (export_order(old, before, keys, to), export_order(new, state, keys, to)) {
            (Some(_), None) => Some(ExportOrder::Withdraw { export: old?.id.0 }),
            (old, new) => new.filter(|new| old.as_ref() != Some(new)),
        }
    });
    let other_bmc = |(old, new): (Option<&Node>, Option<&Node>)| old.map(|node| &node.bmc) != new.map(|node| &node.bmc);
    let devices = state.nodes.changed_since(&before.nodes).any(other_bmc)
        || state.switches.changed_since(&before.switches).next().is_some();
    let devices = devices.then(|| self::devices(state));
    let berths = berths::orders_since(before, state, to.id);
    let calls = |state| scans::calls(state, keys, to.id);
    let scans = state.scans.changed_since(&before.scans).next().map(|_| calls(state));
    Work {
        scans: scans.filter(|now| *now != calls(before)),
        disks: pending_disk_orders(before, state, to),
        exports: exports.collect(),
        devices,
        trust: (before.trust_edition() != state.trust_edition()).then(|| verifiers::trust(state, keys)),
        berths,
        ..Work::default()
    }
}

pub(crate) fn apply(txn: &mut Txn, report: Report) {
    let brief = |reason: String| reason.chars().take(500).collect::<String>();
    match report {
        Report::DiskReady { disk, size } => txn.disk_made(DiskId(disk), Ok(size)),
        Report::DiskFailed { disk, reason } => txn.disk_made(DiskId(disk), Err(brief(reason))),
        Report::DiskDeleted { disk } => txn.disk_deleted(DiskId(disk)),
        Report::DiskChanged { disk, order, size } => txn.disk_changed(DiskId(disk), order, Ok(size)),
        Report::DiskUnchanged { disk, order, reason } => txn.disk_changed(DiskId(disk), order, Err(brief(reason))),
        Report::ExportOpen { export, epoch } => txn.export_opened(ExportId(export), epoch, Ok(())),
        Report::ExportFailed { export, epoch, reason } => {
            txn.export_opened(ExportId(export), epoch, Err(brief(reason)))
        }
        Report::ExportInterrupted { export, epoch } => txn.export_interrupted(ExportId(export), epoch),
        Report::ExportClosed { export, epoch } => txn.export_closed(ExportId(export), epoch),
        Report::Alive { provisioner, space } => txn.space_seen(ProvisionerId(provisioner), space.free, space.total),
        Report::KexecFailed { export, attempt, reason } => txn.kexec_failed(ExportId(export), attempt, &brief(reason)),
        Report::LaunchFailed { export, attempt, reason } => {
            txn.launch_failed(ExportId(export), attempt, &brief(reason))
        }
        Report::Installing { export, attempt, done } => txn.installing(ExportId(export), attempt, done),
        Report::Admitted { export, epoch, attempt, admission } => {
            txn.admitted(ExportId(export), epoch, attempt, verifiers::admission(*admission))
        }
        Report::StartRefused { export, epoch, attempt, reason, message, evidence } => {
            let refusal = (verifiers::cut(&reason), verifiers::cut(&message));
            txn.start_refused(ExportId(export), epoch, attempt, refusal, verifiers::evidence(&evidence))
        }
        Report::Watched { export, epoch, attempt, standing } => {
            txn.watched(ExportId(export), epoch, attempt, verifiers::standing(standing))
        }
        Report::Berth { berth, news } => txn.berth_reported(BerthId(berth), berths::news(news, brief)),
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

pub(crate) async fn read_reply(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<StreamReply, Failure> {
    let mut line = Vec::new();
    stream.take(REPLY_BYTES).read_until(b'\n', &mut line).await.map_err(|_| Failure::NoProvisioner)?;
    serde_json::from_slice(&line).map_err(|_| Failure::NoProvisioner)
}

/// The size that the provisioner replied on a stream.
pub(crate) async fn reply(stream: &mut (impl AsyncBufRead + Unpin)) -> Result<u64, Failure> {
    match read_reply(stream).await? {
        StreamReply::Done { size } => Ok(size),
        other => Err(other.into()),
    }
}

/// For a reply other than the one hoped for.
impl From<StreamReply> for Failure {
    fn from(reply: StreamReply) -> Self {
        match reply {
            StreamReply::Later { reason } => Self::Later(reason),
            StreamReply::Refused { reason } => Self::conflict(reason),
            StreamReply::Failed { reason } => Self::Downstream(reason),
            _ => Self::NoProvisioner,
        }
    }
}
