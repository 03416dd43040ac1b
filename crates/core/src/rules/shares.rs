//! What sharing a network and sharing an image have in common.

use crate::model::Project;
use crate::refusal::{Result, quoted, refuse};
use crate::{Name, Owned, Txn};
use std::sync::Arc;

fn name_of(thing: &impl Owned) -> &str {
    thing.name().map_or("it", Name::as_str)
}

impl Txn<'_> {
    /// No name is suggested: which projects there are is not a tenant's business.
    pub(super) fn other_project(&self, project: &str) -> Result<Arc<Project>> {
        match self.projects.matching(project).first() {
            Some(other) => Ok(Arc::clone(other)),
            None => refuse!(NotFound, "there is no project {}; ask it for its exact name", quoted(project)),
        }
    }

    pub(super) fn borrower(&self, project: &str, thing: &impl Owned) -> Result<Arc<Project>> {
        let other = self.other_project(project)?;
        if other.id == thing.project() {
            refuse!(Invalid, "{} owns {}; name another project", other.name, name_of(thing));
        }
        Ok(other)
    }

    /// In both projects' trails.
    pub(super) fn log_share(&mut self, action: &str, thing: &impl Owned, borrower: &Project) {
        self.log(Some(thing.project()), action, name_of(thing), format!("with {}", borrower.name));
        let detail = format!("by {}", self.project_name(thing.project()));
        self.as_site(|txn| txn.log(Some(borrower.id), action, name_of(thing), detail));
    }
}
