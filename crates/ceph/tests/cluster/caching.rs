//! What is served while the cluster is away.

use crate::rig::{MIB, Rig, without_osd};
use rackshare_disk::Store;
use rackshare_disk::testing::{pattern, read, read_all};
use std::os::unix::fs::FileExt;
use std::time::Duration;
use uuid::Uuid;

#[test]
fn clones_share_one_local_copy_and_what_needs_the_cluster_waits_for_it() {
    let rig = Rig::new();
    let (store, bytes) = (rig.open(), pattern(2 * MIB));
    let image = rig.image(&store, &bytes);
    let clone = |()| store.open_writer(store.clone_volume(Uuid::new_v4(), image, None).unwrap().id, 1).unwrap();
    let [first, second] = [(); 2].map(clone);
    assert!(second.backing(0, 4096).is_none() && second.try_read_at(&mut [0], 0).is_none());
    read_all(&*first);
    second.write_at(b"mine", 0).unwrap();

    std::thread::scope(|scope| {
        let write = without_osd(|| {
            assert!(read(&*second, 4096, 2 * MIB - 4096) == bytes[4096..]);
            let (mut block, (file, at)) = ([0; 4096], second.backing(4096, 4096).unwrap());
            file.read_exact_at(&mut block, at).unwrap();
            assert!(block == bytes[4096..8192] && second.backing(0, 4096).is_none());

            let write = scope.spawn(|| second.write_at(b"late", 0));
            std::thread::sleep(Duration::from_secs(1));
            assert!(!write.is_finished());
            write
        });
        write.join().unwrap().unwrap();
    });
    assert_eq!([read(&*first, 0, 4), read(&*second, 0, 4)], [&bytes[..4], b"late"]);
}

#[test]
fn the_cache_keeps_to_its_size() {
    let mut rig = Rig::new();
    for mib in [0, 1] {
        rig.config.cache_mib = mib;
        let store = rig.open();
        let reader = store.open_reader(rig.image(&store, &pattern(3 * MIB))).unwrap();
        assert!(read_all(&*reader) == pattern(3 * MIB));
        let cached = (0..reader.size()).step_by(4096).filter(|&offset| reader.backing(offset, 4096).is_some());
        assert_eq!(cached.count(), 256 * mib as usize);
    }
}
