//! Nodes in boot networks, on a real switch.

use crate::initiator::{Session, disk_arguments};
use crate::network::{BRIDGE, Guest, LOADER, add_bridge, attempt, in_namespaces, run, start_switch};
use crate::site::{FILL, Site, export, host, reply, serve};
use crate::{eventually, in_time};
use rackshare_api::provisioning::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

pub(crate) const PORTAL: &str = "198.18.0.1:3260";

pub(crate) async fn log_in(guest: &Guest, export: &Export) -> Option<Session> {
    Session::open(guest.command("qemu-io"), PORTAL, export).await
}

pub(crate) async fn open_node(site: &mut Site, host: &Host) -> Export {
    let export = export(site.volume().await, Holder::Node(host.clone()));
    site.open(&export).await;
    export
}

pub(crate) fn progress(export: &Export, attempt: u32, milestone: Milestone) -> Report {
    Report::Progress { export: export.id, attempt, milestone }
}

async fn seed_file(guest: &Guest, export: &Export, name: &str) -> String {
    let mut copy = guest.command("qemu-img convert");
    attempt(copy.args(disk_arguments(PORTAL, export, VOLUME_LUN + 1)).arg("/run/seed")).await.unwrap();
    run(&format!("mtype -i /run/seed ::{name}")).await
}

/// The legs' ports on the switch, by VLAN, after checking that the host has the same links.
pub(crate) async fn legs(store: Uuid) -> Vec<String> {
    let prefix = format!("rs{}v", &store.to_string()[..8]);
    let vlans = |listing: String| {
        let names = listing.lines().filter_map(|line| line.strip_prefix(&prefix)?.split('@').next());
        let mut vlans: Vec<_> = names.map(String::from).collect();
        vlans.sort();
        vlans
    };
    let ports = vlans(run(&format!("ovs-vsctl list-ports {BRIDGE}")).await);
    assert_eq!(vlans(run("ip -brief link").await), ports);
    ports
}

#[test]
fn a_node_goes_through_every_milestone_and_keeps_its_session() {
    in_namespaces(async {
        let (mut site, hello) = Site::start(start_switch().await).await;
        add_bridge().await;
        let host = host(1, 100);
        let export = open_node(&mut site, &host).await;
        let guest = Guest::plug("g1", 100, &host).await;

        assert_eq!(guest.lease().await.unwrap(), "198.18.1.1/16 n1 undionly.kpxe");
        site.expect(progress(&export, 1, Milestone::Dhcp)).await;
        assert!(guest.loader().await.unwrap() == LOADER.repeat(1000));
        assert!(guest.script().await.unwrap().contains(&format!("set password {}\n", export.chap_secret)));
        site.expect(progress(&export, 1, Milestone::Script)).await;
        let mut session = log_in(&guest, &export).await.unwrap();
        assert!(session.reads(FILL).await);
        site.expect(progress(&export, 1, Milestone::Disk)).await;
        assert_eq!(seed_file(&guest, &export, "authorized_keys").await, "ssh-ed25519 AAAA test\n");

        let tunnel = StreamJob::Tunnel { export: export.id };
        assert!(reply(&mut site.stream(tunnel.clone()).await).await.unwrap_err().contains("SSH port"));
        let sshd = guest.listen(22);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = sshd.accept().await {
                tokio::spawn(async move {
                    client.write_all(b"SSH-2.0-echo\r\n").await?;
                    let (mut from, mut to) = client.split();
                    tokio::io::copy(&mut from, &mut to).await
                });
            }
        });
        site.expect(progress(&export, 1, Milestone::Ssh)).await;
        let (mut tunnel, mut echo) = (site.stream(tunnel).await, [0; 19]);
        assert_eq!(reply(&mut tunnel).await, Ok(0));
        tunnel.write_all(b"hello").await.unwrap();
        in_time("the echo", tunnel.read_exact(&mut echo)).await.unwrap();
        assert_eq!(&echo, b"SSH-2.0-echo\r\nhello");

        site.reconnect(vec![serve(&export)]).await;
        site.expect(Report::ExportOpen { export: export.id, epoch: 1 }).await;
        site.expect(progress(&export, 1, Milestone::Ssh)).await;

        let changed = Host { attempt: 2, netboot: false, user_data: Some("#!/bin/sh\n".into()), ..host };
        site.open(&Export { holder: Holder::Node(changed), ..export.clone() }).await;
        assert!(session.reads(FILL).await);
        assert_eq!(guest.lease().await.unwrap(), "198.18.1.1/16 n1");
        // Had the session dropped, logging in again would have taken this attempt past DHCP.
        site.expect(progress(&export, 2, Milestone::Dhcp)).await;
        assert_eq!((guest.script().await, guest.loader().await), (None, None));
        assert_eq!(seed_file(&guest, &export, "user-data").await, "#!/bin/sh\n");
        site.expect(progress(&export, 2, Milestone::Ssh)).await;

        let advertised = async || {
            let counters = guest.attempt("cat /proc/net/snmp6").await.unwrap();
            counters.lines().any(|line| line.starts_with("Icmp6InRouterAdvertisements") && !line.ends_with("\t0"))
        };
        eventually("a router advertisement", advertised).await;
        assert_eq!(guest.attempt("ip -6 route show default").await.unwrap(), "");

        site.close(export.id).await;
        assert_eq!(in_time("the tunnel's end", tunnel.read(&mut echo)).await.unwrap(), 0);
        assert_eq!(legs(hello.id).await, [""; 0]);
    });
}

#[test]
fn another_vlan_gets_nothing_even_with_the_mac_address_and_the_secret() {
    in_namespaces(async {
        let (mut site, hello) = Site::start(start_switch().await).await;
        add_bridge().await;
        let (first, second) = (host(1, 100), host(2, 200));
        let (export, _) = (open_node(&mut site, &first).await, open_node(&mut site, &second).await);
        assert_eq!(legs(hello.id).await, ["100", "200"]);

        let guest = Guest::plug("g1", 200, &first).await;
        assert!(guest.attempt("busybox nc -w 20 198.18.0.1 3260 -e true").await.is_some(), "it reaches its own leg");
        assert_eq!((guest.lease().await, guest.script().await), (None, None));
        assert!(log_in(&guest, &export).await.is_none());

        // Nor does a leg lead to a service that listens on all of the host's addresses.
        let _service = std::net::TcpListener::bind("0.0.0.0:8000").unwrap();
        assert!(guest.attempt("busybox nc -w 20 198.18.0.1 8000 -e true").await.is_none());
        let host_end = run(&format!("ip address show dev rs{}v200", &hello.id.to_string()[..8])).await;
        assert!(host_end.contains("NOARP") && !host_end.contains("inet"), "{host_end}");

        // Nothing but the VLAN was in the way.
        run("ovs-vsctl -t 30 set port g1 tag=100").await;
        eventually("an address in the right VLAN", async || guest.lease().await.is_some()).await;
        guest.attempt("ip neighbour flush dev eth0").await.unwrap();
        assert!(guest.script().await.is_some());
        assert!(log_in(&guest, &export).await.is_some());
        let renamed = Holder::Node(Host { initiator_iqn: second.initiator_iqn, ..first });
        assert!(log_in(&guest, &Export { holder: renamed, ..export }).await.is_none());
    });
}

#[test]
fn a_leg_lasts_as_long_as_its_nodes_and_only_our_leftovers_are_removed() {
    in_namespaces(async {
        let (mut site, hello) = Site::start(start_switch().await).await;
        tracing_subscriber::fmt().with_writer(std::fs::File::create("/run/log").unwrap()).init();
        let first = export(site.volume().await, Holder::Node(host(1, 100)));
        site.order_exports(&[serve(&first)]);
        let reason = site.failure(first.id).await;
        assert!(reason.contains("operator") && !reason.contains(BRIDGE) && !reason.contains("ovs"), "{reason}");
        assert!(std::fs::read_to_string("/run/log").unwrap().contains(BRIDGE));
        add_bridge().await;
        site.expect(Report::ExportOpen { export: first.id, epoch: 1 }).await;

        let second = open_node(&mut site, &host(2, 100)).await;
        for (bad, reason) in [
            (host(2, 100), "n2 still has that MAC"),
            (host(3, 4095), "not a VLAN id"),
            (Host { address: BOOT_SERVER, ..host(3, 100) }, "not a node's address"),
        ] {
            let bad = export(site.volume().await, Holder::Node(bad));
            site.order_exports(&[serve(&bad)]);
            assert!(site.failure(bad.id).await.contains(reason));
            site.close(bad.id).await;
        }
        site.close(first.id).await;
        assert_eq!(
            Guest::plug("g2", 100, &host(2, 100)).await.lease().await.unwrap(),
            "198.18.1.2/16 n2 undionly.kpxe"
        );
        site.stop_provisioner().await;
        assert_eq!(legs(hello.id).await, [""; 0]);

        // What a crash leaves, from this store and from another.
        let other = Uuid::new_v4();
        for store in [hello.id, other] {
            let port = format!("rs{}v100", &store.to_string()[..8]);
            run(&format!("ip link add name {port} type veth")).await;
            run(&format!("ovs-vsctl -t 30 add-port {BRIDGE} {port} tag=100 external_ids:rackshare-store={store}"))
                .await;
        }
        site.start_provisioner();
        site.reconnect(vec![ExportOrder::Close { export: second.id, epoch: 1, fence: None }]).await;
        site.expect(Report::ExportClosed { export: second.id, epoch: 1 }).await;
        assert_eq!((legs(hello.id).await, legs(other).await), (vec![], vec!["100".to_owned()]));
    });
}
