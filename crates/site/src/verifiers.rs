//! What the site and a provisioner say of attestation.

use crate::Keys;
use crate::engine::to_json;
use rackshare_api::provisioning as wire;
use rackshare_core::model::{Guard, Standing, Verdict};
use rackshare_core::{Admission, Examination, ProjectId, Sealed, Secret, State};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

const EVIDENCE_BYTES: usize = 1 << 20;
/// Room for two descriptions of an event, and for what differs between them.
const MESSAGE_CHARS: usize = 1500;

pub(crate) fn cut(text: &str) -> String {
    text.chars().take(MESSAGE_CHARS).collect()
}

pub(crate) fn evidence(json: &Arc<Value>) -> Option<String> {
    Some(to_json(json)).filter(|text| text.len() <= EVIDENCE_BYTES)
}

pub(crate) fn trust(state: &State, keys: &Keys) -> wire::Trust {
    let mut policies = BTreeMap::<_, wire::ModelPolicy>::new();
    for approval in state.approvals.iter() {
        let policy = policies.entry(approval.model.clone()).or_default();
        policy.uncertified |= approval.uncertified;
        policy.variants.push(approval.variant.clone());
    }
    let makers = state.makers.iter().map(|maker| maker.pem.clone()).collect();
    wire::Trust { edition: state.trust_edition(), key: keys.verifier_key(), makers, policies }
}

pub(crate) fn guard(guard: &Guard, project: ProjectId, state: &State, keys: &Keys) -> wire::Guard {
    let open = |sealed: &Option<Sealed>| -> Option<Secret> { keys.open(project.0, sealed.as_ref()?) };
    let allowed = || state.allow_lists.get(guard.lease).map(|list| list.text.clone()).unwrap_or_default();
    wire::Guard {
        expected: guard.expected.clone(),
        passphrase: open(&guard.safeguards.disk_key),
        payload: open(&guard.safeguards.payload),
        mesh: guard.safeguards.wireguard.then_some(guard.lease.0),
        watch: guard.image.map(|image| wire::Watch { image: image.0, allowed: allowed() }),
        record: guard.run.record.clone(),
        failure: guard.run.has_failed().then(|| guard.run.standing.clone()),
    }
}

pub(crate) fn examination(told: wire::Examination) -> Examination {
    let (verdict, hardware) = match told.verdict {
        wire::Verdict::Passed { variant } => (Verdict::Passed { variant: cut(&variant) }, None),
        wire::Verdict::Unjudged { flaw } => (Verdict::Unjudged { flaw: flaw.as_deref().map(cut) }, None),
        wire::Verdict::Refused { reason, message, hardware } => {
            (Verdict::Refused { reason: cut(&reason), message: cut(&message) }, hardware.map(Arc::from))
        }
    };
    Examination {
        edition: told.edition,
        expected: told.expected,
        verdict,
        hardware,
        evidence: told.evidence.as_ref().and_then(evidence),
    }
}

pub(crate) fn admission(told: wire::Admission) -> Admission {
    let wire::Admission { variant, unexpected, record, .. } = told;
    Admission { variant: cut(&variant), unexpected, record, evidence: evidence(&told.evidence) }
}

pub(crate) fn standing(told: Standing) -> Standing {
    match told {
        Standing::Failed { reason, message } => Standing::Failed { reason: cut(&reason), message: cut(&message) },
        wordless => wordless,
    }
}
