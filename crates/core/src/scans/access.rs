//! Whose scans a caller has to do with, and which disk a name means.

use crate::model::{Disk, DiskKind, Grant, Role};
use crate::refusal::{Result, quoted, refuse, suggestion};
use crate::{Actor, DiskId, Owned, ProjectId, State};
use std::sync::Arc;

impl Actor {
    /// The projects whose scans it may ask for and read. Here an operator is a member only of the operators' own.
    pub fn scanning_projects(&self) -> Vec<ProjectId> {
        let roles: Vec<_> = match self.token.grant {
            Grant::Project { project, role } => vec![(project, role)],
            _ => self.user.iter().flat_map(|user| user.roles.clone()).collect(),
        };
        let own = roles.into_iter().filter(|(_, role)| *role >= Role::Member).map(|(project, _)| project);
        own.chain(self.is_operator().then_some(ProjectId::SITE)).collect()
    }
}

impl State {
    /// The project that a request about scans is for.
    pub fn scanning_project(&self, actor: &Actor) -> Result<ProjectId> {
        let project = self.home(actor, None, Role::Member)?;
        if !actor.scanning_projects().contains(&project.id) {
            refuse!(
                Forbidden,
                "scans are for the members of {}, and being an operator does not make one",
                project.name
            );
        }
        Ok(project.id)
    }

    /// Its own disk, or an image that it may use.
    pub fn may_scan(&self, project: ProjectId, disk: DiskId) -> bool {
        let is_open = |disk: &Arc<Disk>| !disk.is_gone() && disk.usable_by(project);
        self.projects.get(project).is_some() && self.disks.get(disk).is_some_and(is_open)
    }

    /// The disk that `node:NAME`, `volume:NAME` or `image:NAME` means, or a bare name that is only one of them.
    pub fn scan_target(&self, actor: &Actor, reference: &str) -> Result<Arc<Disk>> {
        let project = self.scanning_project(actor)?;
        let (kind, name) = match reference.split_once(':') {
            Some(named) => named,
            None => (self.kind_of_target(project, reference)?, reference),
        };
        match kind.to_lowercase().as_str() {
            "node" => self.volume_run_by(project, name),
            "volume" => self.find_disk(&actor.scoped_to(project), DiskKind::Volume, name),
            "image" => self.find_disk(&actor.scoped_to(project), DiskKind::Image, name),
            _ => refuse!(Invalid, "{} is no target; write node:NAME, volume:NAME or image:NAME", quoted(reference)),
        }
    }

    fn kind_of_target(&self, project: ProjectId, reference: &str) -> Result<&'static str> {
        let name = reference.split_once('/').map_or(reference, |(_, name)| name);
        let (nodes, disks) = (self.nodes.matching(reference), self.disks.matching(name));
        let has = |kind| disks.iter().any(|disk| disk.kind == kind && self.may_scan(project, disk.id));
        let found = [
            ("node", nodes.iter().any(|node| self.root_export(project, node.id).is_some())),
            ("volume", has(DiskKind::Volume)),
            ("image", has(DiskKind::Image)),
        ];
        let kinds: Vec<_> = found.into_iter().filter_map(|(kind, is)| is.then_some(kind)).collect();
        match kinds[..] {
            [kind] => Ok(kind),
            [] if !nodes.is_empty() => Ok("node"),
            [] => {
                let known = self.disks.iter().filter(|disk| self.may_scan(project, disk.id));
                let cure = suggestion(reference, known.map(|disk| disk.name.as_str()));
                let project = self.project_name(project);
                refuse!(NotFound, "there is no node, volume or image {} for {project}{cure}", quoted(reference))
            }
            _ => {
                let spellings: Vec<_> = kinds.iter().map(|kind| format!("{kind}:{name}")).collect();
                refuse!(Invalid, "{name} names more than one thing; write {}", spellings.join(" or "))
            }
        }
    }

    fn root_export(&self, project: ProjectId, node: crate::NodeId) -> Option<&Arc<crate::model::Export>> {
        self.exports.get(self.machines[node].boot?.export).filter(|export| export.project == project)
    }

    fn volume_run_by(&self, project: ProjectId, node: &str) -> Result<Arc<Disk>> {
        let node = self.nodes.find(node)?;
        let Some(export) = self.root_export(project, node.id) else {
            refuse!(Conflict, "{} does not run from a volume of {}", node.name, self.project_name(project));
        };
        let volume = &self.disks[export.volume];
        if export.seat().is_some_and(|seat| seat.seed.install) {
            refuse!(
                Conflict,
                "{} runs from a local disk, which no scan can read; volume:{} is what was installed on it",
                node.name,
                volume.name
            );
        }
        Ok(volume.clone())
    }
}
