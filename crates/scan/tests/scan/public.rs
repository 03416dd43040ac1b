//! Databases of real systems, and the tools that are not in Debian.

use crate::{Shop, found, sorted};
use rackshare_findings::Check;
use std::io::Write;
use std::path::Path;

/// Each database's file, where it belongs, and its distribution.
const DATABASES: [(&str, &str, &str); 4] = [
    ("debian-12.9-dpkg-status", "var/lib/dpkg/status", "ID=debian\nVERSION_ID=12\n"),
    ("alpine-3.18-apk-installed", "lib/apk/db/installed", "ID=alpine\nVERSION_ID=3.18.0\n"),
    ("mariner-2.0-rpmdb.sqlite.gz", "var/lib/rpm/rpmdb.sqlite", "ID=mariner\nVERSION_ID=2.0\n"),
    ("el9-htop-rpmdb.sqlite.gz", "var/lib/rpm/rpmdb.sqlite", "ID=mariner\nVERSION_ID=2.0\n"),
];

fn systems() -> Option<[Shop; 4]> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/advisories/pkgdb");
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
        // Past the harness, which hides what a passing test prints.
        std::io::stderr().write_all(format!("skipped: {} is missing\n", folder.display()).as_bytes()).unwrap();
        return None;
    }
    Some(DATABASES.map(|(file, place, release)| {
        let shop = Shop::new();
        shop.write("tree/etc/os-release", release).write(&format!("tree/{place}"), "");
        shop.run(&format!("zcat -f {:?} > tree/{place}", folder.join(file)));
        shop
    }))
}

fn tool(name: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/peers/tenant_tools.py");
    format!("{}/{name}", Shop::new().run(&format!("python3 -B {script} --find {name}")))
}

#[test]
fn real_databases_give_their_managers_lists() {
    let Some([debian, alpine, mariner, el9]) = systems() else { return };
    assert_eq!([&debian, &alpine, &mariner, &el9].map(|shop| shop.packages().len()), [155, 15, 129, 1]);
    assert_eq!(debian.packages(), debian.dpkg_query("${Package} ${Version} ${Architecture}"));
    let fields = alpine.run("sed -n 's/^[PVA]://p' tree/lib/apk/db/installed | paste -d' ' - - -");
    assert_eq!(alpine.packages(), sorted(&fields));
    for shop in [mariner, el9] {
        let ours = shop.packages();
        assert_eq!(ours, shop.rpm_query("rpm"));
        shop.convert_to_berkeley();
        assert_eq!(ours, shop.packages());
    }
}

#[test]
fn a_database_without_its_files_has_findings_and_no_gap() {
    let Some(systems) = systems() else { return };
    for shop in &systems {
        let observed = shop.observe(&Check::ALL);
        assert!(observed.not_scanned.is_empty() && !found(&observed, Check::Integrity).is_empty(), "{observed:?}");
    }
    let alpine = &systems[1];
    for (target, is_modified) in [("/bin/busybox", false), ("/bin/other", true)] {
        alpine.run(&format!("mkdir -p tree/bin; ln -sf {target} tree/bin/sh"));
        assert_eq!(alpine.tampering().contains(&"file-modified /bin/sh".into()), is_modified);
    }
}

#[test]
#[ignore = "fetches trivy"]
fn real_databases_give_trivys_lists() {
    let Some(systems) = systems() else { return };
    let trivy = tool("trivy");
    for shop in systems {
        let json = shop.run(&format!(
            "echo 12.9 > debian_version; echo 3.18.0 > alpine-release
            cp $(sed -n 's/ID=debian/debian_version/p; s/ID=alpine/alpine-release/p' tree/etc/os-release) /dev/null tree/etc
            {trivy} rootfs -q --offline-scan --skip-version-check --disable-telemetry --cache-dir cache -f cyclonedx tree"
        ));
        let bom: serde_json::Value = serde_json::from_str(&json).unwrap();
        let libraries = bom["components"].as_array().unwrap().iter().filter(|it| it["type"] == "library");
        let theirs =
            libraries.map(|it| format!("{} {}\n", it["name"].as_str().unwrap(), it["version"].as_str().unwrap()));
        // trivy leaves out an epoch of 0.
        let packages = shop.observe(&[Check::Packages]).inventory.packages;
        let ours = packages.iter().map(|it| format!("{} {}\n", it.name, it.version.trim_start_matches("0:")));
        assert_eq!(sorted(&ours.collect::<String>()), sorted(&theirs.collect::<String>()));
    }
}

#[test]
#[ignore = "fetches an rpm that writes SUSE's format"]
fn an_ndb_database_gives_rpms_list() {
    let (shop, rpm) = (Shop::with_rpms(8), format!("{} -D '_db_backend ndb'", tool("rpm")));
    shop.rpm(&rpm, "-i --nodeps RPMS/*/*");
    assert!(shop.path("tree/var/lib/rpm/Packages.db").exists());
    assert_eq!((shop.packages().len(), shop.packages()), (2, shop.rpm_query(&rpm)));
    assert!(shop.tampering().is_empty());
    shop.rpm(&rpm, "-e suite");
    assert_eq!((shop.packages().len(), shop.packages()), (1, shop.rpm_query(&rpm)));
}
