//! BIOS settings.

use crate::stand_in::{Bmc, Response, SYSTEM, status, to};
use crate::{assert_fails, driver, settings};
use rackshare_core::model::PowerState;
use serde_json::json;

const WAITING: &str = "/redfish/v1/Systems/1/Bios/Settings";

#[tokio::test]
async fn values_keep_their_types_and_passwords_are_out_of_reach() {
    let bmc = Bmc::plain();
    let driver = driver(&bmc);
    driver.set_bios(&settings(&[("Cores", "4"), ("Turbo", "false"), ("SecureBoot", "Enabled")])).await.unwrap();
    assert_eq!(bmc.world().got("PATCH"), [json!({"Attributes": {"Cores": 4, "Turbo": false}})]);
    driver.set_power(PowerState::On).await.unwrap();
    let expected = [("Cores", "4"), ("HyperThreading", "Enabled"), ("SecureBoot", "Enabled"), ("Turbo", "false")];
    assert_eq!(driver.bios().await.unwrap(), settings(&expected));
    for (name, value, cause) in [
        ("Cores", "many", "a value like 4"),
        ("Colour", "red", "no setting Colour"),
        ("AdminPassword", "x", "never changed"),
    ] {
        assert_fails(driver.set_bios(&settings(&[(name, value)])).await, cause);
    }
    assert_eq!(bmc.world().got("PATCH").len(), 1);
}

#[tokio::test]
async fn those_that_the_bmc_calls_read_only_are_left_out() {
    let bmc = Bmc::plain();
    bmc.quirk(|_, request| {
        let message = json!({"MessageId": "Base.1.8.PropertyNotWritable", "RelatedProperties": ["#/Attributes/Cores"]});
        let body = json!({"error": {"@Message.ExtendedInfo": [message]}});
        request.body["Attributes"].get("Cores").map(|_| Response { body, ..status(400) })
    });
    driver(&bmc).set_bios(&settings(&[("Cores", "4"), ("Turbo", "false")])).await.unwrap();
    assert_eq!(bmc.world().at(WAITING)["Attributes"], json!({"Turbo": false}));
}

#[tokio::test]
async fn a_dell_without_apply_times_is_given_a_job_and_not_believed_while_that_runs() {
    let (bmc, jobs) = (Bmc::plain(), "/redfish/v1/Managers/1/Jobs");
    bmc.world().at(WAITING)["Oem"]["Dell"]["Jobs"] = to(jobs);
    *bmc.world().at(jobs) = json!({"Members": []});
    let driver = driver(&bmc);
    driver.set_bios(&settings(&[("Cores", "4")])).await.unwrap();
    assert_eq!(bmc.world().got("POST"), [json!({"TargetSettingsURI": WAITING})]);
    driver.set_power(PowerState::On).await.unwrap();
    assert_eq!(driver.bios().await.unwrap()["Cores"], "4");

    let job = bmc.world().at(jobs)["Members"][0]["@odata.id"].as_str().unwrap().to_owned();
    bmc.world().at(&job)["JobState"] = "Running".into();
    assert_fails(driver.bios().await, "still applying");
}

#[tokio::test]
async fn a_change_that_could_not_be_taken_back_is_an_error() {
    let bmc = Bmc::plain();
    driver(&bmc).set_bios(&settings(&[("Cores", "4")])).await.unwrap();
    bmc.quirk(|_, request| (request.method == "PATCH").then(|| status(204)));
    assert_fails(driver(&bmc).set_bios(&settings(&[("Cores", "8")])).await, "Cores still waits");
}

#[tokio::test]
async fn a_bmc_without_them_has_none() {
    let bmc = Bmc::plain();
    bmc.world().at(SYSTEM)["Bios"].take();
    assert!(driver(&bmc).bios().await.unwrap().is_empty());
    assert!(!driver(&bmc).inspect().await.unwrap().has_bios_settings);
}
