//! The baselines' files: `DISK/1.SERIES.EDITION.IMAGE`, where 1 is the format and the time of change is the last use.
//!
//! None is synced, or ever changed. One that a crash has torn fails its seal, and is passed over. `DISK/result` is what
//! the last scan observed, and has no format: only the process that wrote it can open it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use uuid::Uuid;

const FORMAT: &str = "1";
const RESULT: &str = "result";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label {
    /// A disk's new baseline replaces those of its series.
    pub(super) series: u64,
    /// Only a scan of the same edition can reuse it.
    pub(super) edition: u64,
    /// What was scanned.
    pub(super) image: Uuid,
}

impl Label {
    fn name(self) -> String {
        format!("{FORMAT}.{:016x}.{:016x}.{}", self.series, self.edition, self.image)
    }

    fn parse(name: &str) -> Option<Self> {
        let [FORMAT, series, edition, image] = name.split('.').collect::<Vec<_>>()[..] else { return None };
        let number = |text| u64::from_str_radix(text, 16).ok();
        Some(Self { series: number(series)?, edition: number(edition)?, image: image.parse().ok()? })
    }
}

#[derive(Clone)]
pub(super) struct Stored {
    disk: Uuid,
    path: PathBuf,
    pub(super) label: Label,
    pub(super) used: SystemTime,
}

impl Stored {
    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        fs::read(&self.path)
    }

    pub(super) fn touch(&self) -> io::Result<()> {
        File::open(&self.path)?.set_modified(SystemTime::now())
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(&self.path))
    }
}

fn unless_gone<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn names(directory: &Path) -> io::Result<Vec<String>> {
    let list = || fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect();
    unless_gone(list())
}

pub(super) struct Baselines(PathBuf);

impl Baselines {
    pub(super) fn at(directory: PathBuf) -> Self {
        Self(directory)
    }

    fn directory(&self, disk: Uuid) -> PathBuf {
        self.0.join(disk.to_string())
    }

    pub(super) fn disks(&self) -> io::Result<Vec<Uuid>> {
        Ok(names(&self.0)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The last used first.
    pub(super) fn of(&self, disk: Uuid) -> io::Result<Vec<Stored>> {
        let (directory, mut all) = (self.directory(disk), Vec::new());
        for label in names(&directory)?.iter().filter_map(|name| Label::parse(name)) {
            let path = directory.join(label.name());
            let used = unless_gone(path.metadata().and_then(|found| found.modified()).map(Some))?;
            all.extend(used.map(|used| Stored { disk, path, label, used }));
        }
        all.sort_by_key(|stored| std::cmp::Reverse(stored.used));
        Ok(all)
    }

    pub(super) fn write(&self, disk: Uuid, label: Label, sealed: &[u8]) -> io::Result<Stored> {
        let stored = self.prepare(disk, label)?;
        // Other disks may have links to a torn one.
        stored.remove()?;
        File::create_new(&stored.path)?.write_all(sealed).inspect_err(|_| _ = stored.remove())?;
        Ok(stored)
    }

    /// Takes no space, however many untouched clones an image has.
    pub(super) fn link(&self, disk: Uuid, label: Label, same: &Stored) -> io::Result<Stored> {
        let stored = self.prepare(disk, label)?;
        if stored.path != same.path {
            stored.remove()?;
            fs::hard_link(&same.path, &stored.path)?;
        }
        Ok(stored)
    }

    fn prepare(&self, disk: Uuid, label: Label) -> io::Result<Stored> {
        Ok(Stored { disk, path: self.make_directory(disk)?.join(label.name()), label, used: SystemTime::now() })
    }

    fn make_directory(&self, disk: Uuid) -> io::Result<PathBuf> {
        let directory = self.directory(disk);
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).map(|()| directory)
    }

    pub(super) fn result(&self, disk: Uuid) -> io::Result<Vec<u8>> {
        fs::read(self.directory(disk).join(RESULT))
    }

    pub(super) fn write_result(&self, disk: Uuid, sealed: &[u8]) -> io::Result<()> {
        fs::write(self.make_directory(disk)?.join(RESULT), sealed)
    }

    /// Removes those that `newest` replaces, and all but `most` of its disk's. Gives the images that none is of now.
    pub(super) fn trim(&self, newest: &Stored, most: usize) -> io::Result<Vec<Uuid>> {
        let (mut kept, mut freed) = (vec![newest.label.image], Vec::new());
        for stored in self.of(newest.disk)?.iter().filter(|stored| stored.label != newest.label) {
            if stored.label.series != newest.label.series && kept.len() < most {
                kept.push(stored.label.image);
            } else {
                stored.remove()?;
                freed.push(stored.label.image);
            }
        }
        freed.retain(|image| !kept.contains(image));
        Ok(freed)
    }

    /// Gives the images that its baselines were of.
    pub(super) fn forget(&self, disk: Uuid) -> io::Result<Vec<Uuid>> {
        let images = self.of(disk)?.iter().map(|stored| stored.label.image).collect();
        unless_gone(fs::remove_dir_all(self.directory(disk))).map(|()| images)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_replaces_its_series_and_then_the_longest_unused() {
        let (directory, disk) = (tempfile::tempdir().unwrap(), Uuid::new_v4());
        let baselines = Baselines::at(directory.path().join("scans"));
        let put = |series, image| {
            let stored =
                baselines.write(disk, Label { series, edition: 7, image: Uuid::from_u128(image) }, b"x").unwrap();
            let used = SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(series);
            File::open(&stored.path).unwrap().set_modified(used).unwrap();
            baselines.trim(&stored, 2).unwrap().iter().map(Uuid::as_u128).collect::<Vec<_>>()
        };
        assert_eq!(
            [put(1, 10), put(1, 11), put(2, 12), put(3, 12), put(4, 13)],
            [vec![], vec![10], vec![], vec![11], vec![]]
        );
        assert_eq!(baselines.forget(disk).unwrap(), [13, 12].map(Uuid::from_u128));
        assert!(baselines.disks().unwrap().is_empty());
    }
}
