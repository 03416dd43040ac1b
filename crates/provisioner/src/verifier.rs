//! Asks a stage for proof of its boot, and judges that by the trust that was last ordered.

use crate::agent::{Agent, AgentError};
use rackshare_api::provisioning::{Expected, ModelPolicy, Trust};
use rackshare_attest::{Attested, Authorities, Evidence, ExpectedTpm, Makers, Policy, Reason, Refusal, Session};
use rackshare_stage::seal::{Purpose, Seal};
use rackshare_stage::{Answer, Order};
use rackshare_tpm::Digest;
use ring::hmac;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// A TPM can take a minute to make its RSA key.
const PATIENCE: Duration = Duration::from_mins(5);

#[derive(Clone, Default)]
pub(crate) struct Verifier(watch::Sender<Option<Arc<Standards>>>);

impl Verifier {
    pub(crate) fn take(&self, trust: &Trust) {
        self.0.send_replace(Some(Arc::new(Standards::new(trust))));
    }

    pub(crate) fn standards(&self) -> Option<Arc<Standards>> {
        self.0.borrow().clone()
    }

    /// The first that are not of `edition`.
    pub(crate) async fn standards_after(&self, edition: Option<u64>) -> Arc<Standards> {
        let mut latest = self.0.subscribe();
        let found = latest.wait_for(|it| it.as_ref().is_some_and(|it| Some(it.edition) != edition)).await;
        found.ok().and_then(|it| it.clone()).expect("this is a sender, and there are some")
    }
}

pub(crate) struct Standards {
    pub(crate) edition: u64,
    key: hmac::Key,
    makers: Authorities,
    models: HashMap<String, Model>,
}

struct Model {
    policy: Policy,
    uncertified: bool,
}

pub(crate) struct Finding {
    pub(crate) verdict: Result<(Attested, Seal), Refusal>,
    /// There is some if the expected TPM has answered.
    pub(crate) evidence: Option<Evidence>,
}

impl From<Refusal> for Finding {
    fn from(refusal: Refusal) -> Self {
        Self { verdict: Err(refusal), evidence: None }
    }
}

pub(crate) fn json(value: &impl serde::Serialize) -> Arc<Value> {
    serde_json::to_value(value).expect("it is plain data").into()
}

pub(crate) fn word(reason: Reason) -> String {
    json(&reason).as_str().unwrap_or_default().into()
}

impl Standards {
    /// What cannot be read is left out, and so approves nothing.
    fn new(trust: &Trust) -> Self {
        let mut makers = Authorities::default();
        for error in trust.makers.iter().filter_map(|maker| makers.add(maker.as_bytes()).err()) {
            tracing::warn!("cannot read a TPM maker's certificate: {error}");
        }
        let model = |(name, ModelPolicy { uncertified, variants }): (&String, &ModelPolicy)| {
            let warn = |error: &_| tracing::warn!(model = name, "cannot read an approved boot: {error}");
            let variants = variants.iter().filter_map(|it| Deserialize::deserialize(&**it).inspect_err(warn).ok());
            (name.clone(), Model { policy: Policy::new(name, variants.collect()), uncertified: *uncertified })
        };
        let (key, models) =
            (hmac::Key::new(hmac::HMAC_SHA256, trust.key.0.as_bytes()), trust.policies.iter().map(model));
        Self { edition: trust.edition, key, makers, models: models.collect() }
    }

    pub(crate) fn derive(&self, purpose: &str, of: &[u8]) -> Digest {
        let tag = hmac::sign(&self.key, &[purpose.as_bytes(), b"\0", of].concat());
        Digest(tag.as_ref().try_into().expect("it is SHA-256"))
    }

    pub(crate) fn has_policy(&self, model: &str) -> bool {
        self.models.contains_key(model)
    }

    /// An error is a fault that another try may not meet, such as a lost connection or a TPM's failure.
    pub(crate) async fn examine(
        &self,
        agent: &mut Agent,
        expected: &Expected,
        purpose: Purpose,
    ) -> Result<Finding, AgentError> {
        self.question(agent, expected, purpose).await.or_else(|error| match error {
            AgentError::Breach(_) => Ok(Refusal { reason: Reason::Malformed, message: error.to_string() }.into()),
            AgentError::Lost => Err(error),
            _ => Err(AgentError::Failed(format!("it gave no proof of its boot: {error}"))),
        })
    }

    async fn question(&self, agent: &mut Agent, expected: &Expected, purpose: Purpose) -> Result<Finding, AgentError> {
        let Answer::Identity { identity, greeting } = agent.ask(&Order::Identify, PATIENCE).await? else {
            return Err(AgentError::UNASKED);
        };
        let (seal, reply) = Seal::accept(&self.derive("verifier", &[]), &greeting, purpose)
            .map_err(|_| AgentError::Breach("a greeting that opens no channel"))?;
        let model = self.models.get(&expected.model);
        let is_certified = model.is_some_and(|model| !model.uncertified);
        let tpm = ExpectedTpm {
            // No key has the default.
            fingerprint: expected.tpm.parse().unwrap_or_default(),
            makers: if is_certified { Makers::Trusted(&self.makers) } else { Makers::Unchecked },
        };
        let (session, challenge) = match Session::begin(identity, tpm, seal.verifier.clone(), seal.channel.clone()) {
            Ok(begun) => begun,
            Err(refusal) => return Ok(refusal.into()),
        };
        let Answer::Proof(proof) = agent.ask(&Order::Prove { reply, challenge }, PATIENCE).await? else {
            return Err(AgentError::UNASKED);
        };
        let outcome = session.finish(*proof, model.map_or(&Policy::default(), |model| &model.policy));
        Ok(Finding { verdict: outcome.verdict.map(|attested| (attested, seal)), evidence: outcome.evidence })
    }
}
