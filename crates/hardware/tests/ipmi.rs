//! The IPMI driver, against a stand-in for `ipmitool`. The lab covers the real one.

use rackshare_core::Secret;
use rackshare_core::model::PowerState;
use rackshare_hardware::{Bmcs, Simulator};
use std::os::unix::fs::PermissionsExt;

/// The host's name lists the cipher suites that work, or is `busy` for a BMC that lets in and then refuses.
const IPMITOOL: &str = r#"#!/bin/sh
while getopts I:N:R:H:p:C:U:E flag; do
    case $flag in H) host=$OPTARG ;; C) suite=$OPTARG ;; esac
done
printf '%s ' "$suite" >> "$0.tried"
case $host in
*-$suite.* | *-$suite-*) echo "Chassis Power is on" ;;
busy.*) echo "Node busy" >&2; exit 1 ;;
*) echo "Error: Unable to establish IPMI v2 / RMCP+ session" >&2; exit 1 ;;
esac
"#;

#[test]
fn bmc4_cipher_suites_are_tried_in_order_and_remembered() {
    let folder = tempfile::tempdir().unwrap();
    let (program, tried) = (folder.path().join("ipmitool"), folder.path().join("ipmitool.tried"));
    std::fs::write(&program, IPMITOOL).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    // SAFETY: this is the program's only test, and it has started no thread yet.
    unsafe { std::env::set_var("PATH", folder.path()) };
    let runtime = tokio::runtime::Runtime::new().unwrap();

    for (address, suites_in_two_calls, outcome) in [
        ("has-17.invalid", "17 17 ", Ok(())),
        ("has-3-17.invalid", "17 17 ", Ok(())),
        ("has-3.invalid", "17 3 3 ", Ok(())),
        ("has-3-17.invalid?cipher=3", "3 3 ", Ok(())),
        ("has-3.invalid?cipher=17", "17 17 ", Err("Unable to establish")),
        ("has-0.invalid", "17 3 17 3 ", Err("Unable to establish")),
        ("busy.invalid", "17 17 ", Err("Node busy")),
    ] {
        std::fs::write(&tried, "").unwrap();
        let node = serde_json::json!({
            "id": "0".repeat(32), "name": "n1", "bmc": format!("ipmi://{address}"), "bmc_user": "admin",
            "boot_mode": "uefi", "nics": [], "properties": {},
        });
        let (node, password) = (serde_json::from_value(node).unwrap(), Some(Secret("password".into())));
        let bmc = Bmcs::default().driver(&node, password, &Simulator::default()).unwrap();
        for _ in 0..2 {
            match (runtime.block_on(bmc.power()), outcome) {
                (Ok(PowerState::On), Ok(())) => {}
                (Err(error), Err(cause)) if error.to_string().contains(cause) => {}
                (other, _) => panic!("{address}: {other:?}"),
            }
        }
        assert_eq!(std::fs::read_to_string(&tried).unwrap(), suites_in_two_calls, "{address}");
    }
}
