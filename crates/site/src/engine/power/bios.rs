//! The part of a BMC's reconciler that deals with BIOS settings, which the firmware takes only as it starts.

use super::super::reconcile::{TRIES, backoff};
use super::{Errand, Result, Setback};
use rackshare_core::Sighting;
use rackshare_core::model::{BiosSettings, BmcSetup, BootDevice, PowerState};
use std::time::Duration;
use tokio::time::Instant;

impl Errand<'_> {
    async fn bios(&self) -> Result<BiosSettings> {
        Ok(self.bmc.patience().limit(self.bmc.bios()).await?)
    }

    /// The wanted settings that are not in force.
    async fn lacking(&self) -> Result<BiosSettings> {
        let (in_force, mut lacking) = (self.bios().await?, self.machine.bios.wanted.clone());
        lacking.retain(|name, value| in_force.get(name) != Some(value));
        Ok(lacking)
    }

    /// None if a newer order came first.
    async fn read_patiently<T, F: Future<Output = Result<T>>>(
        &self,
        read: impl Fn() -> F,
    ) -> Option<std::result::Result<T, String>> {
        let mut failures = 0;
        loop {
            match read().await {
                Ok(answer) => return Some(Ok(answer)),
                Err(Setback::Failed(reason)) if failures + 1 == TRIES => return Some(Err(reason)),
                Err(_) => failures += 1,
            }
            self.pause(Instant::now() + backoff(failures)).await.ok()?;
        }
    }

    pub(super) async fn inspect(&self) -> Option<Sighting> {
        let read = || async {
            let accounts = self.bmc.patience().limit(self.bmc.accounts()).await?;
            Ok(BmcSetup { bios: self.bios().await?, accounts })
        };
        Some(self.read_patiently(read).await?.map_or_else(|reason| Sighting::Powered(Err(reason)), Sighting::Inspected))
    }

    /// Every setting that leases may change, since one can change others.
    pub(super) async fn record_bios(&self) -> Option<Sighting> {
        let (offered, wanted) = (&self.desk.engine.world.config.bios_settings, &self.machine.bios.wanted);
        let mut original = match self.read_patiently(|| self.bios()).await? {
            Ok(in_force) => in_force,
            Err(reason) => return Some(Sighting::Powered(Err(reason))),
        };
        original.retain(|name, _| offered.contains_key(name) || wanted.contains_key(name));
        Some(match wanted.keys().find(|name| !original.contains_key(*name)) {
            Some(name) => Sighting::Powered(Err(format!("its BIOS has no setting {name}"))),
            None => Sighting::BiosWas(original),
        })
    }

    /// The firmware is started into its setup, so that nothing on the node's disks runs.
    pub(super) async fn set_bios(&mut self) -> Result<PowerState> {
        // An earlier try, or an earlier run of the site, may have left the firmware at work.
        if self.power().await? == PowerState::On {
            let _ = self.await_bios().await;
            self.switch(PowerState::Off).await?;
        }
        let (bmc, wanted) = (self.bmc, &self.machine.bios.wanted);
        let must_start = !self.lacking().await?.is_empty();
        if must_start {
            bmc.patience().limit(bmc.set_boot_device(BootDevice::Setup, false)).await?;
        }
        // Even if all are in force: other values may be waiting for the next start.
        self.command(bmc.set_bios(wanted)).await?;
        if must_start {
            self.switch(PowerState::On).await?;
            let taken = self.await_bios().await;
            self.switch(PowerState::Off).await?;
            taken?;
        }
        Ok(PowerState::Off)
    }

    /// A newer order waits for this, since cutting the power while the firmware writes its settings can damage them.
    async fn await_bios(&self) -> Result<()> {
        // Many servers start twice for it.
        let limit = 2 * self.desk.engine.world.config.boot_timeout.unsigned_abs();
        let (end, mut interval) = (Instant::now() + limit, Duration::from_millis(100));
        loop {
            // Some BMCs cannot answer while the firmware starts.
            let why = match self.lacking().await {
                Ok(lacking) if lacking.is_empty() => return Ok(()),
                Ok(lacking) => format!("its firmware has not taken {}", Vec::from_iter(lacking.into_keys()).join(", ")),
                Err(Setback::Failed(reason)) => reason,
                Err(other) => return Err(other),
            };
            if !self.desk.engine.snapshot().machines.get(self.machine.id).is_some_and(|machine| machine.is_managed()) {
                return Err(Setback::Superseded);
            }
            if end <= Instant::now() {
                return Err(Setback::Final(format!("{why}, {limit:?} after it was started")));
            }
            tokio::time::sleep_until(end.min(Instant::now() + interval)).await;
            interval = (interval * 2).min(Duration::from_secs(10));
        }
    }

    /// Before an ordinary power-on. Only what differs is sent, since a home has all its settings recorded.
    pub(super) async fn stage_bios(&self) -> Result<()> {
        let mut changes = self.machine.bios.wanted.clone();
        if !changes.is_empty() {
            let in_force = self.bios().await?;
            // New firmware can drop a setting.
            changes.retain(|name, value| in_force.get(name).is_some_and(|present| present != value));
        }
        if changes.is_empty() { Ok(()) } else { Ok(self.bmc.patience().limit(self.bmc.set_bios(&changes)).await?) }
    }
}
