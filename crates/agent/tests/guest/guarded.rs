//! A system with a guard. The test is its provisioner and its verifier, and a second tunnel is its peer.

use crate::rig::{self, ADDRESS, HOST, Machine, Storage, eventually, sh};
use crate::verifier::{Swtpm, TPM_DEVICE, Verifier};
use crate::{assert_nothing_lost, restart_under_writes};
use rackshare_filesystems::{Device, luks};
use rackshare_inspect::{Inspector, Source, programs_in_archive};
use rackshare_mesh::{Tunnel, public_key};
use rackshare_stage::Login;
use rackshare_stage::guard::{Guard, MESH_PREFIX_LEN, Mesh, Peer, WIREGUARD_PORT};
use rackshare_tpm::Digest;
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

const PASSPHRASE: &str = "open sesame";
const PAYLOAD: &str = "for the tenant alone";
const FILES: [&str; 2] = ["disk", "seed"];

/// Its number makes its key and its address in the mesh.
#[derive(Clone, Copy)]
struct End(u8, Ipv4Addr);

const PROVISIONER: End = End(1, HOST);
const NODE: End = End(2, ADDRESS);
const NEIGHBOUR: End = End(3, Ipv4Addr::new(10, 0, 2, 78));

impl End {
    fn key(self) -> [u8; 32] {
        [self.0; 32]
    }

    fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.0)
    }

    fn peer(self) -> Peer {
        let public_key = Digest(public_key(self.key()));
        Peer { name: format!("n{}", self.0), public_key, endpoint: self.1, address: self.address() }
    }

    fn tunnel_to_node(self) -> (Tunnel, rackshare_mesh::Peer) {
        let outer = |end: Self| SocketAddrV4::new(end.1, WIREGUARD_PORT);
        let tunnel = Tunnel::open(self.key(), outer(self), self.address(), MESH_PREFIX_LEN).unwrap();
        let node = tunnel.add(public_key(NODE.key()), outer(NODE), NODE.address());
        (tunnel, node)
    }
}

/// Another host on the machine's wire.
struct Neighbour {
    namespace: File,
    _tunnel: (Tunnel, rackshare_mesh::Peer),
}

impl Neighbour {
    fn start() -> Self {
        let start = || {
            // SAFETY: only unsharing the file descriptor table is unsafe.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            sh(&format!(
                "ip link add wire up type veth peer name port netns {}; ip address add {}/24 dev wire",
                std::process::id(),
                NEIGHBOUR.1
            ));
            Self { namespace: File::open("/proc/thread-self/ns/net").unwrap(), _tunnel: NEIGHBOUR.tunnel_to_node() }
        };
        let neighbour = thread::spawn(start).join().unwrap();
        sh("ip link set port up master wire");
        neighbour
    }

    /// A closed port answers too.
    fn reaches_node(&self) -> bool {
        let knock = || {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            TcpStream::connect_timeout(&(NODE.address(), 1).into(), Duration::from_secs(2)).unwrap_err().kind()
        };
        thread::scope(|scope| scope.spawn(knock).join().unwrap()) == ErrorKind::ConnectionRefused
    }
}

/// As `rackshare image encrypt` does, but with either size of sector.
fn encrypt(sector_bytes: u32) {
    sh(&format!(
        "mv disk plain; truncate -r plain -s +16M disk; printf '{PASSPHRASE}' | cryptsetup luksFormat -q --disable-locks \
         --type luks2 --offset 32768 --sector-size {sector_bytes} --pbkdf pbkdf2 --pbkdf-force-iterations 1000 disk -"
    ));
    let (plain, container, header) =
        (File::open("plain").unwrap(), File::options().write(true).open("disk").unwrap(), rig::disk());
    let unlocked =
        luks::unlock(&Device::new(header.size(), move |buffer, at| header.read_at(buffer, at)), PASSPHRASE).unwrap();
    let mut piece = vec![0; 1 << 20];
    for at in (0..plain.metadata().unwrap().len()).step_by(piece.len()) {
        plain.read_exact_at(&mut piece, at).unwrap();
        unlocked.cipher.encrypt(&mut piece, at);
        container.write_all_at(&piece, unlocked.offset_bytes + at).unwrap();
    }
    fs::remove_file("plain").unwrap();
}

fn start(user: &'static str, mesh: &Mesh) -> Machine {
    let files = rig::boot_files(Some(PASSPHRASE), true);
    let guard = Guard { disk: files.disk_key.clone(), mesh: Some(mesh.clone()), payload: Some(PAYLOAD.into()) };
    let login = Login { portal: PROVISIONER.address(), ..rig::login() };
    let mut arguments = rig::kernel_arguments(files, &login, Some(&guard));
    *arguments.last_mut().unwrap() += " ima_hash=sha256 ima_template=ima-ng";
    arguments.extend(TPM_DEVICE.split(' ').map(String::from));
    Machine::on_tap(user, &arguments)
}

pub(crate) fn the_labs_image(image: &Path) {
    runs_guarded(image, "root", 512);
}

pub(crate) fn a_stock_image(image: &Path) {
    runs_guarded(image, "debian", 4096);
}

fn runs_guarded(image: &Path, user: &'static str, sector_bytes: u32) {
    rig::prepare(image, if user == "root" { "" } else { "#cloud-config\nssh_genkeytypes: [ed25519]" });
    encrypt(sector_bytes);
    let inspector = Inspector::new(std::env::current_exe().unwrap());
    let mut programs = inspector.programs(&rig::disk(), Some(PASSPHRASE)).unwrap();
    programs.extend(programs_in_archive(&fs::read("guest.cpio").unwrap()).unwrap());
    sh(&format!(
        "ip link add wire up type bridge; ip address add {HOST}/24 dev wire
        ip tuntap add tap mode tap; ip link set tap up master wire"
    ));
    let (neighbour, tunnel, storage) = (Neighbour::start(), PROVISIONER.tunnel_to_node(), Storage::serve(&FILES));
    let (_tpm, key) = Swtpm::for_qemu();
    let (private_key, provisioner) = (Digest(NODE.key()), PROVISIONER.peer());
    let mesh = Mesh { private_key, address: NODE.address(), provisioner, ticket: Digest([7; 32]), watched: true };
    let machine = start(user, &mesh);
    let verifier = Verifier::accept(&mesh, &key);
    machine.await_ssh();
    machine.sh("systemctl is-system-running --wait || { systemctl --failed; false; }");
    let payload = machine.sh("cd /run/rackshare; stat -c %a payload; stat -f -c %T payload; cat payload");
    assert_eq!(payload, format!("600\ntmpfs\n{PAYLOAD}"));

    let listed: HashSet<&[u8]> = programs.iter().map(|(_, digest)| &digest[..]).collect();
    let strangers: Vec<_> =
        verifier.proved().into_iter().skip(1).filter(|entry| !listed.contains(&*entry.digest)).collect();
    assert!(strangers.is_empty(), "the boot ran what the image does not list: {strangers:#?}");
    reports_new_programs(&machine, &verifier);
    keeps_its_layers(&machine, sector_bytes);
    follows_its_peers(&machine, &verifier, &neighbour);

    // Without the tunnel the agent hears nothing more, not even the end of its connections.
    let since = Instant::now();
    drop((tunnel, verifier));
    eventually("the peer's end", || !neighbour.reaches_node());
    machine.await_console("the verifier is silent");
    eprintln!("it drops its peers after {:.1?} of silence", since.elapsed());
    machine.await_console("I/O waits");
    let (since, tunnel) = (Instant::now(), PROVISIONER.tunnel_to_node());
    let verifier = Verifier::accept(&mesh, &key);
    machine.await_console("the disks are back");
    eprintln!("it is back {:.1?} after the tunnel", since.elapsed());
    verifier.await_entry("/dev/shm/new");
    verifier.tell(&[NEIGHBOUR.peer()]);
    eventually("the peer's return", || neighbour.reaches_node());

    machine.sh("ip link delete mesh0");
    let since = Instant::now();
    drop(verifier);
    let verifier = Verifier::accept(&mesh, &key);
    machine.sh("sync");
    eprintln!("it has mended a deleted interface after {:.1?}", since.elapsed());

    rig::forget_console();
    let _storage = restart_under_writes(&machine, storage, &FILES);
    let since = Instant::now();
    drop((tunnel, verifier));
    let _tunnel = PROVISIONER.tunnel_to_node();
    let verifier = Verifier::accept(&mesh, &key);
    eprintln!("it has found a restarted provisioner after {:.1?}", since.elapsed());
    verifier.await_entry("/dev/shm/new");
    machine.sh("sync; echo 3 > /proc/sys/vm/drop_caches");
    assert_nothing_lost(&machine);
    machine.reboot();
}

fn reports_new_programs(machine: &Machine, verifier: &Verifier) {
    let starts = UdpSocket::bind((HOST, 9)).unwrap();
    for name in ["/dev/shm/new", "/root/new", "/tmp/new"] {
        let started = thread::scope(|scope| {
            let started = scope.spawn(|| starts.recv(&mut [0]).map(|_| Instant::now()).unwrap());
            machine.sh(&format!(
                "{{ cat /bin/true; echo {name}; }} > {name}; chmod +x {name}
                bash -c 'sleep 1; echo > /dev/udp/{HOST}/9; exec {name}'"
            ));
            started.join().unwrap()
        });
        let entry = verifier.await_entry(name);
        assert_eq!(machine.sh(&format!("sha256sum < {name}")), format!("{}  -", entry.digest));
        eprintln!("{name} is proved after {:.0?}", entry.at - started);
    }
    machine.sh("perl -e '$n = q(new); $fd = syscall(319, $n, 0); open M, qq(>&=$fd); open T, q(/bin/true);
        syswrite M, join(q(), <T>); exec qq(/proc/self/fd/$fd); die'");
    let digest = verifier.await_entry("memfd:new").digest;
    assert_eq!(machine.sh("sha256sum < /bin/true"), format!("{digest}  -"));
}

fn keeps_its_layers(machine: &Machine, sector_bytes: u32) {
    let layers =
        "losetup -d /dev/loop0; cd /sys/block/loop0; cat loop/dio queue/logical_block_size queue/discard_max_bytes";
    assert_eq!(machine.sh(layers), format!("{}\n512\n0", u8::from(sector_bytes == 512)));
    let flushes = rig::FLUSHES.load(Ordering::Relaxed);
    machine.sh("for n in $(seq 20); do dd if=/bin/true of=/root/synced conv=fsync status=none; done");
    assert!(rig::FLUSHES.load(Ordering::Relaxed) >= flushes + 20);

    let size: u64 = machine.sh("blockdev --getsize64 /dev/loop0").parse().unwrap();
    sh("truncate -s +8M disk");
    machine.sh(&format!(
        "timeout 300 sh -c 'until test $(blockdev --getsize64 /dev/loop0) = {}; do sync /root/synced; sleep 1; done'",
        size + (8 << 20)
    ));
}

/// It ends with the neighbour as a peer.
fn follows_its_peers(machine: &Machine, verifier: &Verifier, neighbour: &Neighbour) {
    assert!(!neighbour.reaches_node());
    // More than fit one request, and the provisioner, which must not go with them.
    let absent = (0..600u16).map(|number| {
        let [high, low] = number.to_be_bytes();
        let (public_key, address) = (Digest::of(&[&[high, low]]), Ipv4Addr::new(10, 77, 1 + high, low));
        Peer { public_key, address, ..NEIGHBOUR.peer() }
    });
    let crowd: Vec<_> = absent.chain([PROVISIONER.peer()]).collect();
    verifier.tell(&[&crowd[..], &[NEIGHBOUR.peer()]].concat());
    eventually("the peer", || neighbour.reaches_node());

    let since = Instant::now();
    verifier.tell(&crowd);
    let mut cut_by = since.elapsed();
    eventually("the revocation", || {
        while neighbour.reaches_node() && cut_by < Duration::from_secs(60) {
            cut_by = since.elapsed();
        }
        !neighbour.reaches_node()
    });
    eprintln!("a revoked peer has its last answer after {cut_by:.0?}");

    verifier.tell(&[NEIGHBOUR.peer()]);
    eventually("the list of peers", || machine.sh("cat /run/rackshare/peers") == "10.77.0.3 n3");
    // Its end still has the old session, and learns of the new one when the node speaks.
    machine.sh("bash -c 'echo > /dev/udp/10.77.0.3/9'");
    eventually("the peer", || neighbour.reaches_node());
    assert!(!rig::console().contains("I/O waits"));
}
