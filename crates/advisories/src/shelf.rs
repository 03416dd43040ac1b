//! Feeds in a local folder, a file for each release.

use crate::release::Release;
use crate::{Error, Feed};
use rackshare_findings::FeedSummary;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Shelf {
    folder: PathBuf,
}

impl Shelf {
    /// The folder is made by the first `put`.
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into() }
    }

    fn file(&self, release: Release) -> PathBuf {
        self.folder.join(release.to_string().replace([':', ' '], "-") + Feed::SUFFIX)
    }

    pub fn get(&self, release: &str) -> Result<Option<Feed>, Error> {
        let file = self.file(Release::parse(release)?);
        let exists = file.try_exists().map_err(|cause| Error::unreadable(file.display(), cause))?;
        exists.then(|| Feed::read(&file)).transpose()
    }

    /// Replaces its release's feed whole, or not at all.
    pub fn put(&self, feed: &Feed) -> Result<(), Error> {
        let path = self.file(feed.release());
        let write = || -> std::io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o644)).tempfile_in(&self.folder)?;
            file.write_all(feed.bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(|cause| Error::Unwritable { place: path.display().to_string(), cause: cause.to_string() })
    }

    /// The releases that have a file, even a damaged one.
    pub fn releases(&self) -> Result<Vec<String>, Error> {
        let unreadable = |cause| Error::unreadable(self.folder.display(), cause);
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(unreadable)?,
        };
        let mut releases = Vec::new();
        for entry in entries {
            let name = entry.map_err(unreadable)?.file_name().to_string_lossy().into_owned();
            let Some(stem) = name.strip_suffix(Feed::SUFFIX) else { continue };
            let release = stem.rsplit_once('-').map_or(stem.into(), |(name, number)| format!("{name}:{number}"));
            releases.extend(Release::parse(&release.replace('-', " ")).ok());
        }
        releases.sort();
        Ok(releases.iter().map(Release::to_string).collect())
    }

    pub fn list(&self) -> Result<Vec<FeedSummary>, Error> {
        let summary = |release: &String| Ok(self.get(release)?.map(|feed| feed.summary()));
        self.releases()?.iter().map(summary).filter_map(Result::transpose).collect()
    }
}
