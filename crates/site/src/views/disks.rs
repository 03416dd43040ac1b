use crate::link::Link;
use rackshare_api::view;
use rackshare_core::model::{Disk, DiskKind, Export, ExportState, Provisioner, Room};
use rackshare_core::{Actor, DiskId, State};

/// The name of a disk, if it still exists and the caller may know of it.
pub(super) fn disk_name(state: &State, actor: &Actor, disk: DiskId) -> Option<String> {
    state.disks.get(disk).filter(|disk| !disk.is_gone() && actor.sees(&***disk)).map(|disk| disk.name.to_string())
}

pub(crate) fn disk(state: &State, actor: &Actor, disk: &Disk) -> view::Disk {
    // The one that will have it, rather than one that is leaving.
    let export = state.exports_of(disk.id).min_by_key(|export| export.is_leaving());
    let attachment = |export: &Export| {
        let (bay, pending) = (export.bay()?, export.state != ExportState::Open);
        Some(view::Attachment { node: bay.node_name.to_string(), lun: bay.lun, read_only: bay.read_only, pending })
    };
    let borrowers = disk.shared_with.iter().filter(|_| actor.acts_in(disk.project));
    let full = (disk.kind == DiskKind::Volume && export.is_some() && state.room() == Room::Full).then(|| {
        "the disk store is full, so writes wait or fail; delete images or volumes, or tell an operator".into()
    });
    view::Disk {
        id: disk.id.0,
        name: disk.name.to_string(),
        project: state.project_name(disk.project).into(),
        state: disk.state,
        problem: disk
            .failure
            .clone()
            .or_else(|| state.exports_of(disk.id).find_map(|export| export.failure.clone()))
            .or(full),
        size: disk.size,
        public: disk.public,
        user: disk.user.to_string(),
        source: disk.source.and_then(|source| disk_name(state, actor, source)),
        sha256: disk.sha256.clone(),
        boot: disk.boot,
        system: disk.system.as_ref().map(|system| super::stage::system(state, system)),
        node: export.and_then(|export| export.seat()).map(|seat| seat.node_name.to_string()),
        shared_with: borrowers.map(|project| state.project_name(*project).into()).collect(),
        attachments: state.exports_of(disk.id).filter_map(|export| attachment(export)).collect(),
        in_use: export.is_some(),
        created: disk.created,
    }
}

pub(crate) fn storage(state: &State, link: &Link) -> view::Storage {
    let describe = |known: &Provisioner| {
        let space = link.space(known.id);
        view::Provisioner {
            id: known.id.0,
            name: known.name.clone(),
            connected: link.has(known.id),
            lost: known.lost,
            shared: known.pool.is_some(),
            portal: known.portal.clone(),
            exports: state.exports_at(known.id),
            // The database may be too full to have heard of it.
            room: space.map_or(known.room, |space| known.room.next(space.free, space.total)),
            space,
        }
    };
    view::Storage { provisioners: state.provisioners.iter().map(|known| describe(known)).collect() }
}
