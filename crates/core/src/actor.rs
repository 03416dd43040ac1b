//! Who is calling, what they may do, and what a name means to them.

use crate::model::{Grant, Project, Role, Token, User};
use crate::refusal::{Result, quoted, refuse};
use crate::table::{not_found, under};
use crate::{Digest, Name, ProjectId, State, Stored};
use jiff::Timestamp;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Actor {
    pub token: Arc<Token>,
    pub user: Option<Arc<User>>,
    /// The project that the caller chose, or the only one that the token has.
    pub scope: Option<ProjectId>,
}

/// A record whose name is per project.
pub trait Owned: Stored {
    fn project(&self) -> ProjectId;

    /// Whether it is open to a project that does not own it.
    fn lent_to(&self, _project: ProjectId) -> bool {
        false
    }

    fn usable_by(&self, project: ProjectId) -> bool {
        self.project() == project || self.lent_to(project)
    }
}

impl Actor {
    pub fn label(&self) -> String {
        match &self.user {
            Some(user) => user.name.to_string(),
            // Tenants name their own tokens, and must not pass for an operator.
            None if self.is_operator() => format!("operator:{}", self.token.name),
            None => format!("token:{}", self.token.name),
        }
    }

    pub fn is_operator(&self) -> bool {
        self.token.grant == Grant::Operator || self.user.as_ref().is_some_and(|user| user.operator)
    }

    /// An operator is an admin everywhere.
    pub fn role_in(&self, project: ProjectId) -> Option<Role> {
        match self.token.grant {
            _ if self.is_operator() => Some(Role::Admin),
            Grant::Project { project: own, role } => (own == project).then_some(role),
            _ => self.user.as_ref()?.roles.get(&project).copied(),
        }
    }

    /// The projects that it is a member of in its own right.
    pub fn projects(&self) -> Vec<ProjectId> {
        match self.token.grant {
            Grant::Project { project, .. } => vec![project],
            _ => self.user.iter().flat_map(|user| user.roles.keys().copied()).collect(),
        }
    }

    /// Whether a project's own things are among those that the caller means.
    pub fn acts_in(&self, project: ProjectId) -> bool {
        self.scope.is_none_or(|scope| scope == project) && self.role_in(project).is_some()
    }

    pub fn sees(&self, record: &impl Owned) -> bool {
        self.acts_in(record.project())
            || match self.scope {
                Some(scope) => record.lent_to(scope),
                None => self.projects().into_iter().any(|project| record.lent_to(project)),
            }
    }

    pub fn scoped_to(&self, project: ProjectId) -> Self {
        Self { scope: Some(project), ..self.clone() }
    }

    pub fn require(&self, project: ProjectId, needed: Role) -> Result<()> {
        match self.role_in(project) {
            Some(role) if role >= needed => Ok(()),
            Some(role) => {
                refuse!(Forbidden, "this needs the role {needed} and you have {role}; ask the project's admin")
            }
            None => refuse!(Forbidden, "only the project that owns it can do this"),
        }
    }

    pub fn require_operator(&self) -> Result<()> {
        if !self.is_operator() {
            refuse!(Forbidden, "only the site's operators can do this");
        }
        Ok(())
    }

    pub fn is_provisioner(&self) -> bool {
        self.token.grant == Grant::Provisioner
    }

    pub fn require_provisioner(&self) -> Result<()> {
        if !self.is_provisioner() {
            refuse!(Forbidden, "this needs a provisioner's token, from `rackshare token create --provisioner`");
        }
        Ok(())
    }
}

impl State {
    pub fn authenticate(&self, token: &Digest, project: Option<&str>, now: Timestamp) -> Result<Actor> {
        let found = under(&self.index.digests, token.clone()).map(|id| &self.tokens[id]).next();
        let Some(token) = found.filter(|token| token.expires.is_none_or(|at| now.max(self.clock) < at)) else {
            refuse!(
                Unauthenticated,
                "the token is unknown, expired or revoked; get a new one and run `rackshare login`"
            );
        };
        let user = match token.grant {
            Grant::User { user } => Some(self.users[user].clone()),
            _ => None,
        };
        let mut actor = Actor { token: token.clone(), user, scope: None };
        actor.scope = match (project, actor.projects().as_slice()) {
            (Some(project), _) => Some(self.project_of(&actor, project)?.id),
            (None, &[only]) if !actor.is_operator() => Some(only),
            (None, _) => None,
        };
        Ok(actor)
    }

    /// One of the caller's projects. Any other looks as if it did not exist.
    pub fn project_of(&self, actor: &Actor, reference: &str) -> Result<Arc<Project>> {
        let own = |project: &&Arc<Project>| actor.role_in(project.id).is_some();
        match self.projects.matching(reference).into_iter().find(own) {
            Some(project) => Ok(project.clone()),
            None => {
                not_found("project", reference, self.projects.iter().filter(own).map(|project| project.name.as_str()))
            }
        }
    }

    /// The project that a new thing goes into.
    pub(crate) fn home(&self, actor: &Actor, named: Option<&str>, needed: Role) -> Result<Arc<Project>> {
        let project = match (named, actor.scope) {
            (Some(reference), _) => self.project_of(actor, reference)?,
            (None, Some(scope)) => self.projects[scope].clone(),
            (None, None) if actor.is_operator() => self.projects[ProjectId::SITE].clone(),
            (None, None) if actor.projects().is_empty() => {
                refuse!(Forbidden, "you are in no project; ask an admin to add you")
            }
            (None, None) => refuse!(Invalid, "you are in several projects; choose one with --project"),
        };
        actor.require(project.id, needed)?;
        Ok(project)
    }

    /// By id, name or `project/name`. A name means the caller's own before the site's, and the site's before another
    /// project's, so that nobody can shadow a name by sharing something.
    pub(crate) fn resolve<T: Owned>(
        &self,
        actor: &Actor,
        noun: &str,
        reference: &str,
        of_kind: impl Fn(&T) -> bool,
    ) -> Result<Arc<T>> {
        let (owner, name) = reference.split_once('/').map_or((None, reference), |(owner, name)| (Some(owner), name));
        let owned_as_said = |row: &T| owner.is_none_or(|owner| self.project_name(row.project()) == owner);
        let visible = |row: &&Arc<T>| of_kind(row) && actor.sees(&***row);
        let distance = |row: &T| (!actor.acts_in(row.project()), row.project() != ProjectId::SITE);
        let mut found: Vec<_> =
            T::table(self).matching(name).into_iter().filter(visible).filter(|row| owned_as_said(row)).collect();
        let nearest = found.iter().map(|row| distance(row)).min();
        found.retain(|row| Some(distance(row)) == nearest);
        match found.as_slice() {
            [row] => Ok(Arc::clone(row)),
            [] => not_found(
                noun,
                reference,
                T::table(self).iter().filter(visible).filter_map(|row| row.name()).map(Name::as_str),
            ),
            several => {
                let owners: Vec<_> = several.iter().take(10).map(|row| self.project_name(row.project())).collect();
                refuse!(
                    Invalid,
                    "{} each have a {noun} {}; write it as PROJECT/{name}",
                    owners.join(", "),
                    quoted(name)
                )
            }
        }
    }

    /// A free name for a new thing in a project.
    pub(crate) fn unused_name<T: Owned>(
        &self,
        project: ProjectId,
        noun: &str,
        name: &str,
        of_kind: impl Fn(&T) -> bool,
    ) -> Result<Name> {
        let name = Name::parse(name)?;
        if T::table(self).named(&name).any(|row| row.project() == project && of_kind(row)) {
            refuse!(
                NameTaken,
                "the {noun} {name} exists already in {}; choose another name",
                self.project_name(project)
            );
        }
        Ok(name)
    }

    /// For a thing that we name ourselves: the stem, with a number if the project has that already.
    pub(crate) fn numbered_name<T: Owned>(&self, project: ProjectId, stem: &str) -> Name {
        let is_free = |name: &Name| !T::table(self).named(name).any(|row| row.project() == project);
        let numbered = (2..).map(|n| Name::joined(stem, &format!("-{n}")));
        std::iter::once(Name::joined(stem, "")).chain(numbered).find(is_free).expect("numbers do not run out")
    }

    /// Disks can outlast their project by the time that it takes to delete them.
    pub fn project_name(&self, project: ProjectId) -> &str {
        self.projects.get(project).map_or("(deleted)", |project| project.name.as_str())
    }
}
