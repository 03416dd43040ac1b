//! Volumes that are copied to a node's own disk.

use crate::agent::Agent;
use crate::legs::{log_in, progress};
use crate::network::{Guest, add_bridge, in_namespaces, run, start_switch};
use crate::site::{Site, export, host, serve};
use crate::stage::STAGE_KERNEL;
use rackshare_api::provisioning::*;
use rackshare_stage::{Answer, Extent, Order};
use std::fs::File;
use std::os::unix::fs::FileExt;
use tokio::io::AsyncWriteExt;

const MIB: u64 = 1 << 20;

/// A node that is to install a volume of 16 MiB, with one partition, on a disk of this size.
async fn installing(site: &mut Site, disk_bytes: u64) -> (Export, Host) {
    let image = File::create("/run/image").unwrap();
    image.set_len(16 * MIB).unwrap();
    run("sgdisk -n 1:2048:+12M /run/image").await;
    image.write_all_at(b"the root", 5 * MIB).unwrap();
    let host = Host { launch: Launch::Install { disk: "S1".into(), disk_bytes }, ..host(1, 100) };
    let export = export(site.volume_of(&std::fs::read("/run/image").unwrap()).await, Holder::Node(host.clone()));
    site.open(&export).await;
    (export, host)
}

#[test]
fn a_volume_is_installed_with_its_seed_and_then_runs_by_itself() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (export, host) = installing(&mut site, 40 * MIB).await;
        let guest = Guest::plug("g1", 100, &host).await;
        guest.script().await.unwrap();
        assert_eq!(guest.fetch("kernel").await, STAGE_KERNEL.as_bytes());
        assert!(log_in(&guest, &export).await.is_none());

        // The first connection breaks.
        Agent::connect(&guest, "a").await.hear::<Order>().await;
        let mut agent = Agent::connect(&guest, "a").await;
        assert!(matches!(agent.hear().await, Order::Install { disk, .. } if disk == "S1"));
        let (disk, mut sent) = (File::create("/run/disk").unwrap(), 0);
        disk.set_len(40 * MIB).unwrap();
        while let Extent { offset, bytes: bytes @ 1.. } = agent.hear().await {
            disk.write_all_at(&agent.bytes(bytes).await, offset).unwrap();
            sent += bytes;
        }
        assert!(sent < 5 * MIB, "zeros are left out");
        site.expect(Report::Installing { export: export.id, attempt: 1, done: false }).await;
        agent.say(&Answer::Done).await;
        let done = Report::Installing { export: export.id, attempt: 1, done: true };
        site.expect(done.clone()).await;

        let bytes = std::fs::read("/run/disk").unwrap();
        assert!(bytes.len() == 40 << 20 && bytes[5 << 20..].starts_with(b"the root"));
        assert!(run("sgdisk --verify /run/disk").await.contains("No problems found"));
        assert!(run("sgdisk --info 2 /run/disk").await.contains("First sector: 77824 "));
        let network = run("mtype -i /run/disk@@38M ::network-config").await;
        assert!(network.contains(&host.mac) && network.contains(r#""dhcp4":true"#), "{network}");

        assert!(Agent::connect(&guest, "b").await.is_left_waiting().await);
        site.reconnect(vec![serve(&export)]).await;
        site.expect(done).await;

        let installed = Host { launch: Launch::Installed, attempt: 2, ..host };
        site.open(&Export { holder: Holder::Node(installed), ..export.clone() }).await;
        assert_eq!((guest.lease().await.unwrap(), guest.script().await), ("198.18.1.1/16 n1".into(), None));
        site.expect(progress(&export, 2, Milestone::Disk)).await;
        let sshd = guest.listen(22);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = sshd.accept().await {
                _ = client.write_all(b"SSH-2.0-test\r\n").await;
            }
        });
        site.expect(progress(&export, 2, Milestone::Ssh)).await;
    });
}

#[test]
fn an_install_fails_on_a_small_disk_or_the_agents_word() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (export, host) = installing(&mut site, 14 * MIB).await;
        assert!(site.launch_failure(&export, 1).await.contains("take 15 MiB, but it has 14"));

        let larger = Host { launch: Launch::Install { disk: "S2".into(), disk_bytes: 15 * MIB }, attempt: 2, ..host };
        site.open(&Export { holder: Holder::Node(larger.clone()), ..export.clone() }).await;
        let mut agent = Agent::connect(&Guest::plug("g1", 100, &larger).await, "a").await;
        agent.hear::<Order>().await;
        agent.say(&Answer::Failed { reason: "it is gone".into() }).await;
        assert_eq!(site.launch_failure(&export, 2).await, "cannot install to the disk S2: it is gone");
    });
}
