//! Approved boots, TPM makers, and what nodes have proved.

use super::Routes;
use super::call::{Answer, Call, Caller, json, json_text};
use crate::{Failure, review, views};
use axum::extract::Path;
use axum::http::StatusCode;
use rackshare_api::request::{NewApproval, NewMakers};
use rackshare_api::view::{Approval, BootReview, Maker};
use rackshare_core::model::Node;
use rackshare_core::{Ground, Refusal};
use std::sync::Arc;
use utoipa_axum::routes;

const MAKERS_MIB: usize = 4;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(show_evidence))
        .routes(routes!(review_boot))
        .routes(routes!(list_approvals, approve_boot))
        .routes(routes!(show_boot_policy))
        .routes(routes!(withdraw_boot))
        .routes(routes!(list_makers, add_makers))
        .routes(routes!(remove_maker))
}

/// An event log holds MAC addresses, and boot entries that a tenant can write.
async fn evidence_of(caller: &Caller, node: &str) -> Result<(Arc<Node>, String), Failure> {
    let Caller { site, state, actor, .. } = caller;
    let node = state.nodes.find(node)?;
    if !views::sees_proof(state, actor, &node) {
        let why =
            format!("the evidence of {} is for its holder, and between leases its owner; lease it first", node.name);
        return Err(Refusal::new(Ground::Forbidden, why).into());
    }
    let evidence = review::evidence(&site.store, state, &node).await?;
    Ok((node, evidence))
}

/// What a node proved of its last examined boot, as `rackshare attest check` takes it.
#[utoipa::path(get, path = "/v1/nodes/{node}/evidence", responses((status = OK, body = Object)))]
async fn show_evidence(caller: Caller, Path(node): Path<String>) -> Answer {
    Ok(json_text(StatusCode::OK, evidence_of(&caller, &node).await?.1))
}

/// The measurements of that boot, and how they differ from the nearest that is approved.
#[utoipa::path(get, path = "/v1/nodes/{node}/boot-review", responses((status = OK, body = BootReview)))]
async fn review_boot(caller: Caller, Path(node): Path<String>) -> Answer {
    let (node, evidence) = evidence_of(&caller, &node).await?;
    json(&review::review(&caller.state, &node, &evidence)?.0)
}

/// The approved boots of all hardware models, the oldest first.
#[utoipa::path(get, path = "/v1/attestation/approvals", responses((status = OK, body = Vec<Approval>)))]
async fn list_approvals(Caller { state, actor, .. }: Caller) -> Answer {
    json(&state.approvals.iter().map(|approval| views::approval(&actor, approval)).collect::<Vec<_>>())
}

/// Approves a node's last examined boot for all nodes of its model. For operators.
#[utoipa::path(post, path = "/v1/attestation/approvals", request_body = NewApproval, responses((status = CREATED, body = Approval)))]
async fn approve_boot(call: Call<NewApproval>) -> Answer {
    call.caller.actor.require_operator()?;
    let (node, evidence) = evidence_of(&call.caller, &call.body.node).await?;
    // The writer gives the refusal, so that a retry with an idempotency key gets the first answer.
    let learned = review::learn(&call.caller.state, &node, &evidence, &call.body);
    call.write(StatusCode::CREATED, |txn, actor, _| {
        txn.approve_boot(actor, learned?).map(|approval| views::approval(actor, &approval))
    })
    .await
}

/// A hardware model's policy, as `rackshare attest check` and a tenant's verifier take it.
#[utoipa::path(get, path = "/v1/attestation/policies/{model}", responses((status = OK, body = Object)))]
async fn show_boot_policy(Caller { state, .. }: Caller, Path(model): Path<String>) -> Answer {
    state.require_policy(&model)?;
    json(&review::policy(&state, &model)?)
}

/// Nodes that wait in the stage are examined again. Those that are leased run on. For operators.
#[utoipa::path(delete, path = "/v1/attestation/policies/{model}/{boot}", responses((status = NO_CONTENT)))]
async fn withdraw_boot(Path((model, boot)): Path<(String, String)>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.withdraw_boot(actor, &model, &boot)).await
}

/// The authorities that are trusted to certify TPMs, in order of subject.
#[utoipa::path(get, path = "/v1/attestation/makers", responses((status = OK, body = Vec<Maker>)))]
async fn list_makers(Caller { state, actor, .. }: Caller) -> Answer {
    let mut makers: Vec<_> = state.makers.iter().map(|maker| views::maker(&actor, maker)).collect();
    makers.sort_by(|a, b| a.subject.cmp(&b.subject));
    json(&makers)
}

/// Trusts all of them or none. For operators.
#[utoipa::path(post, path = "/v1/attestation/makers", request_body = NewMakers, responses((status = OK, body = Vec<Maker>)))]
async fn add_makers(call: Call<NewMakers, MAKERS_MIB>) -> Answer {
    call.caller.actor.require_operator()?;
    let certificates = review::certificates(&call.body.pem)?;
    call.write(StatusCode::OK, |txn, actor, _| {
        Ok(txn.add_makers(actor, certificates)?.iter().map(|maker| views::maker(actor, maker)).collect::<Vec<_>>())
    })
    .await
}

/// By its certificate's SHA-256, or at least eight digits of that. For operators.
#[utoipa::path(delete, path = "/v1/attestation/makers/{maker}", responses((status = NO_CONTENT)))]
async fn remove_maker(Path(maker): Path<String>, call: Call) -> Answer {
    call.write(StatusCode::NO_CONTENT, move |txn, actor, ()| txn.remove_maker(actor, &maker)).await
}
