//! Volumes that are filled as they are made. These tests need the package e2fsprogs.

use crate::common::session::Session;
use crate::web::{Habits, Web};
use crate::*;
use rustix::process::{Pid, Signal, kill_process};

/// The volume as the file `NAME.raw`.
fn fetch(user: &User, volume: &str) {
    user.ok(&format!("volume snapshot {volume} copy"));
    user.ok(&format!("image export copy {volume}.raw"));
    user.ok("image delete copy");
}

#[test]
fn a_volume_is_filled_from_a_disk_image() {
    let site = Site::empty();
    let (user, disk) = (site.project("physics"), content(1, 1 << 20));
    user.write("disk.raw", &disk);
    shell(&user, "qemu-img convert -O qcow2 disk.raw disk.qcow2");
    let web = Web::serve(Habits { file: disk.clone(), ..Habits::default() });
    assert_eq!(user.json("volume create a --from disk.qcow2 --size 8M")["size"], 8 << 20);
    user.ok(&format!("volume create b --from {}/file --checksum sha256:{}", web.url, sha256(&disk)));
    assert_eq!(count(&user, "image"), 0);
    ["a", "b"].into_iter().for_each(|volume| fetch(&user, volume));
    shell(&user, "cmp -n 1048576 a.raw disk.raw; cmp b.raw disk.raw");
    site.assert_sound();
}

#[test]
fn files_and_folders_become_a_file_system_that_any_user_can_read() {
    let site = Site::empty();
    let user = site.project("physics");
    user.write("table.bin", content(1, 3 << 20));
    shell(
        &user,
        "mkdir -p set/private many; cd set; echo secret >'private/my \"notes\"'; echo true >run; ln -s run link
         chmod 600 private/*; chmod 700 private run; cd ../many; seq 6000 | xargs touch",
    );
    user.ok("volume create measurements-of-january --files table.bin set many");
    fetch(&user, "measurements-of-january");
    shell(&user, "mv measurements-of-january.raw fs; e2fsck -fn fs; mkdir out; debugfs -R 'rdump / out' fs");
    shell(&user, "cmp table.bin out/table.bin; diff -r --no-dereference set out/set; diff -r many out/many");
    assert_eq!(shell(&user, "e2label fs"), "measurements-of-");
    let modes = |folder| shell(&user, &format!("stat -c %a {folder}/private {folder}/private/* {folder}/run | xargs"));
    assert_eq!([modes("out/set"), modes("set")], ["755 644 755", "700 600 700"]);

    let large = user.command("volume create large --files . --size 100G").current_dir(user.home.join("set")).output();
    assert!(large.unwrap().status.success());
    fetch(&user, "large");
    assert_eq!(shell(&user, "debugfs -R 'cat /run' large.raw"), "true");
    assert!(shell(&user, "dumpe2fs -h large.raw | grep '^Block count'").ends_with(" 26214400"));
    assert_eq!(count(&user, "image"), 0);
    site.assert_sound();
}

#[test]
fn a_failure_leaves_nothing_behind() {
    let site = Site::empty();
    let mut user = site.project("physics");
    user.settings.insert("TMPDIR".into(), user.home.join("tmp").to_str().unwrap().into());
    user.write("disk.raw", content(1, 1 << 20));
    shell(&user, "mkdir tmp set; cp disk.raw set; tar cf set.tar set; mkfifo set/pipe");
    user.ok("volume create taken --from disk.raw");
    for (flags, cause) in [
        ("taken --from disk.raw", "exists already"),
        ("a --from set.tar", "tar archive"),
        ("a --from missing", "missing"),
        ("a --from disk.raw --size 512K", "size"),
        ("a --files missing", "missing"),
        ("a --files set", "pipe"),
        ("a --files disk.raw set/disk.raw", "has its name"),
        ("a --files disk.raw --size 512K", "larger --size"),
        ("a --files disk.raw --size 1032K", "larger --size"),
    ] {
        user.refused(&format!("volume create {flags}"), cause);
    }
    assert_eq!(user.run("volume create a --from disk.raw --files set").status.code(), Some(2));

    let web = Web::serve(Habits { file: content(1, 1 << 20), stops_at: Some(5000), ..Habits::default() });
    let mut create = Session::start(&mut user.command(&format!("volume create a --from {}/file", web.url)));
    eventually("the upload has begun", 60, || (count(&user, "image") == 1).then_some(()));
    kill_process(Pid::from_raw(create.pid().try_into().unwrap()).unwrap(), Signal::INT).unwrap();
    assert!(create.outcome(60).unwrap_err().contains("no volume was made"));

    assert_eq!((count(&user, "image"), count(&user, "volume"), shell(&user, "ls -A tmp")), (0, 1, "".into()));
    await_no_uploads(&site);
    site.assert_sound();
}
