//! The Redfish driver, against stand-ins and against `sushy-emulator`.

mod bios;
mod quirks;
mod sessions;
mod stand_in;
mod sushy;
mod vendors;

use rackshare_core::Secret;
use rackshare_core::model::BiosSettings;
use rackshare_hardware::{Bmc, Bmcs, Result, Simulator};
use std::io::Write;

fn driver_among(bmcs: &Bmcs, address: &str, boot_mode: &str, password: &str) -> Result<Box<dyn Bmc>> {
    let node = serde_json::json!({
        "id": "0".repeat(32), "name": "n1", "bmc": address, "bmc_user": "admin",
        "boot_mode": boot_mode, "nics": [], "properties": {},
    });
    bmcs.driver(&serde_json::from_value(node).unwrap(), Some(Secret(password.into())), &Simulator::default())
}

fn driver(bmc: &stand_in::Bmc) -> Box<dyn Bmc> {
    driver_among(&Bmcs::default(), &bmc.address(""), "uefi", stand_in::PASSWORD).unwrap()
}

fn settings(pairs: &[(&str, &str)]) -> BiosSettings {
    pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let said = outcome.err().expect("it should fail").to_string();
    assert!(said.contains(cause) && !said.contains(stand_in::PASSWORD), "{said}");
}

fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    // Past the harness, which hides what a passing test prints.
    std::io::stderr().write_all(format!("skipped: {why}\n").as_bytes()).unwrap();
}
