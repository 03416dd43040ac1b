//! Power and the boot override.

use super::reply::{self, Answer, Fault};
use crate::Failure;
use crate::site::Services;
use rackshare_core::model::{BootDevice, BootMode, Machine, Node, PowerAction, PowerOrder};
use rackshare_core::{Actor, BmcLogin, Ground, NodeId, Refusal, State, Txn};
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

pub(super) const RESET: &str = "ComputerSystem.Reset";
/// Some clients send their next order as soon as they have an answer, so the answer waits this long for the BMC.
const PATIENCE: Duration = Duration::from_secs(10);

/// A Redfish property, and what its values mean here.
pub(super) struct Words<T: 'static>(&'static str, &'static [(&'static str, T)]);

#[derive(Clone, Copy, PartialEq)]
enum Lasting {
    Disabled,
    Once,
    Continuous,
}

pub(super) const RESET_TYPES: Words<PowerAction> = Words(
    "ResetType",
    &[
        ("On", PowerAction::On),
        ("ForceOn", PowerAction::On),
        ("ForceOff", PowerAction::Off),
        ("GracefulShutdown", PowerAction::Shutdown),
        ("GracefulRestart", PowerAction::Reboot),
        ("ForceRestart", PowerAction::Cycle),
        ("PowerCycle", PowerAction::Cycle),
    ],
);
const TARGETS: Words<BootDevice> = Words(
    "BootSourceOverrideTarget",
    &[
        ("None", BootDevice::Normal),
        ("Pxe", BootDevice::Network),
        ("Hdd", BootDevice::Disk),
        ("BiosSetup", BootDevice::Setup),
    ],
);
const LASTING: Words<Lasting> = Words(
    "BootSourceOverrideEnabled",
    &[("Disabled", Lasting::Disabled), ("Once", Lasting::Once), ("Continuous", Lasting::Continuous)],
);
const MODES: Words<BootMode> = Words("BootSourceOverrideMode", &[("Legacy", BootMode::Bios), ("UEFI", BootMode::Uefi)]);

impl<T: Copy + PartialEq> Words<T> {
    pub(super) fn words(&self) -> Vec<&'static str> {
        self.1.iter().map(|(word, _)| *word).collect()
    }

    fn parse(&self, text: String) -> Result<T, Fault> {
        let meaning = self.1.iter().find(|(word, _)| *word == text).map(|(_, meaning)| *meaning);
        meaning.ok_or_else(|| Fault::invalid(format!("{} is one of {}", self.0, self.words().join(", "))))
    }

    fn describe(&self, value: T, object: &mut Value) {
        object[self.0] = self.1.iter().find(|(_, meaning)| *meaning == value).map(|(word, _)| *word).into();
        object[format!("{}@Redfish.AllowableValues", self.0)] = self.words().into();
    }
}

fn lasting(machine: &Machine) -> Lasting {
    match machine.boot_device {
        _ if machine.boot_once => Lasting::Once,
        BootDevice::Normal => Lasting::Disabled,
        _ => Lasting::Continuous,
    }
}

pub(super) fn boot(node: &Node, machine: &Machine) -> Value {
    let mut boot = json!({});
    TARGETS.describe(machine.boot_device, &mut boot);
    LASTING.describe(lasting(machine), &mut boot);
    MODES.describe(machine.boot_mode.unwrap_or(node.boot_mode), &mut boot);
    boot
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct Reset {
    reset_type: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub(super) struct SystemPatch {
    boot: BootPatch,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
struct BootPatch {
    boot_source_override_target: Option<String>,
    boot_source_override_enabled: Option<String>,
    boot_source_override_mode: Option<String>,
}

pub(super) async fn reset(site: &Services, login: BmcLogin, node: &str, request: Reset) -> Answer {
    use PowerAction::{Cycle, Off, On, Reboot};
    let action = RESET_TYPES.parse(request.reset_type)?;
    order(site, login, node, move |txn, actor, node| match (txn.machines[node.id].power.order, action) {
        // A new order replaces one that is under way, and the restart that the two mean together must not be lost.
        (Some(PowerOrder::Switch(Off)), On) => txn.set_power(actor, node.name.as_str(), Cycle),
        (Some(PowerOrder::Switch(Cycle | Reboot)), On) => Ok(node.id),
        _ => txn.set_power(actor, node.name.as_str(), action),
    })
    .await
}

/// The device, and whether it is for one start. What the request leaves out stays as it is.
fn merged(
    machine: &Machine,
    target: Option<BootDevice>,
    asked: Option<Lasting>,
) -> Result<(BootDevice, bool), Refusal> {
    let device = target.unwrap_or(machine.boot_device);
    match (asked, lasting(machine)) {
        (Some(Lasting::Disabled), _) => Ok((BootDevice::Normal, false)),
        (Some(Lasting::Continuous), _) if target.is_none() && device == BootDevice::Normal => {
            Err(Refusal::new(Ground::Invalid, format!("there is no override to continue; send {} too", TARGETS.0)))
        }
        // A target by itself must not trap the node in an installer.
        (None, Lasting::Disabled) => Ok((device, device != BootDevice::Normal)),
        (Some(lasting), _) | (None, lasting) => Ok((device, lasting == Lasting::Once)),
    }
}

pub(super) async fn patch(site: &Services, login: BmcLogin, node: &str, SystemPatch { boot }: SystemPatch) -> Answer {
    let target = boot.boot_source_override_target.map(|word| TARGETS.parse(word)).transpose()?;
    let asked = boot.boot_source_override_enabled.map(|word| LASTING.parse(word)).transpose()?;
    let mode = boot.boot_source_override_mode.map(|word| MODES.parse(word)).transpose()?;
    order(site, login, node, move |txn, actor, node| {
        if let Some(mode) = mode {
            txn.set_boot_mode(actor, node.name.as_str(), mode)?;
        }
        if target.is_some() || asked.is_some() {
            let (device, once) = merged(&txn.machines[node.id], target, asked)?;
            txn.override_boot(actor, node.name.as_str(), device, once)?;
        }
        Ok(node.id)
    })
    .await
}

/// Stores an order, and waits a while for the BMC. A system takes as long as it likes to shut down, so not for that.
async fn order(
    site: &Services,
    login: BmcLogin,
    node: &str,
    command: impl FnOnce(&mut Txn, &Actor, &Node) -> Result<NodeId, Refusal> + Send + 'static,
) -> Answer {
    let name = node.to_owned();
    let stored = site.engine.write(move |txn| {
        let node = txn.through_bmc(login, &name, command)?;
        let power = &txn.machines[node].power;
        let is_gentle = matches!(power.order, Some(PowerOrder::Switch(PowerAction::Shutdown | PowerAction::Reboot)));
        Ok((power.order.is_some() && !is_gentle).then_some((node, power.generation)))
    });
    let Some((node, generation)) = stored.await? else { return reply::done() };
    let is_over = |state: &Arc<State>| {
        state.machines.get(node).is_none_or(|it| it.power.generation != generation || it.power.order.is_none())
    };
    let _ = tokio::time::timeout(PATIENCE, site.engine.watch().wait_for(is_over)).await.map(drop);
    match site.engine.snapshot().machines.get(node).map(|machine| &machine.power) {
        Some(power) if power.generation == generation && power.failure.is_some() => Err(Failure::Downstream(
            "the node's BMC did not confirm the change; the site's operators can see why".into(),
        )
        .into()),
        _ => reply::done(),
    }
}
