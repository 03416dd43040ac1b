//! Nodes that get their keys only after proof, and are watched from then on.

use crate::agent::Agent;
use crate::kernels::{PROGRAM, by_kernel, linux};
use crate::network::{Guest, add_bridge, in_namespaces, start_switch};
use crate::rig::{Machine, UNIFIED};
use crate::site::{Site, export, host, serve};
use crate::stage::STAGE_KERNEL;
use crate::witness::{expected, trust};
use rackshare_api::Secret;
use rackshare_api::provisioning::*;
use rackshare_mesh::Tunnel;
use rackshare_stage::guard::{self, MESH_PREFIX_LEN, Mesh, Notice, WIREGUARD_PORT};
use rackshare_stage::{Answer, Order, line};
use rackshare_tpm::{Blob, Digest, Handover, Poll};
use std::io::Read;
use std::net::SocketAddrV4;
use tokio::io::AsyncReadExt;
use uuid::Uuid;

const PAYLOAD: &str = "the tenant's secret";

struct Node {
    export: Export,
    guest: Guest,
    machine: Machine,
}

/// What runs on it after a start.
struct System {
    mesh: Mesh,
    _tunnel: (rackshare_mesh::Peer, Tunnel),
}

impl Node {
    async fn open(site: &mut Site, name: &'static str, number: u8, is_watched: bool) -> Self {
        let (mut machine, image) = (Machine::boot(UNIFIED), site.image(&linux("6.1.0")).await);
        let guard = Guard {
            expected: expected(&mut machine),
            passphrase: None,
            payload: Some(Secret(PAYLOAD.into())),
            mesh: is_watched.then_some(Uuid::nil()),
            watch: is_watched.then(|| Watch { image, allowed: "".into() }),
            record: None,
            failure: None,
        };
        let host = Host { launch: by_kernel("virtio:d1").launch, guard: Some(guard.into()), ..host(number, 100) };
        let guest = Guest::plug(name, 100, &host).await;
        let export = export(site.volume_of(&linux("6.2.0")).await, Holder::Node(host));
        site.open(&export).await;
        Self { export, guest, machine }
    }

    fn host(&mut self) -> &mut Host {
        if let Holder::Node(host) = &mut self.export.holder { host } else { unreachable!() }
    }

    /// Plays the stage. Gives the kernel, and the guard in its initramfs.
    async fn start(&mut self, boot_id: &str) -> (Vec<u8>, guard::Guard) {
        let (mut agent, mut seal) = Agent::proven(&self.guest, boot_id, &mut self.machine).await;
        assert_eq!(agent.hear::<Order>().await, Order::Sealed);
        let mut next_piece = async || {
            let length = agent.0.read_u16().await.unwrap();
            let frame = [&length.to_be_bytes()[..], &agent.bytes(length.into()).await].concat();
            assert!(!String::from_utf8_lossy(&frame).contains(PAYLOAD));
            let mut piece = Vec::new();
            seal.open(&frame[..]).take(u64::from(length) - 16).read_to_end(&mut piece).unwrap();
            piece
        };
        let Order::Boot { command_line, .. } = line::read(&mut &next_piece().await[..]).unwrap() else { panic!() };
        let (kernel, initrd) = (next_piece().await, next_piece().await);
        self.machine.tpm.leave(&Handover::new(&kernel, &initrd, &command_line)).unwrap();
        agent.say(&Answer::Leaving { frame: Blob(seal.wrap(&Digest::default())) }).await;
        self.machine.forget();
        self.machine.measure("boot_aggregate", Digest([7; 32]));
        let initrd = String::from_utf8_lossy(&initrd);
        let mut guard = serde_json::Deserializer::from_str(&initrd[initrd.find(r#"{"disk""#).unwrap()..]).into_iter();
        (kernel, guard.next().unwrap().unwrap())
    }

    async fn run(&mut self) -> System {
        let (kernel, guard) = self.start("a").await;
        assert!(String::from_utf8_lossy(&kernel).contains("6.1.0"), "it is the image's, not the volume's");
        let (mesh, outer) = (guard.mesh.unwrap(), SocketAddrV4::new(self.host().address, WIREGUARD_PORT));
        let (key, address, hub) = (mesh.private_key.0, mesh.address, &mesh.provisioner);
        let tunnel = self.guest.enter(move || Tunnel::open(key, outer, address, MESH_PREFIX_LEN)).unwrap();
        let peer = tunnel.add(hub.public_key.0, SocketAddrV4::new(hub.endpoint, WIREGUARD_PORT), hub.address);
        System { mesh, _tunnel: (peer, tunnel) }
    }

    async fn call(&self, System { mesh, .. }: &System, ticket: Digest) -> Agent {
        let mut agent = Agent::dial(&self.guest, (mesh.provisioner.address, guard::PORT).into()).await;
        agent.say(&ticket).await;
        agent
    }

    /// `later` is run between the quote and the reading of the log.
    async fn report(&mut self, agent: &mut Agent, system: &System, poll: Poll, later: &[Digest]) {
        let channel = Mesh::channel(system.mesh.ticket);
        let mut report = self.machine.tpm.report(&poll, &channel, |_| Ok(Vec::new())).unwrap();
        later.iter().for_each(|digest| self.machine.measure("/tmp/later", *digest));
        report.log = self.machine.ima[poll.offset.try_into().unwrap()..].into();
        agent.say(&report).await;
    }

    async fn admission(&self, site: &mut Site) -> Admission {
        let admission = |report: &Report| match report {
            Report::Admitted { export, epoch: 1, admission, .. } if *export == self.export.id => {
                Some(Admission::clone(admission))
            }
            _ => None,
        };
        site.find("an admission", admission).await
    }

    async fn standing(&self, site: &mut Site, is_awaited: impl Fn(&Standing) -> bool) -> Standing {
        let standing = |report: &Report| match report {
            Report::Watched { export, epoch: 1, standing, .. } if *export == self.export.id => {
                Some(standing.clone()).filter(&is_awaited)
            }
            _ => None,
        };
        site.find("a standing", standing).await
    }
}

impl Agent {
    async fn poll(&mut self) -> Poll {
        loop {
            if let Notice::Poll(poll) = self.hear().await {
                return poll;
            }
        }
    }

    async fn await_peers(&mut self, names: &[&str]) {
        while !matches!(self.hear().await, Notice::Peers(peers) if peers.iter().map(|it| &*it.name).eq(names.to_vec()))
        {
        }
    }
}

async fn site() -> Site {
    let (site, _) = Site::start(start_switch().await).await;
    add_bridge().await;
    site.send(Work { trust: trust(1, &[UNIFIED]), ..Work::default() });
    site
}

#[test]
fn keys_go_sealed_to_the_proven_stage_and_to_nothing_that_follows_it() {
    in_namespaces(async {
        let mut site = site().await;
        let mut node = Node::open(&mut site, "g1", 1, false).await;
        node.guest.script().await.unwrap();
        assert_eq!(node.guest.fetch("kernel").await, STAGE_KERNEL.as_bytes());
        assert_eq!(node.start("a").await.1.payload.unwrap(), PAYLOAD);
        assert!(!node.admission(&mut site).await.unexpected);

        let (mut posing, _) = Agent::proven(&node.guest, "b", &mut node.machine).await;
        assert!(site.launch_failure(&node.export, 1).await.contains("not a waiting stage"));
        let refusal = |report: &Report| match report {
            Report::StartRefused { epoch: 1, reason, evidence, .. } if evidence.is_object() => Some(reason.clone()),
            _ => None,
        };
        assert_eq!(site.find("a refusal", refusal).await, "not_the_stage");
        assert!(posing.is_left_waiting().await);

        node.machine = node.machine.reboot();
        node.start("c").await;
        assert!(node.admission(&mut site).await.unexpected);
    });
}

/// Also when its log runs ahead of its quote, and when it falls silent after its verifier has restarted.
#[test]
fn a_watched_node_has_peers_only_while_it_proves_what_it_runs() {
    in_namespaces(async {
        let mut site = site().await;
        let mut nodes = [Node::open(&mut site, "g1", 1, true).await, Node::open(&mut site, "g2", 2, true).await];
        let [first, second] = &mut nodes;
        let (systems, allowed) = ([first.run().await, second.run().await], Digest::of(&[PROGRAM]));
        assert!(first.call(&systems[0], Digest::default()).await.is_hung_up_on().await);
        let mut agents = Vec::new();
        for (node, system) in nodes.iter_mut().zip(&systems) {
            node.host().guard.as_mut().unwrap().record = Some(node.admission(&mut site).await.record);
            let mut agent = node.call(system, system.mesh.ticket).await;
            let poll = agent.poll().await;
            node.report(&mut agent, system, poll, &[allowed]).await;
            node.standing(&mut site, |it| *it == Standing::Passed).await;
            agents.push(agent);
        }
        agents[0].await_peers(&["n2"]).await;

        let poll = agents[1].poll().await;
        nodes[1].machine.measure("/tmp/intruder", Digest([6; 32]));
        nodes[1].report(&mut agents[1], &systems[1], poll, &[]).await;
        let failure = nodes[1].standing(&mut site, |it| matches!(it, Standing::Failed { .. })).await;
        assert!(format!("{failure:?}").contains("/tmp/intruder"), "{failure:?}");
        agents[0].await_peers(&[]).await;

        // The verifier restarts, and what had passed counts for nothing.
        nodes[1].host().guard.as_mut().unwrap().failure = Some(failure.clone());
        site.stop_provisioner().await;
        site.unclaimed.clear();
        site.start_provisioner();
        let exports = nodes.iter().map(|node| serve(&node.export)).collect();
        site.reconnect_with(Work { trust: trust(1, &[UNIFIED]), exports, ..Work::default() }).await;
        assert_eq!(nodes[0].standing(&mut site, |_| true).await, Standing::Unproven);
        assert_eq!(nodes[1].standing(&mut site, |_| true).await, failure);
        let mut agent = nodes[0].call(&systems[0], systems[0].mesh.ticket).await;
        let poll = agent.poll().await;
        nodes[0].report(&mut agent, &systems[0], poll, &[]).await;
        nodes[0].standing(&mut site, |it| *it == Standing::Passed).await;
        nodes[0].standing(&mut site, |it| *it == Standing::Silent).await;

        let [_, mut failed] = nodes;
        failed.machine = failed.machine.reboot();
        failed.guest.script().await.unwrap();
        let (mut stage, _) = Agent::proven(&failed.guest, "b", &mut failed.machine).await;
        assert!(site.launch_failure(&failed.export, 1).await.contains("failed its watch"));
        assert!(stage.is_left_waiting().await);
    });
}

#[test]
fn a_tenants_additions_count_from_their_order_until_they_are_replaced() {
    in_namespaces(async {
        let mut site = site().await;
        let mut node = Node::open(&mut site, "g1", 1, true).await;
        let (system, program) = (node.run().await, Digest([6; 32]));
        let mut agent = node.call(&system, system.mesh.ticket).await;
        let poll = agent.poll().await;
        node.report(&mut agent, &system, poll, &[]).await;
        node.standing(&mut site, |it| *it == Standing::Passed).await;

        let listed = format!("{program}  /opt/solver");
        for (allowed, path) in [(&*listed, "/opt/solver"), (&*listed, "/opt/copy"), ("", "/opt/withdrawn")] {
            let poll = agent.poll().await;
            assert_eq!(poll.offset, node.machine.ima.len() as u64, "all that it ran so far has passed");
            node.host().guard.as_mut().unwrap().watch.as_mut().unwrap().allowed = allowed.into();
            site.open(&node.export).await;
            node.machine.measure(path, program);
            node.report(&mut agent, &system, poll, &[]).await;
        }
        let failure = node.standing(&mut site, |it| matches!(it, Standing::Failed { .. })).await;
        assert!(format!("{failure:?}").contains("/opt/withdrawn"), "{failure:?}");
    });
}
