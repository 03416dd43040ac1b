//! Following a node after it has left the stage.

use super::{AllowList, Entries};
use crate::quote::check_selection;
use crate::{Attested, Format, Reason, Refusal, random, verify_quote};
use rackshare_tpm::structures::Starts;
use rackshare_tpm::{Blob, Channel, Digest, Handover, Poll, RUNTIME_PCRS, Report, STAGE_PCR, Step};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};

/// About half a million new entries.
pub const MAX_REPORT_BYTES: usize = 64 << 20;
/// The stage has no IMA policy, so its kernel logs next to nothing.
const MAX_STAGE_ENTRIES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Passed {
        age: Duration,
    },
    /// Neither passed nor tampered with: there is no recent proof. The age is None if there never was any.
    Stale {
        age: Option<Duration>,
    },
    /// It stays so until the node is attested afresh.
    Failed(Refusal),
}

/// How far the log is verified.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Position {
    entries: u64,
    bytes: u64,
    pcr: Digest,
}

/// It can be stored, and taken up again after the verifier restarts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Monitor {
    format: Format,
    attestation_key: Blob,
    starts: Starts,
    stage_pcr: Digest,
    position: Position,
    /// When the last poll that passed was sent. The node could have held its answer back since.
    passed: Option<SystemTime>,
    failure: Option<Refusal>,
    #[serde(skip)]
    pending: Option<(Digest, SystemTime)>,
}

impl Monitor {
    /// `handover` is what the stage was told to start, and `ima_pcr` what it said that PCR held as it left.
    pub fn new(attested: &Attested, handover: &Handover, ima_pcr: Digest) -> Self {
        Self {
            format: Format,
            attestation_key: attested.attestation_key.clone(),
            starts: attested.starts,
            stage_pcr: Step::replay(attested.stage_pcr, handover.steps()),
            position: Position { entries: 0, bytes: 0, pcr: ima_pcr },
            passed: None,
            failure: None,
            pending: None,
        }
    }

    /// It voids any earlier poll.
    pub fn poll(&mut self, now: SystemTime) -> Poll {
        let nonce = random();
        self.pending = Some((nonce, now));
        Poll { nonce, offset: self.position.bytes }
    }

    /// Gives the number of new entries, each of which the image's list or the tenant's must allow. A report that is not
    /// the TPM's answer to the last poll is refused and changes no verdict, since anybody could have sent it. Any other
    /// refusal is final.
    pub fn check(
        &mut self,
        report: &Report,
        channel: &Channel,
        image: &AllowList,
        additions: &AllowList,
    ) -> Result<u64, Refusal> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (nonce, asked) = self.pending.ok_or_else(|| Reason::ReplayedQuote.because("no report was asked for"))?;
        let statement = verify_quote(&self.attestation_key, &report.quote, &channel.bind(nonce))?;
        self.pending = None;
        let outcome = if statement.starts == self.starts {
            check_selection(&statement, RUNTIME_PCRS)
                .and_then(|()| self.advance(&report.log, statement.pcr_digest, image, additions))
        } else {
            Err(Reason::Rebooted.because("the node has restarted or slept since it was attested"))
        };
        let position = outcome.inspect_err(|refusal| self.failure = Some(refusal.clone()))?;
        let new = position.entries - self.position.entries;
        (self.position, self.passed) = (position, Some(asked));
        Ok(new)
    }

    /// A pass lasts for `limit`. One from the future, after the clock was set back, is stale.
    pub fn verdict(&self, now: SystemTime, limit: Duration) -> Verdict {
        match (&self.failure, self.passed.map(|passed| now.duration_since(passed))) {
            (Some(failure), _) => Verdict::Failed(failure.clone()),
            (None, Some(Ok(age))) if age <= limit => Verdict::Passed { age },
            (None, age) => Verdict::Stale { age: age.map(Result::unwrap_or_default) },
        }
    }

    /// A kernel may carry the stage's log over the kexec. The attested PCR then accounts for its first entries.
    fn start(&self, log: &[u8]) -> Position {
        let (mut entries, mut pcr) = (Entries::new(log), Digest::default());
        for count in (1..).take(if self.position.entries == 0 { MAX_STAGE_ENTRIES } else { 0 }) {
            let Some(Ok(entry)) = entries.next() else { break };
            pcr = pcr.extended(entry.measurement());
            if pcr == self.position.pcr {
                return Position { entries: count, bytes: (log.len() - entries.bytes_left()) as u64, pcr };
            }
        }
        self.position
    }

    /// The log is read after the quote and may have grown, so the quote is of a prefix. The rest is sent again.
    fn advance(
        &self,
        log: &[u8],
        quoted: &[u8],
        image: &AllowList,
        additions: &AllowList,
    ) -> Result<Position, Refusal> {
        if log.len() > MAX_REPORT_BYTES {
            return Err(Reason::Malformed.because(format!("the IMA log grew by over {} MiB", MAX_REPORT_BYTES >> 20)));
        }
        let start = self.start(log);
        let end = self.position.bytes + log.len() as u64;
        let rest = &log[usize::try_from(start.bytes - self.position.bytes).expect("it is within the log")..];
        let (mut entries, mut at) = (Entries::after(start.entries, rest), start);
        let (mut positions, mut offence, mut damage) = (vec![start], None, None);
        while let Some(entry) = entries.next() {
            let Ok(entry) = entry.map_err(|refusal| damage = Some(refusal)) else { break };
            // A kernel begins its log with a hash of PCRs that were attested directly.
            let opens = self.position.entries == 0 && at.entries == start.entries && entry.name == b"boot_aggregate";
            let pcr = at.pcr.extended(entry.measurement());
            at = Position { entries: at.entries + 1, bytes: end - entries.bytes_left() as u64, pcr };
            positions.push(at);
            if offence.is_none() && !opens && !image.allows(&entry) && !additions.allows(&entry) {
                offence = Some((at.entries, entry));
            }
        }
        // From the end, where it nearly always is.
        let matched = positions.iter().rfind(|position| *Digest::of(&[&position.pcr, &self.stage_pcr]) == *quoted);
        let Some(matched) = matched else {
            return Err(damage.unwrap_or_else(|| {
                Reason::EditedLog.because(format!(
                    "no prefix of the IMA log after entry {} gives the quoted PCRs: it was edited, \
                     or PCR {STAGE_PCR} shows another system than the stage was told to start",
                    start.entries
                ))
            }));
        };
        match offence {
            Some((number, entry)) if number <= matched.entries => Err(image.refusal(number, &entry)),
            _ if self.position.entries == 0 && matched.entries == start.entries => {
                Err(Reason::NotCovered.because("the kernel has measured nothing; it needs IMA"))
            }
            _ => Ok(*matched),
        }
    }
}
