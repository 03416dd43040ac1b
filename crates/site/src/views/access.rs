use rackshare_api::view;
use rackshare_core::model::{Grant, Project, Role, Token, User};
use rackshare_core::{Actor, ProjectId, State};
use rackshare_store::StoredEvent;
use std::collections::BTreeMap;

pub(crate) fn project(state: &State, project: &Project) -> view::Project {
    let members = state.users.iter().filter_map(|user| Some((user.name.to_string(), *user.roles.get(&project.id)?)));
    view::Project {
        id: project.id.0,
        name: project.name.to_string(),
        description: project.description.clone(),
        members: members.collect(),
        created: project.created,
    }
}

fn roles(state: &State, roles: impl Iterator<Item = (ProjectId, Role)>) -> BTreeMap<String, Role> {
    roles.map(|(project, role)| (state.project_name(project).into(), role)).collect()
}

pub(crate) fn user(state: &State, user: &User) -> view::User {
    let projects = roles(state, user.roles.iter().map(|(project, role)| (*project, *role)));
    view::User { id: user.id.0, name: user.name.to_string(), operator: user.operator, projects }
}

pub(crate) fn token(state: &State, token: &Token) -> view::Token {
    let (kind, project, role, user) = match token.grant {
        Grant::Operator => ("operator", None, None, None),
        Grant::Provisioner => ("provisioner", None, None, None),
        Grant::User { user } => ("user", None, None, Some(state.users[user].name.to_string())),
        Grant::Project { project, role } => ("project", Some(state.project_name(project).into()), Some(role), None),
    };
    let Token { id, ref name, created, expires, .. } = *token;
    view::Token {
        id: id.0,
        name: name.to_string(),
        kind: kind.into(),
        project,
        role,
        user,
        created,
        expires,
        token: None,
    }
}

pub(crate) fn identity(state: &State, actor: &Actor) -> view::Identity {
    let projects =
        roles(state, actor.projects().into_iter().filter_map(|project| Some((project, actor.role_in(project)?))));
    view::Identity { name: actor.label(), operator: actor.is_operator(), projects, token: token(state, &actor.token) }
}

pub(crate) fn event(state: &State, StoredEvent { id, event }: StoredEvent) -> view::Event {
    view::Event {
        id: id.unsigned_abs(),
        at: event.at,
        actor: event.actor,
        project: event.project.map(|project| state.project_name(project).into()),
        action: event.action,
        subject: event.subject,
        detail: event.detail,
    }
}
