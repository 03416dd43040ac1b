//! Scanning a disk file or a folder here, with no site.

use crate::commands::advisories::{own_shelf, why_missing};
use crate::local_disk::{LocalDisk, interruptibly};
use crate::terminal::unless_interrupted;
use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rackshare_advisories::{compile, release_of};
use rackshare_findings::{Check, Gap, Observed, Plan, Report};
use rackshare_image::Watcher;
use rackshare_scan::{Job, Scanned, Scanner};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const HEADING: &str = "Without a site";
/// Where Debian, Fedora, Alpine and SUSE have it.
const CLAMD_SOCKETS: [&str; 4] =
    ["/run/clamav/clamd.ctl", "/run/clamd.scan/clamd.sock", "/run/clamav/clamd.sock", "/run/clamav/clamd-socket"];

#[derive(clap::Args, Debug)]
pub(super) struct LocalArgs {
    /// A block device, or a disk image in any format that `image import` takes
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    disk: Option<PathBuf>,
    /// A folder that is a system's root
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    root: Option<PathBuf>,
    #[command(flatten)]
    feeds: FeedArgs,
    /// The socket of ClamAV's daemon, or `none` [default: the distribution's, if it is there]
    #[arg(long, value_name = "SOCKET", env = "RACKSHARE_CLAMD", help_heading = HEADING)]
    clamd: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct FeedArgs {
    /// A folder tree or an archive of OSV files; may be repeated [default: what `advisories update` stored]
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    advisories: Vec<PathBuf>,
}

impl FeedArgs {
    /// A mistyped path should not wait for the end of a scan.
    pub fn check(&self) -> Result<()> {
        self.advisories.iter().try_for_each(|path| path.metadata().map(drop).with_context(|| cannot_read(path)))
    }

    /// Matches the packages against their release's advisories. It blocks.
    pub fn report(&self, target: String, scanned_at: Timestamp, observed: Observed) -> Result<Report> {
        let distribution = observed.inventory.distribution.as_ref();
        let release = distribution.filter(|_| observed.checks.contains(&Check::Packages)).and_then(release_of);
        let (mut feed, mut reason) = (None, None);
        match release {
            None => {}
            Some(release) if self.advisories.is_empty() => feed = own_shelf()?.get(&release)?,
            Some(release) => {
                let mut compiled = compile(&self.advisories, std::slice::from_ref(&release))?;
                feed = compiled.feeds.pop();
                reason = feed.is_none().then(|| why_missing(&release, &compiled));
            }
        }
        let own_gaps = observed.not_scanned.len();
        let mut report = rackshare_advisories::report(target, scanned_at, observed, feed.as_ref());
        // The usual advice, to update the stored feeds, would not help.
        if let (Some(gap), Some(reason)) = (report.observed.not_scanned.get_mut(own_gaps), reason) {
            gap.reason = reason;
        }
        Ok(report)
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

enum Subject {
    Folder(PathBuf),
    Disk(LocalDisk),
    /// With the reason.
    Unreadable(String),
}

impl Subject {
    fn open(path: &Path, watcher: &dyn Watcher) -> Result<Self> {
        if path.metadata().with_context(|| cannot_read(path))?.is_dir() {
            return Ok(Self::Folder(path.into()));
        }
        let disk = LocalDisk::open(path).with_context(|| cannot_read(path))?;
        match disk.unpacked(&std::env::temp_dir(), watcher) {
            Ok(disk) => Ok(Self::Disk(disk)),
            Err(error) if watcher.is_cancelled() => Err(error),
            Err(error) => Ok(Self::Unreadable(format!("{error:#}"))),
        }
    }

    fn scan(&self, scanner: &Scanner, job: &Job) -> Result<Scanned> {
        Ok(match self {
            Self::Folder(root) => scanner.folder(root, job)?,
            Self::Disk(disk) => scanner.disk(disk, job)?,
            Self::Unreadable(reason) => {
                let not_scanned = vec![Gap { check: None, reason: reason.clone() }];
                Scanned { observed: Observed { not_scanned, ..Observed::default() }, baseline: None }
            }
        })
    }
}

impl LocalArgs {
    pub(super) async fn scan(self, plan: Plan, passphrase: Option<String>, since: Option<PathBuf>) -> Result<Report> {
        let path = self.disk.clone().or(self.root.clone()).context("give --disk or --root")?;
        let (target, is_folder) =
            (path.display().to_string(), path.metadata().with_context(|| cannot_read(&path))?.is_dir());
        ensure!(is_folder || self.root.is_none(), "{target} is not a folder; give a disk with --disk");
        ensure!(!is_folder || self.disk.is_none(), "{target} is a folder; give it with --root");
        ensure!(
            since.is_some() || !plan.names_changes(),
            "changes are told from an earlier disk or folder; give --since"
        );
        self.feeds.check()?;
        let scanner = Scanner::new(std::env::current_exe()?, self.clamd_for(&plan));

        let scanned_at = Timestamp::now();
        let open = move |watcher: &dyn Watcher| {
            Ok((Subject::open(&path, watcher)?, since.map(|path| Subject::open(&path, watcher)).transpose()?))
        };
        let (subject, earlier) = interruptibly(open).await?;
        let work = tokio::task::spawn_blocking(move || {
            let job = Job { plan: &plan, passphrase: passphrase.as_deref(), since: None, reuse: None };
            self.feeds.report(target, scanned_at, observe(&scanner, &subject, earlier.as_ref(), job)?)
        });
        unless_interrupted(async { work.await? }).await
    }

    fn clamd_for(&self, plan: &Plan) -> Option<PathBuf> {
        let is_socket = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
        match &self.clamd {
            _ if !plan.checks.contains(&Check::Malware) => None,
            Some(socket) => Some(socket.clone()).filter(|socket| socket.as_os_str() != "none"),
            None => CLAMD_SOCKETS.into_iter().map(PathBuf::from).find(is_socket),
        }
    }
}

fn observe(scanner: &Scanner, subject: &Subject, earlier: Option<&Subject>, job: Job) -> Result<Observed> {
    let Some(earlier) = earlier else { return Ok(subject.scan(scanner, &job)?.observed) };
    let plan = Plan { checks: [Check::Changes].into(), yara: Vec::new(), rules: job.plan.rules.clone() };
    let before = earlier.scan(scanner, &Job { plan: &plan, ..job })?;
    let mut observed = subject.scan(scanner, &Job { since: before.baseline.as_deref(), ..job })?.observed;
    let reasons = before.observed.not_scanned.into_iter().map(|gap| format!("in the earlier system, {}", gap.reason));
    observed.not_scanned.extend(reasons.map(|reason| Gap { check: Some(Check::Changes), reason }));
    Ok(observed)
}
