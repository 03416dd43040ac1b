use rackshare_api::view;
use rackshare_core::model::Disk;
use rackshare_core::{Actor, DiskId, State};

/// The name of a disk, if it still exists and the caller may know of it.
pub(super) fn disk_name(state: &State, actor: &Actor, disk: DiskId) -> Option<String> {
    state.disks.get(disk).filter(|disk| !disk.is_gone() && actor.sees(&***disk)).map(|disk| disk.name.to_string())
}

pub(crate) fn disk(state: &State, actor: &Actor, disk: &Disk) -> view::Disk {
    // The one that will have it, rather than one that is leaving.
    let export = state.exports_of(disk.id).min_by_key(|export| export.is_leaving());
    view::Disk {
        id: disk.id.0,
        name: disk.name.to_string(),
        project: state.project_name(disk.project).into(),
        state: disk.state,
        problem: disk.failure.clone().or_else(|| export?.failure.clone()),
        size: disk.size,
        public: disk.public,
        user: disk.user.to_string(),
        source: disk.source.and_then(|source| disk_name(state, actor, source)),
        sha256: disk.sha256.clone(),
        node: export.and_then(|export| export.seat()).map(|seat| seat.node_name.to_string()),
        in_use: export.is_some(),
        created: disk.created,
    }
}
