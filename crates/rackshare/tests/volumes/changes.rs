//! Blank volumes, growing, renaming, rolling back and quotas.

use crate::common::disks::{export, qemu_io};
use crate::set_up;

#[test]
fn a_blank_volume_grows_while_it_is_exported_and_never_shrinks() {
    let (site, a) = set_up(1);
    a.ok("volume create scratch --size 4M");
    let url = export(&a, "scratch");
    assert!(qemu_io(&url, "read -P 0 0 4M") && qemu_io(&url, "write -P 7 3M 1M") && !qemu_io(&url, "read 4M 4k"));

    let grown = a.json("volume update scratch --size 8M --name data");
    assert_eq!((&grown["size"], &grown["state"], &grown["name"]), (&(8 << 20).into(), &"ready".into(), &"data".into()));
    assert!(qemu_io(&url, "read -P 7 3M 1M") && qemu_io(&url, "read -P 0 4M 4M") && qemu_io(&url, "write 7M 1M"));

    a.refused("volume update data --size 4M --name lost", "cannot shrink");
    a.refused("volume update data --size 9T", "8 TiB");
    a.ok("volume create other --size 1M");
    a.refused("volume update data --size 9M --name other", "exists already");
    assert_eq!(a.json("volume show data")["size"], 8 << 20);
    site.assert_sound();
}

#[test]
fn a_volume_rolls_back_to_its_own_snapshots_only_and_never_under_a_writer() {
    let (site, a) = set_up(1);
    a.ok("volume create work --image base");
    let url = export(&a, "work");
    for round in 1..=3 {
        assert!(qemu_io(&url, &format!("write -P {round} 0 64k")));
        a.ok(&format!("volume snapshot work s{round}"));
    }
    a.refused("volume rollback work s1", "is exported");
    a.ok("volume release work");
    a.ok("volume create other --image base");
    a.refused("volume rollback other s1", "neither a snapshot");

    // Also forward again, and twice to the same.
    for round in [1, 3, 2, 2] {
        a.ok(&format!("volume rollback work s{round}"));
        let url = export(&a, "work");
        assert!(qemu_io(&url, &format!("read -P {round} 0 64k")) && qemu_io(&url, "write -P 9 0 64k"));
        a.ok("volume release work");
    }
    (1..=3).for_each(|round| drop(a.ok(&format!("image delete s{round}"))));
    assert!(qemu_io(&export(&a, "work"), "read -P 9 0 64k"));
    site.assert_sound();
}

#[test]
fn every_way_of_taking_space_keeps_to_the_quota() {
    let (site, a) = set_up(3);
    site.ok("policy set max_storage_gb=1 --project a");
    a.ok("volume create big --size 1022M");
    a.refused("volume create more --size 3M", "2 MiB left of its max_storage_gb");
    a.refused("volume update big --size 1025M", "max_storage_gb");
    a.refused("volume snapshot big copy", "max_storage_gb");
    a.refused("lease create run --nodes 3 --for 1h --image base", "max_storage_gb");
    a.refused("lease create run --nodes 3 --start +1h --for 1h --image base", "max_storage_gb");
    a.write("large.img", vec![1; 3 << 20]);
    a.refused("image import large large.img", "max_storage_gb");

    a.ok("lease create run --node n1 n2 --for 1h --image base --wait");
    a.refused("node boot n1 --image base", "0 MiB left");
    site.project("b").ok("volume create big --size 2G");
    a.ok("volume delete big");
    a.ok("image import large large.img");
    site.assert_sound();
}

#[test]
fn final_snapshots_need_room_and_outlast_a_replacement_that_is_under_way() {
    let (site, a) = set_up(2);
    site.ok("policy set max_storage_gb=1");
    a.ok("volume create big --size 600M");
    a.refused("lease create run --nodes 1 --for 1h --volume big --snapshot", "max_storage_gb");

    a.ok("lease create run --nodes 1 --for 1h --image base --snapshot --wait");
    site.ok("node fault n1 --delay 2s");
    a.ok("lease replace run n1");
    a.ok("lease end run --wait");
    crate::common::eventually("the snapshot exists", 60, || a.ok("image list").contains("run-n1-final").then_some(()));
    site.assert_sound();
}
