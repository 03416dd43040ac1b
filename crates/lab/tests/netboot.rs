//! Each kind of firmware starts a real kernel from `rackshare-netboot`, with no site.
//!
//! The initramfs ends in an empty `/init`. A kernel that tries to run it has received all of it, and then panics.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};
use rackshare_facts::{self as facts, Architecture};
use rackshare_lab::{Firmware, Lab, LabSpec};
use rackshare_netboot::{Boot, Host, Hosts, Link, Linux, LinuxSource, Loaders, Offers, SanBoot, Server};
use secrecy::ExposeSecret;

type Test = fn(&Path);

const TESTS: [(&str, Test); 6] = [
    ("bios_tries_again_and_boots", bios_tries_again_and_boots),
    ("uefi_boots_through_ipxe", uefi_boots_through_ipxe),
    ("secure_boot_refuses_an_unsigned_kernel_and_locks_a_signed_one_down", secure_boot),
    ("secure_boot_runs_an_ipxe_that_the_site_signed", secure_boot_runs_an_ipxe_that_the_site_signed),
    ("aarch64_boots", aarch64_boots),
    ("a_reboot_reads_the_source_again", a_reboot_reads_the_source_again),
];
/// Syntax to iPXE, to GRUB, or to both.
const AWKWARD: &str = "a=$b;c || && ; #d {e} f=<g>";
const RAN_INIT: &str = "Run /init as init process";
const PADDING_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(600);

fn main() {
    if let Ok(name) = env::var("RACKSHARE_NETBOOT_TEST") {
        return TESTS.iter().find(|test| test.0 == name).unwrap().1(Path::new(&env::args().nth(1).unwrap()));
    }
    let trial = |(name, _): (&'static str, _)| {
        let run = move || {
            let dir = tempfile::tempdir()?;
            let status =
                Command::new(env::current_exe()?).env("RACKSHARE_NETBOOT_TEST", name).arg(dir.path()).status()?;
            if status.success() { Ok(()) } else { Err(format!("its logs are in {}", dir.keep().display()).into()) }
        };
        Trial::test(name, run).with_ignored_flag(true)
    };
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, TESTS.map(trial).into()).exit();
}

fn bios_tries_again_and_boots(dir: &Path) {
    let answers = vec![None, Some(linux(dir, Architecture::X86_64))];
    let bench = Bench::start(&LabSpec { disk_gb: 1, ..spec(dir, Firmware::Bios) }, None, answers);
    bench.expect_linux(2);
    assert!(!bench.console().contains("Booting from Hard Disk"));
}

fn uefi_boots_through_ipxe(dir: &Path) {
    let answers = vec![None, Some(linux(dir, Architecture::X86_64))];
    let bench = Bench::start(&spec(dir, Firmware::Uefi), Some(facts::Firmware::Uefi), answers);
    bench.expect_linux(2);
    assert!(bench.console().contains("iPXE"));
}

fn secure_boot(dir: &Path) {
    let signed = linux(dir, Architecture::X86_64);
    let unsigned = Linux { kernel: without_signature(&signed.kernel).into(), ..linux(dir, Architecture::X86_64) };
    let spec = LabSpec { tpm: true, ..spec(dir, Firmware::SecureBoot) };
    let bench = Bench::start(&spec, None, vec![Some(unsigned), Some(signed)]);
    bench.expect_linux(2);
    for text in ["bad shim signature", "Kernel is locked down from EFI Secure Boot", "TPMEventLog="] {
        assert!(bench.console().contains(text), "{text}");
    }
}

/// In a PE32+ file, the signatures come last, and the fifth data directory says where.
fn without_signature(kernel: &[u8]) -> Vec<u8> {
    let number_at = |offset: usize| u32::from_le_bytes(kernel[offset..][..4].try_into().unwrap()) as usize;
    let directory = number_at(0x3c) + 168;
    let mut unsigned = kernel[..number_at(directory)].to_vec();
    unsigned[directory..][..8].fill(0);
    unsigned
}

/// OVMF's package has a test key, and variables in which it is the only one.
fn secure_boot_runs_an_ipxe_that_the_site_signed(dir: &Path) {
    let script = "mkdir -p lab/node1; cp /usr/share/OVMF/OVMF_VARS_4M.snakeoil.fd lab/node1/OVMF_VARS_4M.ms.fd
        openssl rsa -in /usr/share/ovmf/PkKek-1-snakeoil.key -passin pass:snakeoil -out site.key
        sbsign --key site.key --cert /usr/share/ovmf/PkKek-1-snakeoil.pem --output snponly.efi /usr/lib/ipxe/snponly.efi";
    output(Command::new("sh").current_dir(dir).args(["-ec", script]));
    let portal = Ipv4Addr::new(192, 0, 2, 1);
    let name = "iqn.2000-01.example:absent";
    let san = SanBoot { portal, target_iqn: name, lun: 0, initiator_iqn: name, chap_user: "a", chap_secret: "b" };
    let bench = Bench::serving(&spec(dir, Firmware::SecureBoot), Boot::San(san.script().unwrap()), dir);
    // No target answers, so it must try again.
    bench.wait_for("a second try", |console| console.matches("Could not open SAN device").count() >= 2);
}

fn aarch64_boots(dir: &Path) {
    let answers = vec![None, Some(linux(dir, Architecture::Aarch64))];
    Bench::start(&spec(dir, Firmware::Aarch64), None, answers).expect_linux(2);
}

fn a_reboot_reads_the_source_again(dir: &Path) {
    let with = |words: &str| {
        let linux = linux(dir, Architecture::X86_64);
        Some(Linux { command_line: format!("{} {words}", linux.command_line), ..linux })
    };
    let bench = Bench::start(&spec(dir, Firmware::Bios), None, vec![with("panic=-1"), with("upgraded")]);
    bench.expect(" upgraded");
    assert_eq!(bench.starts.load(Ordering::Relaxed), 2);
}

fn spec(dir: &Path, firmware: Firmware) -> LabSpec {
    LabSpec { dir: dir.join("lab"), firmware: vec![firmware], ..LabSpec::default() }
}

fn linux(dir: &Path, architecture: Architecture) -> Linux {
    fs::write(dir.join("padding"), vec![0; PADDING_BYTES]).unwrap();
    let archive = "touch init && printf '%s\\n' padding init | busybox cpio -o -H newc";
    let initrd = output(Command::new("sh").current_dir(dir).args(["-c", archive]));
    let (kernel, _) = rackshare_stage_build::kernel(architecture).unwrap();
    let port = if architecture == Architecture::Aarch64 { "ttyAMA0" } else { "ttyS0" };
    Linux {
        nic_argument: None,
        kernel: fs::read(kernel).unwrap().into(),
        initrd: initrd.into(),
        command_line: format!("console={port} cryptomgr.notests {AWKWARD}"),
    }
}

/// One machine that is on, and a server whose source gives the answers in turn.
struct Bench {
    _lab: Lab,
    _server: tokio::runtime::Runtime,
    console: PathBuf,
    starts: Arc<AtomicUsize>,
}

impl Bench {
    fn start(spec: &LabSpec, firmware: Option<facts::Firmware>, answers: Vec<Option<Linux>>) -> Self {
        let (starts, answers) = (Arc::<AtomicUsize>::default(), answers.into_iter().map(|it| it.map(Arc::new)));
        let (count, answers) = (starts.clone(), answers.collect::<Vec<_>>());
        let expected = if spec.firmware == [Firmware::Aarch64] { Architecture::Aarch64 } else { Architecture::X86_64 };
        let source: LinuxSource = Arc::new(move |architecture| {
            assert_eq!(architecture, expected);
            Box::pin(std::future::ready(answers.get(count.fetch_add(1, Ordering::Relaxed)).cloned().flatten()))
        });
        Self {
            starts,
            ..Self::serving(spec, Boot::Linux { source, firmware }, &rackshare_lab::debian_loaders().unwrap())
        }
    }

    fn serving(spec: &LabSpec, boot: Boot, loaders: &Path) -> Self {
        rackshare_lab::check_requirements().unwrap();
        rackshare_lab::check_options(spec).unwrap();
        let loaders = Loaders::read(loaders).unwrap();
        rackshare_lab::isolate().unwrap();
        let lab = Lab::start(spec).unwrap();
        let wiring = format!(
            "ip link add leg type veth peer name leg-port && ip link set leg-port up && ethtool -K leg tx off &&
             echo 1 > /proc/sys/net/ipv4/conf/all/arp_ignore &&
             ovs-vsctl --db=unix:{} add-port lab leg-port tag=100 -- set port port1 vlan_mode=access tag=100 trunks=[] &&
             echo 0 | tee /proc/sys/net/ipv6/conf/leg/accept_dad /proc/sys/net/ipv6/conf/leg/disable_ipv6 &&
             ip address add 192.0.2.1/24 dev leg && ip link set leg up",
            lab.switch().socket.display()
        );
        output(Command::new("sh").args(["-c", &wiring]));

        let (hosts, address) = (Hosts::default(), Ipv4Addr::new(192, 0, 2, 10));
        hosts.add(Host { mac: None, address, name: "n1".into(), boot, on_milestone: Box::new(drop) }).unwrap();
        let link = Link {
            interface: "leg".into(),
            address: Ipv4Addr::new(192, 0, 2, 1),
            prefix_len: 24,
            offers: Offers::default(),
        };
        let server = tokio::runtime::Runtime::new().unwrap();
        server.spawn(server.block_on(async { Server::bind(link) }).unwrap().run(hosts, loaders));

        let machine = &lab.machines()[0];
        let mut ipmitool = Command::new("ipmitool");
        ipmitool.args(["-I", "lanplus", "-C", "3", "-E", "-U", &machine.bmc_user, "-H", "127.0.0.1"]);
        ipmitool.args(["-p", &machine.bmc.port().to_string(), "chassis", "power", "on"]);
        output(ipmitool.env("IPMI_PASSWORD", machine.bmc_password.expose_secret()));
        Self { _lab: lab, _server: server, console: spec.dir.join("node1/console.log"), starts: Arc::default() }
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.console).unwrap()).into_owned()
    }

    fn expect(&self, text: &str) {
        self.wait_for(text, |console| console.contains(text));
    }

    fn wait_for(&self, what: &str, is_there: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !is_there(&self.console()) {
            assert!(Instant::now() < deadline, "timed out waiting for {what}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn expect_linux(&self, starts: usize) {
        self.expect(RAN_INIT);
        let console = self.console();
        let line = console.lines().find(|line| line.contains("Kernel command line:")).unwrap();
        assert!(line.trim_end().ends_with(AWKWARD), "{line}");
        assert_eq!(self.starts.load(Ordering::Relaxed), starts);
    }
}

fn output(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{:?}: {}", command.get_args(), String::from_utf8_lossy(&output.stderr));
    output.stdout
}
