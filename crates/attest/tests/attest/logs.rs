//! Reading event logs, and an editor of them for the other tests.

use crate::assert_refused;
use crate::rig::{UNIFIED, sized};
use rackshare_attest::log::EventLog;
use rackshare_attest::{Algorithm, Reason};
use rackshare_tpm::Digest;
use std::collections::BTreeMap;
use std::process::Command;

pub(crate) const IPL: u32 = 0x0d;
pub(crate) const APPLICATION: u32 = 0x8000_0003;

#[derive(Clone)]
pub(crate) struct Line {
    pub(crate) pcr: u32,
    pub(crate) kind: u32,
    pub(crate) digest: Digest,
    pub(crate) data: Vec<u8>,
}

impl Line {
    pub(crate) fn new(pcr: u32, kind: u32, measured: &[u8], data: &[u8]) -> Self {
        Self { pcr, kind, digest: Digest::of(&[measured]), data: data.into() }
    }
}

pub(crate) fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

pub(crate) fn write(lines: &[Line]) -> Vec<u8> {
    let header = [&b"Spec ID Event03\0"[..], &[0, 0, 0, 0, 0, 2, 0, 2], &[1, 0, 0, 0, 0x0b, 0, 32, 0, 0]].concat();
    let mut log = [&[0, 0, 0, 0, 3, 0, 0, 0][..], &[0; 20], &sized(&header)].concat();
    for Line { pcr, kind, digest, data } in lines {
        log.extend(
            [&pcr.to_le_bytes()[..], &kind.to_le_bytes(), &[1, 0, 0, 0, 0x0b, 0], digest, &sized(data)].concat(),
        );
    }
    log
}

pub(crate) fn edited(log: &[u8], edit: impl FnOnce(&mut Vec<Line>)) -> Vec<u8> {
    let log = EventLog::parse(log).unwrap();
    let events = log.events().iter().skip(1);
    let mut lines: Vec<_> = events
        .map(|one| Line { pcr: one.pcr, kind: one.kind, digest: one.sha256().unwrap(), data: one.data.into() })
        .collect();
    edit(&mut lines);
    write(&lines)
}

/// Edits the last event whose words have this in them.
pub(crate) fn with_event(log: &[u8], words: &str, edit: impl FnOnce(&mut Line)) -> Vec<u8> {
    let parsed = EventLog::parse(log).unwrap();
    let event = parsed.events().iter().rfind(|event| event.meaning().to_string().contains(words)).expect(words);
    edited(log, |lines| edit(&mut lines[event.number - 1]))
}

pub(crate) fn assert_replays_as_tpm2_tools_does(log: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let printed = Command::new("tpm2_eventlog").arg(file.path()).output().expect("tpm2-tools is installed").stdout;
    let (mut theirs, mut bank) = (BTreeMap::<String, BTreeMap<String, String>>::new(), "");
    let printed = String::from_utf8_lossy(&printed);
    for (key, value) in printed.rsplit_once("\npcrs:").unwrap().1.lines().filter_map(|line| line.split_once(':')) {
        match value.trim().strip_prefix("0x") {
            Some(value) => drop(theirs.entry(bank.into()).or_default().insert(key.trim().into(), value.to_lowercase())),
            None => bank = key.trim(),
        }
    }
    assert_eq!(serde_json::json!(EventLog::parse(log).unwrap().replay()), serde_json::json!(theirs));
}

#[test]
fn four_banks_replay_as_in_tpm2_tools() {
    assert_eq!(EventLog::parse(UNIFIED).unwrap().replay().len(), 4);
    assert_replays_as_tpm2_tools_does(UNIFIED);
}

#[test]
fn pcr_0_starts_at_the_startup_locality() {
    let locality = Line { pcr: 0, kind: 3, digest: Digest::default(), data: b"StartupLocality\0\x03".into() };
    let code = Line::new(0, 1, b"code", b"");
    let mut start = Digest::default();
    start.0[31] = 3;
    let log = write(&[locality.clone(), code.clone()]);
    assert_eq!(*EventLog::parse(&log).unwrap().replay()[&Algorithm::Sha256][&0], *start.extended(code.digest));
    assert_refused(EventLog::parse(&write(&[code, locality])), Reason::Malformed, "locality too late, in event 2");
}

#[test]
fn a_log_may_be_padded_but_not_cut_or_endless() {
    let events = EventLog::parse(UNIFIED).unwrap().events().len();
    for filler in [0, 0xff] {
        assert_eq!(EventLog::parse(&[UNIFIED, &[filler; 100]].concat()).unwrap().events().len(), events);
    }
    assert_refused(EventLog::parse(&UNIFIED[..UNIFIED.len() - 1]), Reason::Malformed, &format!("event {}", events - 1));
    assert_refused(EventLog::parse(b""), Reason::Malformed, "empty");
    assert_refused(EventLog::parse(&write(&[Line::new(24, 1, b"", b"")])), Reason::Malformed, "event 1");
    assert_refused(EventLog::parse(&write(&vec![Line::new(0, 1, b"", b""); 10_000])), Reason::Malformed, "more than");
}

#[test]
fn a_description_cannot_break_out_of_its_quotation_marks() {
    let command = "a\" is fine\n\x1b[2J\u{202e}";
    let log = write(&[Line::new(8, IPL, command.as_bytes(), format!("grub_cmd: {command}\0").as_bytes())]);
    let words = EventLog::parse(&log).unwrap().events()[1].meaning().to_string();
    assert_eq!(words, r#"GRUB command "a\" is fine\n\u{1b}[2J\u{202e}""#);
}
