//! One scan: what it reads, what that is compared with, and what is kept of it. All of this blocks.

use super::baselines::{Label, Stored};
use super::hidden::Snapshot;
use super::seal::Seal;
use super::{ScanError, Scans, idle};
use crate::inspections::Reader;
use rackshare_api::provisioning::{ScanDisk, ScanOrder, Since};
use rackshare_disk::{Error, Store};
use rackshare_findings::{Check, Gap, Observed, Plan};
use rackshare_scan::{Job, Reuse, Scanned};
use ring::digest::{SHA256, digest};
use std::io;
use std::ops::Range;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

/// One for each key, with and without the check for changes. Each may keep a snapshot.
const VOLUME_BASELINES: usize = 4;
/// One for each key and edition.
const IMAGE_BASELINES: usize = 32;

pub(super) struct Visit<'a> {
    scans: &'a Scans,
    store: &'a dyn Store,
    order: &'a ScanOrder,
    cancel: CancellationToken,
    seal: Seal,
    edition: u64,
}

struct Baseline {
    label: Label,
    bytes: Vec<u8>,
    /// None if it could not be stored.
    stored: Option<Stored>,
    /// What this scan read to make it.
    read_bytes: u64,
}

/// Where two disks differ.
type Changed = Vec<Range<u64>>;

/// What becomes a volume's last scan.
pub(super) struct Unkept {
    volume: Uuid,
    label: Label,
    content: Content,
    snapshot: Option<Snapshot>,
}

enum Content {
    Sealed(Vec<u8>),
    SameAs(Stored),
}

impl<'a> Visit<'a> {
    pub(super) fn new(scans: &'a Scans, order: &'a ScanOrder, cancel: CancellationToken) -> Self {
        let (store, passphrase) = (&*scans.disks.store, order.key.as_ref().map(|key| &*key.0));
        let seal = idle::run(|| Seal::new(passphrase, store.id()));
        Self { scans, store, order, cancel, edition: seal.name(&scans.scanner.edition(&order.plan)), seal }
    }

    pub(super) fn run(&self) -> Result<(Observed, Option<Unkept>), ScanError> {
        match self.order.disk {
            ScanDisk::Volume { volume, image } => match self.volume(volume, image) {
                // What it was found to be the same as has been deleted meanwhile.
                Err(ScanError::Store(Error::NoSuchImage(_))) => self.volume(volume, image),
                outcome => outcome,
            },
            ScanDisk::Image { image } => {
                let baseline = self.baseline_of(image)?;
                let reuse = baseline.as_ref().map(|baseline| Reuse { baseline: &baseline.bytes, changed: &[] });
                let mut observed = self.read(image, &self.order.plan, None, reuse)?.observed;
                observed.read_bytes += baseline.map_or(0, |baseline| baseline.read_bytes);
                if self.order.plan.names_changes() {
                    cannot_tell_changes(&mut observed, "an image has no earlier state");
                }
                Ok((observed, None))
            }
        }
    }

    fn volume(&self, volume: Uuid, image: Option<Uuid>) -> Result<(Observed, Option<Unkept>), ScanError> {
        // A scan that tells no changes must not hide them from the next one that does.
        let tells_changes = self.order.plan.checks.contains(&Check::Changes);
        let series = self.seal.name(&[tells_changes.into()]);
        let last = self.load(volume, series);
        let mut unchanged = None;
        for earlier in last.iter().map(|last| last.label.image).chain(image) {
            if unchanged.is_none() && self.differences(earlier, volume)?.is_some_and(|ranges| ranges.is_empty()) {
                unchanged = Some(earlier);
            }
        }
        let (mut subject, mut snapshot) = match unchanged {
            Some(earlier) => (earlier, None),
            None => self.scans.hidden.snapshot(volume).map(|snapshot| (snapshot.id, Some(snapshot)))?,
        };

        let mut reusable = self.compare(last.as_ref(), subject)?;
        let since_last = last.as_ref().filter(|_| self.order.since == Since::LastScan);
        let needs_image = reusable.is_none() || since_last.is_none();
        let original = image.filter(|_| needs_image).map(|image| self.baseline_of(image)).transpose()?.flatten();
        if reusable.is_none() {
            reusable = self.compare(original.as_ref(), subject)?;
        }
        let same = reusable.as_ref().filter(|(_, changed)| changed.is_empty()).map(|(baseline, _)| *baseline);
        if let Some(same) = same {
            // Some stores can tell this only of a snapshot.
            (subject, snapshot) = (same.label.image, None);
        }

        // Also without the check for changes, since only this shows that a package's checksums were rewritten.
        let since = since_last.or(original.as_ref()).map(|baseline| &*baseline.bytes);
        let reuse = reusable.as_ref().map(|(baseline, changed)| Reuse { baseline: &baseline.bytes, changed });
        let question = self.question(subject, since);
        let Scanned { mut observed, baseline } = match same.and_then(|same| self.recall(volume, question, same)) {
            Some(recalled) => recalled,
            None => self.read(subject, &self.order.plan, since, reuse).inspect(|it| self.note(volume, question, it))?,
        };
        let are_expected = image.is_some() || self.order.since == Since::LastScan || self.order.plan.names_changes();
        if tells_changes && are_expected && since.is_none() {
            let lack = if image.is_some() { "its image is deleted or unreadable" } else { "it was made blank" };
            let cure = baseline.as_ref().map_or("", |_| "; from now on, `--since last-scan` can tell it");
            cannot_tell_changes(&mut observed, &format!("{lack}{cure}"));
        }
        let unkept = baseline.map(|bytes| {
            let label = Label { series, edition: self.edition, image: subject };
            let content = match same.and_then(|same| same.stored.clone()) {
                Some(stored) => Content::SameAs(stored),
                None => Content::Sealed(idle::run(|| self.seal.close(subject, bytes))),
            };
            Unkept { volume, label, content, snapshot }
        });
        Ok((observed, unkept))
    }

    /// Stands for all that a result depends on.
    fn question(&self, subject: Uuid, since: Option<&[u8]>) -> Uuid {
        let since = since.map(|bytes| idle::run(|| digest(&SHA256, bytes).as_ref().to_vec()));
        let parts = serde_json::json!([self.scans.run, subject, self.edition, self.order.plan, since]).to_string();
        Uuid::from_bytes(*digest(&SHA256, parts.as_bytes()).as_ref().first_chunk().expect("a digest is longer"))
    }

    fn recall(&self, volume: Uuid, question: Uuid, same: &Baseline) -> Option<Scanned> {
        let json = self.seal.open(question, self.scans.baselines.result(volume).ok()?)?;
        let observed = Observed { read_bytes: 0, ..serde_json::from_slice(&json).ok()? };
        Some(Scanned { observed, baseline: Some(same.bytes.clone()) })
    }

    /// A result with a gap is not noted, since another try may close it.
    fn note(&self, volume: Uuid, question: Uuid, Scanned { observed, baseline }: &Scanned) {
        if observed.not_scanned.is_empty() && baseline.is_some() {
            let json = serde_json::to_vec(observed).expect("its keys are texts");
            if let Err(error) = self.scans.baselines.write_result(volume, &self.seal.close(question, json)) {
                tracing::warn!(%volume, "cannot keep a scan's result, so the next scan reads more: {error}");
            }
        }
    }

    /// Makes it if need be. None if the image is gone or unreadable, or the plan has no use for one.
    fn baseline_of(&self, image: Uuid) -> Result<Option<Baseline>, ScanError> {
        if self.order.plan.checks.iter().all(|check| *check == Check::Packages) {
            return Ok(None);
        }
        let lock = self.scans.images.of((image, self.edition));
        let _turn = lock.blocking_lock();
        if let Some(baseline) = self.load(image, self.edition) {
            return Ok(Some(baseline));
        }
        // Other projects may use it, so it owes nothing to this one's rules.
        let plan = Plan { rules: Vec::new(), ..self.order.plan.clone() };
        let Scanned { observed, baseline } = match self.read(image, &plan, None, None) {
            Err(ScanError::Store(Error::NoSuchImage(_))) => return Ok(None),
            scanned => scanned?,
        };
        Ok(baseline.map(|bytes| {
            let label = Label { series: self.edition, edition: self.edition, image };
            let sealed = idle::run(|| self.seal.close(image, bytes.clone()));
            let stored = self.scans.baselines.write(image, label, &sealed);
            let stored = stored
                .and_then(|stored| self.scans.baselines.trim(&stored, IMAGE_BASELINES).map(|_| stored))
                .inspect_err(|error| tracing::warn!(%image, "cannot keep its baseline: {error}"));
            Baseline { label, bytes, stored: stored.ok(), read_bytes: observed.read_bytes }
        }))
    }

    /// The newest that is whole.
    fn load(&self, disk: Uuid, series: u64) -> Option<Baseline> {
        let all = self.scans.baselines.of(disk).inspect_err(|error| tracing::warn!(%disk, "no baselines: {error}"));
        all.ok()?.into_iter().filter(|stored| stored.label.series == series).find_map(|stored| {
            let bytes = idle::run(|| self.seal.open(stored.label.image, stored.read().ok()?))?;
            _ = stored.touch();
            Some(Baseline { label: stored.label, bytes, stored: Some(stored), read_bytes: 0 })
        })
    }

    /// The baseline and where its image differs from `subject`, if it can spare any reading.
    fn compare<'b>(
        &self,
        baseline: Option<&'b Baseline>,
        subject: Uuid,
    ) -> Result<Option<(&'b Baseline, Changed)>, Error> {
        let Some(baseline) = baseline.filter(|baseline| baseline.label.edition == self.edition) else {
            return Ok(None);
        };
        Ok(self.differences(baseline.label.image, subject)?.map(|changed| (baseline, changed)))
    }

    /// None if the image is gone.
    fn differences(&self, image: Uuid, disk: Uuid) -> Result<Option<Changed>, Error> {
        match self.store.differences(image, disk) {
            Err(Error::NoSuchImage(_)) => Ok(None),
            ranges => ranges.map(Some),
        }
    }

    fn read(&self, image: Uuid, plan: &Plan, since: Option<&[u8]>, reuse: Option<Reuse>) -> Result<Scanned, ScanError> {
        let reader = Reader { disk: self.store.open_reader(image)?, cancel: self.cancel.clone() };
        let job = Job { plan, passphrase: self.order.key.as_ref().map(|key| &*key.0), since, reuse };
        let scanner = &self.scans.scanner;
        Ok(if self.store.is_shared() {
            idle::run_apart_from(&reader, |source| scanner.disk(source, &job))
        } else {
            idle::run(|| scanner.disk(&reader, &job))
        }?)
    }
}

fn cannot_tell_changes(observed: &mut Observed, why: &str) {
    observed.checks.insert(Check::Changes);
    let reason = format!("what has changed cannot be told, since {why}");
    observed.not_scanned.push(Gap { check: Some(Check::Changes), reason });
}

impl Unkept {
    pub(super) fn keep(self, scans: &Scans) -> io::Result<()> {
        let stored = match &self.content {
            Content::Sealed(sealed) => scans.baselines.write(self.volume, self.label, sealed)?,
            Content::SameAs(same) => scans.baselines.link(self.volume, self.label, same)?,
        };
        if let Some(snapshot) = self.snapshot
            && !scans.hidden.is_space_short()?
        {
            snapshot.keep();
        }
        scans.hidden.delete(scans.baselines.trim(&stored, VOLUME_BASELINES)?)
    }
}
