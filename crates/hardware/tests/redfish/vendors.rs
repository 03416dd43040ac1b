//! Captures of real BMCs, which are kept outside the repository. The documents are theirs; what a change does is ours.

use crate::stand_in::{Bmc, PASSWORD};
use crate::{driver_among, settings, skip};
use rackshare_core::model::{BootDevice, BootMode, PowerState};
use rackshare_hardware::Bmcs;
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

fn documents(root: &Path, folder: &Path, found: &mut Vec<(String, Value)>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            documents(root, &path, found);
        } else if let Ok(document) = serde_json::from_slice(&std::fs::read(&path).unwrap()) {
            found.push((format!("/{}", folder.strip_prefix(root).unwrap().display()), document));
        }
    }
}

/// `expected` has some fields of the report, with a count in place of each long list. `setting` is a BIOS setting, and
/// a value that it does not have.
async fn check(vendor: &str, expected: Value, setting: Option<(&str, &str)>) {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../../shared/data/redfish/{vendor}.tar.gz"));
    if !archive.exists() {
        return skip(&format!("{} is missing", archive.display()));
    }
    let (folder, mut found) = (tempfile::tempdir().unwrap(), Vec::new());
    assert!(std::process::Command::new("tar").arg("xzf").arg(archive).current_dir(&folder).status().unwrap().success());
    documents(folder.path(), folder.path(), &mut found);
    let (bmc, bmcs) = (Bmc::serving(found), Bmcs::default());
    let driver = driver_among(&bmcs, &bmc.address(""), "uefi", PASSWORD).unwrap();

    let report = driver.inspect().await.unwrap();
    assert_eq!((report.boot_mode, report.boot_override), (Some(BootMode::Uefi), Some(BootDevice::Normal)));
    assert_eq!(report.has_bios_settings, setting.is_some());
    let mut fields = json!(report);
    for list in ["macs", "links_up", "reset_types"] {
        fields[list] = fields[list].as_array().unwrap().len().into();
    }
    fields["console"] = report.console_problem.is_none().into();
    fields["accounts"] = driver.accounts().await.unwrap().len().into();
    fields.as_object_mut().unwrap().retain(|key, _| expected.get(key).is_some());
    assert_eq!(fields, expected);
    assert!(["PATCH", "POST", "DELETE"].iter().all(|method| bmc.world().got(method).is_empty()));

    for device in [BootDevice::Network, BootDevice::Disk, BootDevice::Setup, BootDevice::Normal] {
        driver.set_boot_device(device, false).await.unwrap();
        assert_eq!(driver.inspect().await.unwrap().boot_override, Some(device));
    }
    let restart = async || {
        for state in [PowerState::Off, PowerState::On] {
            driver.set_power(state).await.unwrap();
            assert_eq!(driver.power().await.unwrap(), state);
        }
    };
    restart().await;
    let before = driver.bios().await.unwrap();
    assert!(before.keys().all(|name| !name.contains("Password")));
    if let Some((name, value)) = setting {
        let (changed, original) = (settings(&[(name, value)]), settings(&[(name, &before[name])]));
        assert_ne!(changed, original);
        // A change that was taken back before the next start never holds.
        driver.set_bios(&changed).await.unwrap();
        driver.set_bios(&original).await.unwrap();
        restart().await;
        assert_eq!(driver.bios().await.unwrap(), before);
        for wanted in [changed, original] {
            driver.set_bios(&wanted).await.unwrap();
            assert_ne!(driver.bios().await.unwrap()[name], wanted[name]);
            restart().await;
            assert_eq!(driver.bios().await.unwrap()[name], wanted[name]);
        }
    }
    driver.press_power_button().await.unwrap();
    assert_eq!(driver.power().await.unwrap(), PowerState::Off);
    bmcs.close_sessions(Duration::ZERO).await;
    let world = bmc.world();
    assert_eq!((world.logins, world.sessions.len()), (1, 0));
}

#[tokio::test]
async fn dell_idrac() {
    let report = json!({
        "protocol": "Redfish 1.18.0", "maker": "Dell Inc.", "model": "PowerEdge R750", "bmc_version": "7.10.30.00",
        "cpus": 2, "memory_gb": 128, "macs": 4, "reset_types": 8, "health": "critical", "console": true,
        "accounts": 2, "links_up": 0, "faults": ["Intrusion: critical", "SEL: critical", "SystemHealth: critical"],
    });
    check("dell-idrac", report, Some(("LogicalProc", "Disabled"))).await;
}

#[tokio::test]
async fn hpe_ilo() {
    let report = json!({
        "maker": "HPE", "cpu_model": "AMD EPYC 7763 64-Core Processor", "bmc_version": "iLO 5 v2.72", "memory_gb": 1024,
        "accounts": 2, "macs": 7, "reset_types": 7, "health": "critical", "faults": ["Storage: critical"], "console": false,
    });
    check("hpe-ilo", report, Some(("ProcSMT", "Disabled"))).await;
}

#[tokio::test]
async fn supermicro() {
    let report = json!({
        "model": "SYS-821GE-TNHR", "bmc_version": "11.01.01", "bios_version": "1.4", "memory_gb": 2048, "macs": 11,
        "accounts": 2, "reset_types": 8, "health": "ok", "faults": [], "console": true,
    });
    check("supermicro", report, Some(("QuietBoot_002D", "false"))).await;
}

#[tokio::test]
async fn openbmc() {
    let report = json!({
        "power": "off", "maker": null, "cpus": null, "memory_gb": null, "accounts": 1, "macs": 0, "reset_types": 8, "console": true,
    });
    check("openbmc", report, None).await;
}

#[tokio::test]
async fn dmtf_rackmount() {
    let report =
        json!({"maker": "Contoso", "serial": "437XR1138R2", "memory_gb": 96, "macs": 2, "links_up": 2, "health": "ok"});
    check("dmtf-rackmount1", report, Some(("ProcTurboMode", "Enabled"))).await;
}
