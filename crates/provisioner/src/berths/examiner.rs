//! The airlock: a berth's stage proves its boot before its word on anything else is taken.

use super::Wanted;
use super::attendant::discover;
use super::news::News;
use crate::Locked;
use crate::agent::{Agent, AgentError};
use crate::verifier::{Finding, Verifier, json, word};
use rackshare_api::provisioning::{BerthNews, Examination, Expected, Verdict};
use rackshare_attest::{Reason, Refusal};
use rackshare_stage::seal::Purpose;
use std::sync::Mutex;
use tokio::sync::watch;

pub(super) struct Examiner<'a> {
    verifier: &'a Verifier,
    orders: watch::Receiver<Wanted>,
    news: &'a News,
    /// What the last verdict rests on.
    basis: Mutex<Option<(u64, Expected)>>,
}

fn expected_of(wanted: &Wanted) -> Option<&Expected> {
    if let Wanted::Served(berth) = wanted { berth.expected.as_ref() } else { None }
}

impl<'a> Examiner<'a> {
    pub(super) fn new(verifier: &'a Verifier, orders: watch::Receiver<Wanted>, news: &'a News) -> Self {
        Self { verifier, orders, news, basis: Mutex::default() }
    }

    /// Returns when another examination could end otherwise than the last.
    pub(super) async fn outdated(&self) {
        let (edition, expected) = self.basis.locked().clone().unzip();
        let mut orders = self.orders.clone();
        let is_other = |wanted: &Wanted| expected_of(wanted).is_some_and(|now| Some(now) != expected.as_ref());
        tokio::select! {
            true = async { orders.wait_for(is_other).await.is_ok() } => {}
            _ = self.verifier.standards_after(edition), if edition.is_some() => {}
            else => std::future::pending().await,
        }
    }

    /// The site ends the stay of one that is refused, unless the policy has changed meanwhile.
    pub(super) async fn examine_until_believed(&self, agent: &mut Agent) -> Result<(), AgentError> {
        while !self.examine(agent).await? {
            self.outdated().await;
        }
        Ok(())
    }

    /// Reports its verdict, and says whether the stage is to be believed.
    pub(super) async fn examine(&self, agent: &mut Agent) -> Result<bool, AgentError> {
        *self.basis.locked() = None;
        let Some(expected) = expected_of(&self.orders.borrow()).cloned() else { return Ok(true) };
        let standards = self.verifier.standards_after(None).await;
        let Finding { verdict, evidence } = match standards.examine(agent, &expected, Purpose::Examine).await {
            // Nobody depends on this node's TPM yet.
            Err(AgentError::Failed(message)) if !standards.has_policy(&expected.model) => {
                Refusal { reason: Reason::Malformed, message }.into()
            }
            finding => finding?,
        };
        let verdict = match verdict {
            Ok((attested, _)) => Verdict::Passed { variant: attested.variant },
            Err(refusal) if standards.has_policy(&expected.model) => Verdict::Refused {
                reason: word(refusal.reason),
                message: refusal.message,
                hardware: discover(agent, 0, Vec::new()).await.ok(),
            },
            Err(refusal) => Verdict::Unjudged { flaw: (refusal.reason != Reason::NoPolicy).then_some(refusal.message) },
        };
        let (is_believed, edition) = (!matches!(verdict, Verdict::Refused { .. }), standards.edition);
        *self.basis.locked() = Some((edition, expected.clone()));
        let evidence = evidence.as_ref().map(json);
        self.news.tell(BerthNews::Examined(Examination { edition, expected, verdict, evidence }.into()));
        Ok(is_believed)
    }
}
