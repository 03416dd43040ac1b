//! From OSV's files to a feed for each release.

use crate::digest::{Advisory, Entry, Parser};
use crate::feed::{About, Row};
use crate::files::{Document, Finder};
use crate::release::{Family, Release};
use crate::{Error, Feed};
use rackshare_findings::Severity;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};

/// One thread inflates, and cannot feed more.
const MAX_PARSERS: usize = 4;
const BATCH_BYTES: usize = 512 << 10;
/// Among fewer records, that all name one release is chance.
const FEWEST_TO_TELL: usize = 100;

pub struct Compiled {
    /// In the order of their releases.
    pub feeds: Vec<Feed>,
    /// Releases that occur only in another's records, each with that other one. They have no feed.
    pub strays: BTreeMap<String, String>,
}

type Parsed = Vec<(usize, Advisory)>;

/// Reads folders, archives, single records and compiled feeds. With no `releases`, it takes all that it finds.
pub fn compile(paths: &[impl AsRef<Path>], releases: &[String]) -> Result<Compiled, Error> {
    let wanted = releases.iter().map(|release| Release::parse(release)).collect::<Result<Vec<_>, _>>()?;
    let (parsed, ready) = read(&paths.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &wanted)?;
    let is_wanted = |release: &Release| wanted.is_empty() || wanted.contains(release);
    let (whole, mut strays) = whole_releases(&parsed, &wanted);

    let advisories: Vec<&Advisory> = parsed.iter().map(|(_, advisory)| advisory).collect();
    let mut feeds = Vec::new();
    for release in whole.into_iter().filter(is_wanted) {
        feeds.push(feed_of(release, &advisories)?);
    }
    feeds.extend(ready.into_iter().filter(|feed| is_wanted(&feed.release())));
    feeds.sort_by_key(|feed| (feed.release(), std::cmp::Reverse(feed.summary().newest)));
    feeds.dedup_by_key(|feed| feed.release());
    strays.retain(|release, _| is_wanted(release) && feeds.iter().all(|feed| feed.release() != *release));
    Ok(Compiled { feeds, strays: strays.iter().map(|(stray, own)| (stray.to_string(), own.to_string())).collect() })
}

impl Feed {
    /// Compiles one release's advisories out of JSON: an OSV record, or an array of them.
    pub fn from_json(release: &str, json: &[u8]) -> Result<Self, Error> {
        let release = Release::parse(release)?;
        let advisories = parse(&mut Parser::new(&[release]), "the text", json)?;
        if !advisories.iter().flat_map(|advisory| &advisory.releases).any(|named| named.covers(release)) {
            return Err(Error::NothingFor(release.to_string()));
        }
        feed_of(release, &advisories.iter().collect::<Vec<_>>())
    }
}

fn parse(parser: &mut Parser, place: &str, json: &[u8]) -> Result<Vec<Advisory>, Error> {
    parser.parse(json).map_err(|cause| Error::BadRecord { place: place.into(), cause: cause.to_string() })
}

/// This thread reads, while others parse.
fn read(paths: &[&Path], wanted: &[Release]) -> Result<(Parsed, Vec<Feed>), Error> {
    let (sender, receiver) = mpsc::sync_channel::<Vec<Document>>(2);
    let (receiver, has_failed) = (Arc::new(Mutex::new(receiver)), &AtomicBool::new(false));
    let work = |receiver: Arc<Mutex<mpsc::Receiver<Vec<Document>>>>| {
        let (mut parser, mut parsed) = (Parser::new(wanted), Parsed::new());
        for document in std::iter::from_fn(|| receiver.lock().ok()?.recv().ok()).flatten() {
            let advisories = parse(&mut parser, &document.place, &document.bytes);
            let advisories = advisories.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))?;
            parsed.extend(advisories.into_iter().map(|advisory| (document.origin, advisory)));
        }
        Ok::<_, Error>(parsed)
    };
    std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARSERS);
        let receivers = vec![receiver; count].into_iter();
        let parsers: Vec<_> = receivers.map(|receiver| scope.spawn(move || work(receiver))).collect();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut deliver = |document: Document| {
            bytes += document.bytes.len();
            batch.push(document);
            if bytes >= BATCH_BYTES {
                bytes = 0;
                // The parsers have gone only if they failed, which joining them tells.
                let _ = sender.send(std::mem::take(&mut batch));
            }
            if has_failed.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let mut finder = Finder::new(&mut deliver);
        let found = paths.iter().try_for_each(|path| finder.path(path)).map(|()| finder.feeds);
        let _ = sender.send(batch);
        drop(sender);
        let parsed = parsers.into_iter().map(|parser| parser.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
        let parsed: Result<Vec<Parsed>, Error> = parsed.collect();
        let feeds = found?;
        Ok((parsed?.into_iter().flatten().collect(), feeds))
    })
}

/// How many of an archive's records there are, and how many of them name each release and each distribution.
#[derive(Default)]
struct Census {
    records: usize,
    releases: BTreeMap<Release, usize>,
    families: BTreeMap<Family, usize>,
}

impl Census {
    /// The release, or else the distribution, that all of the records name while only some name this release's.
    fn picked_instead_of(&self, release: Release) -> Option<Release> {
        fn instead_of<T: Ord + Copy>(counts: &BTreeMap<T, usize>, all: usize, other: T) -> Option<T> {
            let picked = counts.iter().find(|(_, count)| **count == all && all >= FEWEST_TO_TELL)?;
            (counts.get(&other) != Some(&all)).then_some(*picked.0)
        }
        instead_of(&self.releases, self.records, release)
            .or_else(|| instead_of(&self.families, self.records, release.family).map(Family::whole))
    }
}

/// A CVE's record names many releases. An archive that was picked for one release, or for one distribution, has only a
/// part of the others' advisories. Returns the rest, and those others.
fn whole_releases(parsed: &Parsed, wanted: &[Release]) -> (BTreeSet<Release>, BTreeMap<Release, Release>) {
    let mut origins = BTreeMap::<usize, Census>::new();
    for (origin, advisory) in parsed {
        // A release whose only advisories were withdrawn is still one that the files speak of.
        let (census, weight) = (origins.entry(*origin).or_default(), usize::from(!advisory.is_withdrawn));
        census.records += weight;
        advisory.releases.iter().for_each(|release| *census.releases.entry(*release).or_default() += weight);
        advisory.families.iter().for_each(|family| *census.families.entry(*family).or_default() += weight);
    }
    let (mut whole, mut strays) = (BTreeSet::new(), BTreeMap::new());
    for census in origins.values() {
        for &release in census.releases.keys() {
            match census.picked_instead_of(release) {
                Some(own) => _ = strays.insert(release, own),
                None if release.is_one() => _ = whole.insert(release),
                None => whole.extend(wanted.iter().filter(|wanted| release.covers(**wanted))),
            }
        }
    }
    (whole, strays)
}

fn feed_of(release: Release, advisories: &[&Advisory]) -> Result<Feed, Error> {
    // Two distributions may each have a record of one CVE, and neither replaces the other's.
    let is_ours = |it: &&Advisory| it.families.contains(&release.family) || (it.is_withdrawn && it.families.is_empty());
    let mut ours: Vec<&Advisory> = advisories.iter().copied().filter(is_ours).collect();
    ours.sort_by(|a, b| (&a.id, b.modified, &a.summary, &a.aliases).cmp(&(&b.id, a.modified, &b.summary, &b.aliases)));

    let (mut current, mut newest) = (Vec::<(&Advisory, Vec<&Entry>)>::new(), jiff::Timestamp::UNIX_EPOCH);
    for copies in ours.chunk_by(|a, b| a.id == b.id) {
        let latest = &copies[..copies.partition_point(|copy| copy.modified == copies[0].modified)];
        if latest.iter().flat_map(|copy| &copy.releases).any(|named| named.covers(release)) {
            newest = newest.max(latest[0].modified);
        }
        let entries = latest.iter().flat_map(|copy| &copy.entries).filter(|entry| entry.release.covers(release));
        let described = latest.iter().find(|copy| !copy.entries.is_empty());
        if let Some(advisory) = described.filter(|_| latest.iter().all(|copy| !copy.is_withdrawn)) {
            current.push((advisory, entries.collect()));
        }
    }
    current.retain(|(_, entries)| !entries.is_empty());

    let ratings = cve_ratings(&current);
    let mut rows = Vec::new();
    for (index, (advisory, entries)) in current.iter().enumerate() {
        // A Debian erratum has no rating, but the CVEs that it fixes do.
        let of_cves: Option<Vec<Severity>> = cves(advisory).map(|cve| ratings.get(cve).copied()).collect();
        let inherited = of_cves.and_then(|all| all.into_iter().max()).unwrap_or(Severity::Unknown);
        rows.extend(entries.iter().map(|entry| {
            let severity = if entry.severity == Severity::Unknown { inherited } else { entry.severity };
            (&*entry.package, Row { advisory: index, span: entry.span.map(|text| &**text), severity })
        }));
    }
    let aliases: Vec<String> = current.iter().map(|(advisory, _)| advisory.aliases.join(" ")).collect();
    let about =
        current.iter().zip(&aliases).map(|((it, _), aliases)| About { id: &it.id, aliases, summary: &it.summary });
    Feed::build(release, newest, &about.collect::<Vec<_>>(), rows)
}

fn cves(advisory: &Advisory) -> impl Iterator<Item = &str> {
    std::iter::once(&advisory.id).chain(&advisory.aliases).map(String::as_str).filter(|id| id.starts_with("CVE-"))
}

/// From the records that are of one CVE alone.
fn cve_ratings<'a>(current: &[(&'a Advisory, Vec<&Entry>)]) -> HashMap<&'a str, Severity> {
    let rated =
        current.iter().filter(|(advisory, _)| advisory.id.contains("CVE-")).filter_map(|(advisory, entries)| {
            let severity = entries.iter().map(|entry| entry.severity).max().filter(|it| *it != Severity::Unknown)?;
            Some((&advisory.id[advisory.id.find("CVE-")?..], severity))
        });
    rated.collect()
}
