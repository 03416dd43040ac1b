//! Reading logs of jobs, of virtual machines and of demand. The format is found from what is in the file.

mod cells;
mod columns;
mod rows;
mod swf;
mod table;

use anyhow::{Context, bail, ensure};
use rackshare_strategy::Seconds;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

const MOST_BYTES: u64 = 2 << 30;

/// Or a request to an on-demand cluster. Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Job {
    pub submit: i64,
    pub run: u32,
    /// What the scheduler expects, which is never less than `run`.
    pub limit: u32,
    pub cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Nodes,
    Cores,
    /// Of the cluster.
    Percent,
    /// Only the shape counts.
    Relative,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// In the file's order.
    Jobs(Vec<Job>),
    Demand {
        points: Vec<(i64, f64)>,
        unit: Unit,
    },
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub content: Content,
    /// The nodes and processors that its header names.
    pub machine: Option<(u32, u32)>,
    pub tally: Tally,
}

/// How a file was read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    pub format: String,
    pub records: u64,
    /// By the reason.
    pub skipped: BTreeMap<&'static str, u64>,
    pub first_unreadable: Option<String>,
}

/// Why a record is left out.
enum Skip {
    Because(&'static str),
    Unreadable(String),
    /// It could mean two things, so nothing of the file can be trusted.
    Ambiguous(String),
}

const UNREADABLE: &str = "unreadable";
const NO_TIME: Skip = Skip::Because("no run time");
const NO_CORES: Skip = Skip::Because("no cores");

impl Tally {
    pub(crate) fn skip(&mut self, reason: &'static str, records: usize) {
        if records > 0 {
            *self.skipped.entry(reason).or_default() += records as u64;
        }
    }

    fn record<T>(&mut self, line: u64, read: Result<T, Skip>) -> anyhow::Result<Option<T>> {
        self.records += 1;
        match read {
            Ok(record) => return Ok(Some(record)),
            Err(Skip::Because(reason)) => self.skip(reason, 1),
            Err(Skip::Ambiguous(why)) => bail!("line {line}: {why}"),
            Err(Skip::Unreadable(why)) => {
                self.first_unreadable.get_or_insert_with(|| format!("line {line}: {why}"));
                self.skip(UNREADABLE, 1);
            }
        }
        Ok(None)
    }

    pub(crate) fn reasons(&self) -> String {
        self.skipped.iter().map(|(reason, count)| format!("{count} {reason}")).collect::<Vec<_>>().join(", ")
    }

    /// A footnote or a last line that was cut is no reason to stop. A column in another notation is.
    fn check(&self) -> anyhow::Result<()> {
        let unreadable = self.skipped.get(UNREADABLE).copied().unwrap_or(0);
        if let Some(first) = &self.first_unreadable
            && (unreadable > (self.records / 10).max(2) || unreadable == self.records)
        {
            bail!("{unreadable} of its {} records are unreadable; the first is {first}", self.records);
        }
        ensure!(self.records > 0, "it has no records");
        ensure!(
            self.skipped.values().sum::<u64>() < self.records,
            "all of its records were skipped: {}",
            self.reasons()
        );
        Ok(())
    }
}

/// What a table may leave unsaid.
#[derive(Clone, Debug)]
pub struct Hints {
    /// For a log that counts in nodes.
    pub cores_per_node: u32,
    /// The heading of the demand.
    pub column: Option<String>,
    /// Between the rows of a demand that has no times.
    pub step: Seconds,
    pub decimal: Option<char>,
}

impl Default for Hints {
    fn default() -> Self {
        Self { cores_per_node: 1, column: None, step: Seconds::minutes(5), decimal: None }
    }
}

fn at_most(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is over {} GiB; cut out the time to simulate", MOST_BYTES >> 30);
    Ok(bytes)
}

impl Trace {
    pub fn read(path: &Path, hints: &Hints) -> anyhow::Result<Self> {
        let read = || {
            let mut bytes = at_most(std::fs::File::open(path)?)?;
            if bytes.starts_with(&[0x1f, 0x8b]) {
                bytes = at_most(flate2::read::MultiGzDecoder::new(&bytes[..])).context("cannot unpack it")?;
            }
            Self::parse(&encoding_rs::UTF_8.decode(&bytes).0, hints)
        };
        read().with_context(|| format!("cannot read the trace {}", path.display()))
    }

    pub fn parse(text: &str, hints: &Hints) -> anyhow::Result<Self> {
        let unix = text.contains('\r').then(|| text.replace("\r\n", "\n").replace('\r', "\n"));
        let text = unix.as_deref().unwrap_or(text);
        let trace = if swf::is_swf(text) { swf::read(text) } else { table::read(text, hints) }?;
        trace.tally.check()?;
        Ok(trace)
    }
}

impl Job {
    fn checked(submit: i64, run: i64, limit: Option<i64>, cores: i64) -> Result<Self, Skip> {
        match (run, cores) {
            (..=0, _) => Err(NO_TIME),
            (_, ..=0) => Err(NO_CORES),
            _ if run > crate::LONGEST => Err(Skip::Because("longer than ten years")),
            _ => {
                let limit = limit.unwrap_or(run).clamp(run, crate::LONGEST);
                Ok(Self { submit, run: crate::count(run), limit: crate::count(limit), cores: crate::count(cores) })
            }
        }
    }
}
