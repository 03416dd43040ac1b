//! `advisories`.

use crate::Global;
use crate::output::{Fields, Output, View, counted, note};
use crate::terminal::unless_interrupted;
use crate::upload::Location;
use crate::views::time;
use anyhow::{Context, Result, bail, ensure};
use etcetera::BaseStrategy;
use rackshare_advisories::{Compiled, Feed, Shelf, archive_of, compile, parse_release};
use rackshare_api::Client;
use rackshare_findings::FeedSummary;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

const OSV: &str = "https://osv-vulnerabilities.storage.googleapis.com";
const MAX_DOWNLOAD_BYTES: u64 = 8 << 30;
/// The quietest distributions publish about once a week.
const OLD_DAYS: u64 = 14;
const EXAMPLES: &str = "Examples:
  rackshare advisories update Debian:12 Ubuntu:24.04 Rocky:9
  rackshare advisories update --from all.zip    # without the internet
  rackshare advisories update                   # those that are stored already";

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Fetch OSV's advisories, or take them from files, and store them
    #[command(after_help = EXAMPLES)]
    Update(Update),
    /// Show the stored feeds and their ages
    List(Places),
}

#[derive(clap::Args, Debug)]
pub(crate) struct Update {
    /// Such as Debian:12 [default: all in the files of --from, or else those that are stored]
    #[arg(value_name = "RELEASE", value_parser = parse_release)]
    releases: Vec<String>,
    /// Folders or archives of OSV files, or compiled feeds; nothing is fetched
    #[arg(long, value_name = "PATH", num_args = 1..)]
    from: Vec<PathBuf>,
    /// OSV's bucket, or a mirror that has ECOSYSTEM/all.zip
    #[arg(long, value_name = "URL", env = "RACKSHARE_OSV_URL", default_value = OSV, hide_env_values = true)]
    osv_url: String,
    /// Replace a feed even with an older one, or with one of less than half its size
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Args, Debug)]
#[group(multiple = false)]
pub(crate) struct Places {
    /// Only the site's feeds
    #[arg(long)]
    site: bool,
    /// Only your own feeds, which `scan --disk` and `scan --root` use
    #[arg(long)]
    local: bool,
}

enum Place {
    Local(Shelf),
    Site(Box<Client>),
}

#[derive(serde::Serialize)]
struct Stored {
    #[serde(flatten)]
    feed: FeedSummary,
    age_days: u64,
    place: &'static str,
}

impl View for Stored {
    const COLUMNS: &[&str] = &["release", "place", "advisories", "newest", "age", "warning"];

    fn fields(&self) -> Fields {
        vec![
            ("release", self.feed.release.clone()),
            ("place", self.place.into()),
            ("advisories", self.feed.advisories.to_string()),
            ("newest", time(self.feed.newest)),
            ("age", age_in_words(&self.feed)),
            ("warning", if is_old(&self.feed) { "old" } else { "" }.into()),
        ]
    }
}

fn age_in_hours(feed: &FeedSummary) -> u64 {
    u64::try_from(jiff::Timestamp::now().duration_since(feed.newest).as_hours()).unwrap_or_default()
}

pub(super) fn age_in_days(feed: &FeedSummary) -> u64 {
    age_in_hours(feed) / 24
}

pub(super) fn age_in_words(feed: &FeedSummary) -> String {
    match usize::try_from(age_in_hours(feed)).unwrap_or(usize::MAX) {
        hours @ ..48 => counted(hours, "hour"),
        hours => counted(hours / 24, "day"),
    }
}

pub(super) fn is_old(feed: &FeedSummary) -> bool {
    age_in_days(feed) >= OLD_DAYS
}

pub(super) fn own_shelf() -> Result<Shelf> {
    let base = etcetera::choose_base_strategy().context("there is no home folder; set HOME")?;
    Ok(Shelf::at(&base.data_dir().join("rackshare/advisories")))
}

/// Why the files gave no feed for a release.
pub(super) fn why_missing(release: &str, compiled: &Compiled) -> String {
    match compiled.strays.get(release) {
        Some(own) => format!("the files are the advisories for {own}, and have only some of those for {release}"),
        None => format!("the files have no advisories for {release}"),
    }
}

impl Places {
    /// Without a flag, the site counts if the user is logged in, and for a change only as its operator.
    async fn chosen(&self, global: &Global, is_change: bool) -> Result<Vec<Place>> {
        if self.site {
            return Ok(vec![Place::Site(global.client()?.into())]);
        }
        let mut places = vec![Place::Local(own_shelf()?)];
        if let Some(client) = (!self.local).then(|| global.client().ok()).flatten() {
            let identity = client.whoami().await.context("the site was asked, which --local would not do")?;
            places.extend((identity.operator || !is_change).then(|| Place::Site(client.into())));
        }
        Ok(places)
    }
}

impl Place {
    fn stored(&self, feed: FeedSummary) -> Stored {
        Stored {
            age_days: age_in_days(&feed),
            feed,
            place: if matches!(self, Self::Site(_)) { "site" } else { "local" },
        }
    }

    /// Each release with its feed, unless that is damaged.
    async fn held(&self) -> Result<Vec<(String, Option<FeedSummary>)>> {
        Ok(match self {
            Self::Site(client) => client.feeds().await?.into_iter().map(|it| (it.release.clone(), Some(it))).collect(),
            Self::Local(shelf) => {
                let summary = |release: &str| Some(shelf.get(release).ok()??.summary());
                shelf.releases()?.into_iter().map(|release| (release.clone(), summary(&release))).collect()
            }
        })
    }

    async fn list(&self) -> Result<Vec<FeedSummary>> {
        Ok(match self {
            Self::Site(client) => client.feeds().await?,
            Self::Local(shelf) => shelf.list()?,
        })
    }

    async fn put(&self, feed: &Feed) -> Result<Stored> {
        match self {
            Self::Site(client) => drop(client.put_feed(feed.bytes().into()).await?),
            Self::Local(shelf) => shelf.put(feed)?,
        }
        Ok(self.stored(feed.summary()))
    }
}

impl Command {
    pub(super) async fn run(self, global: &Global, out: Output) -> Result<()> {
        let mut all = Vec::new();
        match self {
            Self::Update(update) => all = unless_interrupted(update.run(global)).await?,
            Self::List(places) => {
                for place in places.chosen(global, false).await? {
                    all.extend(place.list().await?.into_iter().map(|feed| place.stored(feed)));
                }
            }
        }
        out.list(&all, "There are no advisories. Fetch some with `rackshare advisories update Debian:12`.")
    }
}

impl Update {
    /// Nothing is stored until all is compiled and checked.
    async fn run(self, global: &Global) -> Result<Vec<Stored>> {
        let places = self.places.chosen(global, true).await?;
        let mut held = Vec::new();
        for place in &places {
            held.extend(place.held().await?);
        }
        let (mut releases, mut paths) = (self.releases.clone(), self.from.clone());
        let downloads =
            paths.is_empty().then(tempfile::tempdir).transpose().context("cannot make a temporary folder")?;
        if let Some(folder) = &downloads {
            if releases.is_empty() {
                releases = held.iter().map(|(release, _)| release.clone()).collect();
            }
            ensure!(!releases.is_empty(), "no feed is stored yet; name a release, such as Debian:12, or give --from");
            for name in releases.iter().map(|release| archive_of(release)).collect::<Result<BTreeSet<_>, _>>()? {
                note(format!("Fetching the advisories of {name}."));
                let address = OsString::from(format!("{}/{name}/all.zip", self.osv_url.trim_end_matches('/')));
                let path = folder.path().join(format!("{name}.zip"));
                Location::from(address).save(&path, MAX_DOWNLOAD_BYTES).await?;
                paths.push(path);
            }
        }
        let wanted = releases.clone();
        let compiled = tokio::task::spawn_blocking(move || compile(&paths, &wanted)).await??;
        let summaries: Vec<FeedSummary> = compiled.feeds.iter().map(Feed::summary).collect();
        if let Some(release) = releases.iter().find(|release| summaries.iter().all(|it| it.release != **release)) {
            bail!("{}; nothing was stored", why_missing(release, &compiled));
        }
        ensure!(!summaries.is_empty(), "the files have no advisories for a release of a known distribution");
        for old in held.iter().filter_map(|(_, feed)| feed.as_ref()).filter(|_| !self.force) {
            summaries.iter().filter(|new| new.release == old.release).try_for_each(|new| may_replace(old, new))?;
        }
        let mut stored = Vec::new();
        for place in &places {
            for feed in &compiled.feeds {
                stored.push(place.put(feed).await?);
            }
        }
        Ok(stored)
    }
}

fn may_replace(old: &FeedSummary, new: &FeedSummary) -> Result<()> {
    let in_words = |feed: &FeedSummary| format!("{} up to {}", feed.advisories, time(feed.newest));
    ensure!(
        new.newest >= old.newest && new.advisories * 2 >= old.advisories,
        "the stored advisories for {} ({}) are newer or far more than these ({}); --force replaces them all the same",
        old.release,
        in_words(old),
        in_words(new),
    );
    Ok(())
}
