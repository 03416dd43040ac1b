//! What Redfish BMCs present, for an operator to pin.

use super::Routes;
use super::call::{Answer, Call, json};
use futures_util::future::join_all;
use rackshare_api::presented_fingerprint;
use rackshare_api::request::NodeSelection;
use rackshare_api::view::BmcCertificate;
use rackshare_core::model::RedfishAddress;
use std::collections::{BTreeMap, BTreeSet};
use tokio::sync::Semaphore;
use utoipa_axum::routes;

/// Well below the usual limit on open files.
const AT_ONCE: usize = 256;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(read_certificates))
}

/// The certificates that these nodes' Redfish BMCs present. They are sent only a handshake, and nothing is pinned:
/// importing an address with `?fingerprint=` does that. For operators.
#[utoipa::path(post, path = "/v1/inventory/certificates", request_body = NodeSelection, responses((status = OK, body = Vec<BmcCertificate>)))]
async fn read_certificates(Call { caller, body, .. }: Call<NodeSelection>) -> Answer {
    let nodes = caller.state.selected(&caller.actor, &body.nodes, body.filter.as_deref())?;
    let nodes: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some((node, node.redfish_address().filter(RedfishAddress::is_encrypted)?)))
        .collect();
    let (origins, slots): (BTreeSet<_>, _) =
        (nodes.iter().map(|(_, bmc)| &bmc.origin).collect(), &Semaphore::new(AT_ONCE));
    let handshakes = origins.into_iter().map(|origin| async move {
        let _slot = slots.acquire().await;
        (origin, presented_fingerprint(origin).await)
    });
    let presented = BTreeMap::from_iter(join_all(handshakes).await);
    let certificates = nodes.iter().map(|(node, bmc)| BmcCertificate {
        node: node.name.to_string(),
        bmc: RedfishAddress::unpinned(node.bmc.as_deref().unwrap_or_default()).into(),
        pinned: bmc.fingerprint.clone(),
        presented: presented[&bmc.origin].as_ref().ok().map(ToString::to_string),
        problem: presented[&bmc.origin].as_ref().err().map(ToString::to_string),
    });
    json(&certificates.collect::<Vec<_>>())
}
