//! What a Redfish system is, and how it is.

use super::reply::{link, members, text};
use super::{MODES, ROOT, Redfish, override_of, power_of};
use crate::Result;
use rackshare_core::Mac;
use rackshare_core::model::{BmcReport, HardwareHealth};
use serde_json::Value;

/// As many as a node can have. Each takes a request.
const MOST_NICS: usize = 32;
const MOST_ACCOUNTS: usize = 64;
const MOST_FAULTS: usize = 32;

fn health(word: &Value) -> Option<HardwareHealth> {
    word.as_str()?.parse().ok()
}

/// The worse of its own and its parts'.
fn health_of(resource: &Value) -> Option<HardwareHealth> {
    health(&resource["Status"]["Health"]).max(health(&resource["Status"]["HealthRollup"]))
}

/// The standard has summaries of processors and memory only. HPE and Dell add the other parts.
fn faults(system: &Value) -> Vec<String> {
    let standard =
        [("Processors", health_of(&system["ProcessorSummary"])), ("Memory", health_of(&system["MemorySummary"]))];
    let hpe = system["Oem"]["Hpe"]["AggregateHealthStatus"].as_object().into_iter().flatten();
    let dell = system["Oem"]["Dell"]["DellSystem"].as_object().into_iter().flatten().filter_map(|(key, state)| {
        let state = match state.as_str()? {
            "Degraded" => Some(HardwareHealth::Warning),
            "Error" => Some(HardwareHealth::Critical),
            _ => health(state),
        };
        Some((key.strip_suffix("RollupStatus")?, state))
    });
    let parts = standard.into_iter().chain(hpe.map(|(part, state)| (part.as_str(), health_of(state)))).chain(dell);
    let unwell = parts
        .filter_map(|(part, state)| Some((text(&part.into())?, state.filter(|state| *state != HardwareHealth::Ok)?)));
    let mut faults: Vec<_> = unwell.map(|(part, state)| format!("{part}: {state}")).take(MOST_FAULTS).collect();
    faults.sort();
    faults.dedup();
    faults
}

/// Some write a whole number with a fraction, and some write 0 until the system has first been on.
fn count(value: &Value) -> Option<u64> {
    format!("{:.0}", value.as_f64()?).parse().ok().filter(|count| *count > 0)
}

impl Redfish {
    /// Each NIC's MAC address, and whether its link is up.
    async fn nics(&self, system: &Value) -> Result<Vec<(String, bool)>> {
        let interfaces = self.optional(link(&system["EthernetInterfaces"])).await?;
        let mut nics: Vec<(String, bool)> = Vec::new();
        for path in members(&interfaces).take(MOST_NICS) {
            let nic = self.optional(Some(path)).await?;
            let mac = ["PermanentMACAddress", "MACAddress"].iter().find_map(|key| Mac::parse(nic[key].as_str()?).ok());
            // The system's link to its own BMC has no cable.
            if nic["Links"]["HostInterface"].is_null() {
                let mac = mac.map(|mac| mac.to_string()).filter(|mac| nics.iter().all(|(other, _)| other != mac));
                nics.extend(mac.map(|mac| (mac, nic["LinkStatus"] == "LinkUp")));
            }
        }
        Ok(nics)
    }

    /// A Dell lists its empty slots too.
    pub(super) async fn read_accounts(&self) -> Result<std::collections::BTreeSet<String>> {
        let service = self.optional(link(&self.get(ROOT).await?["AccountService"])).await?;
        let list = self.optional(link(&service["Accounts"])).await?;
        if members(&list).count() > MOST_ACCOUNTS {
            return Err(super::failed(format_args!("it has over {MOST_ACCOUNTS} accounts")));
        }
        let mut accounts = std::collections::BTreeSet::new();
        for path in members(&list) {
            let account = self.get(path).await?;
            let role = text(&account["RoleId"]).unwrap_or_else(|| "no role".into()).to_lowercase();
            let state = if account["Enabled"] == false { ", disabled" } else { "" };
            accounts.extend(text(&account["UserName"]).map(|name| format!("{name:?} ({role}{state})")));
        }
        Ok(accounts)
    }

    pub(super) async fn report(&self) -> Result<BmcReport> {
        let (root, system) = (self.get(ROOT).await?, self.system().await?);
        let (manager, boot) = (self.manager(&system).await?, &system["Boot"]);
        let bios = self.optional(link(&system["Bios"])).await?;
        let nics = self.nics(&system).await?;
        Ok(BmcReport {
            protocol: format!("Redfish {}", text(&root["RedfishVersion"]).unwrap_or_default()).trim_end().into(),
            power: Some(power_of(&system)?),
            reset_types: self.reset_types(&system).await?,
            boot_mode: MODES.iter().find(|(_, word)| boot["BootSourceOverrideMode"] == *word).map(|(mode, _)| *mode),
            boot_override: override_of(boot),
            has_bios_settings: bios["Attributes"].as_object().is_some_and(|settings| !settings.is_empty()),
            console_problem: self.console_port(&root, &manager).await?.err().map(Into::into),
            maker: text(&system["Manufacturer"]),
            model: text(&system["Model"]),
            serial: text(&system["SerialNumber"]),
            bios_version: text(&system["BiosVersion"]),
            bmc_version: text(&manager["FirmwareVersion"]),
            cpus: count(&system["ProcessorSummary"]["Count"]),
            cpu_model: text(&system["ProcessorSummary"]["Model"]),
            memory_gb: count(&system["MemorySummary"]["TotalSystemMemoryGiB"]),
            links_up: nics.iter().filter(|(_, up)| *up).map(|(mac, _)| mac.clone()).collect(),
            macs: nics.into_iter().map(|(mac, _)| mac).collect(),
            health: health_of(&system),
            faults: faults(&system),
        })
    }
}
