//! Drivers for switches and BMCs.
//!
//! A driver makes one attempt and says what happened. Timing out, reading back and trying again are its caller's
//! work, and it knows nothing of leases.

mod bmcs;
mod ipmi;
mod ovs;
mod program;
mod redfish;
mod sim;
mod ssh;
mod switch;

pub use bmcs::Bmcs;
pub use rackshare_switches::{Batch, Ports, host_key};
pub use sim::{Device, Faults, Simulator};
pub use switch::{Applied, Switch, switch};

use async_trait::async_trait;
use rackshare_core::model::{BiosSettings, BmcReport, BootDevice, PowerState};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Result<T> = std::result::Result<T, DeviceError>;

/// The text is for operators: it can name addresses, but never a credential.
#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("cannot run {program} ({cause}); install the package {package}")]
    CannotRun { program: &'static str, package: &'static str, cause: std::io::Error },
    #[error("{program}: {message}")]
    Failed { program: &'static str, message: String },
    #[error("{program} gave an answer that makes no sense: {answer:?}")]
    Garbled { program: &'static str, answer: String },
    #[error(transparent)]
    Switch(#[from] rackshare_switches::Error),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("the simulated device was told to fail")]
    Simulated,
    #[error("its certificate is not pinned; look at it and pin it with `rackshare node pin`")]
    Unpinned,
    #[error(
        "its certificate is {presented}, not the pinned one, so it was sent nothing; \
         if it was renewed, pin it with `rackshare node pin --replace`"
    )]
    OtherCertificate { presented: String },
    /// Nothing was sent.
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("there is no driver for its address")]
    NoDriver,
}

/// How long to wait for a kind of device.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// A call is given up after this.
    pub timeout: Duration,
    /// A change that has not been made this long after it was sent is taken never to be.
    pub deadline: Duration,
}

impl Patience {
    pub async fn limit<T>(self, call: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, call).await.unwrap_or(Err(DeviceError::TimedOut(self.timeout)))
    }
}

/// Dropping it ends the session.
pub trait Console: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Console for T {}

#[async_trait]
pub trait Bmc: Send + Sync {
    fn patience(&self) -> Patience;

    async fn power(&self) -> Result<PowerState>;

    async fn set_power(&self, state: PowerState) -> Result<()>;

    /// Presses the power button, which asks the system to shut down.
    async fn press_power_button(&self) -> Result<()>;

    /// For every start, or with `once` for the next one only.
    async fn set_boot_device(&self, device: BootDevice, once: bool) -> Result<()>;

    /// Changes nothing.
    async fn inspect(&self) -> Result<BmcReport>;

    /// Those in force, without passwords. Empty if the BMC has no access to them.
    async fn bios(&self) -> Result<BiosSettings>;

    /// Sees to it that the firmware has these values after its next start, whatever was waiting for it. Those that
    /// the BMC calls read-only are left out.
    async fn set_bios(&self, settings: &BiosSettings) -> Result<()>;

    /// Each with its privilege, in words that change when it does. It takes an administrator's login to see them all.
    async fn accounts(&self) -> Result<BTreeSet<String>>;

    /// Takes the serial console from whoever has it.
    async fn console(&self) -> Result<Box<dyn Console>>;
}
