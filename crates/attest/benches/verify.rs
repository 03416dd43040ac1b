//! Times the verifier on swtpm's quotes, for `cargo xtask bench attest`. It prints samples as JSON, in
//! things a second of processor time, and leaves its IMA log in the folder that it is given, for a peer to verify.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/attest/rig.rs"]
mod rig;

use rackshare_attest::ima::{AllowList, Monitor};
use rackshare_tpm::{Digest, Endorsement, Handover, IMA_PCR, Report, Signing};
use rig::{Machine, UNIFIED, channel, ima_entry, policy, verifier};
use rustix::time::{ClockId, clock_gettime};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, SystemTime};

const QUOTES: u32 = 200;
const ENTRIES: u32 = 50_000;

fn rate(count: u32, work: impl FnOnce()) -> f64 {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let began = now();
    work();
    f64::from(count) / (now() - began).as_secs_f64()
}

/// It has left the stage, and its kernel has begun a log.
fn running(mut machine: Machine) -> (Machine, Monitor) {
    let (attested, handover) = (machine.attest(&policy(UNIFIED)).verdict.unwrap(), Handover::new(b"", b"", ""));
    machine.tpm.leave(&handover).unwrap();
    machine.measure("boot_aggregate", Digest::default());
    (machine, Monitor::new(&attested, &handover, Digest::default()))
}

/// A verifier that awaits a report, and that report.
fn polled(machine: &mut Machine, monitor: &Monitor) -> (Monitor, Report) {
    let mut monitor = monitor.clone();
    let poll = monitor.poll(SystemTime::now());
    (monitor, machine.tpm.report(&poll, &channel(), |_| Ok(machine.ima.clone())).unwrap())
}

fn check_all(count: u32, mut reports: Vec<(Monitor, Report)>, allowed: &AllowList) -> f64 {
    let additions = AllowList::default();
    rate(count, || {
        for (monitor, report) in &mut reports {
            monitor.check(report, &channel(), allowed, &additions).unwrap();
        }
    })
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, rounds, ..] = &arguments[..] else { return eprintln!("run this with `cargo xtask bench attest`") };
    let (rounds, mut samples) = (0..rounds.parse::<u32>().unwrap(), BTreeMap::<&str, Vec<f64>>::new());

    for (name, signing) in [("ecdsa", Signing::Ecdsa), ("rsassa", Signing::RsaSsa), ("rsapss", Signing::RsaPss)] {
        let (mut machine, monitor) =
            running(Machine::boot_with(tempfile::tempdir().unwrap(), UNIFIED, Endorsement::P256, signing));
        let reports: Vec<_> = (0..QUOTES).map(|_| polled(&mut machine, &monitor)).collect();
        samples
            .insert(name, rounds.clone().map(|_| check_all(QUOTES, reports.clone(), &AllowList::default())).collect());
    }

    let (mut machine, policy) = (Machine::boot(UNIFIED), policy(UNIFIED));
    for _ in rounds.clone() {
        let answers: Vec<_> = (0..QUOTES / 4).map(|_| machine.challenge(&verifier())).collect();
        samples.entry("boot").or_default().push(rate(QUOTES / 4, || {
            for (session, answer) in answers {
                session.finish(answer, &policy).verdict.unwrap();
            }
        }));
    }

    let ((mut machine, monitor), mut allowed) = (running(machine), AllowList::default());
    let line = |path: &str, digest| {
        format!("{IMA_PCR} {} ima-ng sha256:{digest} {path}", hex::encode(&ima_entry(path, digest).0[4..24]))
    };
    let mut text = line("boot_aggregate", Digest::default());
    for number in 1..ENTRIES {
        let path = format!("/usr/lib/x86_64-linux-gnu/package-{}/lib{number}.so", number / 20);
        let digest = Digest::of(&[path.as_bytes()]);
        machine.measure(&path, digest);
        allowed.allow(&path, &digest.0);
        write!(text, "\n{}", line(&path, digest)).unwrap();
    }
    let pcr = machine.tpm.read_pcrs(1 << IMA_PCR).unwrap()[&IMA_PCR];
    std::fs::write(format!("{folder}/log"), text).unwrap();
    std::fs::write(format!("{folder}/pcr"), pcr.to_string()).unwrap();
    let report = polled(&mut machine, &monitor);
    samples.insert("ima", rounds.map(|_| check_all(ENTRIES, vec![report.clone()], &allowed)).collect());
    println!("{}", serde_json::json!(samples));
}
