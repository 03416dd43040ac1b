//! One BMC's reconciler. It carries out the node's latest power order, reads it back and reports.

mod bios;

use super::gauges::Reading;
use super::reconcile::{Desk, TRIES, backoff};
use rackshare_core::model::{Machine, Node, Phase, PowerAction, PowerOrder, PowerState};
use rackshare_core::{NodeId, Sighting};
use rackshare_hardware::{Bmc, DeviceError};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

enum Setback {
    /// There is a newer order.
    Superseded,
    Failed(String),
    /// Another try would take as long, and end the same.
    Final(String),
}

impl From<DeviceError> for Setback {
    fn from(error: DeviceError) -> Self {
        Self::Failed(format!("its BMC: {error}"))
    }
}

type Result<T> = std::result::Result<T, Setback>;

/// `unfinished` says that an earlier run's command may still be on its way.
pub(super) async fn run(desk: Desk, id: NodeId, mut unfinished: bool) {
    // Kept while the node's record stays the same, since it remembers what the BMC speaks.
    let mut driver: Option<(Arc<Node>, Box<dyn Bmc>)> = None;
    let mut doubt_until = Instant::now();
    let mut sweep_at = Instant::now();
    let gauge = desk.engine.gauges.install(id);
    loop {
        let state = desk.engine.snapshot();
        let (Some(node), Some(machine)) = (state.nodes.get(id).cloned(), state.machines.get(id).cloned()) else {
            return;
        };
        drop(state);
        let node = machine.boot_mode.map_or(node.clone(), |boot_mode| Node { boot_mode, ..Node::clone(&node) }.into());
        let generation = machine.power.generation;
        let bmc = match driver
            .take()
            .filter(|(known, _)| *known == node)
            .map_or_else(|| desk.engine.bmc_driver(&node), |(_, bmc)| Ok(bmc))
        {
            Ok(bmc) => bmc,
            Err(error) => {
                desk.report(vec![(id, generation, Sighting::Powered(Err(error.to_string())))]).await;
                desk.nudge.notified().await;
                continue;
            }
        };
        if std::mem::take(&mut unfinished) {
            doubt_until = Instant::now() + bmc.patience().deadline;
        }
        let mut errand =
            Errand { desk: &desk, node: &node, bmc: &*bmc, machine: &machine, doubt_until: &mut doubt_until };
        let sighting = match machine.power.order {
            Some(PowerOrder::SetBios) if machine.bios.original.is_empty() => errand.record_bios().await,
            Some(PowerOrder::Inspect) => errand.inspect().await,
            Some(order) => errand.carry_out(order).await.map(Sighting::Powered),
            None if machine.is_watched() && sweep_at <= Instant::now() => {
                let changed = |state: &PowerState| machine.power.seen != Some(*state);
                let power = errand.power().await.ok();
                gauge.show(Reading { power, generation, at: Instant::now() });
                power.filter(changed).map(Sighting::PowerIs)
            }
            None => {
                tokio::select! {
                    biased;
                    () = desk.rest_until(if machine.is_watched() { sweep_at } else { desk.next_sweep() }) => {}
                    () = gauge.asked() => sweep_at = Instant::now(),
                }
                driver = Some((node, bmc));
                continue;
            }
        };
        sweep_at = desk.next_sweep();
        desk.report(sighting.into_iter().map(|sighting| (id, generation, sighting)).collect()).await;
        driver = Some((node, bmc));
    }
}

struct Errand<'a> {
    desk: &'a Desk,
    node: &'a Node,
    bmc: &'a dyn Bmc,
    machine: &'a Machine,
    /// Until when an earlier command may still take effect. A reading from before then confirms nothing.
    doubt_until: &'a mut Instant,
}

impl Errand<'_> {
    /// None if a newer order came first.
    async fn carry_out(&mut self, mut order: PowerOrder) -> Option<std::result::Result<PowerState, String>> {
        let mut failures = 0;
        loop {
            let began = Instant::now();
            let wait_until = match self.attempt(&mut order).await {
                Ok(state) if *self.doubt_until <= began => return Some(Ok(state)),
                Ok(_) => *self.doubt_until,
                Err(Setback::Superseded) => return None,
                Err(Setback::Final(reason)) => return Some(Err(reason)),
                Err(Setback::Failed(reason)) if failures + 1 == TRIES => return Some(Err(reason)),
                Err(Setback::Failed(_)) => {
                    failures += 1;
                    Instant::now() + backoff(failures)
                }
            };
            self.pause(wait_until).await.ok()?;
        }
    }

    /// What is done of an order is taken out of it, so that a retry does not cycle the node or wait for it twice.
    async fn attempt(&mut self, order: &mut PowerOrder) -> Result<PowerState> {
        use PowerAction::{Cycle, Off, On, Reboot, Shutdown};
        if *order == PowerOrder::SetBios {
            return self.set_bios().await;
        }
        let mut state = self.power().await?;
        if let PowerOrder::Switch(gentle @ (Shutdown | Reboot)) = *order {
            *order = PowerOrder::Switch(if gentle == Reboot { Cycle } else { Off });
            if state == PowerState::On {
                state = self.ask_to_stop().await.inspect_err(|_| *order = PowerOrder::Switch(gentle))?;
            }
        }
        if matches!(order, PowerOrder::Switch(Off | Cycle)) && state == PowerState::On {
            state = self.switch(PowerState::Off).await?;
        }
        if *order == PowerOrder::Switch(Cycle) {
            *order = PowerOrder::Switch(On);
        }
        if *order != PowerOrder::Switch(Off) {
            self.bmc
                .patience()
                .limit(self.bmc.set_boot_device(self.machine.boot_device, self.machine.boot_once))
                .await?;
        }
        if matches!(order, PowerOrder::Switch(On) | PowerOrder::SetBootDevice) && state == PowerState::Off {
            match self.stage_bios().await {
                Err(Setback::Failed(reason)) if matches!(self.machine.phase, Phase::Home { .. }) => {
                    let node = self.machine.id;
                    self.desk.engine.report(move |txn| txn.home_bios_refused(node, &reason)).await;
                }
                staged => staged?,
            }
        }
        if *order == PowerOrder::Switch(On) && state == PowerState::Off {
            state = self.switch(PowerState::On).await?;
        }
        Ok(state)
    }

    /// Presses the button, and waits out the grace even if the BMC fails meanwhile.
    async fn ask_to_stop(&mut self) -> Result<PowerState> {
        match self.command(self.bmc.press_power_button()).await {
            Ok(()) => {}
            // A BMC that refuses this may still cut the power. That is not done to a node in production.
            Err(Setback::Failed(_)) if !self.machine.wiring.home => return Ok(PowerState::On),
            Err(setback) => return Err(setback),
        }
        let end = Instant::now() + self.desk.engine.world.config.shutdown_grace.unsigned_abs();
        loop {
            match self.await_power(PowerState::Off, end.saturating_duration_since(Instant::now())).await {
                Err(Setback::Failed(_)) if Instant::now() < end => {
                    self.pause(end.min(Instant::now() + backoff(3))).await?
                }
                Err(Setback::Failed(_)) => return Ok(PowerState::On),
                seen => return seen,
            }
        }
    }

    async fn power(&self) -> Result<PowerState> {
        Ok(self.bmc.patience().limit(self.bmc.power()).await?)
    }

    /// A command that fails may have arrived all the same, unless the driver would not send it.
    async fn command(&mut self, call: impl Future<Output = rackshare_hardware::Result<()>>) -> Result<()> {
        self.pause(Instant::now()).await?;
        let lands_by = Instant::now() + self.bmc.patience().deadline;
        self.bmc.patience().limit(call).await.map_err(|error| {
            if !matches!(error, DeviceError::Unsupported(_) | DeviceError::OtherCertificate { .. }) {
                *self.doubt_until = lands_by;
            }
            error.into()
        })
    }

    async fn switch(&mut self, wanted: PowerState) -> Result<PowerState> {
        if wanted == PowerState::On && !self.node.is_simulated() {
            tokio::select! {
                biased;
                () = self.desk.engine.power_ons.turn() => {}
                paused = self.pause(Instant::now() + Duration::from_hours(24)) => paused?,
            }
        }
        let patience = self.bmc.patience();
        let lands_by = Instant::now() + patience.deadline;
        self.command(self.bmc.set_power(wanted)).await?;
        let seen = self.await_power(wanted, patience.timeout).await;
        if !matches!(seen, Ok(seen) if seen == wanted) {
            *self.doubt_until = lands_by;
        }
        match seen? {
            seen if seen == wanted => Ok(seen),
            seen => {
                Err(Setback::Failed(format!("its BMC took the order to power {wanted}, but the power stays {seen}")))
            }
        }
    }

    /// The last reading: the one wanted, or the one at the limit. A BMC tells nobody of a change, so it is asked.
    async fn await_power(&self, wanted: PowerState, limit: Duration) -> Result<PowerState> {
        let end = Instant::now() + limit;
        let mut interval = Duration::from_millis(50);
        loop {
            let state = self.power().await?;
            if state == wanted || end <= Instant::now() {
                return Ok(state);
            }
            self.pause(end.min(Instant::now() + interval)).await?;
            interval = (interval * 2).min(Duration::from_secs(1));
        }
    }

    async fn pause(&self, until: Instant) -> Result<()> {
        loop {
            let current =
                self.desk.engine.snapshot().machines.get(self.machine.id).map(|machine| machine.power.generation);
            if current != Some(self.machine.power.generation) {
                return Err(Setback::Superseded);
            }
            if until <= Instant::now() {
                return Ok(());
            }
            self.desk.rest_until(until).await;
        }
    }
}
