//! IMA logs, and following a node by them.

use crate::rig::{Machine, UNIFIED, channel, ima_entry, policy};
use crate::{assert_refused, through_json};
use rackshare_attest::ima::{self, AllowList, Entries, Monitor, Verdict};
use rackshare_attest::{Algorithm, Reason, Refusal};
use rackshare_tpm::{Digest, Handover, IMA_PCR, Report};
use std::time::{Duration, SystemTime};

const SIGNED: &[u8] = include_bytes!("../boots/ima-sig.bin");
const GOOD: Digest = Digest([1; 32]);
const LIMIT: Duration = Duration::from_secs(10);

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

struct Guest {
    machine: Machine,
    monitor: Monitor,
    allowed: AllowList,
}

impl Guest {
    /// Its kernel has yet to measure anything, and still has the stage's log.
    fn started(kernel: &[u8]) -> Self {
        let mut machine = Machine::boot(UNIFIED);
        machine.measure("boot_aggregate", Digest([7; 32]));
        let attested = machine.attest(&policy(UNIFIED)).verdict.unwrap();
        machine.tpm.leave(&Handover::new(kernel, b"initramfs", "ima_policy=tcb")).unwrap();
        let ima_pcr = machine.tpm.read_pcrs(1 << IMA_PCR).unwrap()[&IMA_PCR];
        machine.forget();
        let monitor = Monitor::new(&attested, &Handover::new(b"kernel", b"initramfs", "ima_policy=tcb"), ima_pcr);
        let mut allowed = AllowList::default();
        allowed.allow("/bin/ls", &GOOD.0);
        Self { machine, monitor, allowed }
    }

    fn running() -> Self {
        let mut guest = Self::started(b"kernel");
        guest.machine.ima.clear();
        guest.machine.measure("boot_aggregate", Digest([8; 32]));
        guest
    }

    fn report(&mut self) -> Report {
        let (poll, log) = (self.monitor.poll(at(100)), &self.machine.ima);
        self.machine.tpm.report(&poll, &channel(), |offset| Ok(log[offset.try_into().unwrap()..].into())).unwrap()
    }

    fn judge(&mut self, report: &Report) -> Result<u64, Refusal> {
        self.monitor.check(report, &channel(), &self.allowed, &AllowList::default())
    }

    fn check(&mut self) -> Result<u64, Refusal> {
        let report = through_json(&self.report());
        self.judge(&report)
    }
}

#[test]
fn a_kernels_own_logs_replay_to_its_tpms_values() {
    let first: &[u8] = include_bytes!("../boots/ima.bin");
    let signed_text: &[u8] = include_bytes!("../boots/ima-sig.txt");
    let first_text: &[u8] = include_bytes!("../boots/ima.txt");
    for (binary, text, sha256) in [
        (SIGNED, signed_text, "42f2597c654119d1f700f89bd5116c7aad089b251529586f723000f199b559ed"),
        (first, first_text, "d22caa8ac6f8fbc1c9090507f0223adb926bb8e4bb9c4e704b477934a4175498"),
    ] {
        assert_eq!(ima::replay(binary, Algorithm::Sha256).unwrap().to_string(), sha256);
        assert_eq!(ima::from_ascii(text).unwrap(), binary);
        assert_eq!(Entries::new(binary).filter(|entry| entry.as_ref().unwrap().violation).count(), 1);
    }
    assert_eq!(ima::replay(SIGNED, Algorithm::Sha1).unwrap().to_string(), "34092616506b5aa5e2d7bbfd75e1cd0aff630ad0");
    assert_refused(ima::from_ascii(b"\n10 junk"), Reason::Malformed, "line 2");
    assert_refused(ima::replay(&SIGNED[..SIGNED.len() - 1], Algorithm::Sha1), Reason::Malformed, "entry 7");
}

#[test]
fn the_quote_may_match_a_prefix() {
    let mut guest = Guest::running();
    (1..100).for_each(|_| guest.machine.measure("/bin/ls", GOOD));
    let (mut report, verified) = (guest.report(), guest.machine.ima.len());
    (0..3).for_each(|_| guest.machine.measure("/bin/ls", GOOD));
    report.log.0.clone_from(&guest.machine.ima);
    assert_eq!(guest.judge(&report), Ok(100));
    assert_eq!(guest.monitor.poll(at(100)).offset, verified as u64);
    assert_eq!(guest.check(), Ok(3));
    assert_eq!(guest.check(), Ok(0));

    guest.machine.tpm.extend(IMA_PCR, ima_entry("/tmp/hidden", GOOD).1).unwrap();
    guest.machine.measure("/bin/ls", GOOD);
    assert_refused(guest.check(), Reason::EditedLog, "no prefix of the IMA log after entry 103");
}

#[test]
fn what_is_not_allowed_fails_the_node_for_good() {
    for (path, digest, words) in [
        ("/tmp/miner", Digest([2; 32]), "\"/tmp/miner\" is not on the allow-list"),
        ("/bin/ls", Digest([2; 32]), "\"/bin/ls\" has changed; its digest is 0202"),
        ("/opt/my_job", Digest([2; 32]), "has changed"),
        ("/srv/workshop", Digest([2; 32]), "(entry 4)"),
        ("boot_aggregate", Digest([2; 32]), "(entry 4)"),
    ] {
        let mut guest = Guest::running();
        guest.allowed.allow("/opt/my job", &[3; 32]);
        guest.allowed.exclude("/srv/work");
        guest.machine.measure("/tmp/copy", Digest([3; 32]));
        guest.machine.measure("/srv/work/a.out", Digest([9; 32]));
        assert_eq!(guest.check(), Ok(3));
        guest.machine.measure(path, digest);
        assert_refused(guest.check(), Reason::NotAllowed, words);
        guest.allowed.allow(path, &digest.0);
        assert_refused(guest.check(), Reason::NotAllowed, words);
        assert!(matches!(through_json(&guest.monitor).verdict(at(999), LIMIT), Verdict::Failed(_)));
    }
}

#[test]
fn a_tenants_additions_are_read_as_tools_write_them() {
    let (digest, mut expected) = (Digest([0xab; 32]), AllowList::default());
    expected.allow("/opt/my (job)=1", &digest.0);
    expected.exclude("/srv/my work");
    for line in [
        format!("{digest}  /opt/my (job)=1"),
        format!("\\{digest} */opt/my (job)=1"),
        format!("  {}\t/opt/my (job)=1 ", digest.to_string().to_uppercase()),
        format!("SHA256 (/opt/my (job)=1) = {digest}"),
        format!("SHA2-256(/opt/my (job)=1)= {digest}"),
    ] {
        for end in ["\n", "\r\n", "\r", "\0"] {
            let text = ["\u{feff}# Ours", "", &line, "exclude  /srv/my work"].join(end);
            assert_eq!(AllowList::parse(&text).as_ref(), Ok(&expected), "{text:?}");
        }
    }
    let mut guest = Guest::running();
    guest.allowed = AllowList::parse(&digest.to_string()).unwrap();
    guest.machine.measure("/anywhere", digest);
    assert_eq!(guest.check(), Ok(2));

    let (sha1, sha512) = (format!("{digest:.40}  x"), format!("{digest}{digest}"));
    for line in [&sha1, &sha512, "/opt/job", "exclude", "exclude srv", "exclude /srv/*", "exclude /srv # ours"] {
        let refusal = AllowList::parse(&format!("{digest}\r\n\r\n{line}\r\n")).unwrap_err();
        assert!(refusal.starts_with("line 3 of the allow-list, \""), "{refusal}");
    }
}

#[test]
fn an_entry_cannot_be_renamed() {
    let mut guest = Guest::running();
    guest.machine.measure("/tmp/xx", GOOD);
    let end = guest.machine.ima.len() - 1;
    guest.machine.ima[end - 7..end].copy_from_slice(b"/bin/ls");
    assert_refused(guest.check(), Reason::EditedLog, "entry 2 of the IMA log was edited");
}

#[test]
fn a_violation_is_refused_even_under_an_excluded_name() {
    for tolerated in [false, true] {
        let mut guest = Guest::running();
        guest.allowed = AllowList::parse(if tolerated { "tolerate violations" } else { "exclude /var/log/" }).unwrap();
        let (mut entry, _) = ima_entry("/var/log/syslog", Digest::default());
        entry[4..24].fill(0);
        guest.machine.ima.extend(entry);
        guest.machine.tpm.extend(IMA_PCR, Digest([0xff; 32])).unwrap();
        assert_eq!(
            guest.check().map_err(|refusal| refusal.reason),
            if tolerated { Ok(2) } else { Err(Reason::Violation) }
        );
    }
}

#[test]
fn the_stages_log_may_be_carried_over_the_kexec() {
    let mut guest = Guest::started(b"kernel");
    guest.machine.measure("boot_aggregate", Digest([8; 32]));
    assert_eq!(guest.check(), Ok(2));
    guest.machine.measure("/bin/ls", GOOD);
    assert_eq!(guest.check(), Ok(1));
}

#[test]
fn the_kernel_must_be_the_one_ordered_and_must_measure() {
    let mut guest = Guest::started(b"another kernel");
    guest.machine.measure("boot_aggregate", Digest([8; 32]));
    assert_refused(guest.check(), Reason::EditedLog, "another system");
    assert_refused(Guest::started(b"kernel").check(), Reason::NotCovered, "measured nothing");
}

#[test]
fn a_reboot_is_noticed() {
    let mut guest = Guest::running();
    guest.machine = guest.machine.reboot();
    assert_refused(guest.check(), Reason::Rebooted, "restarted");
}

#[test]
fn a_verdict_expires_and_a_replay_does_not_renew_it() {
    let mut guest = Guest::running();
    assert_eq!(guest.monitor.verdict(at(100), LIMIT), Verdict::Stale { age: None });
    let report = guest.report();
    guest.judge(&report).unwrap();
    assert_refused(guest.judge(&report), Reason::ReplayedQuote, "no report was asked for");
    assert_eq!(guest.monitor.verdict(at(110), LIMIT), Verdict::Passed { age: LIMIT });

    // The node falls silent, and the verifier restarts.
    guest.monitor = through_json(&guest.monitor);
    guest.monitor.poll(at(130));
    assert_refused(guest.judge(&report), Reason::ReplayedQuote, "another challenge");
    assert_eq!(guest.monitor.verdict(at(130), LIMIT), Verdict::Stale { age: Some(LIMIT * 3) });
    assert!(matches!(guest.monitor.verdict(at(50), LIMIT), Verdict::Stale { .. }));
    assert_eq!(guest.check(), Ok(0));
}
