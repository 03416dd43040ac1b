//! Runs the real executable as a site, and talks to it as its users do.

// Each test program uses a part of this.
#![allow(dead_code)]

pub(crate) mod session;

pub(crate) mod disks;
pub(crate) mod tools;

use rackshare_api::{Client, Secret, Trust};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub(crate) const RACKSHARE: &str = env!("CARGO_BIN_EXE_rackshare");

/// Asks until there is an answer. The limit only ends a test that would hang.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, limit_s: u64, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(limit_s);
    loop {
        if let Some(answer) = check() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Somebody with a token and a home folder, which commands run in.
#[derive(Clone)]
pub(crate) struct User {
    pub home: PathBuf,
    pub settings: BTreeMap<String, String>,
}

impl User {
    /// `line` is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(RACKSHARE);
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", &self.home)
            // A test must not find the machine's own ClamAV.
            .env("RACKSHARE_CLAMD", "none")
            .env("TZ", "UTC");
        command.envs(&self.settings).current_dir(&self.home).stdin(Stdio::null()).args(line.split_whitespace());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        let [printed, said] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        assert!(output.status.success(), "`{line}` failed: {said}{printed}");
        printed
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}"))).unwrap()
    }

    /// Checks that a command exits with 1 and names the cause.
    #[track_caller]
    pub(crate) fn refused(&self, line: &str, cause: &str) -> String {
        let output = self.run(line);
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(1), "`{line}` should be refused: {said}");
        assert!(said.contains(cause), "`{line}` should say {cause:?}, but says: {said}");
        said
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.home.join(name), content).unwrap();
    }

    pub(crate) fn url(&self) -> &str {
        &self.settings["RACKSHARE_URL"]
    }

    pub(crate) fn token(&self) -> &str {
        &self.settings["RACKSHARE_TOKEN"]
    }

    pub(crate) fn client(&self) -> Client {
        let pin = self.settings.get("RACKSHARE_FINGERPRINT").map(|pin| Trust::Pinned(pin.parse().unwrap()));
        Client::new(self.url(), &Secret(self.token().into()), pin.unwrap_or(Trust::System)).unwrap()
    }

    /// The bearer of a token that this user makes with `token create` and these flags.
    #[track_caller]
    pub(crate) fn issue(&self, flags: &str) -> Self {
        let mut bearer = self.clone();
        bearer.settings.insert(
            "RACKSHARE_TOKEN".into(),
            self.json(&format!("token create {flags}"))["token"].as_str().unwrap().into(),
        );
        bearer
    }
}

/// A running site. Commands on it run as its operator.
pub(crate) struct Site {
    folder: TempDir,
    process: Child,
    launch: Vec<String>,
    operator: User,
}

impl std::ops::Deref for Site {
    type Target = User;

    fn deref(&self) -> &User {
        &self.operator
    }
}

fn spawn(folder: &Path, launch: &[String]) -> (Child, User) {
    let (client_env, log) = (folder.join("data/client.env"), folder.join("site.log"));
    let _ = std::fs::remove_file(&client_env);
    let mut process = Command::new(&launch[0])
        .args(&launch[1..])
        .args(["--data", "data", "--config", "site.toml"])
        .current_dir(folder)
        .envs([("RACKSHARE_LOG", "debug"), ("TZ", "America/New_York")])
        .stderr(File::options().create(true).append(true).open(&log).unwrap())
        .spawn()
        .unwrap();
    // A lab's first start builds its image.
    let settings = eventually("the site is ready", 900, || {
        assert_eq!(process.try_wait().unwrap(), None, "{}", std::fs::read_to_string(&log).unwrap());
        std::fs::read_to_string(&client_env).ok()
    });
    let settings =
        settings.lines().filter_map(|line| line.split_once('=')).map(|(key, value)| (key.into(), value.into()));
    (process, User { home: folder.into(), settings: settings.collect() })
}

impl Site {
    /// `launch` is a program and its arguments, to which `--data` and `--config` are added.
    pub(crate) fn launch(launch: &[&str], config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("site.toml"), config).unwrap();
        let launch: Vec<_> = launch.iter().map(ToString::to_string).collect();
        let (process, operator) = spawn(folder.path(), &launch);
        Self { folder, process, launch, operator }
    }

    pub(crate) fn configured(config: &str) -> Self {
        Self::launch(&[RACKSHARE, "serve", "--listen", "127.0.0.1:0"], config)
    }

    pub(crate) fn empty() -> Self {
        Self::configured("")
    }

    /// With simulated nodes n1… on the ports p1… of the switch sw1.
    pub(crate) fn with_nodes(count: u16) -> Self {
        let site = Self::empty();
        site.add_nodes(count);
        site
    }

    pub(crate) fn add_nodes(&self, count: u16) {
        self.ok("switch add sw1 sim://");
        let rows: String = (1..=count)
            .map(|n| format!("n{n},sim://,52:54:00:00:{:02x}:{:02x},sw1,p{n},{}\n", n >> 8, n & 0xff, 8 * n))
            .collect();
        self.write("nodes.csv", format!("name,bmc,mac,switch,port,cpus\n{rows}"));
        self.ok("node import nodes.csv");
    }

    /// A public image of 1 MiB, called `base`.
    pub(crate) fn add_image(&self) {
        self.write("base.img", b"rackshare test image ".repeat(50_000).split_at(1 << 20).0);
        self.ok("image import base base.img --public");
    }

    /// A new project's admin.
    pub(crate) fn project(&self, name: &str) -> User {
        self.ok(&format!("project create {name}"));
        self.issue(&format!("--project {name}"))
    }

    /// A port as the switch has it.
    pub(crate) fn port(&self, switch: &str, node: &str) -> Value {
        let ports = self.json(&format!("switch show {switch}"))["ports"].take();
        ports.as_array().unwrap().iter().find(|port| port["node"] == node).unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn await_state(&self, node: &str, state: &str) -> Value {
        eventually(&format!("{node} is {state}"), 120, || {
            Some(self.json(&format!("node show {node}"))).filter(|node| node["state"] == state)
        })
    }

    /// The auditor, which every test ends with.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        assert_eq!(self.json("doctor")["findings"], serde_json::json!([]));
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("site.log")).unwrap()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn end(&mut self, signal: Signal) -> std::process::ExitStatus {
        if self.process.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.process), signal).unwrap();
        }
        self.process.wait().unwrap()
    }

    /// After [`Self::end`]. It listens on another port, which [`Self::follow`] tells a user.
    pub(crate) fn start_again(&mut self) {
        (self.process, self.operator) = spawn(self.folder.path(), &self.launch);
    }

    pub(crate) fn follow(&self, user: &mut User) {
        user.settings.insert("RACKSHARE_URL".into(), self.url().into());
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.end(Signal::KILL);
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the site's data and logs are kept in {}", self.folder.path().display());
        }
    }
}
