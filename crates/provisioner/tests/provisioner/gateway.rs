//! The gateway, with real nftables, between two tenants and a stand-in for everything outside.
//!
//! Every address is from a range for documentation or benchmarks, and the namespaces have no route out. Those ranges
//! are not globally routable, so `allow` makes two of them play the internet, and a third stays private.

use crate::eventually;
use crate::legs::{legs, log_in, open_node};
use crate::network::{Guest, add_bridge, in_namespaces, run, start_switch};
use crate::site::{FILL, Site, export, host, serve};
use crate::talk::{Call, hears_nothing, is_blocked, receive, seen_as, serve_tcp, serve_udp, udp};
use rackshare_api::provisioning::*;
use rackshare_provisioner::Config;
use uuid::Uuid;

const SETTINGS: &str = r#"
    address = "192.0.2.2/24"
    next_hop = "192.0.2.1"
    dns = ["203.0.113.52", "203.0.113.53"] # nothing is at the first
    ntp = ["203.0.113.123"]
    allow = ["192.0.2.0/24", "203.0.113.0/24", "203.0.113.53/32"]
    deny = ["203.0.113.66/32"]
"#;
const GATEWAY: &str = "192.0.2.2";
const NEXT_HOP: &str = "192.0.2.1";
const PUBLIC: &str = "192.0.2.10";
const WEB: &str = "203.0.113.80:80";
/// `allow` names it alone, as well as its range.
const MIRROR: &str = "203.0.113.53:80";
const BMC: &str = "203.0.113.9";
const SWITCH: &str = "203.0.113.8";
const DENIED: &str = "203.0.113.66";
const PROVISIONER: &str = "203.0.113.5";
const PRIVATE: &str = "198.51.100.7";
const DNS_QUERY: [u8; 12] = [0x12, 0x34, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];

struct World {
    site: Site,
    store: Uuid,
    outside: Guest,
}

struct Tenant {
    guest: Guest,
    host: Host,
    export: Export,
}

impl World {
    /// The uplink is VLAN 20, or the interface `outside`. The site has not named its devices yet.
    async fn start(uplink: &str) -> Self {
        let config = start_switch().await;
        add_bridge().await;
        for (file, content) in
            [("hosts", format!("{SWITCH} switch.test\n")), ("nsswitch.conf", "hosts: files\n".into())]
        {
            std::fs::write(format!("/run/{file}"), content).unwrap();
            run(&format!("mount --bind /run/{file} /etc/{file}")).await;
        }
        let outside = Guest::new("outside").await;
        if uplink.contains("vlan") {
            outside.join(20).await;
        }
        outside.run("ip link set eth0 up").await;
        outside.run("ip link set lo up").await;
        outside.run(&format!("ip address add {NEXT_HOP}/24 dev eth0")).await;
        for address in ["203.0.113.80", "203.0.113.53", "203.0.113.123", BMC, SWITCH, DENIED, PROVISIONER, PRIVATE] {
            outside.run(&format!("ip address add {address} dev lo")).await;
        }
        serve_tcp(&outside, 80);
        let gateway = Some(toml::from_str(&format!("uplink = {{ {uplink} }}\n{SETTINGS}")).unwrap());
        let (site, hello) = Site::start(Config { gateway, ..config }).await;
        Self { site, store: hello.id, outside }
    }

    async fn ready() -> Self {
        let world = Self::start("vlan = 20").await;
        world.name_devices(&[BMC]);
        world
    }

    fn name_devices(&self, devices: &[&str]) {
        self.site.send(Work { devices: Some(devices.iter().map(ToString::to_string).collect()), ..Work::default() });
    }

    /// A node that listens on ports 22, 80 and 81, and uses the router.
    async fn tenant(&mut self, name: &'static str, host: Host) -> Tenant {
        let export = open_node(&mut self.site, &host).await;
        let guest = Guest::plug(name, host.vlan, &host).await;
        guest.run("ip route add default via 198.18.0.1").await;
        [22, 80, 81].into_iter().for_each(|port| serve_tcp(&guest, port));
        Tenant { guest, host, export }
    }

    /// Repeats its orders to a provisioner that has just started.
    async fn resume(&mut self, tenant: &Tenant) {
        self.site.reconnect(Vec::new()).await;
        self.name_devices(&[]);
        self.site.open(&tenant.export).await;
    }

    /// Returns when this order and every earlier one is in force.
    async fn map(&mut self, tenant: &Tenant, public: Vec<PublicAddress>) {
        let holder = Holder::Node(Host { public, ..tenant.host.clone() });
        self.site.open(&Export { holder, ..tenant.export.clone() }).await;
    }
}

fn public(tcp: &[(u16, u16)], udp: &[(u16, u16)]) -> Vec<PublicAddress> {
    vec![PublicAddress { address: PUBLIC.parse().unwrap(), tcp: tcp.to_vec(), udp: udp.to_vec() }]
}

fn at(address: &str, port: u16) -> String {
    format!("{address}:{port}")
}

async fn host_network() -> [String; 3] {
    let forwarding = std::fs::read_to_string("/proc/sys/net/ipv4/ip_forward").unwrap();
    [run("ip -4 route show table all").await, run("nft list ruleset").await, forwarding]
}

#[test]
fn nodes_reach_the_outside_but_no_device_private_host_or_provisioner() {
    in_namespaces(async {
        let mut world = World::start("vlan = 20").await;
        let node = world.tenant("a", host(1, 100)).await;
        assert!(is_blocked(&node.guest, WEB).await, "the devices are not known yet");
        world.name_devices(&[]);
        world.map(&node, vec![]).await;
        assert_eq!(seen_as(&node.guest, WEB).await, GATEWAY);
        node.guest.run("busybox ping -c 1 -W 30 203.0.113.80").await;
        let mut calls = Vec::new();
        for address in [BMC, SWITCH, PROVISIONER] {
            calls.push((address, Call::open(&node.guest, &at(address, 80)).await));
        }
        let mut web = Call::open(&node.guest, WEB).await;

        // A name without an address could be anywhere in an allowed range. A name is never taken for rules.
        let strange = "x }; flush ruleset; #";
        world.name_devices(&[BMC, "switch.test", strange]);
        world.map(&node, vec![]).await;
        assert!(is_blocked(&node.guest, WEB).await);
        assert!(!is_blocked(&node.guest, MIRROR).await, "one bad name closed the gateway");
        run(&format!("ip address add {PROVISIONER} dev lo")).await;
        world.name_devices(&[BMC, "switch.test"]);
        eventually("the way out", async || !is_blocked(&node.guest, WEB).await).await;
        assert!(web.is_alive().await);
        for (address, mut call) in calls {
            assert!(call.is_cut().await && is_blocked(&node.guest, &at(address, 80)).await, "{address}");
        }
        for address in [PRIVATE, DENIED, NEXT_HOP] {
            assert!(Call::open(&world.outside, &at(address, 80)).await.is_alive().await);
            assert!(is_blocked(&node.guest, &at(address, 80)).await, "{address}");
        }

        // Nor can a device start the conversation. A private host can, and is answered.
        world.map(&node, public(&[], &[(7, 7)])).await;
        serve_udp(&node.guest, "0.0.0.0:7");
        let [bmc, private] = [BMC, PRIVATE].map(|address| udp(&world.outside, &at(address, 623)));
        for socket in [&bmc, &private] {
            socket.send_to(b"?", at(PUBLIC, 7)).await.unwrap();
        }
        assert_eq!(receive(&private).await.0, PRIVATE);
        assert!(hears_nothing(&bmc).await);
    });
}

#[test]
fn a_device_whose_name_stops_resolving_stays_blocked_after_a_restart() {
    in_namespaces(async {
        let mut world = World::start("vlan = 20").await;
        world.name_devices(&["switch.test"]);
        let node = world.tenant("a", host(1, 100)).await;
        eventually("the way out", async || !is_blocked(&node.guest, WEB).await).await;
        world.site.stop_provisioner().await;

        std::fs::write("/run/hosts", "").unwrap();
        world.site.start_provisioner();
        world.site.reconnect(Vec::new()).await;
        world.name_devices(&["switch.test"]);
        world.site.open(&node.export).await;
        eventually("the way out", async || !is_blocked(&node.guest, WEB).await).await;
        assert!(is_blocked(&node.guest, &at(SWITCH, 80)).await);
    });
}

#[test]
fn dhcp_offers_a_router_and_dns_and_time_are_relayed() {
    in_namespaces(async {
        let mut world = World::ready().await;
        let node = world.tenant("a", host(1, 100)).await;
        let offers = "router 198.18.0.1 dns 198.18.0.1 ntp 198.18.0.1";
        assert_eq!(node.guest.lease().await.unwrap(), format!("198.18.1.1/16 n1 undionly.kpxe {offers}"));
        serve_udp(&world.outside, "203.0.113.53:53");
        serve_udp(&world.outside, "203.0.113.123:123");
        serve_tcp(&world.outside, 53);

        let (mut update, socket) = (DNS_QUERY, udp(&node.guest, "0.0.0.0:0"));
        update[2] = 5 << 3;
        let (time, control) = ([0x23; 48], [0x26; 48]);
        for (server, question, other) in
            [("198.18.0.1:53", &DNS_QUERY[..], &update[..]), ("198.18.0.1:123", &time, &control)]
        {
            socket.send_to(question, server).await.unwrap();
            assert_eq!(receive(&socket).await, (GATEWAY.into(), server.parse().unwrap()));
            for bad in [other, b""] {
                socket.send_to(bad, server).await.unwrap();
            }
            assert!(hears_nothing(&socket).await);
        }
        let mut call = Call::open(&node.guest, "198.18.0.1:53").await;
        assert_eq!(call.ask(&[&[0, 12], &DNS_QUERY[..]].concat()).await.unwrap(), GATEWAY);
        assert_eq!(call.ask(&[&[0, 12], &update[..]].concat()).await, None);

        world.name_devices(&["203.0.113.123"]);
        world.map(&node, vec![]).await;
        socket.send_to(&time, "198.18.0.1:123").await.unwrap();
        assert!(hears_nothing(&socket).await, "the time server is a device now");
    });
}

#[test]
fn a_public_address_is_closed_but_for_its_ports_and_closing_one_cuts_it() {
    in_namespaces(async {
        let mut world = World::ready().await;
        let node = world.tenant("a", host(1, 100)).await;
        let mut disk = log_in(&node.guest, &node.export).await.unwrap();
        let mut earlier = Call::open(&node.guest, WEB).await;
        world.map(&node, public(&[], &[(22, 22)])).await;
        assert_eq!(seen_as(&node.guest, WEB).await, PUBLIC);
        assert!(is_blocked(&world.outside, &at(PUBLIC, 22)).await);

        world.map(&node, public(&[(22, 22), (80, 81), (81, 90)], &[])).await;
        assert_eq!(seen_as(&world.outside, &at(PUBLIC, 22)).await, NEXT_HOP);
        let mut kept = Call::open(&world.outside, &at(PUBLIC, 80)).await;
        let mut closed = Call::open(&world.outside, &at(PUBLIC, 81)).await;
        let mut outbound = Call::open(&node.guest, WEB).await;
        assert!(closed.is_alive().await);
        // An outsider on the uplink gains nothing by routing to the node's own address.
        world.outside.run(&format!("ip route add 198.18.0.0/16 via {GATEWAY}")).await;
        assert!(is_blocked(&world.outside, "198.18.1.1:22").await);
        assert!(
            is_blocked(&world.outside, "198.18.0.1:3260").await && is_blocked(&world.outside, &at(PUBLIC, 3260)).await
        );

        world.map(&node, public(&[(80, 80)], &[])).await;
        assert!(closed.is_cut().await && is_blocked(&world.outside, &at(PUBLIC, 81)).await);
        assert!(kept.is_alive().await && outbound.is_alive().await);
        world.map(&node, public(&[(0, 65535)], &[])).await;
        assert!(closed.is_cut().await, "opening the port again revives nothing");
        assert_eq!(seen_as(&world.outside, &at(PUBLIC, 81)).await, NEXT_HOP);

        world.map(&node, vec![]).await;
        assert!(kept.is_cut().await && outbound.is_cut().await && is_blocked(&world.outside, &at(PUBLIC, 80)).await);
        assert_eq!(seen_as(&node.guest, WEB).await, GATEWAY);
        assert!(earlier.is_alive().await && disk.reads(FILL).await);
    });
}

#[test]
fn tenants_cannot_reach_or_pose_as_each_other() {
    in_namespaces(async {
        let mut world = World::ready().await;
        let (a, b) = (world.tenant("a", host(1, 100)).await, world.tenant("b", host(2, 200)).await);
        let sibling = world.tenant("c", host(3, 100)).await;
        world.map(&a, public(&[(80, 80)], &[])).await;
        assert_eq!([seen_as(&a.guest, WEB).await, seen_as(&b.guest, WEB).await], [PUBLIC, GATEWAY]);
        assert_eq!(seen_as(&world.outside, &at(PUBLIC, 80)).await, NEXT_HOP);
        assert_eq!(seen_as(&sibling.guest, "198.18.1.1:80").await, "198.18.1.3");
        b.guest.run("ip route add 198.18.1.1 via 198.18.0.1").await;
        assert!(is_blocked(&b.guest, "198.18.1.1:80").await && is_blocked(&b.guest, &at(PUBLIC, 80)).await);

        let (server, genuine) = (udp(&world.outside, "203.0.113.80:9"), udp(&a.guest, "0.0.0.0:5000"));
        // Large enough to be sent in fragments.
        genuine.send_to(&[b'a'; 4000], "203.0.113.80:9").await.unwrap();
        assert_eq!(receive(&server).await, ("a".repeat(4000), at(PUBLIC, 5000).parse().unwrap()));
        for source in ["198.18.1.1", "198.18.1.99", PUBLIC, "198.18.1.2"] {
            b.guest.run(&format!("ip address replace {source}/32 dev eth0")).await;
            udp(&b.guest, &at(source, 5000)).send_to(source.as_bytes(), "203.0.113.80:9").await.unwrap();
        }
        assert_eq!(receive(&server).await.0, "198.18.1.2");
        assert!(hears_nothing(&server).await);

        let on_uplink = export(world.site.volume().await, Holder::Node(host(4, 20)));
        world.site.order_exports(&[serve(&on_uplink)]);
        assert!(world.site.failure(on_uplink.id).await.contains("the gateway's uplink"));
    });
}

#[test]
fn the_next_holder_of_an_address_inherits_no_connection() {
    in_namespaces(async {
        let mut world = World::ready().await;
        let (a, b) = (world.tenant("a", host(1, 100)).await, world.tenant("b", host(2, 200)).await);
        let [at_a, at_b] = [&a, &b].map(|tenant| udp(&tenant.guest, "0.0.0.0:7"));
        let peer = udp(&world.outside, "203.0.113.80:9");
        let call = async |text: &str| _ = peer.send_to(text.as_bytes(), at(PUBLIC, 7)).await.unwrap();
        world.map(&a, public(&[], &[(7, 7)])).await;
        call("for a").await;
        assert_eq!(receive(&at_a).await.0, "for a");

        // The new holder's order comes first.
        world.map(&b, public(&[], &[(7, 7)])).await;
        call("for nobody").await;
        assert!(hears_nothing(&at_a).await && hears_nothing(&at_b).await);
        world.map(&a, vec![]).await;
        call("for b").await;
        assert_eq!(receive(&at_b).await.0, "for b");

        // The same node address, in the same VLAN, whose leg a sibling keeps; and then in another.
        let _sibling = world.tenant("c", host(3, 100)).await;
        at_a.send_to(b"hello", "203.0.113.80:9").await.unwrap();
        let (_, outer) = receive(&peer).await;
        peer.send_to(b"reply", outer).await.unwrap();
        assert_eq!(receive(&at_a).await.0, "reply");
        let mut web = Call::open(&a.guest, WEB).await;
        world.site.close(a.export.id).await;
        assert!(web.is_cut().await && is_blocked(&a.guest, WEB).await);
        let next = open_node(&mut world.site, &a.host).await;
        peer.send_to(b"late", outer).await.unwrap();
        assert!(hears_nothing(&at_a).await && web.is_cut().await);
        at_a.send_to(b"the same ports", "203.0.113.80:9").await.unwrap();
        assert_eq!(receive(&peer).await.0, "the same ports");

        world.site.close(next.id).await;
        let moved = world.tenant("d", host(1, 300)).await;
        assert_eq!(seen_as(&moved.guest, WEB).await, GATEWAY);
        assert!(is_blocked(&a.guest, WEB).await);
        world.site.close(moved.export.id).await;
        assert_eq!(seen_as(&world.tenant("e", host(1, 300)).await.guest, WEB).await, GATEWAY);
        world.site.stop_provisioner().await;
        assert_eq!(legs(world.store).await, [""; 0]);
    });
}

#[test]
fn a_missing_uplink_stops_no_boot_the_host_is_untouched_and_a_crash_closes_everything() {
    in_namespaces(async {
        let mut world = World::start("interface = 'late0'").await;
        let before = host_network().await;
        world.name_devices(&[]);
        let node = world.tenant("a", Host { public: public(&[(80, 80)], &[]), ..host(1, 100) }).await;
        assert!(node.guest.script().await.is_some() && is_blocked(&node.guest, WEB).await);
        run("ip link set outside down").await;
        run("ip link set outside name late0 up").await;
        eventually("the way out", async || !is_blocked(&node.guest, WEB).await).await;
        assert_eq!(host_network().await, before);

        world.site.stop_provisioner().await;
        assert!(is_blocked(&world.outside, &at(PUBLIC, 80)).await);
        // Ending its runtime closes the provisioner's descriptors and runs none of its clean-up, as its death would.
        let doomed = tokio::runtime::Runtime::new().unwrap();
        let entered = doomed.enter();
        world.site.start_provisioner();
        drop(entered);
        world.resume(&node).await;
        let mut call = Call::open(&world.outside, &at(PUBLIC, 80)).await;
        assert!(call.is_alive().await);
        doomed.shutdown_background();
        eventually("the end of forwarding", async || call.is_cut().await).await;
        assert!(is_blocked(&world.outside, &at(PUBLIC, 80)).await && is_blocked(&node.guest, WEB).await);

        world.site.start_provisioner();
        world.resume(&node).await;
        assert_eq!(seen_as(&world.outside, &at(PUBLIC, 80)).await, NEXT_HOP);
    });
}

#[test]
fn without_a_gateway_a_public_address_is_logged_and_the_node_boots() {
    in_namespaces(async {
        let (mut site, _) = Site::start(start_switch().await).await;
        tracing_subscriber::fmt().with_writer(std::fs::File::create("/run/log").unwrap()).init();
        add_bridge().await;
        let host = Host { public: public(&[(22, 22)], &[]), ..host(1, 100) };
        let export = open_node(&mut site, &host).await;
        let guest = Guest::plug("a", 100, &host).await;
        assert_eq!(guest.lease().await.unwrap(), "198.18.1.1/16 n1 undionly.kpxe");
        assert!(log_in(&guest, &export).await.is_some());
        assert!(std::fs::read_to_string("/run/log").unwrap().contains("add a [provisioner.gateway] table"));
    });
}
