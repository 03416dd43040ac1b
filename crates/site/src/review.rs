//! Reading what an operator is to approve: a node's boot, from its evidence, and makers' certificates.

use crate::Failure;
use crate::engine::to_json;
use rackshare_api::request::NewApproval;
use rackshare_api::view::{BootMeasurement, BootReview};
use rackshare_attest::{Authorities, Evidence, ExpectedTpm, Makers, Policy, Reason, Variant, certificate_pem};
use rackshare_core::model::{Node, Verdict};
use rackshare_core::{Certificate, Ground, Learned, Refusal, State};
use rackshare_store::Store;
use rackshare_tpm::Digest;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;

fn conflict(message: String) -> Refusal {
    Refusal::new(Ground::Conflict, message)
}

pub(crate) fn policy(state: &State, model: &str) -> Result<Policy, Refusal> {
    let variants = state.approvals_of(model).map(|approval| {
        let unreadable = |error| conflict(format!("the approved boot {} cannot be read: {error}", approval.name));
        Variant::deserialize(&*approval.variant).map_err(unreadable)
    });
    Ok(Policy::new(model, variants.collect::<Result<_, _>>()?))
}

/// In JSON.
pub(crate) async fn evidence(store: &Store, state: &State, node: &Node) -> Result<String, Failure> {
    let name = &node.name;
    let why = match state.machines[node.id].upkeep.judgement.as_ref().map(|judgement| &judgement.verdict) {
        _ if node.examinable_model().is_none() => "the boot stage has not found a TPM and UEFI in it".into(),
        Some(Verdict::Refused { message: why, .. } | Verdict::Unjudged { flaw: Some(why) }) => why.clone(),
        _ => format!("`rackshare node clean {name}` has it examined"),
    };
    let found = store.evidence(node.id).await?;
    Ok(found.ok_or_else(|| Refusal::new(Ground::NotFound, format!("{name} has no evidence: {why}")))?)
}

/// A node's last boot, and the variant that would approve it.
pub(crate) fn review(state: &State, node: &Node, evidence: &str) -> Result<(BootReview, Variant), Refusal> {
    let name = &node.name;
    let unfit = |why: &dyn std::fmt::Display| conflict(format!("the last boot of {name} cannot be approved: {why}"));
    let evidence: Evidence = serde_json::from_str(evidence).map_err(|error| unfit(&error))?;
    let fingerprint = evidence.identity.fingerprint();
    let Some(expected) = node.expected().filter(|expected| expected.tpm == fingerprint.to_string()) else {
        return Err(unfit(&format_args!("it had another TPM then; `rackshare node clean {name}` examines it again")));
    };
    let boot = evidence.event_log().and_then(|log| Variant::learn("", &log)).map_err(|refusal| unfit(&refusal))?;
    let mut authorities = Authorities::default();
    state.makers.iter().try_for_each(|maker| authorities.add(maker.pem.as_bytes())).map_err(|why| unfit(&why))?;
    let tpm = ExpectedTpm { fingerprint, makers: Makers::Trusted(&authorities) };
    let uncertified = match evidence.check(tpm, &Policy::new(&expected.model, vec![boot.clone()])) {
        Ok(_) => None,
        Err(refusal) if matches!(refusal.reason, Reason::UnknownMaker | Reason::Malformed) => Some(refusal.message),
        Err(refusal) => return Err(unfit(&refusal)),
    };
    let measurements = boot.measurements().iter().map(|one| BootMeasurement {
        pcr: one.pcr,
        part: one.part.to_string(),
        description: one.to_string(),
        sha256: one.sha256.map(|digest| digest.to_string()),
    });
    let (measurements, policy) = (measurements.collect::<Vec<_>>(), policy(state, &expected.model)?);
    let (nearest, differences) = policy.nearest(&boot).unzip();
    let review = BootReview {
        node: name.to_string(),
        digest: Digest::of(&[to_json(&(&expected.model, &measurements)).as_bytes()]).to_string(),
        model: expected.model,
        tpm: expected.tpm,
        uncertified,
        nearest: nearest.map(|nearest| nearest.name.clone()),
        differences: differences.iter().flatten().map(ToString::to_string).collect(),
        measurements,
        left_out: boot.left_out().clone(),
    };
    Ok((review, boot))
}

pub(crate) fn learn(state: &State, node: &Node, evidence: &str, asked: &NewApproval) -> Result<Learned, Refusal> {
    let (review, mut variant) = review(state, node, evidence)?;
    let name = &node.name;
    if asked.reviewed.as_ref().is_some_and(|reviewed| *reviewed != review.digest) {
        return Err(conflict(format!(
            "the last boot of {name} is not the one that was reviewed; `rackshare attest review {name}` shows it"
        )));
    }
    if let Some(why) = review.uncertified.filter(|_| !asked.uncertified) {
        return Err(conflict(format!(
            "no trusted maker certifies the TPM of {name}: {why}. `rackshare attest maker add` trusts a maker, and \
             --uncertified takes this model's TPMs for real ones without"
        )));
    }
    let is_wider = asked.uncertified && state.approvals_of(&review.model).all(|approval| !approval.uncertified);
    if let Some(known) = review.nearest.filter(|_| review.differences.is_empty() && !is_wider) {
        return Err(conflict(format!("that boot is approved already, as {known}")));
    }
    variant.name.clone_from(&asked.name);
    Ok(Learned {
        node: node.id,
        model: review.model,
        name: asked.name.clone(),
        variant: serde_json::to_value(variant).expect("it is plain data"),
        uncertified: asked.uncertified,
    })
}

/// Each is written afresh, so nothing else that the text holds is kept or published.
pub(crate) fn certificates(text: &str) -> Result<Vec<Certificate>, Refusal> {
    let read = |der: CertificateDer| {
        let mut authorities = Authorities::default();
        authorities.add(&der).ok()?;
        let subject = authorities.names().next()?.trim_matches('"').into();
        Some(Certificate { subject, sha256: Digest::of(&[&der]).to_string(), pem: certificate_pem(&der) })
    };
    let all: Option<Vec<_>> = CertificateDer::pem_slice_iter(text.as_bytes()).map(|der| read(der.ok()?)).collect();
    let invalid = || Refusal::new(Ground::Invalid, "that is not one or more X.509 certificates in PEM");
    all.filter(|all| !all.is_empty()).ok_or_else(invalid)
}
