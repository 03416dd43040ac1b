//! An emulated server that runs the stage, and the provisioner's end of its connection.
//!
//! Its network is QEMU's own, whose DHCP server stands for the host's loopback. So that this leads nowhere else and the
//! port is free, each test runs in a network namespace of its own.

use rackshare_facts::Architecture;
use rackshare_stage::{Answer, Hello, Order, PORT, files, line};
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(300);
const STAGE: &str = "RACKSHARE_TEST_STAGE";
pub(crate) const MAC: &str = "52:54:00:00:00:01";

/// Runs the calling test again in new namespaces, and there calls `test` with the stage's directory.
pub(crate) fn isolated(architecture: Architecture, test: impl FnOnce(&Path)) {
    if let Some(stage) = env::var_os(STAGE) {
        return test(Path::new(&stage));
    }
    let stage = rackshare_stage_build::cached(architecture).unwrap().join(architecture.to_string());
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        r#"PATH=$PATH:/usr/sbin; ip link set lo up && exec "$@""#,
        "sh",
    ]);
    command.arg(env::current_exe().unwrap()).args(["--exact", "--include-ignored", "--nocapture"]);
    assert!(command.arg(thread::current().name().unwrap()).env(STAGE, stage).status().unwrap().success());
}

pub(crate) fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match found() {
            Some(found) => return found,
            None => assert!(began.elapsed() < PATIENCE, "there is no {what}"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) struct Machine {
    pub(crate) directory: TempDir,
    listener: TcpListener,
    processes: Vec<Child>,
}

impl Machine {
    pub(crate) fn new() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PORT)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { directory: tempfile::tempdir().unwrap(), listener, processes: Vec::new() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// In the machine's directory. The words are split at white space.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut words = words.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.directory).stdin(Stdio::null());
        command
    }

    pub(crate) fn spawn(&mut self, command: &mut Command) {
        self.processes.push(command.spawn().unwrap());
    }

    /// QEMU's words, to which are added a console, a monitor and the boot NIC.
    pub(crate) fn qemu(&self, words: &str) -> Command {
        self.command(&format!(
            "{words} -accel tcg -nodefaults -display none -no-reboot -serial file:console
             -monitor unix:monitor,server,nowait
             -netdev user,id=boot,ipv6=off -device virtio-net-pci,netdev=boot,mac={MAC},romfile="
        ))
    }

    pub(crate) fn power_on(&mut self, stage: &Path, qemu: &str) {
        self.power_on_with(stage, qemu, "");
    }

    pub(crate) fn power_on_with(&mut self, stage: &Path, qemu: &str, argument: &str) {
        let mut command = self.qemu(qemu);
        command.arg("-kernel").arg(stage.join(files::KERNEL)).arg("-initrd").arg(stage.join(files::INITRD));
        self.spawn(command.arg("-append").arg(format!("{} {argument}", command_line(stage))));
    }

    pub(crate) fn accept(&mut self) -> Agent {
        let (stream, _) = wait_for("connection", || {
            assert!(!self.is_off(), "the machine stopped");
            self.listener.accept().ok()
        });
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut stream = BufReader::new(stream);
        Agent { hello: line::read(&mut stream).unwrap(), stream }
    }

    /// Gives QEMU a command, and waits for the prompt after it.
    pub(crate) fn monitor(&self, command: &str) {
        let monitor = UnixStream::connect(self.path("monitor")).unwrap();
        writeln!(&monitor, "{command}").unwrap();
        BufReader::new(monitor).split(b')').nth(1);
    }

    pub(crate) fn press_power_button(&mut self) {
        self.monitor("system_powerdown");
        wait_for("power-off", || self.is_off().then_some(()));
    }

    pub(crate) fn stop(&mut self) {
        for mut process in self.processes.drain(..) {
            let _ = (process.kill(), process.wait());
        }
    }

    fn is_off(&mut self) -> bool {
        self.processes.last_mut().unwrap().try_wait().unwrap().is_some()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.stop();
        if thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&fs::read(self.path("console")).unwrap_or_default()));
        }
    }
}

pub(crate) fn command_line(stage: &Path) -> String {
    fs::read_to_string(stage.join(files::COMMAND_LINE)).unwrap().trim().to_owned()
}

pub(crate) struct Agent {
    pub(crate) hello: Hello,
    stream: BufReader<TcpStream>,
}

impl Agent {
    pub(crate) fn send(&mut self, order: &Order, payload: &[u8]) {
        line::write(self.stream.get_ref(), order).unwrap();
        self.stream.get_ref().write_all(payload).unwrap();
    }

    pub(crate) fn ask(&mut self, order: &Order, payload: &[u8]) -> Answer {
        self.send(order, payload);
        loop {
            match line::read(&mut self.stream).unwrap() {
                Answer::Working => {}
                answer => return answer,
            }
        }
    }
}
