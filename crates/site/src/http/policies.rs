//! The limits of the site and of each project.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use crate::views;
use axum::extract::Path;
use axum::http::StatusCode;
use rackshare_api::request::PolicyUpdate;
use rackshare_api::view::Policy;
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(show_site_policy, update_site_policy)).routes(routes!(show_policy, update_policy))
}

async fn update(project: Option<String>, call: Call<PolicyUpdate>) -> Answer {
    call.write(StatusCode::OK, move |txn, actor, body| {
        txn.update_policy(actor, project.as_deref(), &body).map(|project| views::policy(txn, project))
    })
    .await
}

/// The limits of every project that states none of its own.
#[utoipa::path(get, path = "/v1/policy", responses((status = OK, body = Policy)))]
async fn show_site_policy(caller: Caller) -> Answer {
    json(&views::policy(&caller.state, None))
}

/// Changes the site's limits. For operators.
#[utoipa::path(patch, path = "/v1/policy", request_body = PolicyUpdate, responses((status = OK, body = Policy)))]
async fn update_site_policy(call: Call<PolicyUpdate>) -> Answer {
    update(None, call).await
}

/// The limits of one of the caller's projects.
#[utoipa::path(get, path = "/v1/projects/{project}/policy", responses((status = OK, body = Policy)))]
async fn show_policy(Caller { state, actor, .. }: Caller, Path(project): Path<String>) -> Answer {
    json(&views::policy(&state, Some(state.project_of(&actor, &project)?.id)))
}

/// Changes a project's limits. For operators.
#[utoipa::path(patch, path = "/v1/projects/{project}/policy", request_body = PolicyUpdate, responses((status = OK, body = Policy)))]
async fn update_policy(Path(project): Path<String>, call: Call<PolicyUpdate>) -> Answer {
    update(Some(project), call).await
}
