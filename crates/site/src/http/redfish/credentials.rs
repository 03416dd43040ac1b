//! A lease's user and password: showing them to its members, and checking them.

use super::reply::Fault;
use crate::Keys;
use crate::http::Routes;
use crate::http::call::{Answer, Call, json};
use crate::site::Services;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use base64::prelude::{BASE64_STANDARD, Engine};
use rackshare_api::view::LeaseBmc;
use rackshare_core::{BmcLogin, LeaseId, Secret, State};
use utoipa_axum::routes;

pub(in crate::http) fn routes() -> Routes {
    Routes::new().routes(routes!(show_lease_bmc)).routes(routes!(rotate_lease_bmc))
}

/// Opens the lease's Redfish endpoint, at `/redfish/v1`, and gives its user and password. Asking again gives the same.
#[utoipa::path(put, path = "/v1/leases/{lease}/bmc", responses((status = OK, body = LeaseBmc)))]
async fn show_lease_bmc(Path(lease): Path<String>, call: Call) -> Answer {
    disclose(call, lease, false).await
}

/// Gives the lease's Redfish endpoint a new password. The old one and its sessions stop working.
#[utoipa::path(post, path = "/v1/leases/{lease}/bmc/rotate", responses((status = OK, body = LeaseBmc)))]
async fn rotate_lease_bmc(Path(lease): Path<String>, call: Call) -> Answer {
    disclose(call, lease, true).await
}

/// The password is derived after the command, so that no stored answer has it.
async fn disclose(call: Call, lease: String, rotate: bool) -> Answer {
    let site = call.caller.site.clone();
    let (lease, edition) = call
        .decide(move |txn, actor, ()| txn.disclose_bmc(actor, &lease, rotate).map(|it| (it.lease, it.edition)))
        .await?;
    let login = BmcLogin { lease, edition };
    json(&LeaseBmc { user: user(login), password: site.engine.world.keys.bmc_password(login) })
}

/// Names are per project and can change, so it is the lease's id.
pub(super) fn user(login: BmcLogin) -> String {
    login.lease.0.to_string()
}

pub(super) fn check(site: &Services, state: &State, user: &str, password: &Secret) -> Result<BmcLogin, Fault> {
    let login = user.parse().ok().and_then(|lease| state.bmc_login(LeaseId(lease), site.engine.now()));
    // Hashes are compared, so that the time taken tells nothing of the password.
    let is_right =
        |login: &BmcLogin| Keys::digest(&site.engine.world.keys.bmc_password(*login)) == Keys::digest(password);
    login.filter(is_right).ok_or_else(Fault::unauthenticated)
}

pub(super) fn basic(site: &Services, state: &State, headers: &HeaderMap) -> Result<BmcLogin, Fault> {
    let decoded = || {
        let (scheme, pair) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        String::from_utf8(BASE64_STANDARD.decode(pair.trim()).ok()?)
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))
    };
    let pair = decoded().unwrap_or_default();
    let (user, password) = pair.split_once(':').ok_or_else(Fault::unauthenticated)?;
    check(site, state, user, &Secret(password.into()))
}
