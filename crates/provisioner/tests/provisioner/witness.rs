//! A stand-in agent with a software TPM, whose firmware is a recorded log.

use crate::agent::Agent;
use crate::network::Guest;
use crate::rig::{self, Machine};
use rackshare_api::Secret;
use rackshare_api::provisioning::{Expected, ModelPolicy, Trust};
use rackshare_stage::seal::{Greeter, Seal};
use rackshare_stage::{Answer, Order};

pub(crate) const MODEL: &str = "r1";

/// It approves the boots of these logs.
pub(crate) fn trust(edition: u64, logs: &[&[u8]]) -> Option<Trust> {
    let variants: Vec<_> = logs.iter().map(|log| serde_json::to_value(rig::learn(log)).unwrap().into()).collect();
    let policy = (!variants.is_empty()).then(|| (MODEL.into(), ModelPolicy { uncertified: true, variants }));
    Some(Trust { edition, key: Secret("07".repeat(32)), makers: Vec::new(), policies: policy.into_iter().collect() })
}

pub(crate) fn expected(machine: &mut Machine) -> Expected {
    Expected { tpm: machine.tpm.identity().unwrap().fingerprint().to_string(), model: MODEL.into() }
}

impl Agent {
    pub(crate) async fn identify(&mut self, machine: &mut Machine) -> Greeter {
        let (greeter, greeting) = Greeter::new().unwrap();
        self.obey(Order::Identify, Answer::Identity { identity: machine.tpm.identity().unwrap(), greeting }).await;
        greeter
    }

    pub(crate) async fn prove(&mut self, machine: &mut Machine) -> Seal {
        let greeter = self.identify(machine).await;
        let Order::Prove { reply, challenge } = self.hear().await else { panic!("no challenge") };
        let (seal, _) = greeter.finish(&reply).unwrap();
        let proof = machine.tpm.answer(&challenge, &seal.verifier, &seal.channel, machine.log.clone()).unwrap();
        self.say(&Answer::Proof(proof.into())).await;
        seal
    }

    pub(crate) async fn proven(guest: &Guest, boot_id: &str, machine: &mut Machine) -> (Self, Seal) {
        let mut agent = Self::connect(guest, boot_id).await;
        let seal = agent.prove(machine).await;
        (agent, seal)
    }
}
