//! Projects, users and tokens.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::paging::Paging;
use crate::{Keys, views};
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use rackshare_api::request::{Membership, NewProject, NewToken, NewUser, ProjectUpdate, UserUpdate};
use rackshare_api::view::{Identity, Page, Project, Token, User};
use rackshare_core::ProjectId;
use rackshare_core::model::Grant;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(whoami))
        .routes(routes!(list_projects, create_project))
        .routes(routes!(show_project, update_project, delete_project))
        .routes(routes!(set_member, remove_member))
        .routes(routes!(list_users, create_user))
        .routes(routes!(show_user, update_user, delete_user))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(show_token, revoke_token))
}

/// Who the token's bearer is.
#[utoipa::path(get, path = "/v1/whoami", responses((status = OK, body = Identity)))]
async fn whoami(caller: Caller) -> Answer {
    json(&views::identity(&caller.state, &caller.actor))
}

/// The caller's projects. Operators see all but their own, `site`.
#[utoipa::path(get, path = "/v1/projects", params(Paging), responses((status = OK, body = Page<Project>)))]
async fn list_projects(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let shown = |id| actor.role_in(id).is_some() && (id != ProjectId::SITE || !actor.is_operator());
    paging.by_name(&state.projects, |project| shown(project.id), |project| views::project(&state, project))
}

/// Creates a project. For operators.
#[utoipa::path(post, path = "/v1/projects", request_body = NewProject, responses((status = CREATED, body = Project)))]
async fn create_project(call: Call<NewProject>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.create_project(actor, &body).map(|project| views::project(txn, &project))
    })
    .await
}

/// One of the caller's projects.
#[utoipa::path(get, path = "/v1/projects/{project}", responses((status = OK, body = Project)))]
async fn show_project(Caller { state, actor, .. }: Caller, Path(project): Path<String>) -> Answer {
    json(&views::project(&state, &*state.project_of(&actor, &project)?))
}

/// Changes a project. For its admins.
#[utoipa::path(patch, path = "/v1/projects/{project}", request_body = ProjectUpdate, responses((status = OK, body = Project)))]
async fn update_project(Path(project): Path<String>, call: Call<ProjectUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_project(actor, &project, &body).map(|project| views::project(txn, &project))
    })
    .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Ends its leases and deletes its networks, images and volumes.
    #[serde(default)]
    force: bool,
}

/// Deletes a project. For operators.
#[utoipa::path(delete, path = "/v1/projects/{project}", params(Force), responses((status = NO_CONTENT)))]
async fn delete_project(Path(project): Path<String>, Query(Force { force }): Query<Force>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_project(actor, &project, force)).await
}

/// Adds a user to a project, or changes their role. For its admins.
#[utoipa::path(put, path = "/v1/projects/{project}/members/{user}", request_body = Membership, responses((status = OK, body = Project)))]
async fn set_member(Path((project, user)): Path<(String, String)>, call: Call<Membership>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.set_member(actor, &project, &user, Some(body.role)).map(|project| views::project(txn, &project))
    })
    .await
}

/// Removes a user from a project, with the tokens that they made for it. For its admins.
#[utoipa::path(delete, path = "/v1/projects/{project}/members/{user}", responses((status = OK, body = Project)))]
async fn remove_member(Path((project, user)): Path<(String, String)>, call: Call) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, ()| {
        txn.set_member(actor, &project, &user, None).map(|project| views::project(txn, &project))
    })
    .await
}

/// All users. For operators.
#[utoipa::path(get, path = "/v1/users", params(Paging), responses((status = OK, body = Page<User>)))]
async fn list_users(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    actor.require_operator()?;
    paging.by_name(&state.users, |_| true, |user| views::user(&state, user))
}

/// Creates a user. For operators.
#[utoipa::path(post, path = "/v1/users", request_body = NewUser, responses((status = CREATED, body = User)))]
async fn create_user(call: Call<NewUser>) -> Answer {
    call.write(StatusCode::CREATED, |txn, actor, body| {
        txn.create_user(actor, &body).map(|user| views::user(txn, &user))
    })
    .await
}

/// One user. For operators.
#[utoipa::path(get, path = "/v1/users/{user}", responses((status = OK, body = User)))]
async fn show_user(Caller { state, actor, .. }: Caller, Path(user): Path<String>) -> Answer {
    actor.require_operator()?;
    json(&views::user(&state, &*state.users.find(&user)?))
}

/// Changes a user. For operators.
#[utoipa::path(patch, path = "/v1/users/{user}", request_body = UserUpdate, responses((status = OK, body = User)))]
async fn update_user(Path(user): Path<String>, call: Call<UserUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_user(actor, &user, &body).map(|user| views::user(txn, &user))
    })
    .await
}

/// Deletes a user, with their tokens and those that they made. For operators.
#[utoipa::path(delete, path = "/v1/users/{user}", responses((status = NO_CONTENT)))]
async fn delete_user(Path(user): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.delete_user(actor, &user)).await
}

/// The tokens that the caller may revoke, without their secrets.
#[utoipa::path(get, path = "/v1/tokens", params(Paging), responses((status = OK, body = Page<Token>)))]
async fn list_tokens(Caller { state, actor, .. }: Caller, Query(paging): Query<Paging>) -> Answer {
    let in_scope = |grant| match grant {
        Grant::Project { project, .. } => actor.acts_in(project),
        _ => !actor.is_operator() || actor.scope.is_none(),
    };
    paging.by_name(
        &state.tokens,
        |token| actor.manages(token) && in_scope(token.grant),
        |token| views::token(&state, token),
    )
}

/// Creates a token, and shows its secret this once. A project's admins make its tokens, and users their own.
#[utoipa::path(post, path = "/v1/tokens", request_body = NewToken, responses((status = CREATED, body = Token)))]
async fn create_token(call: Call<NewToken>) -> Answer {
    let secret = Keys::random_token();
    call.write(StatusCode::CREATED, |txn, actor, body| {
        let token = txn.create_token(actor, &body, Keys::digest(&secret))?;
        Ok(Token { token: Some(secret), ..views::token(txn, &token) })
    })
    .await
}

/// One token, without its secret.
#[utoipa::path(get, path = "/v1/tokens/{token}", responses((status = OK, body = Token)))]
async fn show_token(Caller { state, actor, .. }: Caller, Path(token): Path<String>) -> Answer {
    json(&views::token(&state, &*state.find_token(&actor, &token)?))
}

/// Revokes a token, and closes its consoles and tunnels.
#[utoipa::path(delete, path = "/v1/tokens/{token}", responses((status = NO_CONTENT)))]
async fn revoke_token(Path(token): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.revoke_token(actor, &token)).await
}
