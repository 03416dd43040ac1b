//! A site's settings. Each has a default, so none needs a file.

use crate::{ResourceKind, SmtpConfig, WebhookConfig};
use jiff::SignedDuration;
use rackshare_core::model::BiosChoices;
use rackshare_core::request::NodeSpec;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub(crate) const SENSIBLE_TIME: RangeInclusive<SignedDuration> =
    SignedDuration::from_secs(1)..=SignedDuration::from_hours(24);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a boot may go without reaching a further step.
    pub boot_timeout: SignedDuration,
    /// How long a system has to shut down before its power is cut.
    pub shutdown_grace: SignedDuration,
    /// How often ports, and the power of leased nodes, are read to find drift.
    pub sweep: SignedDuration,
    /// How long a provisioner on a shared store may be silent before another takes its exports.
    pub failover_after: SignedDuration,
    /// How long scans wait while no provisioner is connected, before they fail.
    pub scan_patience: SignedDuration,
    /// No BMC or switch is changed.
    pub observe_only: bool,
    /// The least time between two real nodes' power-ons, so that their inrush does not trip a breaker.
    pub power_on_interval: SignedDuration,
    pub bios_settings: BiosChoices,
    pub tls: TlsConfig,
    pub webhooks: WebhookConfig,
    /// Without it, the site sends no e-mail.
    pub smtp: Option<SmtpConfig>,
    pub resource_kinds: BTreeMap<String, ResourceKind>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            // A large server's self-test alone takes four minutes.
            boot_timeout: SignedDuration::from_mins(10),
            shutdown_grace: SignedDuration::from_secs(30),
            sweep: SignedDuration::from_mins(5),
            failover_after: SignedDuration::from_secs(15),
            scan_patience: SignedDuration::from_mins(5),
            observe_only: false,
            power_on_interval: SignedDuration::from_millis(250),
            bios_settings: BiosChoices::new(),
            tls: TlsConfig::default(),
            webhooks: WebhookConfig::default(),
            smtp: None,
            resource_kinds: BTreeMap::new(),
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), crate::StartError> {
        self.smtp.iter().try_for_each(SmtpConfig::check).map_err(crate::StartError::Setting)?;
        self.resource_kinds.iter().try_for_each(|(name, kind)| kind.check(name)).map_err(crate::StartError::Setting)?;
        if !(SignedDuration::ZERO..=SignedDuration::from_mins(1)).contains(&self.power_on_interval) {
            return Err(crate::StartError::Setting("power_on_interval must be between 0s and 1m".into()));
        }
        if let Some((name, _)) =
            self.bios_settings.iter().find(|(name, values)| values.is_empty() || NodeSpec::names_secret(name))
        {
            let rule = "list the values that it may have, and no passwords";
            return Err(crate::StartError::Setting(format!("bios_settings cannot offer {name} so; {rule}")));
        }
        let times = [
            ("boot_timeout", self.boot_timeout),
            ("shutdown_grace", self.shutdown_grace),
            ("sweep", self.sweep),
            ("scan_patience", self.scan_patience),
        ];
        match times.into_iter().find(|(_, time)| !SENSIBLE_TIME.contains(time)) {
            Some((name, _)) => Err(crate::StartError::Setting(format!("{name} must be between 1s and 24h"))),
            None if self.failover_after < SignedDuration::from_secs(6) => {
                Err(crate::StartError::Setting("failover_after must be at least 6s".into()))
            }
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
