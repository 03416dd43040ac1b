//! What a node proved of its boot, in a form that can be kept and checked again.

use crate::log::EventLog;
use crate::quote::{check_attestation_key, check_selection};
use crate::{Algorithm, Authorities, Format, Policy, Reason, Refusal, Variant, verify_quote};
use rackshare_tpm::structures::{Public, Starts, attribute, id};
use rackshare_tpm::{BOOT_PCRS, Blob, Channel, Digest, IMA_PCR, Identity, Quote, STAGE_PCR, Step, VerifierKey};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum Makers<'a> {
    /// One of these must certify the TPM.
    Trusted(&'a Authorities),
    /// Whoever gives the fingerprint is believed that it is a real TPM's.
    Unchecked,
}

/// The TPM that a node should have.
#[derive(Clone, Copy)]
pub struct ExpectedTpm<'a> {
    /// [`Identity::fingerprint`], as it was recorded at enrolment.
    pub fingerprint: Digest,
    pub makers: Makers<'a>,
}

impl ExpectedTpm<'_> {
    /// Gives the endorsement key.
    pub(crate) fn check<'a>(&self, identity: &'a Identity) -> Result<Public<'a>, Refusal> {
        let (found, expected) = (identity.fingerprint(), self.fingerprint);
        if found != expected {
            return Err(Reason::OtherTpm.because(format!("the TPM is {found}, and this node's is {expected}")));
        }
        let needed = attribute::CONFINED | attribute::DECRYPT;
        let fit = |key: &Public| {
            key.attributes & (needed | attribute::SIGN) == needed
                && (key.name_hash, key.cipher) == (id::SHA256, Some([id::AES, 128, id::CFB]))
        };
        let key = Public::parse(&identity.endorsement_key).filter(fit).ok_or_else(unfit_endorsement_key)?;
        if let Makers::Trusted(authorities) = self.makers {
            let absent = || Reason::UnknownMaker.because("the TPM holds no certificate for its endorsement key");
            authorities.certifier(identity.certificate.as_ref().ok_or_else(absent)?, &key)?;
        }
        check_attestation_key(&identity.attestation_key)?;
        Ok(key)
    }
}

pub(crate) fn unfit_endorsement_key() -> Refusal {
    Reason::UnfitKey.because("the endorsement key is not a standard one, of RSA 2048 or P-256")
}

/// It holds no secret. Two things cannot be shown to a third party, and are the word of the verifier that exported it:
/// that the attestation key is in the endorsement key's TPM, and that the nonce was fresh.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Evidence {
    pub(crate) format: Format,
    pub identity: Identity,
    pub verifier: VerifierKey,
    pub(crate) channel: Channel,
    pub(crate) nonce: Digest,
    pub(crate) quote: Quote,
    pub(crate) pcrs: BTreeMap<u8, Digest>,
    pub(crate) steps: Vec<Step>,
    pub(crate) event_log: Blob,
}

impl Evidence {
    /// The approved variant that the node booted. This is for looking back: only a [`crate::Session`] admits a node.
    pub fn check<'a>(&self, tpm: ExpectedTpm, policy: &'a Policy) -> Result<&'a Variant, Refusal> {
        tpm.check(&self.identity)?;
        Ok(self.judge(policy)?.0)
    }

    /// The log, if the quote vouches for it and the stage is this verifier's alone. A [`Variant`] is learned from this.
    pub fn event_log(&self) -> Result<EventLog<'_>, Refusal> {
        Ok(self.vouched_log()?.0)
    }

    pub(crate) fn judge<'a>(&self, policy: &'a Policy) -> Result<(&'a Variant, Starts), Refusal> {
        let (log, starts) = self.vouched_log()?;
        Ok((policy.judge(&log)?, starts))
    }

    fn vouched_log(&self) -> Result<(EventLog<'_>, Starts), Refusal> {
        let statement = verify_quote(&self.identity.attestation_key, &self.quote, &self.channel.bind(self.nonce))?;
        check_selection(&statement, BOOT_PCRS)?;
        let values: Vec<&[u8]> = self.pcrs.values().map(|value| &**value).collect();
        if !self.pcrs.keys().copied().eq(statement.selection.indices()) || *Digest::of(&values) != *statement.pcr_digest
        {
            return Err(Reason::BadQuote.because("the PCR values are not those that were quoted"));
        }
        // First, since a kexec can lose the log.
        self.check_stage()?;
        let log = EventLog::parse(&self.event_log)?;
        let replayed = log.replay_bank(Algorithm::Sha256);
        for (pcr, quoted) in self.pcrs.iter().filter(|(pcr, _)| ![IMA_PCR, STAGE_PCR].contains(pcr)) {
            let value = replayed.get(&u32::from(*pcr)).and_then(|value| value.first_chunk().copied().map(Digest));
            let value = value.unwrap_or_default();
            if value != *quoted && !(*pcr == 5 && after_boot_services(value) == *quoted) {
                // This names the event, where one contradicts itself.
                log.meanings()?;
                return Err(Reason::EditedLog
                    .because(format!("the event log gives {value} for PCR {pcr}, and the TPM holds {quoted}")));
            }
        }
        Ok((log, statement.starts))
    }

    /// The PCR decides. The steps, where they account for it, only make the refusal exact.
    fn check_stage(&self) -> Result<(), Refusal> {
        let (pcr, replay) = (self.pcrs[&STAGE_PCR], |steps| Step::replay(Digest::default(), steps));
        let ours = [Step::claim(&self.verifier)];
        if pcr == replay(&ours) {
            return Ok(());
        }
        let steps = if pcr == replay(&self.steps) { &self.steps[..] } else { &[] };
        let kernel = steps.iter().find_map(|step| if let Step::Kernel(kernel) = step { Some(kernel) } else { None });
        let other = steps.iter().find(|step| **step != ours[0]);
        Err(match (kernel, other) {
            (Some(kernel), _) => {
                Reason::NotTheStage.because(format!("this is not the stage, which has started the kernel {kernel}"))
            }
            (_, Some(Step::Claim(key))) => Reason::AlreadyClaimed
                .because(format!("the verifier with the key {key} has claimed this stage; restart the node")),
            _ => Reason::NotTheStage.because(format!(
                "this is not a waiting stage: PCR {STAGE_PCR} holds something other than this verifier's claim"
            )),
        })
    }
}

/// Some firmware measures these two after the kernel has copied the log.
fn after_boot_services(pcr: Digest) -> Digest {
    let actions = ["Exit Boot Services Invocation", "Exit Boot Services Returned with Success"];
    actions.iter().fold(pcr, |pcr, action| pcr.extended(Digest::of(&[action.as_bytes()])))
}
