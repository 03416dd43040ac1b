//! One challenge to one node.

use crate::evidence::unfit_endorsement_key;
use crate::{Evidence, ExpectedTpm, Format, Policy, Reason, Refusal, credential, random};
use rackshare_tpm::structures::Starts;
use rackshare_tpm::{Answer, Blob, Challenge, Channel, Digest, Identity, STAGE_PCR, VerifierKey};

/// It makes its own nonce and takes one answer, so no challenge is used twice.
pub struct Session {
    identity: Identity,
    verifier: VerifierKey,
    channel: Channel,
    nonce: Digest,
    secret: Digest,
}

/// Only a [`Session`] makes one: the far end of its channel is an approved stage, on the expected machine, claimed by
/// this verifier alone.
#[derive(Clone, Debug)]
pub struct Attested {
    /// The name of the variant that it booted.
    pub variant: String,
    pub(crate) attestation_key: Blob,
    pub(crate) starts: Starts,
    pub(crate) stage_pcr: Digest,
}

#[must_use]
pub struct Outcome {
    pub verdict: Result<Attested, Refusal>,
    /// Also after a refusal, for a person to review or learn from. None if the node could not open the credential.
    pub evidence: Option<Evidence>,
}

impl Session {
    pub fn begin(
        identity: Identity,
        tpm: ExpectedTpm,
        verifier: VerifierKey,
        channel: Channel,
    ) -> Result<(Self, Challenge), Refusal> {
        let (key, secret) = (tpm.check(&identity)?, random());
        let challenge =
            credential::challenge(&key, &identity.attestation_key, secret).ok_or_else(unfit_endorsement_key)?;
        Ok((Self { identity, verifier, channel, nonce: challenge.nonce, secret }, challenge))
    }

    pub fn finish(self, answer: Answer, policy: &Policy) -> Outcome {
        let Self { identity, verifier, channel, nonce, secret: expected } = self;
        let Answer { secret, quote, pcrs, event_log, steps } = answer;
        let pcrs = pcrs.into_iter().collect();
        let evidence = Evidence { format: Format, identity, verifier, channel, nonce, quote, pcrs, steps, event_log };
        // There is one guess, so the time that this takes tells nothing of use.
        if *secret != *expected {
            let quoted = crate::verify_quote(
                &evidence.identity.attestation_key,
                &evidence.quote,
                &evidence.channel.bind(evidence.nonce),
            );
            let refusal = quoted.err().filter(|refusal| refusal.reason == Reason::ReplayedQuote).unwrap_or_else(|| {
                Reason::OtherTpm.because("the attestation key is not in this node's TPM: the credential was not opened")
            });
            return Outcome { verdict: Err(refusal), evidence: None };
        }
        let verdict = evidence.judge(policy).map(|(variant, starts)| Attested {
            variant: variant.name.clone(),
            attestation_key: evidence.identity.attestation_key.clone(),
            starts,
            stage_pcr: evidence.pcrs[&STAGE_PCR],
        });
        Outcome { verdict, evidence: Some(evidence) }
    }
}
