//! A store that fills up, and a pool that loses a provisioner.

use crate::common::disks::{Ceph, Provisioner, export, qemu_io, qemu_io_within};
use crate::common::{RACKSHARE, Site, eventually};
use rustix::process::Signal;

#[test]
fn a_full_store_raises_an_alert_and_recovers_with_its_data() {
    let small_store = r#"mkdir -p data/disks && mount -t tmpfs -o size=24m,mode=700 tmpfs data/disks && exec "$@""#;
    let launch = ["unshare", "--map-root-user", "--mount", "sh", "-c", small_store, "-", RACKSHARE, "serve"];
    let site = Site::launch(&[&launch[..], &["--listen", "127.0.0.1:0"]].concat(), "");
    let a = site.project("a");
    ["kept", "hog"].iter().for_each(|name| drop(a.ok(&format!("volume create {name} --size 1G"))));
    let (kept, hog) = (export(&a, "kept"), export(&a, "hog"));
    assert!(qemu_io(&kept, "write -P 1 0 1M"));

    let mut writer =
        std::process::Command::new("qemu-io").args(["-f", "raw", "-c", "write 0 32M", &hog]).spawn().unwrap();
    let await_room = |room: &str| eventually(room, 60, || (site.json("health")["storage"] == room).then_some(()));
    await_room("full");
    assert!(site.ok("doctor").contains("is full"));
    eventually("the holder is told", 60, || a.json("volume show kept")["problem"].as_str().map(drop));
    assert!(site.ok("audit").contains("storage.full"));
    assert!(qemu_io(&kept, "read -P 1 0 1M"));

    writer.kill().unwrap();
    writer.wait().unwrap();
    a.ok("volume release hog");
    a.ok("volume delete hog");
    await_room("enough");
    assert!(qemu_io(&kept, "write -P 2 1M 1M") && qemu_io(&kept, "read -P 1 0 1M"));
    assert_eq!(site.json("doctor"), serde_json::json!({"findings": [], "warnings": []}));
}

#[test]
fn a_paused_provisioner_is_fenced_and_another_takes_its_exports() {
    let site = Site::configured("external_provisioner = true\nfailover_after = '8s'");
    let ceph = Ceph::start(&site);
    let first = Provisioner::connect(&site, "first", &ceph.table());
    site.add_image();
    let a = site.project("a");
    ["work", "idle"].iter().for_each(|name| drop(a.ok(&format!("volume create {name} --image base"))));
    let (old, idle) = (export(&a, "work"), export(&a, "idle"));
    assert!(qemu_io(&old, "write -P 1 0 64k"));
    // Long enough for one that has never been heard to seem silent.
    std::thread::sleep(std::time::Duration::from_secs(8));
    let _second = Provisioner::connect(&site, "second", &ceph.table());
    site.refused("storage forget none", "there is no provisioner");

    first.signal(Signal::STOP);
    // It is not closed until the one that hangs has been fenced.
    assert_eq!(a.json("volume release idle")["in_use"], false);
    let new = export(&a, "work");
    assert_ne!(new, old);
    eventually("the other serves it", 60, || qemu_io(&new, "read -P 1 0 64k").then_some(()));
    assert!(qemu_io(&new, "write -P 2 0 64k") && site.ok("doctor").contains("fell silent"));
    a.ok("volume snapshot work after");

    first.signal(Signal::CONT);
    // An initiator that gets in before the export closes tries to reconnect for ever.
    for stale in [&old, &idle] {
        assert_ne!(qemu_io_within(10, stale, "write -P 3 0 64k"), Some(true));
    }
    eventually("it is back", 120, || site.ok("audit").contains("provisioner.back").then_some(()));
    assert!(qemu_io(&new, "read -P 2 0 64k"));
    assert_eq!(site.ok("audit").matches("provisioner.lost").count(), 1);

    // Having the fewest exports, it serves the next project.
    let b = site.project("b");
    b.ok("volume create work --image base");
    let back = export(&b, "work");
    let portal = |url: &str| url.split(['@', '/']).nth(3).unwrap().to_owned();
    assert!(portal(&back) == portal(&old) && qemu_io(&back, "write 0 4k"));
    site.assert_sound();
}
