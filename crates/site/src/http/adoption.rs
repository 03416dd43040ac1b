//! Looking at racks that are in production, and taking their nodes over as they are.

use super::Routes;
use super::call::{Answer, Call, Caller, json};
use super::nodes::order;
use crate::survey;
use axum::extract::Path;
use rackshare_api::request::NodeSelection;
use rackshare_api::view::{AdoptedNode, AdoptionReport, CheckReport, Node, Plan};
use rackshare_core::model::{BmcReport, PowerState};
use rackshare_core::{Ground, NodeId, Refusal, Txn};
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(adopt_nodes))
        .routes(routes!(check_nodes))
        .routes(routes!(show_plan))
        .routes(routes!(accept_links, refuse_links))
}

fn note_links(txn: &mut Txn, node: NodeId, report: &BmcReport) {
    if report.power == Some(PowerState::On) {
        txn.links_seen(node, &report.links_up);
    }
}

/// Takes running nodes under management as they are, and records that as their home. All or none.
#[utoipa::path(post, path = "/v1/inventory/adopt", request_body = NodeSelection, responses((status = OK, body = AdoptionReport)))]
async fn adopt_nodes(call: Call<NodeSelection>) -> Answer {
    let (Caller { site, state, actor, .. }, dry_run) = (&call.caller, call.body.dry_run);
    let nodes = state.adoptable(actor, &call.body)?;
    let homes = survey::homes(site, state, &nodes).await;
    call.write_or_preview(dry_run, move |txn, actor, _| {
        let (mut adopted, mut problems) = (Vec::new(), Vec::new());
        for (node, read) in nodes.iter().zip(homes) {
            let done = read.map_err(|problem| format!("{}: {problem}", node.name)).and_then(|(home, report)| {
                let actions = home.describe();
                txn.adopt_node(actor, node, home).map_err(|refusal| refusal.message)?;
                note_links(txn, node.id, &report);
                Ok(AdoptedNode { name: node.name.to_string(), actions })
            });
            done.map_or_else(|problem| problems.push(problem), |node| adopted.push(node));
        }
        if problems.is_empty() {
            return Ok(AdoptionReport { dry_run, nodes: adopted });
        }
        let message = format!("nothing was adopted, because of {} problem(s)", problems.len());
        Err(Refusal { problems, ..Refusal::new(Ground::Conflict, message) })
    })
    .await
}

/// Tries each BMC's credentials, and compares the cabling with what the switches have heard. It changes no device, and
/// notes links that no switch of the site controls. Without nodes or a filter it checks all.
#[utoipa::path(post, path = "/v1/inventory/check", request_body = NodeSelection, responses((status = OK, body = CheckReport)))]
async fn check_nodes(call: Call<NodeSelection>) -> Answer {
    let (Caller { site, state, actor, .. }, NodeSelection { nodes, filter, .. }) = (&call.caller, &call.body);
    actor.require_operator()?;
    let nodes = match (nodes.as_slice(), filter) {
        ([], None) => state.nodes.by_name(None).cloned().collect(),
        _ => state.selected(actor, nodes, filter.as_deref())?,
    };
    let checks = survey::check(site, state, &nodes).await;
    let dry_run = call.body.dry_run;
    call.write_or_preview(dry_run, move |txn, actor, _| {
        actor.require_operator()?;
        let reports = nodes.iter().zip(&checks).filter_map(|(node, check)| Some((node.id, check.bmc.as_ref()?)));
        reports.for_each(|(node, report)| note_links(txn, node, report));
        Ok(CheckReport { nodes: checks })
    })
    .await
}

/// What the site has yet to change on BMCs and switch ports, or would if it were not only observing. For operators.
#[utoipa::path(get, path = "/v1/plan", responses((status = OK, body = Plan)))]
async fn show_plan(Caller { site, state, actor, .. }: Caller) -> Answer {
    actor.require_operator()?;
    json(&Plan { observe_only: site.engine.world.config.observe_only, changes: survey::plan(&site, &state).await })
}

/// Lets a node pass to other projects although it has links that the site does not control. For its owner's admins.
#[utoipa::path(put, path = "/v1/nodes/{node}/accepted-links", responses((status = ACCEPTED, body = Node)))]
async fn accept_links(Path(node): Path<String>, call: Call) -> Answer {
    order(call, move |txn, actor, ()| txn.accept_links(actor, &node, true)).await
}

/// Takes that back, for leases that are made from now on.
#[utoipa::path(delete, path = "/v1/nodes/{node}/accepted-links", responses((status = ACCEPTED, body = Node)))]
async fn refuse_links(Path(node): Path<String>, call: Call) -> Answer {
    order(call, move |txn, actor, ()| txn.accept_links(actor, &node, false)).await
}
