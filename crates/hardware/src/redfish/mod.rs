//! Redfish: power, the boot override and the console. It follows the links that a BMC gives, and guesses no path.

mod bios;
mod inspect;
mod reply;
mod service;

pub(crate) use service::{Login, Service};

use crate::ipmi::Ipmi;
use crate::{Bmc, Console, DeviceError, Patience, Result};
use async_trait::async_trait;
use rackshare_core::model::{BiosSettings, BmcReport, BootDevice, BootMode, PowerState};
use reply::{Reply, allows, items, link, members, settings_of, text};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use service::{ROOT, Request};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;

const PROTOCOL: &str = "Redfish";
/// How often a system that is between on and off is asked again, half a second apart.
const SETTLING_READS: usize = 8;

const TARGETS: [(BootDevice, &str); 4] = [
    (BootDevice::Network, "Pxe"),
    (BootDevice::Disk, "Hdd"),
    (BootDevice::Setup, "BiosSetup"),
    (BootDevice::Normal, "None"),
];
const MODES: [(BootMode, &str); 2] = [(BootMode::Bios, "Legacy"), (BootMode::Uefi, "UEFI")];

fn failed(message: impl std::fmt::Display) -> DeviceError {
    let message = message.to_string().chars().filter(|c| !c.is_control()).take(400).collect::<String>();
    DeviceError::Failed { program: PROTOCOL, message: message.trim_end().into() }
}

fn word<T: PartialEq>(table: &[(T, &'static str)], value: T) -> &'static str {
    table.iter().find(|(ours, _)| *ours == value).expect("the table is complete").1
}

/// Only `Off` is off, so that a node which is still stopping, or already starting, is never handed on.
fn power_of(system: &Value) -> Result<PowerState> {
    match system["PowerState"].as_str() {
        Some("Off") => Ok(PowerState::Off),
        Some("On" | "PoweringOn" | "PoweringOff" | "Paused") => Ok(PowerState::On),
        _ => Err(failed(format_args!("it gives the system's PowerState as {}", system["PowerState"]))),
    }
}

fn is_settling(system: &Value) -> bool {
    matches!(system["PowerState"].as_str(), Some("PoweringOn" | "PoweringOff"))
}

/// Normal unless the override lasts. None if it is to a device that we have no word for.
fn override_of(boot: &Value) -> Option<BootDevice> {
    match boot["BootSourceOverrideEnabled"] == "Continuous" {
        true => TARGETS.iter().find(|(_, target)| boot["BootSourceOverrideTarget"] == *target).map(|(ours, _)| *ours),
        false => Some(BootDevice::Normal),
    }
}

pub(crate) struct Redfish {
    service: Arc<Service>,
    system: OnceCell<String>,
    mode: BootMode,
}

impl Redfish {
    pub(crate) fn new(service: Arc<Service>, system: Option<String>, mode: BootMode) -> Self {
        Self { service, system: OnceCell::new_with(system), mode }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Reply> {
        self.service.call(Request::new(method, path, body)).await
    }

    async fn get(&self, path: &str) -> Result<Value> {
        self.call(Method::GET, path, None).await?.document()
    }

    /// Null if there is no link, or the BMC lacks what it names or keeps it from this user.
    async fn optional(&self, path: Option<&str>) -> Result<Value> {
        let Some(path) = path else { return Ok(Value::Null) };
        match self.call(Method::GET, path, None).await? {
            reply if reply.is_refusal() || reply.status == StatusCode::FORBIDDEN => Ok(Value::Null),
            reply => reply.document(),
        }
    }

    /// With a fresh ETag. If that is refused: the tag read anew, in each of its spellings, then `*`, then none.
    async fn patch(&self, path: &str, body: &Value) -> Result<Reply> {
        let send = async |if_match| {
            self.service.call(Request { if_match, ..Request::new(Method::PATCH, path, Some(body.clone())) }).await
        };
        let tags = async || self.call(Method::GET, path, None).await.map(|reply| reply.tags());
        let is_about_tag = |reply: &Reply| matches!(reply.status.as_u16(), 412 | 428);
        let mut reply = send(tags().await?.into_iter().next()).await?;
        if is_about_tag(&reply) {
            let mut spellings: Vec<_> = tags().await?.into_iter().map(Some).collect();
            spellings.extend([Some("*".into()), None]);
            for tag in spellings {
                reply = send(tag).await?;
                if !is_about_tag(&reply) {
                    break;
                }
            }
        }
        Ok(reply)
    }

    /// Tries the ways to make one change in turn. The first refusal is the one to report.
    async fn patch_first(&self, ways: &[(&str, Value)]) -> Result<Reply> {
        let mut refusal = None;
        for (path, body) in ways {
            match self.patch(path, body).await? {
                reply if reply.is_refusal() => refusal = refusal.or(Some(reply)),
                reply => return Ok(reply),
            }
        }
        refusal.ok_or_else(|| failed("it offers no way to make the change"))
    }

    async fn system_path(&self) -> Result<&str> {
        let path = self.system.get_or_try_init(|| async {
            let systems = self.optional(link(&self.get(ROOT).await?["Systems"])).await?;
            match members(&systems).collect::<Vec<_>>()[..] {
                [only] => Ok(only.to_owned()),
                [] => Err(failed("it lists no system")),
                ref several => Err(failed(format_args!(
                    "it has several systems; end the node's address with one of {}",
                    several.join(", ")
                ))),
            }
        });
        Ok(path.await?)
    }

    async fn system(&self) -> Result<Value> {
        self.get(self.system_path().await?).await
    }

    /// Empty if the BMC does not say.
    async fn reset_types(&self, system: &Value) -> Result<Vec<String>> {
        let action = &system["Actions"]["#ComputerSystem.Reset"];
        if let Some(types) = action["ResetType@Redfish.AllowableValues"].as_array() {
            return Ok(types.iter().filter_map(text).take(32).collect());
        }
        let info = self.optional(action["@Redfish.ActionInfo"].as_str()).await?;
        let parameter = items(&info["Parameters"]).filter(|parameter| parameter["Name"] == "ResetType");
        Ok(parameter.flat_map(|parameter| items(&parameter["AllowableValues"])).filter_map(text).take(32).collect())
    }

    /// With the first of `types` that the BMC offers. Nothing is sent to a system that is there already, since many
    /// refuse that and the button would do the opposite.
    async fn reset(&self, wanted: PowerState, types: &[&str]) -> Result<()> {
        let system = self.system().await?;
        if power_of(&system)? == wanted {
            return Ok(());
        }
        let offered = self.reset_types(&system).await?;
        let usable = |kind: &&&str| offered.is_empty() || offered.iter().any(|offer| offer == **kind);
        let (Some(kind), Some(target)) =
            (types.iter().find(usable), system["Actions"]["#ComputerSystem.Reset"]["target"].as_str())
        else {
            return Err(DeviceError::Unsupported("it offers no reset type that would do this"));
        };
        if *kind == "PushPowerButton" && system["PowerState"] == "PoweringOff" {
            return Ok(());
        }
        self.call(Method::POST, target, Some(json!({"ResetType": kind}))).await?.accepted().map(drop)
    }

    async fn manager(&self, system: &Value) -> Result<Value> {
        self.optional(link(&system["Links"]["ManagedBy"][0])).await
    }

    /// The port of IPMI, or why the console cannot be had through that.
    async fn console_port(&self, root: &Value, manager: &Value) -> Result<std::result::Result<u16, &'static str>> {
        if members(&self.optional(link(&root["Systems"])).await?).count() != 1 {
            return Ok(Err("its BMC has several systems, and IPMI's one serial console could be another's"));
        }
        let ipmi = &self.optional(link(&manager["NetworkProtocol"])).await?["IPMI"];
        Ok(match ipmi["ProtocolEnabled"] == true {
            true => Ok(ipmi["Port"].as_u64().and_then(|port| port.try_into().ok()).unwrap_or(623)),
            false => Err("Redfish carries none, and its BMC lacks IPMI over LAN or has that switched off"),
        })
    }
}

#[async_trait]
impl Bmc for Redfish {
    fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_secs(60), deadline: Duration::from_secs(75) }
    }

    async fn power(&self) -> Result<PowerState> {
        let mut system = self.system().await?;
        for _ in 0..SETTLING_READS {
            if !is_settling(&system) {
                break;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
            system = self.system().await?;
        }
        power_of(&system)
    }

    async fn set_power(&self, state: PowerState) -> Result<()> {
        match state {
            PowerState::On => self.reset(state, &["On", "ForceOn", "PushPowerButton"]).await,
            PowerState::Off => self.reset(state, &["ForceOff", "GracefulShutdown", "PushPowerButton"]).await,
        }
    }

    async fn press_power_button(&self) -> Result<()> {
        self.reset(PowerState::Off, &["GracefulShutdown", "PushPowerButton"]).await
    }

    async fn set_boot_device(&self, device: BootDevice, once: bool) -> Result<()> {
        let system = self.system().await?;
        let (boot, target, mode) = (&system["Boot"], word(&TARGETS, device), word(&MODES, self.mode));
        let asking = |lasting| json!({"BootSourceOverrideEnabled": lasting, "BootSourceOverrideTarget": target});
        let mut changes = Vec::new();
        if device == BootDevice::Normal {
            if boot["BootSourceOverrideEnabled"].as_str().is_none_or(|lasting| lasting == "Disabled") {
                return Ok(());
            }
            changes = vec![asking("Disabled"), json!({"BootSourceOverrideEnabled": "Disabled"})];
        } else {
            // The mode is sent only if it differs: iLO refuses even the one that it has, and iDRAC starts a job.
            let other_mode = boot["BootSourceOverrideMode"].as_str().is_some_and(|present| present != mode);
            if !allows(boot, "BootSourceOverrideTarget", target) {
                return Err(failed(format_args!("it does not offer the boot device {target}")));
            } else if other_mode && !allows(boot, "BootSourceOverrideMode", mode) {
                return Err(failed(format_args!("it does not offer {mode} booting; change the node's --boot-mode")));
            } else if !other_mode && !once && override_of(boot) == Some(device) {
                return Ok(());
            }
            // Lasting if it can be, so that a reboot from inside the node comes back to the same disk.
            let spans: &[&str] = if once { &["Once"] } else { &["Continuous", "Once"] };
            for lasting in spans.iter().copied().filter(|it| allows(boot, "BootSourceOverrideEnabled", it)) {
                let mut change = asking(lasting);
                if other_mode {
                    change["BootSourceOverrideMode"] = mode.into();
                }
                changes.push(change);
            }
        }
        // iDRAC 9 takes it only on the system, and iDRAC 10 only on the system's settings.
        let mut ways = Vec::new();
        for path in [Some(self.system_path().await?), settings_of(&system)].into_iter().flatten() {
            ways.extend(changes.iter().map(|change| (path, json!({"Boot": change}))));
        }
        self.patch_first(&ways).await?.accepted().map(drop)
    }

    async fn inspect(&self) -> Result<BmcReport> {
        self.report().await
    }

    async fn bios(&self) -> Result<BiosSettings> {
        self.read_bios().await
    }

    async fn set_bios(&self, settings: &BiosSettings) -> Result<()> {
        self.write_bios(settings).await
    }

    async fn accounts(&self) -> Result<std::collections::BTreeSet<String>> {
        self.read_accounts().await
    }

    async fn console(&self) -> Result<Box<dyn Console>> {
        let manager = self.manager(&self.system().await?).await?;
        let port = self.console_port(&self.get(ROOT).await?, &manager).await?;
        let Login { address, user, password } = &self.service.login;
        let ipmi = Ipmi {
            host: address.host().into(),
            port: port.map_err(DeviceError::Unsupported)?,
            user: user.clone(),
            password: password.clone(),
            mode: self.mode,
            ciphers: Ipmi::suites(None),
            turn: self.service.turn.clone(),
        };
        ipmi.console().await
    }
}
