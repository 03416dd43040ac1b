//! A target, and one QEMU machine whose network reaches it.

use rackshare_inspect::{BootFiles, Inspector, Needs, Source};
use rackshare_iscsi::{BlockDevice, Lun, Portal, Target};
use rackshare_stage::Login;
use rackshare_stage::guard::Guard;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use uuid::Uuid;

const PATIENCE: Duration = Duration::from_secs(1200);
/// QEMU's name for our loopback interface.
pub(crate) const HOST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
/// Not the one that QEMU's DHCP server gives.
pub(crate) const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 77);
pub(crate) const DHCP_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
const MAC: &str = "52:54:00:00:00:01";
const MODALIASES: [&str; 2] = ["pci:v00001AF4d00001000sv00001AF4sd00000001bc02sc00i00", "virtio:d00000001v00001AF4"];

/// Runs a script in the test's directory.
pub(crate) fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Makes `disk`, `key` and `seed`.
pub(crate) fn prepare(image: &Path, user_data: &str) {
    sh(&format!("cp --sparse=always {} disk; ssh-keygen -q -t ed25519 -N '' -f key", image.display()));
    let key = fs::read_to_string("key.pub").unwrap();
    let meta_data = serde_json::json!({ "instance-id": "i-1", "local-hostname": "n1", "public-keys": [key.trim()] });
    fs::write("meta-data", meta_data.to_string()).unwrap();
    fs::write("user-data", user_data).unwrap();
    sh("cp key.pub authorized_keys; echo n1 > hostname; mformat -C -i seed -T 2048 -h 2 -s 32 -v CIDATA ::
        mcopy -i seed meta-data user-data authorized_keys hostname ::");
}

/// Gives every name the address 192.0.2.7.
pub(crate) fn serve_dns() {
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, peer)) = socket.recv_from(&mut query) {
            let question = &query[12..][..query[12..].iter().position(|byte| *byte == 0).unwrap() + 5];
            let wants_ipv4 = question.ends_with(&[0, 1, 0, 1]);
            let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, wants_ipv4.into(), 0, 0, 0, 0];
            let record: &[u8] = if wants_ipv4 { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 7] } else { &[] };
            socket.send_to(&[&header, question, record].concat(), peer).unwrap();
        }
    });
}

pub(crate) static FLUSHES: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Disk(File);

pub(crate) fn disk() -> Disk {
    Disk(File::open("disk").unwrap())
}

impl Source for Disk {
    fn size(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }
}

impl BlockDevice for Disk {
    fn size(&self) -> u64 {
        Source::size(self)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Source::read_at(self, buffer, offset)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(data, offset)
    }

    fn flush(&self) -> io::Result<()> {
        FLUSHES.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    fn zero(&self, offset: u64, length: u64) -> io::Result<()> {
        use rustix::fs::{FallocateFlags, fallocate};
        Ok(fallocate(&self.0, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, length)?)
    }
}

pub(crate) fn login() -> Login {
    Login {
        mac: MAC.into(),
        address: ADDRESS,
        prefix_len: 24,
        router: Some(HOST),
        dns: Some(HOST),
        portal: HOST,
        target_iqn: "iqn.2000-01.example:volume".into(),
        initiator_iqn: "iqn.2000-01.example:node".into(),
        chap_user: "node".into(),
        chap_secret: "sixteen-letters!".into(),
    }
}

/// Dropping it ends its connections.
pub(crate) struct Storage {
    portal: Portal,
    runtime: Runtime,
}

impl Storage {
    pub(crate) fn serve(files: &[&str]) -> Self {
        let runtime = Runtime::new().unwrap();
        let portal = runtime.block_on(async { Portal::new(TcpListener::bind("0.0.0.0:3260")?) }).unwrap();
        let login = login();
        let target = Target {
            name: login.target_iqn,
            chap_user: login.chap_user,
            chap_secret: login.chap_secret.into(),
            initiator: Some(login.initiator_iqn),
            tenant: String::new(),
            luns: luns(files),
            space_wait: Duration::ZERO,
            on_login: None,
        };
        portal.add_target(target).unwrap();
        Self { portal, runtime }
    }

    pub(crate) fn change(&self, files: &[&str]) {
        self.runtime.block_on(self.portal.set_luns(&login().target_iqn, luns(files))).unwrap();
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.runtime.block_on(self.portal.close());
    }
}

fn luns(files: &[&str]) -> BTreeMap<u8, Lun> {
    let open = |name| Arc::new(Disk(File::options().read(true).write(true).open(name).unwrap()));
    let lun = |(number, name)| (number, Lun { id: Uuid::from_u128(u128::from(number) + 1), device: open(name) });
    (0_u8..).zip(files).map(lun).collect()
}

pub(crate) fn boot_files(passphrase: Option<&str>, wireguard: bool) -> BootFiles {
    let needs =
        Needs { modaliases: MODALIASES.map(String::from).into(), passphrase: passphrase.map(Into::into), wireguard };
    Inspector::new(std::env::current_exe().unwrap()).boot_files(&disk(), &needs).unwrap()
}

/// For QEMU. The last is the kernel's command line.
pub(crate) fn kernel_arguments(files: BootFiles, login: &Login, guard: Option<&Guard>) -> Vec<String> {
    let diskless = files.into_diskless(&fs::read("guest.cpio").unwrap(), login, guard);
    fs::write("kernel", diskless.kernel).unwrap();
    fs::write("initrd", diskless.initrd).unwrap();
    // On a busy host the kernel's check of its timer can fail, and services can take minutes.
    let command_line = diskless.command_line + " no_timer_check systemd.default_timeout_start_sec=1200";
    ["-kernel", "kernel", "-initrd", "initrd", "-append", &command_line].map(String::from).into()
}

pub(crate) struct Machine {
    qemu: Child,
    destination: String,
    user: &'static str,
    started: Instant,
}

impl Machine {
    /// With what `disk` holds now, as a provisioner would start it.
    pub(crate) fn diskless(user: &'static str) -> Self {
        Self::start(user, ADDRESS, &kernel_arguments(boot_files(None, false), &login(), None))
    }

    pub(crate) fn start(user: &'static str, address: Ipv4Addr, arguments: &[impl AsRef<OsStr>]) -> Self {
        let network = format!("user,ipv6=off,hostfwd=tcp:127.0.0.1:2222-{address}:22");
        Self::launch(user, &network, "ssh://127.0.0.1:2222".into(), arguments)
    }

    /// On the device `tap`, where the test is [`HOST`].
    pub(crate) fn on_tap(user: &'static str, arguments: &[String]) -> Self {
        Self::launch(user, "tap,ifname=tap,script=no,downscript=no", ADDRESS.to_string(), arguments)
    }

    fn launch(user: &'static str, network: &str, destination: String, arguments: &[impl AsRef<OsStr>]) -> Self {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args("-M q35 -m 1G -nodefaults -display none -no-reboot -serial file:console.log".split(' '));
        qemu.args(["-device", "virtio-rng-pci", "-device", &format!("virtio-net-pci,netdev=net,mac={MAC},romfile=")]);
        qemu.args(["-netdev", &format!("{network},id=net")]);
        Self { qemu: qemu.args(arguments).spawn().unwrap(), destination, user, started: Instant::now() }
    }

    fn attempt(&self, script: &str) -> Result<String, String> {
        let mut ssh = Command::new("timeout");
        ssh.arg(PATIENCE.as_secs().to_string()).args("ssh -F none -i key -l".split(' ')).arg(self.user);
        ssh.args(["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=hosts"].map(|o| format!("-o{o}")));
        fs::write("script", script).unwrap();
        ssh.args([self.destination.as_str(), if self.user == "root" { "sh -e" } else { "sudo sh -e" }]);
        let output = ssh.stdin(File::open("script").unwrap()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(text(&[output.stdout, output.stderr].concat()))
        }
    }

    /// As root.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        match self.attempt(script) {
            Ok(output) => output,
            Err(output) => panic!("{script}\n{output}"),
        }
    }

    pub(crate) fn await_console(&self, text: &str) {
        eventually(text, || console().contains(text));
    }

    pub(crate) fn await_ssh(&self) {
        self.await_console(" login:");
        eventually("ssh", || self.attempt("true").is_ok());
        eprintln!("ssh works after {:.1?}", self.started.elapsed());
    }

    /// QEMU exits in place of starting again.
    pub(crate) fn reboot(mut self) {
        // The connection may end before the command has.
        _ = self.attempt("systemctl reboot");
        eventually("the reboot", || self.qemu.try_wait().unwrap().is_some());
        let console = console();
        assert!(console.contains("reboot: Restarting system") && !console.contains("I/O error"));
        fs::rename("console.log", "earlier-console.log").unwrap();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        _ = self.qemu.kill();
        _ = self.qemu.wait();
    }
}

/// QEMU writes on where it was, after a hole.
pub(crate) fn forget_console() {
    fs::copy("console.log", "first-console.log").unwrap();
    File::create("console.log").unwrap();
}

pub(crate) fn console() -> String {
    String::from_utf8_lossy(&fs::read("console.log").unwrap_or_default()).into_owned()
}

pub(crate) fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(200));
    }
}
