//! A Redfish service for tenants, as a translation. It decides nothing: every rule is the core's.

mod control;
mod credentials;
mod documents;
mod reply;
mod sessions;
mod systems;

pub(super) use credentials::routes as credential_routes;

use crate::site::Services;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::Response;
use axum::routing::any;
use reply::{Answer, Fault};
use serde::de::DeserializeOwned;
use sessions::Sessions;
use std::sync::Arc;
use std::time::Duration;

const ROOT: &str = "/redfish/v1";
const BODY_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn mount(router: Router<Arc<Services>>) -> Router<Arc<Services>> {
    let sessions = Arc::new(Sessions::default());
    let handler = any(move |State(site): State<Arc<Services>>, path: Option<Path<String>>, request: Request| {
        let sessions = sessions.clone();
        async move { serve(&site, &sessions, &path.map(|path| path.0).unwrap_or_default(), request).await }
    });
    router.route("/redfish", handler.clone()).route("/redfish/", handler.clone()).route("/redfish/{*path}", handler)
}

/// Clients differ in whether a path ends with a slash, and every reply names its path's methods, so one table routes.
async fn serve(site: &Services, sessions: &Sessions, path: &str, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let path: Vec<_> = path.split_terminator('/').collect();
    let allowed = match path[..] {
        ["v1", "SessionService", "Sessions"] => "GET, HEAD, POST",
        ["v1", "SessionService", "Sessions", "Members"] | ["v1", "Systems", _, "Actions", control::RESET] => "POST",
        ["v1", "SessionService", "Sessions", _] => "GET, HEAD, DELETE",
        ["v1", "Systems", _] => "GET, HEAD, PATCH",
        _ => "GET, HEAD",
    };
    let answer = match allowed.split(", ").any(|method| method == head.method) {
        true => answer(site, sessions, &path, &head, body).await,
        false => Err(Fault::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes only {allowed}"))),
    };
    reply::finish(answer, allowed)
}

async fn answer(site: &Services, sessions: &Sessions, path: &[&str], head: &Parts, body: Body) -> Answer {
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    if query.into_iter().any(|(key, _)| key.starts_with('$')) {
        return Err(Fault::new(StatusCode::NOT_IMPLEMENTED, "query options like $expand are not supported"));
    }
    let path = match path {
        [] => return reply::document(documents::versions()),
        ["v1"] => return reply::document(documents::service_root()),
        ["v1", "odata"] => return reply::document(documents::odata()),
        ["v1", "$metadata"] => return reply::xml(documents::metadata()),
        ["v1", "SessionService", "Sessions", ..] if head.method == Method::POST => {
            return sessions.open(site, parse(body).await?);
        }
        ["v1", path @ ..] => path,
        _ => return Err(Fault::no_resource()),
    };
    let state = &site.engine.snapshot();
    let login = match head.headers.get("x-auth-token") {
        Some(token) => sessions.resume(site, state, token)?,
        None => credentials::basic(site, state, &head.headers)?,
    };
    let power = async |node| site.engine.read_power(&state.machines[node]).await;
    reply::document(match *path {
        ["Systems", name, "Actions", control::RESET] => {
            return control::reset(site, login, name, parse(body).await?).await;
        }
        ["Systems", name] if head.method == Method::PATCH => {
            return control::patch(site, login, name, parse(body).await?).await;
        }
        ["SessionService", "Sessions", id] if head.method == Method::DELETE => return sessions.close(login, id),
        ["SessionService"] => sessions::service(),
        ["SessionService", "Sessions"] => sessions.collection(login),
        ["SessionService", "Sessions", id] => sessions.show(login, id)?,
        ["Systems"] => systems::collection(documents::SYSTEM, "Systems", state, login),
        ["Systems", name] => {
            let node = state.bmc_node(login, name)?;
            systems::system(&node, &state.machines[node.id], power(node.id).await)
        }
        ["Systems", name, "EthernetInterfaces"] => systems::nics(&*state.bmc_node(login, name)?),
        ["Systems", name, "EthernetInterfaces", nic] => systems::nic(state, &*state.bmc_node(login, name)?, nic)?,
        ["Chassis"] => systems::collection(documents::CHASSIS, "Chassis", state, login),
        ["Chassis", name] => {
            let node = state.bmc_node(login, name)?;
            systems::chassis(&node, power(node.id).await)
        }
        ["Managers"] => documents::MANAGER.collection("Managers", [systems::MANAGER_ID]),
        ["Managers", systems::MANAGER_ID] => systems::manager(state, login),
        _ => return Err(Fault::no_resource()),
    })
}

async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Fault> {
    let Ok(read) = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, BODY_BYTES)).await else {
        return Err(Fault::new(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time"));
    };
    let too_large = format!("the request's body broke off, or is over the limit of {} KiB", BODY_BYTES >> 10);
    let bytes = read.map_err(|_| Fault::new(StatusCode::PAYLOAD_TOO_LARGE, too_large))?;
    serde_json::from_slice(&bytes).map_err(|error| {
        Fault::invalid(format!("the request's body is not what this path takes: {:.400}", error.to_string()))
    })
}
