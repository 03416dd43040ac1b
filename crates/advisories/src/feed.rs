//! One release's advisories, in a form that is used as it lies.
//!
//! Numbers are 32 bits, little-endian. A text is given by its index.
//!
//! | Part | Holds |
//! | --- | --- |
//! | Header | The magic, the format, the CRC-32 of all that follows, the newest change in 64-bit Unix seconds, and the number of rows in each of the four tables |
//! | Advisories | Id, aliases with spaces between them, summary |
//! | Packages, sorted | Name, the end of its spans |
//! | Spans | Advisory, introduced, until, and 256 × severity + kind of end |
//! | Ends | Where each text ends. The first is the release |
//! | Texts | UTF-8 |

use crate::Error;
use crate::ranges::{End, Span};
use crate::release::Release;
use jiff::Timestamp;
use rackshare_findings::{FeedSummary, Severity};
use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

pub(crate) const MAX_NAME_BYTES: usize = 512;
pub(crate) const MAX_TEXT_BYTES: usize = 256 << 10;

const FORMAT: u32 = 1;
const CHECKED_FROM: usize = 16;
const HEADER_BYTES: usize = 40;
/// The numbers in a row of each table.
const WIDTHS: [usize; 4] = [3, 2, 4, 1];
// Stored by their positions.
const ENDS: [End; 4] = [End::Open, End::Fixed, End::LastAffected, End::Limit];
const SEVERITIES: [Severity; 5] =
    [Severity::Unknown, Severity::Low, Severity::Medium, Severity::High, Severity::Critical];

pub struct Feed {
    bytes: Vec<u8>,
    release: Release,
    newest: Timestamp,
    /// Where the four tables and the texts begin.
    starts: [usize; 5],
}

pub(crate) struct About<'a> {
    pub(crate) id: &'a str,
    pub(crate) aliases: &'a str,
    pub(crate) summary: &'a str,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row<'a> {
    pub(crate) advisory: usize,
    pub(crate) span: Span<&'a str>,
    pub(crate) severity: Severity,
}

type Word = [u8; 4];

fn number(word: Word) -> usize {
    u32::from_le_bytes(word) as usize
}

fn check(holds: bool, fault: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Damaged(fault)) }
}

struct Tables<'a> {
    advisories: &'a [[Word; 3]],
    packages: &'a [[Word; 2]],
    spans: &'a [[Word; 4]],
    ends: &'a [Word],
    texts: &'a [u8],
}

impl<'a> Tables<'a> {
    fn of(bytes: &'a [u8], starts: [usize; 5]) -> Self {
        let words = |table: usize| bytes[starts[table]..starts[table + 1]].as_chunks::<4>().0;
        let (advisories, packages, spans) = (words(0).as_chunks().0, words(1).as_chunks().0, words(2).as_chunks().0);
        Self { advisories, packages, spans, ends: words(3), texts: &bytes[starts[4]..] }
    }

    fn place(&self, text: Word) -> Range<usize> {
        let index = number(text);
        index.checked_sub(1).map_or(0, |before| number(self.ends[before]))..number(self.ends[index])
    }

    fn text(&self, text: Word) -> &'a str {
        str::from_utf8(&self.texts[self.place(text)]).expect("checked on opening")
    }

    /// After this, no index is out of range.
    fn validate(&self) -> Result<(), Error> {
        let texts = encoding_rs::UTF_8.decode_without_bom_handling_and_without_replacement(self.texts);
        let texts = texts.ok_or(Error::Damaged("a text is not UTF-8"))?;
        let ends = || self.ends.iter().map(|end| number(*end));
        check(ends().next_back() == Some(texts.len()), "its length is wrong")?;
        check(ends().is_sorted() && ends().all(|end| texts.is_char_boundary(end)), "its texts overlap")?;

        let fits = |text: Word, most| number(text) < self.ends.len() && self.place(text).len() <= most;
        let is_name = |text| fits(text, MAX_NAME_BYTES);
        let is_advisory = |&[id, aliases, summary]: &[Word; 3]| {
            is_name(id) && fits(aliases, MAX_TEXT_BYTES) && fits(summary, 2 * MAX_NAME_BYTES)
        };
        check(self.advisories.iter().all(is_advisory), "an advisory is malformed")?;
        let is_span = |&[advisory, introduced, until, [end, severity, ..]]: &[Word; 4]| {
            let is_known = usize::from(end) < ENDS.len() && usize::from(severity) < SEVERITIES.len();
            is_known && number(advisory) < self.advisories.len() && is_name(introduced) && is_name(until)
        };
        check(self.spans.iter().all(is_span), "a range is malformed")?;
        check(self.packages.iter().all(|[name, _]| is_name(*name)), "a package is malformed")?;
        let in_order = |a: &[Word; 2], b: &[Word; 2]| self.text(a[0]) < self.text(b[0]) && number(a[1]) < number(b[1]);
        let covers_spans = self.packages.last().map_or(0, |[_, end]| number(*end)) == self.spans.len();
        check(covers_spans && self.packages.is_sorted_by(in_order), "its packages are out of order")
    }
}

impl Feed {
    pub const MAX_BYTES: usize = 256 << 20;
    pub(crate) const MAGIC: &[u8] = b"RKSFEED\n";
    pub(crate) const SUFFIX: &str = ".feed";

    /// Checks all of it, since it may have come from anywhere.
    pub fn open(bytes: Vec<u8>) -> Result<Self, Error> {
        let header = bytes.get(..HEADER_BYTES).filter(|header| header.starts_with(Self::MAGIC));
        let &[_, _, format, checksum, low, high, ref counts @ ..] = header.ok_or(Error::NotAFeed)?.as_chunks().0 else {
            return Err(Error::NotAFeed);
        };
        if u32::from_le_bytes(format) > FORMAT {
            return Err(Error::LaterFormat(u32::from_le_bytes(format)));
        }
        check(format == FORMAT.to_le_bytes() && bytes.len() <= Self::MAX_BYTES, "its header is wrong")?;
        check(crc32fast::hash(&bytes[CHECKED_FROM..]).to_le_bytes() == checksum, "its checksum is wrong")?;
        let seconds = i64::from(i32::from_le_bytes(high)) << 32 | i64::from(u32::from_le_bytes(low));
        let newest = Timestamp::from_second(seconds).map_err(|_| Error::Damaged("its date is wrong"))?;
        let mut starts = [HEADER_BYTES; 5];
        for (table, (count, width)) in counts.iter().zip(WIDTHS).enumerate() {
            starts[table + 1] = starts[table].saturating_add(number(*count).saturating_mul(width * 4));
        }
        check(starts[4] <= bytes.len(), "it ends early")?;
        let tables = Tables::of(&bytes, starts);
        tables.validate()?;
        check(tables.place([0; 4]).len() <= MAX_NAME_BYTES, "its release is wrong")?;
        Ok(Self { release: Release::parse(tables.text([0; 4]))?, newest, starts, bytes })
    }

    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let read = || -> std::io::Result<Vec<u8>> {
            let (file, most) = (std::fs::File::open(path)?, Self::MAX_BYTES as u64 + 1);
            let mut bytes = Vec::with_capacity(usize::try_from(file.metadata()?.len().min(most)).unwrap_or_default());
            file.take(most).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        let bytes = read().map_err(|cause| Error::unreadable(path.display(), cause))?;
        Self::open(bytes).map_err(|cause| Error::unreadable(path.display(), cause))
    }

    pub(crate) fn build<'a>(
        release: Release,
        newest: Timestamp,
        advisories: &[About<'a>],
        mut rows: Vec<(&'a str, Row<'a>)>,
    ) -> Result<Self, Error> {
        rows.sort_unstable();
        rows.dedup();
        let mut texts = release.to_string();
        let (mut ends, mut known) = (vec![texts.len()], HashMap::new());
        let mut text = |text: &'a str| {
            *known.entry(text).or_insert_with(|| {
                texts.push_str(text);
                ends.push(texts.len());
                ends.len() - 1
            })
        };
        let advisories = advisories.iter().flat_map(|it| [it.id, it.aliases, it.summary]).map(&mut text).collect();
        let (mut packages, mut spans) = (Vec::new(), Vec::new());
        for same in rows.chunk_by(|a, b| a.0 == b.0) {
            for (_, Row { advisory, span, severity }) in same {
                let end = ENDS.iter().position(|it| *it == span.end).expect("all are listed");
                let severity = SEVERITIES.iter().position(|it| it == severity).expect("all are listed");
                spans.extend([*advisory, text(span.introduced), text(span.until), severity << 8 | end]);
            }
            packages.extend([text(same[0].0), spans.len() / WIDTHS[2]]);
        }

        let tables: [Vec<usize>; 4] = [advisories, packages, spans, ends];
        if HEADER_BYTES + 4 * tables.iter().map(Vec::len).sum::<usize>() + texts.len() > Self::MAX_BYTES {
            return Err(Error::TooLarge { place: format!("the feed of {release}"), what: "more than 256 MiB" });
        }
        let mut bytes = [Self::MAGIC, &FORMAT.to_le_bytes(), &[0; 4], &newest.as_second().to_le_bytes()].concat();
        let counts = tables.iter().zip(WIDTHS).map(|(table, width)| table.len() / width);
        for number in counts.chain(tables.iter().flatten().copied()) {
            bytes.extend(u32::try_from(number).expect("less than the feed's length").to_le_bytes());
        }
        bytes.extend(texts.as_bytes());
        let checksum = crc32fast::hash(&bytes[CHECKED_FROM..]);
        bytes[CHECKED_FROM - 4..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
        Self::open(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn summary(&self) -> FeedSummary {
        let advisories = self.tables().advisories.len() as u64;
        FeedSummary { release: self.release.to_string(), advisories, newest: self.newest }
    }

    pub(crate) fn release(&self) -> Release {
        self.release
    }

    fn tables(&self) -> Tables<'_> {
        Tables::of(&self.bytes, self.starts)
    }

    pub(crate) fn about(&self, advisory: usize) -> About<'_> {
        let tables = self.tables();
        let [id, aliases, summary] = tables.advisories[advisory].map(|text| tables.text(text));
        About { id, aliases, summary }
    }

    pub(crate) fn rows(&self, package: &str) -> impl ExactSizeIterator<Item = Row<'_>> {
        let tables = self.tables();
        let end = |index: usize| number(tables.packages[index][1]);
        let found = tables.packages.binary_search_by(|[name, _]| tables.text(*name).cmp(package));
        let range = found.map_or(0..0, |index| index.checked_sub(1).map_or(0, end)..end(index));
        tables.spans[range].iter().map(move |&[advisory, introduced, until, [end, severity, ..]]| Row {
            advisory: number(advisory),
            span: Span { introduced: tables.text(introduced), end: ENDS[usize::from(end)], until: tables.text(until) },
            severity: SEVERITIES[usize::from(severity)],
        })
    }
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.summary().fmt(out)
    }
}
