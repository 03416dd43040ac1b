//! Logins, certificates, and answers that must not be obeyed.

use crate::stand_in::{Bmc, PASSWORD, Response, SESSIONS, SYSTEM, refusal, status, to};
use crate::{assert_fails, driver, driver_among};
use futures_util::future::join_all;
use rackshare_core::model::PowerState;
use rackshare_hardware::Bmcs;
use serde_json::json;
use std::time::Duration;

#[tokio::test]
async fn bmc2_one_session_serves_a_hundred_calls_of_which_every_tenth_fails() {
    let (bmc, bmcs) = (Bmc::plain(), Bmcs::default());
    for call in 1..=100 {
        bmc.quirk(move |_, _| (call % 10 == 0).then(|| refusal(500, "Internal error.")));
        let driver = driver_among(&bmcs, &bmc.address(SYSTEM), "uefi", PASSWORD).unwrap();
        assert_eq!(driver.power().await.is_err(), call % 10 == 0);
    }
    bmc.quirk(|_, _| None);
    bmcs.close_sessions(Duration::from_secs(3600)).await;
    assert_eq!(bmc.world().sessions.len(), 1);
    bmcs.close_sessions(Duration::ZERO).await;
    let world = bmc.world();
    assert_eq!((world.logins, world.sessions.len()), (1, 0));
}

#[tokio::test]
async fn bmc2_a_login_that_its_caller_gave_up_on_is_not_lost() {
    let bmc = Bmc::plain();
    let driver = driver(&bmc);
    bmc.world().delay = Duration::from_millis(30);
    for _ in 0..8 {
        let _ = tokio::time::timeout(Duration::from_millis(20), driver.power()).await;
    }
    driver.power().await.unwrap();
    assert_eq!((bmc.world().logins, bmc.overlaps()), (1, 0));
}

#[tokio::test]
async fn an_expired_session_is_replaced() {
    let bmc = Bmc::plain();
    let driver = driver(&bmc);
    driver.power().await.unwrap();
    bmc.world().sessions.clear();
    driver.set_power(PowerState::On).await.unwrap();
    assert_eq!(bmc.world().logins, 2);
}

#[tokio::test]
async fn a_wrong_password_is_not_tried_until_the_account_is_locked() {
    let (bmc, bmcs) = (Bmc::plain(), Bmcs::default());
    let power = async |password| driver_among(&bmcs, &bmc.address(""), "uefi", password).unwrap().power().await;
    for _ in 0..5 {
        assert_fails(power("wrong").await, "the login was refused");
        bmcs.close_sessions(Duration::ZERO).await;
    }
    assert_eq!(bmc.world().requests.iter().filter(|request| request.path == SESSIONS).count(), 1);
    power(PASSWORD).await.unwrap();
}

#[tokio::test]
async fn a_refusal_does_not_repeat_the_password() {
    let bmc = Bmc::plain();
    bmc.quirk(|_, request| (request.path == SESSIONS).then(|| refusal(400, &format!("{PASSWORD} is too long"))));
    assert_fails(driver(&bmc).power().await, "is too long");
}

#[tokio::test]
async fn systems_behind_one_address_share_a_session_and_take_turns() {
    let (bmc, dead, bmcs) = (Bmc::plain(), Bmc::plain(), Bmcs::default());
    (2..=6).for_each(|id| bmc.world().add_system(id));
    let at = |bmc: &Bmc, system: &str| driver_among(&bmcs, &bmc.address(system), "uefi", PASSWORD).unwrap();
    dead.world().delay = Duration::from_secs(3600);
    let drivers: Vec<_> = (2..=6).map(|id| at(&bmc, &format!("/redfish/v1/Systems/{id}"))).collect();
    let work = join_all(
        drivers.iter().map(async |driver| tokio::try_join!(driver.set_power(PowerState::On), driver.inspect())),
    );
    let silent = at(&dead, "");
    tokio::select! {
        biased;
        answer = silent.power() => panic!("{answer:?}"),
        done = work => done.into_iter().for_each(|done| drop(done.unwrap())),
    }
    assert_eq!((bmc.world().logins, bmc.overlaps()), (1, 0));
    assert_eq!(bmc.world().at(SYSTEM)["PowerState"], "Off");
    assert_eq!(bmc.world().at("/redfish/v1/Systems/6")["PowerState"], "On");
    assert_fails(at(&bmc, "").power().await, "several systems");
    assert_fails(drivers[0].console().await, "could be another's");
}

#[tokio::test]
async fn nothing_is_sent_without_a_pin_or_to_another_certificate() {
    let bmc = Bmc::plain();
    assert_fails(driver_among(&Bmcs::default(), &bmc.unpinned(), "uefi", PASSWORD), "rackshare node pin");
    let driver = driver(&bmc);
    bmc.world().renew_certificate();
    assert_fails(driver.power().await, &format!("is {}, not the pinned one", bmc.fingerprint()));
    assert!(bmc.world().requests.is_empty());
}

#[tokio::test]
async fn links_and_redirects_are_followed_only_within_the_bmc() {
    let redirect = |location: &str| Response { headers: vec![("Location", location.into())], ..status(308) };
    let bystander = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    bystander.set_nonblocking(true).unwrap();
    let other = bystander.local_addr().unwrap();
    for elsewhere in [format!("https://{other}/x"), format!("//{other}/x"), format!("http://{other}/x")] {
        let bmc = Bmc::plain();
        bmc.world().at(SYSTEM)["Bios"] = to(&elsewhere);
        assert_fails(driver(&bmc).bios().await, "not on the BMC");
        bmc.world().at("/redfish/v1")["Links"]["Sessions"] = to(&elsewhere);
        assert_fails(driver(&bmc).power().await, "not on the BMC");
        let bmc = Bmc::plain();
        bmc.quirk(move |_, request| (request.path == SYSTEM).then(|| redirect(&elsewhere)));
        assert_fails(driver(&bmc).power().await, "not on the BMC");
    }
    assert!(bystander.accept().is_err());

    let bmc = Bmc::plain();
    bmc.quirk(move |_, request| (request.path == SYSTEM).then(|| redirect(&format!("{SYSTEM}/"))));
    assert_eq!(driver(&bmc).power().await.unwrap(), PowerState::Off);
    bmc.quirk(move |_, request| (request.path == SYSTEM).then(|| redirect(SYSTEM)));
    assert_fails(driver(&bmc).power().await, "redirects more than");
}

#[tokio::test]
async fn answers_that_are_too_long_or_make_no_sense_are_errors() {
    let bmc = Bmc::plain();
    let driver = driver(&bmc);
    for (document, cause) in [
        (json!({"PowerState": "On", "Name": "x".repeat(3 << 20)}), "is over 2 MiB"),
        (json!(["On"]), "not a JSON object"),
        (json!({"PowerState": null}), "PowerState as null"),
    ] {
        *bmc.world().at(SYSTEM) = document;
        assert_fails(driver.power().await, cause);
    }
}
