//! Starts a volume's own kernel through the stage, once that has proved itself, and with the node's keys.

use super::kernel::{KEXEC_PATIENCE, Kernel, boot_order};
use crate::agent::{Agent, AgentError, Callers, Job};
use crate::inspections::BootFiles;
use crate::verifier::Finding;
use crate::warden::{Start, Warden};
use crate::{Locked, blocking};
use rackshare_api::provisioning::Milestone;
use rackshare_netboot::Linux;
use rackshare_stage::seal::{MAX_PIECE_BYTES, Purpose, Seal};
use rackshare_stage::{Answer, Order, line};
use rackshare_tpm::{Digest, Handover};
use std::convert::Infallible;
use std::fmt::Display;
use std::io::Read;
use std::sync::{Arc, Mutex};

pub(super) struct Guarded {
    kernel: Arc<Kernel>,
    warden: Arc<Warden>,
    /// The boot id of the stage that was last sent a kernel.
    left: Mutex<Option<String>>,
}

impl Guarded {
    pub(super) fn new(kernel: Arc<Kernel>, warden: Arc<Warden>) -> Self {
        Self { kernel, warden, left: Mutex::default() }
    }

    /// For every start in this attempt.
    pub(super) async fn attend(self, mut callers: Callers) -> Infallible {
        let serve = async {
            loop {
                match callers.see_through(&self).await {
                    Ok(Some(failure)) => self.fail(&failure),
                    // Any node of the boot network can pose as one that runs, and must not get it reported as failed.
                    Err(error) if !self.warden.is_admitted() => self.fail(&error),
                    _ => {}
                }
            }
        };
        tokio::join!(self.kernel.forget_read_ahead(), serve).1
    }

    /// A stage that had waited warm gets a second chance from a power cycle.
    fn fail(&self, reason: &dyn Display) {
        let attempt = &self.kernel.attempt;
        if attempt.has_reached(Milestone::Script) {
            attempt.launch_failed(reason)
        } else {
            attempt.kexec_failed(reason)
        }
    }
}

impl Job for Guarded {
    /// Why this very node cannot be started, if that is yet to be reported.
    type Outcome = Option<String>;

    async fn run(&self, agent: &mut Agent) -> Result<Self::Outcome, AgentError> {
        let boot_id = agent.hello.boot_id.clone();
        if self.left.locked().as_ref() == Some(&boot_id) {
            return Ok(Some("the node is still in the boot stage after its kexec".into()));
        }
        let (history, attempt) = (&self.kernel.history, self.kernel.attempt.number);
        if history.is_left_over(attempt, &boot_id) {
            return Ok(None);
        }
        history.note_kexec(attempt, &boot_id);
        let standards = self.warden.verifier.standards_after(None).await;
        let finding = standards.examine(agent, &self.warden.expected, Purpose::Start).await?;
        let (attested, mut seal, evidence) = match finding {
            Finding { verdict: Ok((attested, seal)), evidence } => (attested, seal, evidence.expect("it has passed")),
            Finding { verdict: Err(refusal), evidence } => {
                let reason = format!("the node did not prove its boot, and got no keys: {refusal}");
                let Some(evidence) = evidence else { return Err(AgentError::Failed(reason)) };
                self.warden.refuse(&self.kernel.attempt, refusal, &evidence);
                return Ok(Some(reason));
            }
        };
        if self.warden.is_barred() {
            return Ok(Some("the node has failed its watch, and gets new keys only in a start that you order".into()));
        }
        let BootFiles { linux, guard, kit, .. } = match self.kernel.files(agent.hello.architecture).await {
            Ok(files) => files,
            Err(error) if error.is_passing() => return Err(AgentError::Lost),
            Err(_) => return Ok(None),
        };
        let measure = measure(self.warden.programs.is_some().then(|| linux.clone()));
        let (ima_pcr, handover) = tokio::join!(send(agent, &mut seal, linux), measure);
        let (ima_pcr, guard) = (ima_pcr?, guard.unwrap_or_default());
        *self.left.locked() = Some(boot_id);
        self.warden.admit(&self.kernel.attempt, Start { attested, evidence, handover, ima_pcr, guard, kit });
        self.kernel.attempt.reach(Milestone::Script);
        Ok(None)
    }
}

/// Only a watch holds quotes against it. An unwatched node's record gets a handover of nothing, which none would match.
async fn measure(watched: Option<Linux>) -> Handover {
    match watched {
        Some(linux) => blocking(move || Handover::new(&linux.kernel, &linux.initrd, &linux.command_line)).await,
        None => Handover::new(&[], &[], ""),
    }
}

/// Gives the value of IMA's PCR as the stage leaves.
async fn send(Agent { answers, orders, .. }: &mut Agent, seal: &mut Seal, linux: Linux) -> Result<Digest, AgentError> {
    let sending = async {
        let mut order = Vec::new();
        line::write(&mut order, &boot_order(&linux)).expect("it is plain data");
        orders.line(&Order::Sealed).await?;
        for part in [&order[..], &linux.kernel, &linux.initrd] {
            for piece in part.chunks(MAX_PIECE_BYTES) {
                orders.bytes(&seal.wrap(piece)).await?;
            }
        }
        Ok(())
    };
    let Answer::Leaving { frame } = answers.during(sending, KEXEC_PATIENCE).await? else {
        return Err(AgentError::UNASKED);
    };
    let mut ima_pcr = Digest::default();
    seal.open(&frame[..]).read_exact(&mut ima_pcr.0).map_err(|_| AgentError::Breach("a frame that does not open"))?;
    Ok(ima_pcr)
}
