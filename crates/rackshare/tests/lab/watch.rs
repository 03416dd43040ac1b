//! Running lab machines under IMA, and what their peers are told.

use crate::attestation::{assert_says, await_verdict};
use crate::rig::{Guest, Lab, slowly};
use std::time::{Duration, Instant};

const NEW_PROGRAM: &str = "cp /bin/true /root/new; echo >> /root/new";

fn await_peers(guest: Guest, count: usize) -> String {
    slowly(&format!("{} has {count} peers", guest.node), || {
        Some(guest.sh("cat /run/rackshare/peers")).filter(|peers| peers.lines().count() == count)
    })
}

#[test]
#[ignore = "boots five times"]
fn a_violation_silence_and_a_restart_each_cost_a_node_its_peer() {
    let lab = Lab::of("--tpm --warm 2");
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 2 --for 2h --image debian --ssh-key key.pub --watch --wait");
    let [first, second] = ["node1", "node2"].map(|node| Guest { tenant: &physics, node });
    let ping = format!("ping -c 1 -W 3 {}", await_peers(first, 1).split(' ').next().unwrap());
    let inner = await_peers(second, 1).split(' ').next().unwrap().to_owned();
    first.sh(&ping);

    physics.write("allowed", second.sh(&format!("{NEW_PROGRAM}; sha256sum /root/new")));
    physics.ok("lease update run --allow allowed");
    second.sh("/root/new; kill -STOP $(grep -lx rackshare-agent /proc/*/comm | cut -d/ -f3 | tee /run/agent)");
    await_verdict(&physics, "node2", "stale");
    await_peers(first, 0);
    second.sh("kill -CONT $(cat /run/agent)");
    await_peers(first, 1);
    assert_eq!((lab.count_events("lease.alarm"), lab.count_events("lease.all-clear")), (1, 1));

    let _reboot = second.start("sync; echo b > /proc/sysrq-trigger");
    await_peers(first, 0);
    await_peers(first, 1);
    assert!(physics.ok("audit").contains("node2 has restarted without an order"));
    slowly("node2 is back", || second.attempt("true").ok());
    first.sh(&ping);

    second.sh("echo >> /root/new; /root/new");
    assert_says(&await_verdict(&physics, "node2", "failed"), "not_allowed", "/root/new");
    await_peers(first, 0);
    assert!(first.attempt(&ping).is_err());
    second.sh(&format!(
        "ping -c 1 -W 9 {outer}; ip route add {inner} via {outer}; ! ping -c 1 -W 3 {inner}",
        outer = inner.replace("198.19.", "198.18.")
    ));
    await_verdict(&physics, "node1", "passed");
    lab.assert_untroubled();
}

#[test]
#[ignore = "boots three times"]
fn a_node_is_cut_off_until_its_tenant_starts_it_anew() {
    let lab = Lab::of("--nodes 1 --tpm --warm 1");
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --cut-off --wait");
    let guest = Guest { tenant: &physics, node: "node1" };
    let _intruder = guest.start(&format!("{NEW_PROGRAM}; /root/new"));
    lab.await_events("lease.alarm", 1);
    slowly("its port is shut", || (lab.port("lab", "node1")["enabled"] == false).then_some(()));
    physics.ok("node power node1 cycle");
    physics.ok("lease wait run");
    guest.sh("true");
    await_verdict(&physics, "node1", "passed");
    assert_eq!(lab.count_events("lease.alarm"), 1);
    lab.assert_untroubled();
}

#[test]
#[ignore = "takes an hour"]
fn an_hour_of_ordinary_work_raises_no_alarm() {
    const CHORES: [&str; 6] = [
        "tar -cf - /usr/share/misc /etc 2> /dev/null | gzip > /var/tmp/backup.tgz; sync; tar -tzf /var/tmp/backup.tgz | wc -l",
        "python3 -c 'import json, sqlite3, ssl; db = sqlite3.connect(\"/var/tmp/db\"); db.execute(\"create table if not exists t(a)\"); \
         db.executemany(\"insert into t values (?)\", ((n,) for n in range(9999))); db.commit()'",
        "systemctl daemon-reload; systemctl restart acpid; journalctl -n 20; udevadm trigger -s block",
        "useradd -m work; su work -c 'ssh-keygen -q -t ed25519 -N \"\" -f ~/key'; userdel -r work; sudo -n true",
        "dpkg -l | sort | awk '{print $2}' | wc -l; apt-cache stats; find /usr/lib -name '*.so*' | wc -l; ldd /bin/ls",
        "modprobe 8021q; ip address; rmmod 8021q; ping -c 1 127.0.0.1; sync; echo 3 > /proc/sys/vm/drop_caches",
    ];
    let lab = Lab::of("--nodes 1 --tpm --warm 1");
    let physics = lab.project("physics");
    physics.ok("lease create run --nodes 1 --for 2h --image debian --ssh-key key.pub --watch --wait");
    let (guest, since) = (Guest { tenant: &physics, node: "node1" }, await_verdict(&physics, "node1", "passed"));
    let began = Instant::now();
    for chore in CHORES.iter().cycle().take_while(|_| began.elapsed() < Duration::from_hours(1)) {
        guest.sh(chore);
        std::thread::sleep(Duration::from_secs(15));
        assert_eq!(physics.json("attest status node1")[0], since, "after `{chore}`");
    }
    assert_eq!(lab.count_events("lease.alarm"), 0);
    lab.assert_untroubled();
}
