//! Power and booting, on BMCs that each have their own ideas.

use crate::stand_in::{Bmc, PASSWORD, Response, SYSTEM, refusal, status, to};
use crate::{assert_fails, driver, driver_among};
use rackshare_core::model::{BmcAddress, BootDevice, PowerState};
use rackshare_hardware::Bmcs;
use serde_json::{Value, json};

fn boot(bmc: &Bmc) -> String {
    let boot = bmc.world().at(SYSTEM)["Boot"].clone();
    ["Target", "Enabled", "Mode"]
        .map(|key| boot[format!("BootSourceOverride{key}")].as_str().unwrap().to_owned())
        .join(" ")
}

fn offer_resets(bmc: &Bmc, types: Value) {
    bmc.world().at(SYSTEM)["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"] = types;
}

fn resets(bmc: &Bmc) -> Value {
    bmc.world().got("POST").iter().map(|body| body["ResetType"].clone()).collect()
}

#[tokio::test]
async fn bmc1_the_boot_device_is_set_whatever_a_bmc_makes_of_etags() {
    for (given, accepted, patches) in [
        (Some(r#"W/"a1""#), Some(r#"W/"a1""#), 1),
        (Some(r#"W/"a1""#), Some(r#""a1""#), 3),
        (Some(r#""a1-gzip""#), Some(r#""a1""#), 3),
        (Some(r#""a1""#), Some("a1"), 3),
        (None, Some("*"), 2),
        (Some(r#"W/"a1""#), None, 6),
    ] {
        let bmc = Bmc::plain();
        bmc.quirk(move |world, request| match (request.method.as_str(), request.headers.get("if-match")) {
            ("GET", _) => Some(Response {
                headers: given.iter().map(|tag| ("ETag", (*tag).into())).collect(),
                ..world.serve(request)
            }),
            ("PATCH", tag) if tag.map(String::as_str) != accepted => {
                Some(status(if tag.is_some() { 412 } else { 428 }))
            }
            _ => None,
        });
        driver(&bmc).set_boot_device(BootDevice::Network, false).await.unwrap();
        assert_eq!(boot(&bmc), "Pxe Continuous UEFI");
        assert_eq!(bmc.world().got("PATCH").len(), patches, "{given:?} {accepted:?}");
    }
}

#[tokio::test]
async fn bmc1_a_tag_that_went_stale_is_read_again() {
    let bmc = Bmc::plain();
    bmc.world().at(SYSTEM)["@odata.etag"] = r#""old""#.into();
    bmc.quirk(|world, request| {
        let stale = request.method == "PATCH" && request.headers.get("if-match").is_none_or(|tag| tag != r#""new""#);
        stale.then(|| world.at(SYSTEM)["@odata.etag"] = r#""new""#.into()).map(|()| status(412))
    });
    driver(&bmc).set_boot_device(BootDevice::Disk, false).await.unwrap();
    assert_eq!(boot(&bmc), "Hdd Continuous UEFI");
}

#[tokio::test]
async fn bmc3_only_advertised_reset_types_are_sent() {
    for (offered, sent) in [
        (json!(["On", "ForceOff"]), json!(["On", "ForceOff"])),
        (json!(["ForceOn", "GracefulShutdown", "Nmi"]), json!(["ForceOn", "GracefulShutdown"])),
        (json!(["PushPowerButton"]), json!(["PushPowerButton", "PushPowerButton"])),
    ] {
        let bmc = Bmc::plain();
        offer_resets(&bmc, offered);
        let driver = driver(&bmc);
        for state in [PowerState::On, PowerState::On, PowerState::Off, PowerState::Off] {
            driver.set_power(state).await.unwrap();
            assert_eq!(driver.power().await.unwrap(), state);
        }
        assert_eq!(resets(&bmc), sent);
    }
    let bmc = Bmc::plain();
    offer_resets(&bmc, json!(["On", "ForceOff"]));
    bmc.world().at(SYSTEM)["PowerState"] = "On".into();
    assert_fails(driver(&bmc).press_power_button().await, "offers no reset type");
    assert_eq!(resets(&bmc), json!([]));
}

#[tokio::test]
async fn a_system_between_on_and_off_is_waited_for_and_never_taken_for_off() {
    let bmc = Bmc::plain();
    let mut states = ["PoweringOff", "PoweringOff", "Off"].into_iter();
    bmc.quirk(move |world, request| {
        if request.path == SYSTEM {
            world.at(SYSTEM)["PowerState"] = states.next().unwrap_or("PoweringOn").into();
        }
        None
    });
    assert_eq!(driver(&bmc).power().await.unwrap(), PowerState::Off);
    assert_eq!(driver(&bmc).power().await.unwrap(), PowerState::On);
}

#[tokio::test]
async fn bmc5_the_boot_mode_is_the_nodes_own_and_is_sent_only_if_it_differs() {
    let bmc = Bmc::plain();
    let legacy = driver_among(&Bmcs::default(), &bmc.address(""), "bios", PASSWORD).unwrap();
    driver(&bmc).set_boot_device(BootDevice::Network, false).await.unwrap();
    assert_eq!(bmc.world().got("PATCH")[0]["Boot"].get("BootSourceOverrideMode"), None);
    legacy.set_boot_device(BootDevice::Network, false).await.unwrap();
    assert_eq!(boot(&bmc), "Pxe Continuous Legacy");
    driver(&bmc).set_boot_device(BootDevice::Normal, false).await.unwrap();
    assert_eq!(boot(&bmc), "None Disabled Legacy");

    bmc.world().at(SYSTEM)["Boot"]["BootSourceOverrideMode@Redfish.AllowableValues"] = json!(["Legacy"]);
    assert_fails(driver(&bmc).set_boot_device(BootDevice::Network, false).await, "change the node's --boot-mode");
    bmc.world().at(SYSTEM)["Boot"]["BootSourceOverrideTarget@Redfish.AllowableValues"] = json!(["Pxe"]);
    assert_fails(legacy.set_boot_device(BootDevice::Setup, false).await, "does not offer the boot device BiosSetup");
}

#[tokio::test]
async fn an_override_that_should_not_or_cannot_last_is_set_once() {
    let bmc = Bmc::plain();
    driver(&bmc).set_boot_device(BootDevice::Disk, false).await.unwrap();
    driver(&bmc).set_boot_device(BootDevice::Disk, true).await.unwrap();
    assert_eq!(boot(&bmc), "Hdd Once UEFI");
    bmc.quirk(|_, request| (request.body["Boot"]["BootSourceOverrideEnabled"] == "Continuous").then(|| status(400)));
    driver(&bmc).set_boot_device(BootDevice::Network, false).await.unwrap();
    assert_eq!(boot(&bmc), "Pxe Once UEFI");
}

#[tokio::test]
async fn an_override_that_the_system_refuses_goes_to_its_settings() {
    let (bmc, waiting) = (Bmc::plain(), format!("{SYSTEM}/Settings"));
    let system = bmc.world().at(SYSTEM).clone();
    *bmc.world().at(&waiting) = system;
    bmc.quirk(|_, request| {
        (request.method == "PATCH" && request.path == SYSTEM).then(|| refusal(400, "Boot is read-only."))
    });
    assert_fails(driver(&bmc).set_boot_device(BootDevice::Network, false).await, "400 Bad Request. Boot is read-only.");
    bmc.world().at(SYSTEM)["@Redfish.Settings"]["SettingsObject"] = to(&waiting);
    driver(&bmc).set_boot_device(BootDevice::Network, false).await.unwrap();
    assert_eq!(bmc.world().at(&waiting)["Boot"]["BootSourceOverrideTarget"], "Pxe");
}

#[tokio::test]
async fn without_ipmi_there_is_no_console() {
    assert_fails(driver(&Bmc::plain()).console().await, "IPMI over LAN");
}

#[test]
fn other_tools_spellings_are_understood() {
    let meaning = |text: &str| match BmcAddress::parse(text) {
        Ok(BmcAddress::Redfish(address)) => format!("{} {}", address.origin, address.system.unwrap_or_default()),
        Ok(other) => format!("{other:?}"),
        Err(refusal) => refusal.to_string(),
    };
    for (text, expected) in [
        ("redfish://BMC.example", "https://bmc.example/ "),
        ("redfish://[2001:db8::1]:8443/redfish/v1/", "https://[2001:db8::1]:8443/ "),
        ("redfish+http://b/redfish/v1/Systems/1/", "http://b/ /redfish/v1/Systems/1"),
        ("redfish://b/redfish/v1/redfish/v1/Systems/1", "https://b/ /redfish/v1/Systems/1"),
        ("idrac-virtualmedia+https://b/redfish/v1/Systems/S.1", "https://b/ /redfish/v1/Systems/S.1"),
        ("idrac://b:443/wsman", "https://b/ "),
        ("ilo5-redfish://b", "https://b/ "),
        ("https://b/redfish/v1/Systems/1", "https://b/ /redfish/v1/Systems/1"),
        ("ipmi-bridged://b", r#"Unsupported { scheme: "ipmi-bridged" }"#),
    ] {
        assert_eq!(meaning(text), expected);
    }
    for (text, cause) in [
        ("redfish://", "lacks a host"),
        ("redfish://b/1", "name the system"),
        ("redfish://b?verify=false", "the only option"),
        ("redfish://b?fingerprint=abc", "the only option"),
        (&format!("redfish+http://b?fingerprint={}", "0".repeat(64)), "no certificate to pin"),
    ] {
        assert!(meaning(text).contains(cause), "{text}");
    }
}
