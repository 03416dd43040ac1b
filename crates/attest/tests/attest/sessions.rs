//! Keys, quotes and the stage's own PCR.

use crate::rig::{Machine, UNIFIED, channel, its_own, policy, verifier};
use crate::{assert_refused, through_json};
use rackshare_attest::{Authorities, Evidence, ExpectedTpm, Makers, Reason, Session};
use rackshare_tpm::structures::{Public, attribute, id};
use rackshare_tpm::{Blob, Channel, Digest, Endorsement, Handover, Signing, Step, Tpm, VerifierKey};
use std::path::Path;
use std::process::Command;

/// Under a maker of its own, in `folder`.
fn manufacture(folder: &Path) -> Authorities {
    let at = folder.display();
    let maker = format!("statedir = {at}\nsigningkey = {at}/key\nissuercert = {at}/issuer\ncertserial = {at}/serial\n");
    let setup = format!(
        "create_certs_tool = /usr/bin/swtpm_localca\ncreate_certs_tool_config = {at}/maker\n\
         create_certs_tool_options = /etc/swtpm-localca.options\n"
    );
    std::fs::write(folder.join("maker"), maker).unwrap();
    std::fs::write(folder.join("setup"), setup).unwrap();
    let mut command = Command::new("swtpm_setup");
    command.args(["--tpm2", "--create-ek-cert", "--tpmstate"]).arg(folder).arg("--config").arg(folder.join("setup"));
    let output = command.output().expect("swtpm-tools is installed");
    assert!(output.status.success(), "{output:?}");
    let mut authorities = Authorities::default();
    authorities.add(&std::fs::read(folder.join("issuer")).unwrap()).unwrap();
    authorities
}

#[test]
fn a_clean_node_passes_and_its_evidence_does_offline() {
    let state = tempfile::tempdir().unwrap();
    let (authorities, policy) = (manufacture(state.path()), policy(UNIFIED));
    let mut machine = Machine::boot_with(state, UNIFIED, Endorsement::default(), Signing::default());
    let identity = through_json(&machine.tpm.identity().unwrap());
    let expected = ExpectedTpm { makers: Makers::Trusted(&authorities), ..its_own(&identity) };
    let (session, challenge) = Session::begin(identity, expected, verifier(), channel()).unwrap();
    let answer = machine.tpm.answer(&through_json(&challenge), &verifier(), &channel(), UNIFIED.into()).unwrap();
    let outcome = session.finish(through_json(&answer), &policy);
    assert_eq!(outcome.verdict.unwrap().variant, "good");

    let evidence = through_json(&outcome.evidence.unwrap());
    assert_eq!(evidence.check(expected, &policy).unwrap().name, "good");
    let strangers = ExpectedTpm { makers: Makers::Trusted(&Authorities::default()), ..expected };
    assert_refused(evidence.check(strangers, &policy), Reason::UnknownMaker, "swtpm-localca");
}

#[test]
fn exported_evidence_keeps_opening() {
    let evidence: Evidence = serde_json::from_str(include_str!("../boots/evidence.json")).unwrap();
    let stored = serde_json::from_str(include_str!("../boots/policy.json")).unwrap();
    evidence.check(its_own(&evidence.identity), &stored).unwrap();
}

#[test]
fn each_signature_scheme_is_checked() {
    for signing in [Signing::Ecdsa, Signing::RsaSsa, Signing::RsaPss] {
        let mut machine = Machine::boot_with(tempfile::tempdir().unwrap(), UNIFIED, Endorsement::P256, signing);
        machine.attest(&policy(UNIFIED)).verdict.unwrap();
        let (session, mut answer) = machine.challenge(&verifier());
        *answer.quote.statement.0.last_mut().unwrap() ^= 1;
        assert_refused(session.finish(answer, &policy(UNIFIED)).verdict, Reason::BadQuote, "not signed");
    }
}

#[test]
fn another_machines_tpm_is_refused() {
    let (mut ours, mut other) = (Machine::boot(UNIFIED), Machine::boot(UNIFIED));
    let (published, mut identity) = (ours.tpm.identity().unwrap(), other.tpm.identity().unwrap());
    let begin = |identity| Session::begin(identity, its_own(&published), verifier(), channel());
    assert_refused(begin(identity.clone()).map(drop), Reason::OtherTpm, &published.fingerprint().to_string());

    // It borrows the published key, and neither TPM can open what is made for the pair.
    identity.endorsement_key = published.endorsement_key.clone();
    let (session, challenge) = begin(identity).unwrap();
    let error = ours.tpm.answer(&challenge, &verifier(), &channel(), Vec::new()).unwrap_err();
    assert!(error.to_string().contains("made for another TPM"), "{error}");
    other.tpm.answer(&challenge, &verifier(), &channel(), Vec::new()).unwrap_err();
    let (_, mut answer) = other.challenge(&verifier());
    answer.quote = other.tpm.quote(0xffff, channel().bind(challenge.nonce)).unwrap();
    let outcome = session.finish(answer, &policy(UNIFIED));
    assert!(outcome.evidence.is_none());
    assert_refused(outcome.verdict, Reason::OtherTpm, "credential was not opened");
}

#[test]
fn an_attestation_key_must_be_confined_to_its_tpm() {
    let identity = Machine::boot(UNIFIED).tpm.identity().unwrap();
    let key = Public::parse(&identity.attestation_key).unwrap();
    let flips = [attribute::RESTRICTED, attribute::FIXED_TPM, attribute::SENSITIVE_DATA_ORIGIN, attribute::DECRYPT];
    let weak = Public { scheme: Some([id::ECDSA, id::SHA1]), ..key };
    for unfit in flips.map(|flip| Public { attributes: key.attributes ^ flip, ..key }).into_iter().chain([weak]) {
        let mut offered = identity.clone();
        offered.attestation_key = Blob(unfit.to_bytes());
        let begun = Session::begin(offered, its_own(&identity), verifier(), channel());
        assert_refused(begun.map(drop), Reason::UnfitKey, "attestation key");
    }
}

#[test]
fn a_replayed_or_relayed_quote_is_refused() {
    let (mut machine, policy) = (Machine::boot(UNIFIED), policy(UNIFIED));
    let (_, old) = machine.challenge(&verifier());
    let (session, _) = machine.challenge(&verifier());
    assert_refused(session.finish(old.clone(), &policy).verdict, Reason::ReplayedQuote, "another challenge");
    let (session, mut answer) = machine.challenge(&verifier());
    answer.quote = old.quote;
    assert_refused(session.finish(answer, &policy).verdict, Reason::ReplayedQuote, "another challenge");

    let identity = machine.tpm.identity().unwrap();
    let (session, challenge) = Session::begin(identity.clone(), its_own(&identity), verifier(), channel()).unwrap();
    let relayed = machine.tpm.answer(&challenge, &verifier(), &Channel(Blob(vec![1])), UNIFIED.into()).unwrap();
    assert_refused(session.finish(relayed, &policy).verdict, Reason::ReplayedQuote, "another connection");
}

#[test]
fn the_quote_must_be_of_the_pcrs_asked_for_and_given() {
    let (mut machine, policy) = (Machine::boot(UNIFIED), policy(UNIFIED));
    let (session, mut answer) = machine.challenge(&verifier());
    answer.pcrs[4].1 = Digest::default();
    assert_refused(session.finish(answer, &policy).verdict, Reason::BadQuote, "PCR values");

    // PCR 16, which software can reset, has the same value as 15 and so gives the same digest.
    let identity = machine.tpm.identity().unwrap();
    let (session, challenge) = Session::begin(identity.clone(), its_own(&identity), verifier(), channel()).unwrap();
    let mut answer = machine.tpm.answer(&challenge, &verifier(), &channel(), UNIFIED.into()).unwrap();
    answer.quote = machine.tpm.quote(0x1_7fff, channel().bind(challenge.nonce)).unwrap();
    assert_refused(session.finish(answer, &policy).verdict, Reason::BadQuote, "other PCRs");
}

#[test]
fn a_stage_is_claimed_once_in_each_boot() {
    let (mut machine, policy) = (Machine::boot(UNIFIED), policy(UNIFIED));
    let rival = VerifierKey(Blob(b"a rival".into()));
    let _ = machine.challenge(&rival);
    assert_refused(machine.attest(&policy).verdict, Reason::AlreadyClaimed, &Digest::of(&[&rival.0]).to_string());
    machine.reboot().attest(&policy).verdict.unwrap();
}

#[test]
fn a_tenants_kernel_cannot_pose_as_the_stage() {
    let policy = policy(UNIFIED);
    for attested_before in [true, false] {
        let mut machine = Machine::boot(UNIFIED);
        if attested_before {
            machine.attest(&policy).verdict.unwrap();
        }
        machine.tpm.leave(&Handover::new(&verifier().0, b"initramfs", "quiet")).unwrap();
        assert_refused(machine.attest(&policy).verdict, Reason::NotTheStage, "has started the kernel");
        machine.forget();
        let (session, answer) = machine.challenge(&verifier());
        assert_eq!(answer.steps, [Step::claim(&verifier())]);
        let outcome = session.finish(answer, &policy);
        assert_refused(outcome.verdict, Reason::NotTheStage, "PCR 13");
        assert_refused(outcome.evidence.unwrap().event_log(), Reason::NotTheStage, "PCR 13");
    }
}

#[test]
fn a_device_that_hangs_up_is_an_error() {
    let error = Tpm::new(std::io::empty()).identity().unwrap_err();
    assert!(error.to_string().contains("answer to CreatePrimary is malformed"), "{error}");
}
