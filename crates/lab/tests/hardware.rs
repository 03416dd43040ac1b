//! The lab's hardware, driven with the real `ipmitool` and `ovs-vsctl`. No operating system is booted.
//!
//! Each test runs in a copy of this program, because isolation takes over the process. `main` understands as much
//! of the usual harness's command line as `cargo test` and `cargo nextest` need.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rackshare_lab::{DiskBus, Firmware, Lab, LabError, LabSpec, Machine, check_requirements, isolate};
use rustix::process::{Pid, Signal, kill_process};
use secrecy::ExposeSecret;

type Test = fn(&Path);

const TESTS: &[(&str, Test)] = &[
    ("bios_power_console_and_boot_device", bios_power_console_and_boot_device),
    ("uefi_netboots_with_its_own_client", uefi_netboots_with_its_own_client),
    ("a_machine_in_self_test_is_on_and_silent", a_machine_in_self_test_is_on_and_silent),
    ("a_machine_boots_its_disk_and_keeps_its_memory", a_machine_boots_its_disk_and_keeps_its_memory),
    ("a_restart_gives_the_same_hardware", a_restart_gives_the_same_hardware),
    ("isolation_leaves_only_loopback_and_reaps_orphans", isolation_leaves_only_loopback_and_reaps_orphans),
    ("signals_and_the_exit_status_pass_through", signals_and_the_exit_status_pass_through),
    ("nothing_survives_kill_9", nothing_survives_kill_9),
];

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    match &arguments[..] {
        [flag, dir] if flag == "--serve" => serve(Path::new(dir)),
        [flag, name, dir] if flag == "--run" => TESTS.iter().find(|test| test.0 == name).unwrap().1(Path::new(dir)),
        _ if has("--ignored") => {}
        _ if has("--list") => TESTS.iter().for_each(|(name, _)| println!("{name}: test")),
        _ => run_tests(arguments.iter().find(|argument| !argument.starts_with('-')).map_or("", String::as_str)),
    }
}

fn run_tests(filter: &str) {
    if let Err(error) = check_requirements() {
        panic!("{error}");
    }
    for (name, _) in TESTS.iter().filter(|test| test.0.contains(filter)) {
        let dir = tempfile::tempdir().unwrap();
        // Too long for a socket's address, and awkward for a shell or QEMU.
        let awkward = dir.path().join("a lab, with 'quotes' ".repeat(8));
        let status = this_program().args(["--run", name]).arg(awkward).status().unwrap();
        assert!(status.success(), "{name} failed; its logs are in {}", dir.keep().display());
        println!("test {name} ... ok");
    }
}

fn bios_power_console_and_boot_device(dir: &Path) {
    isolate().unwrap();
    let lab = start(dir, &[Firmware::Bios], Duration::ZERO).unwrap();
    let machine = &lab.machines()[0];
    let mut console = Console::open(machine, dir);
    assert!(!is_on(machine));

    ipmi(machine, "chassis bootdev pxe options=persistent");
    ipmi(machine, "chassis power on");
    assert!(is_on(machine));
    console.expect("Press Ctrl-B");
    wait_until("iPXE's shell", || {
        console.type_in("\x02");
        console.text().contains("iPXE>")
    });
    // The firmware polls a port that holds 16 bytes, and on a busy host it misses keys.
    wait_until("the line's echo", || {
        console.type_in("\recho typed-${platform}\r");
        thread::sleep(Duration::from_secs(1));
        console.text().contains("typed-pcbios")
    });
    ipmi(machine, "chassis power soft");
    assert!(is_on(machine), "the button only asks, and iPXE does not listen");
    ipmi(machine, "chassis power off");
    assert!(!is_on(machine));

    ipmi(machine, "chassis bootdev disk options=persistent,efiboot");
    ipmi(machine, "chassis power on");
    console.expect("No bootable device");
    assert!(!console.text().rsplit("SeaBIOS").next().unwrap().contains("iPXE"));
    ipmi(machine, "chassis power off");
    // One session saw both runs, from their first byte.
    console.expect(&lossy(&dir.join("node1/console.log")));
    ipmi(machine, "sol deactivate");
}

fn uefi_netboots_with_its_own_client(dir: &Path) {
    isolate().unwrap();
    let lab = start(dir, &[Firmware::Bios, Firmware::Uefi], Duration::ZERO).unwrap();
    let [bios, uefi] = lab.machines() else { panic!("two machines") };
    let console = Console::open(uefi, dir);
    ipmi(uefi, "chassis bootdev pxe options=persistent,efiboot");
    ipmi(uefi, "chassis power on");
    console.expect("Start PXE over IPv4");
    assert!(!is_on(bios));
    let sent = |port: &str| {
        let table = lossy(Path::new("/proc/self/net/dev"));
        let counters = table.lines().find_map(|line| line.trim().strip_prefix(port)).unwrap();
        counters.split_whitespace().nth(9).unwrap() != "0"
    };
    wait_until("LLDP, which is all that a shut port sends", || sent("port2:"));

    // QEMU exits when its guest powers off.
    let qemu = processes().find(|process| lossy(&process.join("comm")).starts_with("qemu")).unwrap();
    signal(qemu.file_name().unwrap().to_str().unwrap().parse().unwrap(), Signal::TERM);
    wait_until("the BMC to notice", || !is_on(uefi));
    let variables = fs::read(dir.join("node2/OVMF_VARS_4M.fd")).unwrap();
    let entry: Vec<_> = "PXEv4".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(variables.windows(entry.len()).any(|text| text == entry), "the boot menu is kept");
}

fn a_machine_in_self_test_is_on_and_silent(dir: &Path) {
    isolate().unwrap();
    let lab = start(dir, &[Firmware::Bios], Duration::MAX).unwrap();
    let machine = &lab.machines()[0];
    for stop in ["off", "soft"] {
        ipmi(machine, "chassis power on");
        assert!(is_on(machine));
        assert!(!processes().any(|process| lossy(&process.join("comm")).starts_with("qemu")));
        ipmi(machine, &format!("chassis power {stop}"));
        assert!(!is_on(machine));
    }
    drop(lab);

    let lab = start(dir, &[Firmware::Bios], Duration::from_millis(200)).unwrap();
    ipmi(&lab.machines()[0], "chassis power on");
    wait_until("the firmware", || lossy(&dir.join("node1/console.log")).contains("SeaBIOS"));
}

fn a_machine_boots_its_disk_and_keeps_its_memory(dir: &Path) {
    // mov dx, 0x3f8; mov al, '~'; out dx, al; mov al, 0xfe; out 0x64, al; hlt: prints a sign and resets the machine.
    let mut sector = b"\xba\xf8\x03\xb0~\xee\xb0\xfe\xe6\x64\xf4".to_vec();
    sector.resize(510, 0);
    sector.extend([0x55, 0xaa]);
    fs::create_dir_all(dir.join("node1")).unwrap();
    fs::write(dir.join("node1/disk.img"), &sector).unwrap();
    let memory = File::options().read(true).write(true).create_new(true).open(dir.join("node1/memory.img")).unwrap();
    memory.set_len(1 << 30).unwrap();
    memory.write_all_at(b"marker", 1 << 29).unwrap();

    isolate().unwrap();
    let self_test = Duration::from_secs(1);
    let spec = LabSpec { dir: dir.to_owned(), firmware: vec![Firmware::Bios], self_test, ..LabSpec::default() };
    let lab = Lab::start(&LabSpec { disk_gb: 1, disk_bus: DiskBus::Nvme, lasting_memory: true, ..spec }).unwrap();
    let (machine, since) = (&lab.machines()[0], Instant::now());
    ipmi(machine, "chassis bootdev disk");
    ipmi(machine, "chassis power on");
    wait_until("three starts", || lossy(&dir.join("node1/console.log")).matches('~').count() >= 3);
    assert!(since.elapsed() >= 3 * self_test && is_on(machine), "each reset costs a self-test");
    ipmi(machine, "chassis power off");

    let holds = |offset, expected: &[u8]| {
        let mut found = vec![0; expected.len()];
        memory.read_exact_at(&mut found, offset).is_ok() && found == expected
    };
    assert!(holds(0x7c00, &sector) && holds(1 << 29, b"marker"));
}

fn a_restart_gives_the_same_hardware(dir: &Path) {
    isolate().unwrap();
    let firmware = [Firmware::Bios, Firmware::Uefi];
    let first = start(dir, &firmware, Duration::ZERO).unwrap();
    let (machines, switch) = (first.machines().to_vec(), first.switch().clone());
    let vsctl = |words: &str| {
        output(Command::new("ovs-vsctl").arg(format!("--db=unix:{}", switch.socket.display())).args(words.split(' ')))
    };
    ipmi(&machines[0], "chassis power on");
    vsctl("set port port1 vlan_mode=access tag=100");
    assert!(matches!(start(dir, &firmware, Duration::ZERO), Err(LabError::InUse(_))));
    drop(first);
    wait_until("only init and this process to be left", || processes().count() == 2);

    let second = start(dir, &firmware, Duration::ZERO).unwrap();
    assert_eq!(format!("{:?}", second.machines()), format!("{machines:?}"));
    assert_eq!(*second.switch(), switch);
    for machine in &machines {
        assert!(!is_on(machine)); // Asked with the first start's password.
        assert_eq!(vsctl(&format!("port-to-br {}", machine.switch_port)).trim(), switch.bridge);
        assert_eq!(vsctl(&format!("get port {} vlan_mode trunks tag", machine.switch_port)), "trunk\n[4095]\n[]\n");
    }
}

fn isolation_leaves_only_loopback_and_reaps_orphans(_: &Path) {
    let outside = TcpListener::bind("127.0.0.1:0").unwrap();
    isolate().unwrap();
    assert!(TcpStream::connect(outside.local_addr().unwrap()).is_err(), "that listener is in the host's network");
    let inside = TcpListener::bind("127.0.0.1:0").unwrap();
    TcpStream::connect(inside.local_addr().unwrap()).unwrap();
    assert_eq!(output(Command::new("ip").args(["route", "show"])), "");

    output(Command::new("sh").args(["-c", "sleep 0.1 &"]));
    wait_until("the orphan to be reaped", || processes().count() == 2);
}

fn signals_and_the_exit_status_pass_through(dir: &Path) {
    let (mut server, _) = start_server(dir);
    signal(server.id(), Signal::TERM);
    assert_eq!(server.wait().unwrap().code(), Some(7));
}

fn nothing_survives_kill_9(dir: &Path) {
    let (mut server, namespace) = start_server(dir);
    let inside = || {
        let is_inside = |process: &PathBuf| fs::read_link(process.join("ns/net")).is_ok_and(|link| link == namespace);
        processes().filter(is_inside).map(|process| lossy(&process.join("comm"))).collect::<String>()
    };
    for program in ["qemu", "ipmi_sim", "ovs-vswitchd", "ovsdb-server"] {
        assert!(inside().contains(program), "{program} is not among {}", inside());
    }
    server.kill().unwrap();
    server.wait().unwrap();
    wait_until("the namespace to empty", || inside().is_empty());
    assert!(!Path::new("/run/lock/lab").exists());
    assert!(!lossy(Path::new("/proc/self/net/dev")).contains("port1:"));
}

/// Runs a lab with a machine on, prints its network namespace, and exits with 7 on SIGTERM.
fn serve(dir: &Path) {
    isolate().unwrap();
    let lab = start(dir, &[Firmware::Bios], Duration::ZERO).unwrap();
    ipmi(&lab.machines()[0], "chassis power on");
    let script = "trap 'exit 7' TERM; readlink /proc/self/ns/net; sleep 120 & wait";
    panic!("{}", Command::new("sh").args(["-c", script]).exec());
}

fn start_server(dir: &Path) -> (Child, PathBuf) {
    let mut server = this_program().arg("--serve").arg(dir).stdout(Stdio::piped()).spawn().unwrap();
    let namespace = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, namespace.into())
}

/// A serial-over-LAN session. It ends with the test's namespace.
struct Console {
    ipmitool: Child,
    log: PathBuf,
}

impl Console {
    fn open(machine: &Machine, dir: &Path) -> Self {
        let log = dir.join("sol.log");
        let mut command = ipmitool(machine, "sol activate");
        let ipmitool = command.stdin(Stdio::piped()).stdout(File::create(&log).unwrap()).stderr(Stdio::null()).spawn();
        // ipmitool holds back its greeting until there is output, so ask the BMC.
        wait_until("the session", || ipmi(machine, "raw 0x06 0x4a 0x01").ends_with("01 00\n"));
        Self { ipmitool: ipmitool.unwrap(), log }
    }

    fn text(&self) -> String {
        lossy(&self.log)
    }

    fn expect(&self, text: &str) {
        wait_until(text, || self.text().contains(text));
    }

    fn type_in(&mut self, keys: &str) {
        self.ipmitool.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }
}

fn start(dir: &Path, firmware: &[Firmware], self_test: Duration) -> Result<Lab, LabError> {
    Lab::start(&LabSpec { dir: dir.to_owned(), firmware: firmware.to_vec(), self_test, ..LabSpec::default() })
}

fn ipmitool(machine: &Machine, words: &str) -> Command {
    let mut command = Command::new("ipmitool");
    command.args(["-I", "lanplus", "-C", "3", "-E", "-U", &machine.bmc_user]);
    command.args(["-H", &machine.bmc.ip().to_string(), "-p", &machine.bmc.port().to_string()]);
    command.args(words.split(' ')).env("IPMI_PASSWORD", machine.bmc_password.expose_secret());
    command
}

fn ipmi(machine: &Machine, words: &str) -> String {
    output(&mut ipmitool(machine, words))
}

fn is_on(machine: &Machine) -> bool {
    ipmi(machine, "chassis power status").trim() == "Chassis Power is on"
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{:?}: {}", command.get_args(), String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn this_program() -> Command {
    Command::new(env::current_exe().unwrap())
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok()).map(|entry| entry.path())
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

fn lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}
