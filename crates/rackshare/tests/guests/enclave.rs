//! A tenant's enclave boots an encrypted volume, and the site, which sees every packet, learns nothing of it.

use crate::Rack;
use crate::common::disks::Provisioner;
use crate::common::session::Session;
use crate::common::tools::printed;
use crate::common::{Site, User, eventually};
use crate::rig::{PATIENCE_S, make_key};
use rackshare_facts::Architecture;
use rackshare_lab::{Firmware, LabSpec};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub(crate) const NAME: &str = "an_enclave_boots_an_encrypted_volume_that_the_site_cannot_read";
const PAYLOAD: &str = "payload-5f1c0e7ab4d2";
const MARKER: &str = "marker-9b3e66d0c817";
const SENT_IN_THE_CLEAR: &str = "control-2d84a1f9e0c5";
const IN_THE_IMAGE: &str = r#"PRETTY_NAME="Debian GNU/Linux 12 (bookworm)""#;

/// The provisioners' settings for a stage, and for loaders that measure it. The first call may fetch packages.
pub(crate) fn stage() -> String {
    let (stage, loaders) = (rackshare_stage_build::cached(Architecture::X86_64), rackshare_lab::debian_loaders());
    format!("stage = '{}'\nipxe_dir = '{}'", stage.unwrap().display(), loaders.unwrap().display())
}

fn sh(user: &User, script: &str) -> String {
    printed(Command::new("sh").args(["-ec", script]).current_dir(&user.home))
}

/// The files at or below these paths that hold any of the needles.
fn holders(home: &Path, needles: &[Vec<u8>], paths: &[&str]) -> Vec<String> {
    // grep takes a pattern a line.
    let longest_line =
        |needle: &Vec<u8>| needle.split(|byte| *byte == b'\n').max_by_key(|line| line.len()).unwrap().to_vec();
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&list, needles.iter().map(longest_line).collect::<Vec<_>>().join(&b'\n')).unwrap();
    let mut grep = Command::new("grep");
    let found = grep.env("LC_ALL", "C").arg("-rlaFf").arg(list.path()).args(paths).current_dir(home).output().unwrap();
    assert!(found.stderr.is_empty(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().lines().map(Into::into).collect()
}

fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process.try_into().unwrap()).unwrap(), signal).unwrap();
}

struct Capture(Session);

impl Capture {
    fn start(home: &Path, interface: &str, file: &str) -> Self {
        let arguments = ["-Z", "root", "-B", "131072", "-i", interface, "-w", file];
        let mut tcpdump = Session::start(Command::new("tcpdump").args(arguments).current_dir(home));
        tcpdump.await_text("listening on");
        Self(tcpdump)
    }

    fn finish(mut self) {
        signal(self.0.pid(), Signal::INT);
        let said = self.0.outcome(60).unwrap();
        assert!(said.contains("\n0 packets dropped"), "{said}");
    }
}

/// It is killed when dropped.
struct Enclave<'a> {
    tenant: &'a User,
    process: std::process::Child,
}

impl<'a> Enclave<'a> {
    fn start(tenant: &'a User) -> Self {
        let log = std::fs::File::options().create(true).append(true).open(tenant.home.join("enclave.log")).unwrap();
        let process =
            tenant.command("enclave run enclave.toml").env("RACKSHARE_LOG", "debug").stderr(log).spawn().unwrap();
        Self { tenant, process }
    }

    #[track_caller]
    fn await_node(&mut self, step: &str, standing: &str) -> Value {
        eventually(&format!("node1 is {step}, and {standing}"), 2 * PATIENCE_S, || {
            std::thread::sleep(Duration::from_millis(500));
            assert_eq!(self.process.try_wait().unwrap(), None, "see enclave.log");
            let status = self.tenant.run("enclave status enclave.toml --json").stdout;
            let node = serde_json::from_slice::<Value>(&status).ok()?["nodes"].get(0)?.clone();
            let is_dead_end =
                ["stuck", "cut-off", "turned-down"].iter().any(|end| node["step"] == *end && step != *end);
            assert!(!is_dead_end, "{node}");
            (node["step"] == step && node["standing"] == standing).then_some(node)
        })
    }

    fn start_script(&self, script: &str) -> Session {
        let mut ssh = Session::start(&mut self.tenant.command("enclave ssh enclave.toml node1 -i key -- bash -e"));
        ssh.press(&format!("{{\n{script}\n}}; exit\n"));
        ssh
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.start_script(script).outcome(PATIENCE_S).unwrap()
    }
}

impl Drop for Enclave<'_> {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn configure(rack: &Rack, tenant: &User, data: &str, policy: &str) {
    let settings = format!(
        "lease = 'own'\ndata = '{data}'\nimage = 'debian.luks'\ndisk_key = 'disk.key'\npayload = 'payload'
        ssh_keys = ['key.pub']\npolicies = ['{policy}']\nmakers = ['lab/tpm-ca/issuercert.pem']
        watch = true\ncut_off = true\nshutdown_grace = '1s'\n{}",
        rack.leg
    );
    tenant.write("enclave.toml", settings);
}

fn unhex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|pair| u8::from_str_radix(pair, 16).unwrap()).collect()
}

/// The passphrase, and the volume key as bytes and as it would be in JSON.
fn keys(tenant: &User) -> Vec<Vec<u8>> {
    let dump = sh(tenant, "cryptsetup luksDump --batch-mode --dump-volume-key --key-file disk.key debian.luks");
    let volume_key = dump.split_once("MK dump:").unwrap().1;
    assert_eq!(unhex(volume_key).len(), 64);
    let in_hex = volume_key.split_whitespace().collect::<String>();
    vec![std::fs::read(tenant.home.join("disk.key")).unwrap(), unhex(volume_key), in_hex.into()]
}

/// Returns the model that it is for.
fn publish_policy(site: &Site) -> String {
    site.ok("attest maker add lab/tpm-ca/issuercert.pem");
    site.json("attest approve node1 --name good")["model"].as_str().unwrap().into()
}

pub(crate) fn run() {
    let hardware = LabSpec { firmware: vec![Firmware::Uefi], tpm: true, ..LabSpec::default() };
    let rack = Rack::of(hardware, &stage());
    let (site, image) = (&rack.site, rackshare_lab::debian_image().unwrap());
    let _provisioner = Provisioner::connect(site, "store", &rack.leg);
    rack.enrol();
    let (model, tenant) = (publish_policy(site), site.project("a"));
    let home = &tenant.home;

    make_key(&tenant);
    sh(&tenant, &format!("umask 077; echo {PAYLOAD} > payload"));
    tenant.ok(&format!("image encrypt {} debian.luks --key-file disk.key", image.display()));
    tenant.write("policy.json", printed(tenant.command("attest policy").arg(&model)));
    configure(&rack, &tenant, "enclave", "policy.json");
    let captures = [(&*rack.lab.machines()[0].switch_port, "port.pcap"), ("lo", "api.pcap")];
    let captures = captures.map(|(interface, file)| Capture::start(home, interface, file));
    tenant.ok("network create secret");
    tenant.ok("lease create own --nodes 1 --for 2h --no-boot-service --network secret");

    let mut enclave = Enclave::start(&tenant);
    enclave.await_node("ready", "passed");
    assert_eq!(tenant.ok("audit").matches("node.power ").count(), 1, "one self-test");
    assert!(!tenant.ok("network list").contains("airlock-"));
    assert_eq!(enclave.sh("cat /run/rackshare/payload"), PAYLOAD);
    enclave.sh(&format!(
        "grep -qF '{IN_THE_IMAGE}' /etc/os-release; for n in {{1..1000}}; do echo {MARKER}; done > /root/marker; sync
        echo {SENT_IN_THE_CLEAR} > /dev/udp/198.18.0.1/9"
    ));
    let initramfs = unhex(&enclave.sh("od -An -tx1 -j 500000 -N 64 /boot/initrd.img*cloud*"));
    tenant.write("cmdline", enclave.sh("cat /proc/cmdline"));

    // The node runs on through a crash of its enclave, while the site does not answer.
    let boot = enclave.sh("cat /proc/sys/kernel/random/boot_id");
    signal(site.pid(), Signal::STOP);
    drop(enclave);
    assert_eq!(tenant.json("enclave status enclave.toml")["nodes"][0]["standing"], "stale");
    let mut enclave = Enclave::start(&tenant);
    enclave.await_node("ready", "passed");
    let read_marker = "echo 3 > /proc/sys/vm/drop_caches; tail -1 /root/marker";
    assert_eq!(enclave.sh(&format!("{read_marker}; cat /proc/sys/kernel/random/boot_id")), format!("{MARKER}\n{boot}"));
    signal(site.pid(), Signal::CONT);

    let _intruder = enclave.start_script("cp /bin/true /run/new; echo >> /run/new; mv /run/new /root/; /root/new");
    assert!(enclave.await_node("cut-off", "failed")["problem"].as_str().unwrap().contains("/root/new"));
    eventually("its port is shut", 60, || site.port("lab", "node1")["native"].is_null().then_some(()));
    tenant.ok("enclave restart enclave.toml node1");
    assert_eq!(enclave.await_node("ready", "passed")["problem"], Value::Null);
    assert_eq!(enclave.sh(read_marker), MARKER);
    captures.into_iter().for_each(Capture::finish);
    drop(enclave);

    let plain = [PAYLOAD, MARKER, IN_THE_IMAGE].map(Vec::from);
    let secrets = [&keys(&tenant)[..], &plain, std::slice::from_ref(&initramfs)].concat();
    let seen_by_the_site = ["data", "site.log", "store", "store.log", "lab", "port.pcap", "api.pcap", "cmdline"];
    assert_eq!(holders(home, &secrets, &[&seen_by_the_site[..], &["enclave", "enclave.log"]].concat()), [""; 0]);
    // The same search finds what is there.
    assert_eq!(holders(home, &[SENT_IN_THE_CLEAR.into()], &["port.pcap"]).len(), 1);
    assert_eq!(holders(home, &[tenant.token().into()], &["api.pcap"]).len(), 1);
    assert_eq!(holders(home, &secrets, &["disk.key", "payload"]).len(), 2);
    for needle in [initramfs, IN_THE_IMAGE.into()] {
        assert_eq!(holders(home, &[needle], &[image.to_str().unwrap()]).len(), 1);
    }

    // The evidence gives a policy, which is then made to ask for other firmware.
    let evidence = "enclave/evidence/node1.passed.json";
    tenant.ok(&format!("attest check {evidence} --policy policy.json --makers lab/tpm-ca/issuercert.pem"));
    let learned = printed(tenant.command(&format!("attest learn {evidence} --name mine --model")).arg(&model));
    let mut policy: Value = serde_json::from_str(&learned).unwrap();
    let mut events = policy["variants"][0]["measurements"].as_array_mut().unwrap().iter_mut();
    events.rfind(|event| event["part"] == "firmware" && event["sha256"].is_string()).unwrap()["sha256"] =
        "00".repeat(32).into();
    tenant.write("wrong.json", policy.to_string());
    std::fs::remove_dir_all(home.join("enclave")).unwrap();
    configure(&rack, &tenant, "strict", "wrong.json");
    let mut enclave = Enclave::start(&tenant);
    // No other node can stand in, so the lease ends.
    assert!(eventually("the enclave ends", PATIENCE_S, || enclave.process.try_wait().unwrap()).success());
    let node = tenant.json("enclave status enclave.toml")["nodes"][0].take();
    assert_eq!((&node["step"], &node["reason"]), (&"turned-down".into(), &"changed_firmware".into()), "{node}");
    assert!(home.join("strict/evidence/node1.refused.json").exists());
    assert!(tenant.ok("audit").contains("node.turned-down") && !tenant.ok("network list").contains("airlock-"));
    rack.await_free();
    assert!(!site.ok("audit").contains("quarantine"));
    site.assert_sound();
}
