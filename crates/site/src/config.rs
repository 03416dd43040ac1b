//! A site's settings. Each has a default, so none needs a file.

use jiff::SignedDuration;
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a boot may go without reaching a further step.
    pub boot_timeout: SignedDuration,
    /// How long a system has to shut down before its power is cut.
    pub shutdown_grace: SignedDuration,
    /// How often ports, and the power of leased nodes, are read to find drift.
    pub sweep: SignedDuration,
    pub tls: TlsConfig,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            // A large server's self-test alone takes four minutes.
            boot_timeout: SignedDuration::from_mins(10),
            shutdown_grace: SignedDuration::from_secs(30),
            sweep: SignedDuration::from_mins(5),
            tls: TlsConfig::default(),
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), crate::StartError> {
        let times =
            [("boot_timeout", self.boot_timeout), ("shutdown_grace", self.shutdown_grace), ("sweep", self.sweep)];
        let sensible = SignedDuration::from_secs(1)..=SignedDuration::from_hours(24);
        match times.into_iter().find(|(_, time)| !sensible.contains(time)) {
            Some((name, _)) => Err(crate::StartError::Setting(format!("{name} must be between 1s and 24h"))),
            None if self.tls.certificate.is_some() != self.tls.key.is_some() => {
                Err(crate::StartError::Setting("[tls] needs both certificate and key, or neither".into()))
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsConfig {
    /// The operator's own chain, in PEM. Without it one is generated.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// HTTPS on loopback too.
    pub always: bool,
}
