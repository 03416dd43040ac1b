use crate::link::Link;
use rackshare_api::view::{self, Verdict as Shown};
use rackshare_core::model::{Approval, Export, Lease, Maker, Node, Role, Run, Standing, Verdict};
use rackshare_core::{Actor, State};
use rackshare_tpm::Digest;

/// Operators, its holder, and while nobody holds it its owner.
pub(crate) fn sees_proof(state: &State, actor: &Actor, node: &Node) -> bool {
    let owns = node.owner.is_some_and(|owner| actor.role_in(owner).is_some());
    actor.is_operator()
        || state.may_control(actor, node, Role::Viewer)
        || (owns && state.machines[node.id].lease.is_none())
}

/// The verdict on what a watched node runs, with its reason and message.
fn standing(run: &Run, export: &Export, link: &Link) -> (Shown, Option<String>, Option<String>) {
    let stale = |why: &str| (Shown::Stale, None, Some(why.into()));
    match &run.standing {
        Standing::Failed { reason, message } => (Shown::Failed, Some(reason.clone()), Some(message.clone())),
        _ if run.stopping => stale("it was ordered to stop"),
        Standing::Silent => stale("it has stopped answering its verifier"),
        Standing::Unproven => stale("it has not proved yet what it runs"),
        Standing::Passed if run.epoch == export.epoch && export.provisioner.is_some_and(|it| link.is_heard(it)) => {
            (Shown::Passed, None, None)
        }
        Standing::Passed => stale("its verifier is not heard"),
    }
}

pub(super) fn of_node(state: &State, link: &Link, actor: &Actor, node: &Node) -> Option<view::NodeAttestation> {
    let (expected, machine, inside) = (node.expected()?, &state.machines[node.id], sees_proof(state, actor, node));
    let judgement = machine.upkeep.judgement.as_deref();
    let is_approved = judgement.and_then(|it| state.approvals.get(it.approval?)).is_some();
    let (mut at, mut variant) = (judgement.map(|it| it.at), None);
    let (mut verdict, mut reason, mut message) = match judgement.map(|it| it.verdict.clone()) {
        None => (Shown::Unexamined, None, None),
        Some(Verdict::Unjudged { flaw }) => (Shown::Unjudged, None, flaw),
        Some(Verdict::Refused { reason, message }) => (Shown::Refused, Some(reason), Some(message)),
        Some(Verdict::Passed { variant: name }) => {
            variant = Some(name);
            let withdrawn = (!is_approved).then(|| "the boot that it passed as was withdrawn".into());
            (if is_approved { Shown::Passed } else { Shown::Stale }, None, withdrawn)
        }
    };
    let guard = state.guard_of(node.id).filter(|_| inside);
    let watch = guard.filter(|guard| guard.safeguards.watch).zip(machine.boot);
    if let Some((guard, boot)) = watch.filter(|_| verdict != Shown::Refused) {
        (verdict, reason, message) = standing(&guard.run, &state.exports[boot.export], link);
        at = guard.run.since;
    }
    Some(view::NodeAttestation {
        tpm: expected.tpm,
        model: expected.model,
        attestable: state.is_attestable(node),
        verdict,
        variant,
        // It would tell when the holder restarts the node.
        at: at.filter(|_| inside || machine.lease.is_none()),
        reason: reason.filter(|_| inside),
        message: message.filter(|_| inside),
        guarded: guard.is_some(),
        watched: watch.is_some(),
        cut_off: inside && machine.cut_off.is_some(),
    })
}

/// For a held node's line in its lease.
pub(super) fn alarm(state: &State, node: &Node) -> Option<String> {
    if state.machines[node.id].cut_off == Some(rackshare_core::model::CutOff::Holds) {
        return Some(format!("its ports are shut after an alarm; `rackshare attest status {}` says why", node.name));
    }
    match &state.guard_of(node.id).filter(|guard| guard.run.alarmed && !guard.run.stopping)?.run.standing {
        Standing::Failed { message, .. } => Some(format!("it has failed its attestation: {message}")),
        _ => Some("it has not passed its attestation since an alarm".into()),
    }
}

pub(super) fn safeguards(state: &State, lease: &Lease) -> Option<view::Safeguards> {
    let list = state.allow_lists.get(lease.id).filter(|list| !list.text.is_empty());
    lease.safeguards.as_ref().map(|it| view::Safeguards {
        payload: it.payload.is_some(),
        disk_key: it.disk_key.is_some(),
        wireguard: it.wireguard,
        watch: it.watch,
        cut_off: it.cut_off,
        allow_sha256: list.map(|list| Digest::of(&[list.text.as_bytes()]).to_string()),
    })
}

pub(crate) fn approval(actor: &Actor, Approval { model, name, uncertified, by, at, .. }: &Approval) -> view::Approval {
    let by = actor.is_operator().then(|| by.clone());
    view::Approval { model: model.clone(), name: name.to_string(), uncertified: *uncertified, by, at: *at }
}

pub(crate) fn maker(actor: &Actor, maker: &Maker) -> view::Maker {
    let Maker { subject, sha256, pem, by, at, .. } = maker.clone();
    view::Maker { subject, sha256, pem, by: actor.is_operator().then_some(by), at }
}
