//! The firmware's event log (TCG PC Client Platform Firmware Profile), in its crypto-agile and SHA-1 formats.

pub(crate) mod kind;
mod meaning;

pub(crate) use meaning::Subject;
pub use meaning::{Meaning, Proof};

use crate::{Algorithm, Reason, Refusal};
use rackshare_tpm::wire::Reader;
use rackshare_tpm::{Blob, Digest};
use std::collections::BTreeMap;

/// Real logs have some tens of kilobytes, and a few hundred events.
pub const MAX_BYTES: usize = 4 << 20;
const MAX_EVENTS: usize = 10_000;
const MAX_BANKS: u32 = 16;
const PCRS: u32 = 24;

/// The PCRs that a log extends, by bank.
pub type Banks = BTreeMap<Algorithm, BTreeMap<u32, Blob>>;

/// A quote covers only the digests, their order and their PCRs. [`Event::meaning`] says how far the rest is believed.
#[derive(Clone, Debug)]
pub struct Event<'a> {
    /// From 0, counting the header, as tpm2_eventlog does.
    pub number: usize,
    pub pcr: u32,
    pub kind: u32,
    /// In the banks whose hashes are known.
    pub digests: Vec<(Algorithm, &'a [u8])>,
    pub data: &'a [u8],
}

impl Event<'_> {
    pub fn sha256(&self) -> Option<Digest> {
        let (_, digest) = self.digests.iter().find(|(algorithm, _)| *algorithm == Algorithm::Sha256)?;
        Some(Digest((*digest).try_into().ok()?))
    }

    pub(crate) fn extends(&self) -> bool {
        self.kind != kind::NO_ACTION
    }

    /// The locality that the TPM was started from, which PCR 0 starts at.
    pub(crate) fn locality(&self) -> Option<u8> {
        let rest = self.data.strip_prefix(b"StartupLocality\0").filter(|_| !self.extends() && self.pcr == 0)?;
        rest.first().copied()
    }
}

/// Each bank's identifier, and the size of its digests.
type Sizes = BTreeMap<u16, u16>;

/// From the header of a crypto-agile log, after its signature.
fn read_sizes(mut reader: Reader) -> Option<Sizes> {
    let (_class_and_version, count) = (reader.take(8)?, reader.le32().filter(|count| (1..=MAX_BANKS).contains(count))?);
    let sizes: Sizes = (0..count).map(|_| Some((reader.le16()?, reader.le16()?))).collect::<Option<_>>()?;
    let right =
        |(id, size): (&u16, &u16)| Algorithm::from_id(*id).is_none_or(|known| known.size() == usize::from(*size));
    sizes.iter().all(right).then_some(sizes)
}

fn read_event<'a>(reader: &mut Reader<'a>, number: usize, sizes: Option<&Sizes>) -> Option<Event<'a>> {
    let (pcr, kind, mut digests) = (reader.le32()?, reader.le32()?, Vec::new());
    if let Some(sizes) = sizes {
        for _ in 0..reader.le32().filter(|count| *count <= MAX_BANKS)? {
            let id = reader.le16()?;
            let digest = reader.take((*sizes.get(&id)?).into())?;
            if let Some(algorithm) = Algorithm::from_id(id) {
                digests.iter().all(|(other, _)| *other != algorithm).then_some(())?;
                digests.push((algorithm, digest));
            }
        }
    } else {
        digests.push((Algorithm::Sha1, reader.take(20)?));
    }
    let event = Event { number, pcr, kind, digests, data: reader.le_sized()? };
    (!event.extends() || pcr < PCRS).then_some(event)
}

/// A log that is copied from the firmware's table ends in the table's unused space.
fn is_padding(rest: &[u8]) -> bool {
    [0, 0xff].iter().any(|filler| rest.iter().all(|byte| byte == filler))
}

#[derive(Clone, Debug)]
pub struct EventLog<'a> {
    events: Vec<Event<'a>>,
}

impl<'a> EventLog<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Refusal> {
        let malformed = |problem: String| Reason::Malformed.because(format!("the event log {problem}"));
        if bytes.len() > MAX_BYTES {
            return Err(malformed(format!("is larger than {} MiB", MAX_BYTES >> 20)));
        }
        let (mut reader, mut sizes, mut events) = (Reader(bytes), None, Vec::<Event>::new());
        while !is_padding(reader.0) {
            let (number, offset) = (events.len(), bytes.len() - reader.0.len());
            if number == MAX_EVENTS {
                return Err(malformed(format!("has more than {MAX_EVENTS} events")));
            }
            let broken = || malformed(format!("is cut short or damaged in event {number}, which is at byte {offset}"));
            let event = read_event(&mut reader, number, sizes.as_ref()).ok_or_else(broken)?;
            if let (0, false, Some(header)) = (number, event.extends(), event.data.strip_prefix(b"Spec ID Event03\0")) {
                sizes = Some(read_sizes(Reader(header)).ok_or_else(broken)?);
            }
            let sets_pcr_0 = |earlier: &Event| earlier.pcr == 0 && earlier.extends() || earlier.locality().is_some();
            if event.locality().is_some() && events.iter().any(sets_pcr_0) {
                return Err(malformed(format!("gives the startup locality too late, in event {number}")));
            }
            events.push(event);
        }
        if events.is_empty() { Err(malformed("is empty".into())) } else { Ok(Self { events }) }
    }

    pub fn events(&self) -> &[Event<'a>] {
        &self.events
    }

    pub fn replay(&self) -> Banks {
        let banks = Algorithm::ALL.into_iter().map(|algorithm| (algorithm, self.replay_bank(algorithm)));
        banks.filter(|(_, pcrs)| !pcrs.is_empty()).collect()
    }

    pub(crate) fn replay_bank(&self, algorithm: Algorithm) -> BTreeMap<u32, Blob> {
        let (mut pcrs, locality) = (BTreeMap::new(), self.events.iter().find_map(Event::locality).unwrap_or(0));
        for event in self.events.iter().filter(|event| event.extends()) {
            let Some((_, digest)) = event.digests.iter().find(|(bank, _)| *bank == algorithm) else { continue };
            let pcr = pcrs.entry(event.pcr).or_insert_with(|| {
                let mut start = vec![0; algorithm.size() - 1];
                start.push(if event.pcr == 0 { locality } else { 0 });
                Blob(start)
            });
            pcr.0 = algorithm.digest(&[pcr, digest]);
        }
        pcrs
    }

    /// Every event can be replayed in the SHA-256 bank, and none contradicts its own digest.
    pub(crate) fn meanings(&self) -> Result<Vec<Meaning>, Refusal> {
        let checked = |event: &Event| match event.meaning() {
            meaning if meaning.proof == Proof::Contradicted => Err(Reason::EditedLog
                .because(format!("event {} in PCR {} was edited: it is logged as {meaning}", event.number, event.pcr))),
            _ if event.extends() && event.sha256().is_none() => Err(Reason::Malformed.because(format!(
                "event {} has no SHA-256 digest; enable that bank in the firmware's settings",
                event.number
            ))),
            meaning => Ok(meaning),
        };
        self.events.iter().map(checked).collect()
    }
}
