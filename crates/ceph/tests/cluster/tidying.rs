//! Space comes back, chains stay short, and nothing else is touched.

use crate::rig::{MIB, Rig, eventually, tool};
use rackshare_disk::testing::{content, pattern, read, read_all, settle};
use rackshare_disk::{Error, Store};
use serde_json::{Value, json};
use uuid::Uuid;

#[test]
fn a_long_chain_is_flattened_under_its_readers_and_then_freed() {
    let rig = Rig::new();
    let (store, mut bytes) = (rig.open(), pattern(3 * MIB));
    let mut images = vec![rig.image(&store, &bytes)];
    let volume = store.clone_volume(Uuid::new_v4(), images[0], None).unwrap().id;
    let mut deepen = |images: &mut Vec<Uuid>| {
        let disk = store.open_writer(volume, 1).unwrap();
        disk.zero(0, MIB as u64).unwrap();
        disk.write_at(&[0xff], (MIB + images.len()) as u64).unwrap();
        disk.close().unwrap();
        bytes[..MIB].fill(0);
        bytes[MIB + images.len()] = 0xff;
        images.push(store.snapshot_volume(Uuid::new_v4(), volume).unwrap().id);
        store.roll_back(volume, images[images.len() - 1], Uuid::from_u128(images.len() as u128)).unwrap();
        bytes.clone()
    };
    let expected = (0..8).map(|_| deepen(&mut images)).last().unwrap();
    let reader = store.open_reader(volume).unwrap();
    let has_parent = |id| rig.rbd(&["info", &rig.rbd_name(id)]).contains("parent:");
    assert!(has_parent(images[8]));
    settle(&store);
    assert!(!has_parent(images[8]) && has_parent(images[7]));
    assert!(read_all(&*reader) == expected && content(&rig.open(), images[8]) == expected);
    drop(reader);
    let differences = store.differences(images[0], images[8]).unwrap();
    assert!(differences[0].start == 0 && differences[0].end >= 2 * MIB as u64);

    store.roll_back(volume, images[8], Uuid::from_u128(100)).unwrap();
    images.into_iter().for_each(|id| store.delete(id).unwrap());
    settle(&store);
    assert_eq!(rig.rbd(&["ls"]).lines().count(), 2);
    assert!(content(&rig.open(), volume) == expected);
}

#[test]
fn a_deleted_volume_keeps_only_what_its_snapshots_need() {
    let rig = Rig::new();
    let store = rig.open();
    let volume = store.blank_volume(Uuid::new_v4(), 16 * MIB as u64).unwrap().id;
    let disk = store.open_writer(volume, 1).unwrap();
    disk.write_at(&pattern(MIB), 0).unwrap();
    let snapshot = store.snapshot_volume(Uuid::new_v4(), volume).unwrap().id;
    disk.write_at(&vec![1; 8 * MIB], 0).unwrap();
    store.delete(volume).unwrap();
    let objects = || rig.rados(&["ls"]).lines().filter(|name| name.starts_with("rbd_data.")).count();
    assert_eq!(objects(), 8);
    settle(&store);
    assert_eq!(objects(), 1);
    assert!(content(&store, snapshot) == [pattern(MIB), vec![0; 15 * MIB]].concat());
}

#[test]
fn a_deleted_image_stays_until_its_last_reader_anywhere_has_gone() {
    let rig = Rig::new();
    let (here, there) = (rig.open(), rig.open());
    let image = rig.image(&here, &pattern(MIB));
    let reader = there.open_reader(image).unwrap();
    here.delete(image).unwrap();
    settle(&here);
    assert!(read_all(&*reader) == pattern(MIB));
    drop(reader);
    settle(&here);
    rig.assert_empty();
}

#[test]
fn a_full_pool_refuses_new_data_and_lets_disks_be_deleted() {
    let mut rig = Rig::new();
    tool("ceph", &["osd", "pool", "create", "small", "1"]);
    tool("rbd", &["pool", "init", "small"]);
    (rig.config.pool, rig.config.user, rig.config.namespace) = ("small".into(), "admin".into(), None);
    let store = rig.open();
    let [kept, ballast] = [(); 2].map(|()| store.blank_volume(Uuid::new_v4(), 1 << 40).unwrap().id);
    store.open_writer(ballast, 1).unwrap().write_at(&pattern(16 * MIB), 0).unwrap();
    let (disk, mut written) = (store.open_writer(kept, 1).unwrap(), 0);
    let mut append = || disk.write_at(&[1], written * MIB as u64).map(|()| written += 1);
    append().unwrap();
    tool("ceph", &["osd", "pool", "set-quota", "small", "max_bytes", "8M"]);
    eventually("it is full", || matches!(append(), Err(Error::Full)));

    store.delete(ballast).unwrap();
    settle(&store);
    eventually("there is room", || append().is_ok());
    assert!((0..written).all(|object| read(&*disk, object * MIB as u64, 2) == [1, 0]));
}

/// Also pins format 1: the entries are written as the manual gives them.
#[test]
fn what_a_crash_left_is_removed_once_it_has_expired_and_nothing_else() {
    let rig = Rig::new();
    let store = rig.open();
    let [expired, unbuilt, recent, stranger, kept] = [1, 2, 3, 4, 5].map(Uuid::from_u128);
    let record = |rbd: Uuid| {
        json!({"place": {"rbd": rbd, "snapshot": null}, "size": MIB, "source": null, "ancestors": [], "flat": false,
            "epoch": 0, "holder": null, "evicted": [], "orders": []})
    };
    let put = |key: String, value: Value| rig.rados(&["setomapval", "rackshare.catalog", &key, &value.to_string()]);
    for (rbd, until) in [(expired, 1), (unbuilt, 1), (recent, u32::MAX), (kept, 0)] {
        put(format!("loose.{rbd}"), json!({"record": record(rbd), "until": until, "emptied": 0}));
    }
    put(format!("disk.{kept}"), record(kept));
    let name = |rbd| format!("rackshare-{rbd}");
    for rbd in [expired, recent, stranger, kept] {
        rig.rbd(&["create", "--size", "1", &name(rbd)]);
    }

    settle(&store);
    assert_eq!(rig.rbd(&["ls"]).lines().collect::<Vec<_>>(), [recent, stranger, kept].map(name));
    assert_eq!(rig.rados(&["listomapkeys", "rackshare.catalog"]).matches("loose.").count(), 1);
    assert!(content(&store, kept) == vec![0; MIB]);
}
