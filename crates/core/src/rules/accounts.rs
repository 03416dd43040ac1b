//! Projects, users and who is a member of what.

use super::{some_of, unique_name};
use crate::model::{Network, NetworkKind, Project, Role, User};
use crate::refusal::{Result, refuse};
use crate::request::{NewProject, NewUser, ProjectUpdate, UserUpdate};
use crate::{Actor, Name, Owned, ProjectId, State, Txn};
use std::sync::Arc;

fn description(text: &str) -> Result<String> {
    if text.len() > 1000 || text.contains(char::is_control) {
        refuse!(Invalid, "a description is one line of at most 1000 bytes");
    }
    Ok(text.into())
}

impl State {
    pub fn owned_by<T: Owned + 'static>(&self, project: ProjectId) -> impl Iterator<Item = &Arc<T>> {
        T::table(self).by_name(None).filter(move |row| row.project() == project)
    }
}

impl Txn<'_> {
    /// Run at every start, before anything else.
    pub fn open_site(&mut self) {
        self.renew_scan_deadlines();
        if self.projects.get(ProjectId::SITE).is_none() {
            self.add_project(ProjectId::SITE, Name::joined("site", ""), "The operators' own project".into());
        }
        self.restart_waits();
    }

    fn add_project(&mut self, id: ProjectId, name: Name, description: String) -> Arc<Project> {
        let boot_network = self.fresh();
        self.put(Network {
            id: boot_network,
            name: Name::joined("boot", ""),
            project: id,
            kind: NetworkKind::Boot,
            vlan: None,
            shared_with: Default::default(),
            lease: None,
            existing: false,
            mtu: None,
        });
        self.log(Some(id), "project.create", &name, "");
        self.put(Project { id, name, description, boot_network, created: self.this_second(), turn_downs: Vec::new() })
    }

    pub fn create_project(&mut self, actor: &Actor, request: &NewProject) -> Result<Arc<Project>> {
        actor.require_operator()?;
        let name = unique_name(&self.projects, &request.name)?;
        let description = description(request.description.as_deref().unwrap_or_default())?;
        let id = self.fresh();
        let project = self.add_project(id, name, description);
        self.welcome_new_project();
        Ok(project)
    }

    pub fn update_project(&mut self, actor: &Actor, project: &str, update: &ProjectUpdate) -> Result<Arc<Project>> {
        let mut project = Project::clone(&*self.home(actor, Some(project), Role::Admin)?);
        if let Some(text) = &update.description {
            project.description = description(text)?;
        }
        self.log(Some(project.id), "project.update", &project.name, &project.description);
        Ok(self.put(project))
    }

    /// With `force`, its leases end and its networks, images and volumes are deleted.
    pub fn delete_project(&mut self, actor: &Actor, project: &str, force: bool) -> Result<()> {
        actor.require_operator()?;
        let project = self.projects.find(project)?;
        let (id, name) = (project.id, &project.name);
        if id == ProjectId::SITE {
            refuse!(Conflict, "{name} is the operators' own project and stays");
        }
        let owned = some_of(self.nodes.iter().filter(|node| node.owner == Some(id)).map(|node| &node.name));
        if !owned.is_empty() {
            refuse!(Conflict, "{name} owns {owned}; give them another owner or delete them first");
        }
        let leases: Vec<_> = self.owned_by::<crate::model::Lease>(id).map(|lease| lease.id).collect();
        let disks: Vec<_> = self.owned_by::<crate::model::Disk>(id).map(|disk| disk.id).collect();
        let networks: Vec<_> = self
            .owned_by::<Network>(id)
            .map(|net| net.id)
            .filter(|net| *net != project.boot_network && self.networks[*net].lease.is_none())
            .collect();
        if !force && leases.len() + disks.len() + networks.len() > 0 {
            refuse!(
                Conflict,
                "{name} has {} leases, {} images and volumes, and {} networks; --force ends and deletes them for good",
                leases.len(),
                disks.len(),
                networks.len()
            );
        }
        if !force && self.balance(id) > crate::Credits::ZERO {
            refuse!(Conflict, "{name} has {} credits; transfer them first, or --force revokes them", self.balance(id));
        }
        leases.into_iter().for_each(|lease| drop(self.give_up_lease(lease, "its project was deleted")));
        self.close_exchange_of(id)?;
        for &disk in &disks {
            self.require_unbooked(disk)?;
            self.retire_exports_of(disk);
            self.discard_disk(disk);
        }
        networks.into_iter().for_each(|network| self.dissolve_network(network));
        let borrowed: Vec<_> =
            self.networks.iter().filter(|net| net.shared_with.contains(&id)).map(|net| net.id).collect();
        borrowed.into_iter().for_each(|network| self.withdraw_share(network, id));
        let lent: Vec<_> = self.disks.iter().filter(|it| it.shared_with.contains(&id)).map(|it| it.id).collect();
        for image in lent {
            self.edit(image, |image: &mut crate::model::Disk| _ = image.shared_with.remove(&id));
        }
        let members: Vec<_> =
            self.users.iter().filter(|user| user.roles.contains_key(&id)).map(|user| user.id).collect();
        for user in members {
            self.edit(user, |user: &mut User| _ = user.roles.remove(&id));
        }
        self.remove::<Network>(project.boot_network);
        self.drop_subscriptions_of(id);
        self.drop_scanning_of(id);
        if self.policies.get(crate::PolicyId(id.0)).is_some() {
            self.remove::<crate::model::Policy>(crate::PolicyId(id.0));
        }
        self.remove::<Project>(id);
        self.revoke_baseless_tokens();
        self.log(None, "project.delete", name, "");
        Ok(())
    }

    pub fn create_user(&mut self, actor: &Actor, request: &NewUser) -> Result<Arc<User>> {
        actor.require_operator()?;
        let name = unique_name(&self.users, &request.name)?;
        self.log(None, "user.create", &name, if request.operator { "as an operator" } else { "" });
        let id = self.fresh();
        Ok(self.put(User { id, name, operator: request.operator, roles: Default::default() }))
    }

    pub fn update_user(&mut self, actor: &Actor, user: &str, update: &UserUpdate) -> Result<Arc<User>> {
        actor.require_operator()?;
        let id = self.users.find(user)?.id;
        let user = self.edit(id, |user: &mut User| user.operator = update.operator.unwrap_or(user.operator));
        self.revoke_baseless_tokens();
        self.log(None, "user.update", &user.name, if user.operator { "an operator" } else { "not an operator" });
        Ok(user)
    }

    pub fn delete_user(&mut self, actor: &Actor, user: &str) -> Result<()> {
        actor.require_operator()?;
        let user = self.users.find(user)?;
        self.remove::<User>(user.id);
        self.revoke_baseless_tokens();
        self.log(None, "user.delete", &user.name, "");
        Ok(())
    }

    /// Adds a member, changes the role, or with none removes the member.
    pub fn set_member(&mut self, actor: &Actor, project: &str, user: &str, role: Option<Role>) -> Result<Arc<Project>> {
        let project = self.home(actor, Some(project), Role::Admin)?;
        // No suggestion here: who else uses the site is not a project's business.
        let Some(user) = self.users.matching(user).first().map(|user| user.id) else {
            refuse!(NotFound, "there is no user {}; an operator can create one", crate::refusal::quoted(user));
        };
        let user = self.edit(user, |user: &mut User| {
            match role {
                Some(role) => user.roles.insert(project.id, role),
                None => user.roles.remove(&project.id),
            };
        });
        self.revoke_baseless_tokens();
        let detail = role.map_or("removed".into(), |role| format!("as {role}"));
        self.log(Some(project.id), "project.member", &user.name, detail);
        Ok(project)
    }
}
