//! Legs on an 802.1Q trunk. Many hosts' kernels lack that, so the test runs in a virtual machine with Debian's.

use crate::eventually;
use crate::legs::{log_in, open_node};
use crate::network::{BRIDGE, Guest, add_bridge, in_namespaces, run, start_switch};
use crate::site::{FILL, Site, host, serve};
use rackshare_api::provisioning::{HEARTBEAT, Report, Work};
use rackshare_provisioner::{Config, LegConfig};
use std::path::Path;
use std::process::{Command, Stdio};

const IN_MACHINE: &str = "RACKSHARE_TEST_IN_MACHINE";
const MODULES: &str = "netfs 9pnet 9pnet_virtio 9p llc stp garp mrp 8021q veth tun";

#[test]
#[ignore = "boots a virtual machine"]
fn two_tagged_vlans_are_served_and_stay_apart() {
    if std::env::var_os(IN_MACHINE).is_none() {
        return run_again_in_a_machine();
    }
    in_namespaces(async {
        let config = start_switch().await;
        add_bridge().await;
        // The switch adds and strips the guests' tags, so the kernel's are checked by another implementation.
        run("ip link add name uplink up type veth peer name trunk0").await;
        run("ethtool -K trunk0 tx off").await;
        run("ip link set trunk0 up").await;
        run(&format!("ovs-vsctl -t 30 add-port {BRIDGE} uplink trunks=100,200")).await;
        let leg = Some(LegConfig::Trunk { interface: "trunk0".into() });
        let (mut site, _) = Site::start(Config { leg, ..config }).await;

        let (first, second) = (host(1, 100), host(2, 200));
        let (ours, theirs) = (open_node(&mut site, &first).await, open_node(&mut site, &second).await);
        assert_eq!(run("ip -brief link show type vlan").await, "", "the host itself is in neither VLAN");
        let (g2, _session) = with_heartbeats(&site, async {
            let (g1, g2) = (Guest::plug("g1", 100, &first).await, Guest::plug("g2", 200, &second).await);
            for (guest, export, lease) in [(&g1, &ours, "198.18.1.1/16 n1"), (&g2, &theirs, "198.18.1.2/16 n2")] {
                eventually(lease, async || guest.lease().await.is_some_and(|got| got.starts_with(lease))).await;
                assert!(guest.script().await.unwrap().contains(&export.chap_secret));
                assert!(log_in(guest, export).await.unwrap().reads(FILL).await);
            }
            assert!(g1.attempt("busybox ping -c 1 -W 2 198.18.1.2").await.is_none());

            // With the first node's MAC, address and secret, only the tag is in the way.
            run("ovs-vsctl -t 30 set port g1 tag=200").await;
            g1.run("ip neighbour flush dev eth0").await;
            assert!(g1.attempt("busybox nc -w 20 198.18.0.1 3260 -e true").await.is_some(), "it reaches the other leg");
            assert_eq!((g1.lease().await, g1.script().await), (None, None));
            assert!(log_in(&g1, &ours).await.is_none());
            let session = log_in(&g2, &theirs).await.unwrap();
            (g2, session)
        })
        .await;

        // A VLAN has one interface on a trunk, so the old leg must be gone although a silent guest holds a session.
        run("ip link set g2 down").await;
        site.stop_provisioner().await;
        site.start_provisioner();
        site.reconnect(vec![serve(&theirs)]).await;
        site.expect(Report::ExportOpen { export: theirs.id, epoch: 1 }).await;
        with_heartbeats(&site, async {
            run("ip link set g2 up").await;
            eventually("the new leg", async || g2.lease().await.is_some()).await;
            assert!(log_in(&g2, &theirs).await.unwrap().reads(FILL).await);
        })
        .await;

        site.close(theirs.id).await;
        run("ip link add link trunk0 name free type vlan id 200").await;
    });
}

/// Emulated, these steps can take longer than a provisioner waits for a silent site.
async fn with_heartbeats<T>(site: &Site, steps: impl Future<Output = T>) -> T {
    let (mut steps, mut beat) = (Box::pin(steps), tokio::time::interval(HEARTBEAT));
    loop {
        tokio::select! {
            outcome = &mut steps => return outcome,
            _ = beat.tick() => site.send(Work::default()),
        }
    }
}

/// The machine has no NIC. Its root is this host's, read-only, so it has the same tools.
fn run_again_in_a_machine() {
    let (kernel, modules) = rackshare_stage_build::kernel(Default::default()).unwrap();
    let (work, program) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    let init = format!(
        "#!/busybox sh
        for module in {MODULES}; do /busybox insmod /$module.ko; done
        /busybox mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
        for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:var/tmp; do
            /busybox mount -t ${{kind%:*}} none /host/${{kind#*:}}
        done
        # The program may be in /tmp, which must be writable.
        : > /host/var/tmp/test
        /busybox mount -o bind \"/host$(/busybox cat /program)\" /host/var/tmp/test
        /busybox mount -t tmpfs none /host/tmp
        export {IN_MACHINE}=1 PATH=/usr/bin:/usr/sbin
        exec /busybox switch_root /host /bin/sh -c '/var/tmp/test --exact {test} --ignored; busybox poweroff -f'\n"
    );
    std::fs::write(work.path().join("init"), init).unwrap();
    std::fs::write(work.path().join("program"), program.as_os_str().as_encoded_bytes()).unwrap();
    pack_initramfs(work.path(), &modules);

    let mut qemu = Command::new("timeout");
    qemu.args([
        "900",
        "qemu-system-x86_64",
        "-M",
        "q35",
        "-m",
        "1024",
        "-nodefaults",
        "-display",
        "none",
        "-no-reboot",
    ]);
    qemu.args(["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"]);
    qemu.args(["-serial", "stdio", "-append", "console=ttyS0 quiet panic=-1 cryptomgr.notests", "-initrd", "initrd"]);
    let output = qemu.arg("-kernel").arg(kernel).current_dir(&work).stdin(Stdio::null()).output().unwrap();
    let console = String::from_utf8_lossy(&output.stdout);
    assert!(console.contains(" 1 passed"), "{console}{}", String::from_utf8_lossy(&output.stderr));
}

fn pack_initramfs(directory: &Path, modules: &Path) {
    let script = format!(
        "for module in {MODULES}; do xz -dc \"$(find \"$0\" -name $module.ko.xz)\" > $module.ko; done
        mkdir host; cp /bin/busybox .; chmod +x init
        printf '%s\\n' * | busybox cpio -o -H newc > .initrd; mv .initrd initrd"
    );
    assert!(Command::new("sh").args(["-ec", &script]).arg(modules).current_dir(directory).status().unwrap().success());
}
