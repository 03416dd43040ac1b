//! Making an ext4 file system of the user's files, without being root.

use anyhow::{Context, Result, bail, ensure};
use indicatif::BinaryBytes;
use std::fs::{Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use tokio::fs;

const BLOCK_BYTES: u64 = 4096;
const LABEL_BYTES: usize = 16;
/// ext4's own default.
const BYTES_PER_INODE: u64 = 16 << 10;

/// A private folder for [`make`], since what is gathered there is readable by all.
pub(crate) fn workplace() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("rackshare-").permissions(Permissions::from_mode(0o700)).tempdir();
    folder.context("cannot make a temporary folder; set TMPDIR to one with room for the files")
}

/// Returns a sparse file in `workplace`. Each path lies at the top under its own name; `.` puts its content there.
pub(crate) async fn make(workplace: &Path, paths: &[PathBuf], label: &str, size: Option<u64>) -> Result<PathBuf> {
    let (root, image) = (workplace.join("root"), workplace.join("ext4"));
    fs::create_dir(&root).await?;
    let mut tree = Tree { workplace: fs::metadata(workplace).await?, inodes: 0, blocks: 0 };
    for path in paths {
        tree.gather(path, path.file_name().map_or(root.clone(), |name| root.join(name)), &root).await?;
    }
    // On top come the journal, the inode tables, and some room to work in.
    let content = tree.blocks * BLOCK_BYTES;
    let size = size.unwrap_or((content + content / 8 + tree.inodes * 1024 + (64 << 20)).next_multiple_of(1 << 20));
    let too_small = || format!("the files take {}; give a larger --size, or none", BinaryBytes(content));
    ensure!(size > content, too_small());
    fs::File::create(&image).await?.set_len(size).await.context("cannot make a temporary file of that size")?;

    let inodes = (size / BYTES_PER_INODE).max(tree.inodes + tree.inodes / 8 + 64);
    // It is in sbin, which most users do not search.
    let mut search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    search.push(":/usr/sbin:/sbin");
    let mut mke2fs = tokio::process::Command::new("mke2fs");
    mke2fs.env("PATH", search).env("LC_ALL", "C").kill_on_drop(true);
    mke2fs.args(["-q", "-F", "-t", "ext4", "-m", "0", "-b", &BLOCK_BYTES.to_string(), "-N", &inodes.to_string()]);
    // 1000 is the first user of nearly every cloud image. A copied ACL could shut that user out.
    mke2fs.args(["-E", "root_owner=1000:1000,no_copy_xattrs", "-L", &label[..label.floor_char_boundary(LABEL_BYTES)]]);
    let output =
        mke2fs.arg("-d").args([&root, &image]).output().await.context("cannot run mke2fs; install e2fsprogs")?;
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(image),
        said if said.contains("Could not allocate") || said.contains("Not enough space") => bail!(too_small()),
        said => bail!("mke2fs failed: {said}"),
    }
}

/// The one folder that `mke2fs` takes, in which everybody may read everything.
struct Tree {
    workplace: Metadata,
    inodes: u64,
    blocks: u64,
}

impl Tree {
    /// Follows `path` if it is a link, but no link below it.
    async fn gather(&mut self, path: &Path, place: PathBuf, root: &Path) -> Result<()> {
        let cannot_add = |path: &Path| format!("cannot add {}", path.display());
        let mut to_do = vec![(fs::canonicalize(path).await.with_context(|| cannot_add(path))?, place)];
        while let Some((from, to)) = to_do.pop() {
            self.add(&from, &to, to == root, &mut to_do).await.with_context(|| cannot_add(&from))?;
        }
        Ok(())
    }

    async fn add(&mut self, from: &Path, to: &Path, is_root: bool, to_do: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
        let metadata = fs::symlink_metadata(from).await?;
        if (metadata.dev(), metadata.ino()) == (self.workplace.dev(), self.workplace.ino()) {
            return Ok(());
        }
        ensure!(is_root || fs::symlink_metadata(to).await.is_err(), "another of the paths has its name; rename one");
        self.inodes += 1;
        self.blocks += metadata.len().div_ceil(BLOCK_BYTES);
        if metadata.is_dir() {
            fs::create_dir_all(to).await?;
            fs::set_permissions(to, Permissions::from_mode(0o755)).await?;
            let mut entries = fs::read_dir(from).await?;
            while let Some(entry) = entries.next_entry().await? {
                to_do.push((entry.path(), to.join(entry.file_name())));
            }
        } else if metadata.is_symlink() {
            fs::symlink(fs::read_link(from).await?, to).await?;
        } else {
            ensure!(metadata.is_file(), "it is not a file, a folder or a symbolic link; leave it out");
            // A link costs nothing, but shares its mode with the user's file, and cannot leave its file system.
            let mode = metadata.mode() & 0o777 | if metadata.mode() & 0o100 == 0 { 0o444 } else { 0o555 };
            if metadata.mode() & 0o7777 != mode || fs::hard_link(from, to).await.is_err() {
                fs::copy(from, to).await.context("copying it failed; is there room in TMPDIR?")?;
                fs::set_permissions(to, Permissions::from_mode(mode)).await?;
                std::fs::File::open(to)?.set_modified(metadata.modified()?)?;
            }
        }
        Ok(())
    }
}
