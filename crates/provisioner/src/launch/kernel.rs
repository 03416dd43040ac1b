//! Starts a volume's own kernel, through the node's firmware or by its agent's kexec.

use super::Launcher;
use crate::agent::{Agent, AgentError, Callers};
use crate::inspections::{BootError, BootFiles, BootVolume, Inspections};
use crate::progress::Attempt;
use crate::warden::Warden;
use crate::{Locked, joined};
use rackshare_api::provisioning::Milestone;
use rackshare_facts::Architecture;
use rackshare_netboot::{Linux, LinuxSource};
use rackshare_stage::{Answer, Order};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// A warm node has come by then. A cold one is minutes away, and its files would only take others' room.
const READ_AHEAD: Duration = Duration::from_secs(20);
pub(super) const KEXEC_PATIENCE: Duration = Duration::from_mins(5);

/// What outlasts an attempt.
#[derive(Default)]
pub(crate) struct History {
    /// Cancelled by the first login, after which the volume can change at any time.
    pub(crate) logged_in: CancellationToken,
    /// The attempt and the boot id of the last kexec.
    last_kexec: Mutex<Option<(u32, String)>>,
}

impl History {
    pub(super) fn note_kexec(&self, attempt: u32, boot_id: &str) {
        *self.last_kexec.locked() = Some((attempt, boot_id.into()));
    }

    /// An agent whose kexec failed is still there when the site begins the next attempt, and must not fail that one too.
    pub(super) fn is_left_over(&self, attempt: u32, boot_id: &str) -> bool {
        self.last_kexec.locked().as_ref().is_some_and(|last| last.0 != attempt && last.1 == boot_id)
    }

    fn has_kexec_in(&self, attempt: u32) -> bool {
        self.last_kexec.locked().as_ref().is_some_and(|last| last.0 == attempt)
    }
}

type Reading = AbortOnDropHandle<Result<BootFiles, BootError>>;

pub(super) struct Kernel {
    inspections: Arc<Inspections>,
    volume: Arc<BootVolume>,
    warden: Option<Arc<Warden>>,
    pub(super) history: Arc<History>,
    pub(super) attempt: Attempt,
    ahead: Mutex<Option<Reading>>,
}

impl Kernel {
    pub(super) fn new(launcher: &Launcher, volume: BootVolume, attempt: Attempt) -> Arc<Self> {
        let (inspections, warden, history) =
            (launcher.inspections.clone(), launcher.warden.clone(), launcher.history.clone());
        Arc::new(Self { inspections, volume: Arc::new(volume), warden, history, attempt, ahead: Mutex::default() })
    }

    pub(super) fn source(self: &Arc<Self>, ended: CancellationToken) -> LinuxSource {
        let kernel = self.clone();
        Arc::new(move |architecture| {
            let (kernel, ended) = (kernel.clone(), ended.clone());
            Box::pin(async move {
                ended.run_until_cancelled(kernel.files(architecture)).await?.ok().map(|files| files.linux.into())
            })
        })
    }

    pub(super) fn read_ahead(&self) {
        if !self.history.logged_in.is_cancelled() {
            *self.ahead.locked() = Some(self.read());
        }
    }

    fn read(&self) -> Reading {
        let (inspections, volume, warden) = (self.inspections.clone(), self.volume.clone(), self.warden.clone());
        AbortOnDropHandle::new(tokio::spawn(inspections.boot_files(volume, warden.map(|warden| warden.fresh_keys()))))
    }

    /// For one start. A failure is reported only here: an export also opens under a running guest, which needs no kernel.
    pub(super) async fn files(&self, node: Architecture) -> Result<BootFiles, BootError> {
        let ahead = self.ahead.locked().take().filter(|_| !self.history.logged_in.is_cancelled());
        let files = joined(ahead.unwrap_or_else(|| self.read()).await).await.and_then(|files| {
            let kernel = files.architecture;
            if kernel == node { Ok(files) } else { Err(BootError::Foreign { kernel, node }) }
        });
        files.inspect_err(|error| match error.is_passing() {
            true => tracing::warn!(node = %self.volume.login.mac, "cannot read a volume's kernel: {error}"),
            false => self.attempt.launch_failed(error),
        })
    }

    pub(super) async fn forget_read_ahead(&self) {
        _ = timeout(READ_AHEAD, self.history.logged_in.cancelled()).await;
        self.ahead.locked().take();
    }

    pub(super) async fn attend(self: Arc<Self>, mut callers: Callers) -> Infallible {
        tokio::join!(self.forget_read_ahead(), self.serve(&mut callers));
        callers.hold().await
    }

    /// Has one agent kexec, and returns once that has failed.
    async fn serve(&self, callers: &mut Callers) {
        let (history, attempt) = (&self.history, self.attempt.number);
        let architecture = loop {
            let agent = callers.next().await;
            if !history.has_kexec_in(attempt) && !history.is_left_over(attempt, &agent.hello.boot_id) {
                break agent.hello.architecture;
            }
        };
        let mut reading = std::pin::pin!(self.files(architecture));
        let linux = loop {
            tokio::select! {
                linux = &mut reading => break linux,
                _ = callers.next() => {}
            }
        };
        let (linux, agent) = match (linux, callers.present()) {
            (Ok(files), Some(agent)) => (files.linux, agent),
            // Firmware keeps trying.
            (Err(error), _) if error.is_passing() => return self.attempt.kexec_failed(&error),
            _ => return,
        };
        let boot_id = agent.hello.boot_id.clone();
        history.note_kexec(attempt, &boot_id);
        if let Err(error) = self.kexec(agent, linux).await {
            callers.dismiss();
            return self.attempt.kexec_failed(&error);
        }
        callers.dismiss();
        while callers.next().await.hello.boot_id != boot_id {}
        self.attempt.kexec_failed(&"the node is still in the boot stage after its kexec");
    }

    async fn kexec(&self, Agent { answers, orders, .. }: &mut Agent, linux: Linux) -> Result<(), AgentError> {
        let sending = async move {
            orders.line(&boot_order(&linux)).await?;
            orders.bytes(&linux.kernel).await?;
            orders.bytes(&linux.initrd).await
        };
        if answers.during(sending, KEXEC_PATIENCE).await? != Answer::Done {
            return Err(AgentError::UNASKED);
        }
        self.attempt.reach(Milestone::Script);
        // From here on silence is success.
        match timeout(KEXEC_PATIENCE, answers.outcome()).await {
            Ok(Err(error @ AgentError::Failed(_))) => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn boot_order(Linux { kernel, initrd, command_line, .. }: &Linux) -> Order {
    let (kernel_bytes, initrd_bytes) = (kernel.len() as u64, initrd.len() as u64);
    Order::Boot { kernel_bytes, initrd_bytes, command_line: command_line.clone() }
}
