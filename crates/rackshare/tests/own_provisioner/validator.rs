//! DMTF's Redfish Service Validator.

use crate::common::tools::{self, printed};
use crate::{Bmc, leased};
use std::process::Command;

#[test]
#[ignore = "installs DMTF's validator and schemas"]
fn dmtfs_validator_finds_no_fault() {
    let (site, tenant) = leased();
    let (program, schemas) =
        (tools::find("redfish-validator").join("rf_service_validator"), tools::find("redfish-schemas"));
    let bmc = Bmc::of(&tenant, "run");
    tenant.ok("node power n1 on");
    site.ok("node fault n2 --fail");
    for login in ["Session", "Basic"] {
        let mut validator = Command::new(&program);
        validator.args(["-r", &bmc.url, "-u", &bmc.user, "-p", &bmc.password, "--authtype", login]);
        validator.args(["--skipschema", "--schema_directory"]).arg(&schemas);
        let report = printed(validator.env_clear().current_dir(&tenant.home));
        // The last row of the table whose heading is PASS, WARN, FAIL and NOT TESTED.
        let row = report.lines().rfind(|line| line.starts_with('|')).unwrap();
        let counts: Vec<u32> = row.split('|').filter_map(|cell| cell.trim().parse().ok()).collect();
        println!("{login}: {counts:?}");
        assert!(matches!(counts[..], [(150..), 0, 0, _]), "{report}");
        assert!(report.contains("/redfish/v1/Systems/n2/EthernetInterfaces/nic1"), "{report}");
    }
}
