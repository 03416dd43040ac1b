//! The parent's side of a folder. Whatever the child asks, and however the folder changes meanwhile, only directories and
//! regular files beneath it are opened.

use super::{MAX_FRAME_BYTES, Request};
use crate::names::bytes_of;
use crate::{Kind, Metadata, name_of};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, SeekFrom, Stat};
use rustix::io::Errno;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// The kernel's own file systems, where reading may block, never end, or do something: proc, sysfs, devpts, both
/// cgroups, debugfs, tracefs, securityfs, selinuxfs, bpf, pstore, efivarfs, configfs, binfmt_misc, mqueue, fusectl,
/// rpc_pipefs, nfsd and nsfs.
const VIRTUAL: [i128; 19] = [
    0x9fa0,
    0x6265_6572,
    0x1cd1,
    0x27_e0eb,
    0x6367_7270,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0xf97c_ff8c,
    0xcafe_4a11,
    0x6165_676c,
    0xde5e_81e4,
    0x6265_6570,
    0x4249_4e4d,
    0x1980_0202,
    0x6573_5543,
    0x6759_6969,
    0x6e66_7364,
    0x6e73_6673,
];
/// About two million entries.
const MAX_LISTING_BYTES: usize = 256 << 20;
const MAX_RANGES: usize = 1 << 16;

pub(crate) struct Host {
    root: OwnedFd,
    /// The file that is being read.
    last: Option<(String, File)>,
}

impl Host {
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        Ok(Self {
            root: fs::open(root, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?,
            last: None,
        })
    }

    /// None if the request makes no sense.
    pub(crate) fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let answer = self.carry_out(serde_json::from_slice(request).ok()?);
        let is_error = u8::from(answer.is_err());
        let mut reply = answer.unwrap_or_else(|error| error.to_string().into_bytes());
        reply.push(is_error);
        Some(reply)
    }

    fn carry_out(&mut self, request: Request) -> io::Result<Vec<u8>> {
        Ok(match request {
            Request::Root => serde_json::to_vec(&metadata(&fs::fstat(&self.root)?))?,
            Request::List { path } => self.list(&path, MAX_LISTING_BYTES)?,
            Request::Open { path } => serde_json::to_vec(&data(self.file(path)?)?)?,
            Request::Read { path, offset, length } => {
                let mut bytes = vec![0; length.min(MAX_FRAME_BYTES)];
                let count = self.file(path)?.read_at(&mut bytes, offset)?;
                bytes.truncate(count);
                bytes
            }
        })
    }

    /// A handle that opens nothing: a device's driver is not called, and a FIFO does not wait.
    fn locate(&self, path: &str) -> io::Result<OwnedFd> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        Ok(fs::openat2(&self.root, bytes_of(&format!(".{path}")), flags, Mode::empty(), resolve)?)
    }

    /// As JSON, which is written entry by entry so that its size is all that is held.
    fn list(&self, path: &str, most_bytes: usize) -> io::Result<Vec<u8>> {
        let (handle, mut json) = (self.locate(path)?, b"[".to_vec());
        if is_virtual(&handle)? {
            return Ok(b"[]".into());
        }
        for entry in Dir::new(fs::openat(&handle, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
            let entry = entry?;
            let name = entry.file_name();
            // The root's `..` lies outside the folder.
            if matches!(name.to_bytes(), b"." | b"..") {
                continue;
            }
            let described = match describe(&handle, name) {
                Err(Errno::NOENT) => continue,
                described => described.map_err(|error| error.to_string()),
            };
            if json.len() > 1 {
                json.push(b',');
            }
            serde_json::to_writer(&mut json, &(name_of(name.to_bytes()), described))?;
            if json.len() > most_bytes {
                return Err(io::Error::other(format!("its listing is larger than {} MiB", most_bytes >> 20)));
            }
        }
        json.push(b']');
        Ok(json)
    }

    fn file(&mut self, path: String) -> io::Result<&File> {
        let file = match self.last.take() {
            Some((last, file)) if last == path => file,
            _ => {
                let handle = self.locate(&path)?;
                if !FileType::from_raw_mode(fs::fstat(&handle)?.st_mode).is_file() || is_virtual(&handle)? {
                    return Err(io::Error::other("it is not a regular file"));
                }
                // By its handle, it is still the file that was just looked at.
                fs::open(path_of(&handle), OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into()
            }
        };
        Ok(&self.last.insert((path, file)).1)
    }
}

fn is_virtual(handle: &OwnedFd) -> io::Result<bool> {
    Ok(VIRTUAL.contains(&fs::fstatfs(handle)?.f_type.into()))
}

fn path_of(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn metadata(stat: &Stat) -> Metadata {
    Metadata::new(stat.st_mode.into(), stat.st_uid.into(), stat.st_gid.into(), stat.st_size.try_into().unwrap_or(0))
}

fn describe(directory: &OwnedFd, name: &CStr) -> Result<Metadata, Errno> {
    let mut metadata = metadata(&fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?);
    match metadata.kind {
        Kind::Link => metadata.target = Some(name_of(fs::readlinkat(directory, name, Vec::new())?.as_bytes()).into()),
        Kind::File => {
            let path = Path::new(&path_of(directory)).join(std::ffi::OsStr::from_bytes(name.to_bytes()));
            metadata.has_capabilities = fs::lgetxattr(path, "security.capability", &mut [0; 64]).is_ok();
        }
        _ => {}
    }
    Ok(metadata)
}

fn data(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (mut ranges, mut end) = (Vec::new(), 0);
    while end < u64::MAX {
        let start = match fs::seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = if ranges.len() == MAX_RANGES { u64::MAX } else { fs::seek(file, SeekFrom::Hole(start))? };
        ranges.push(start..end);
    }
    Ok(ranges)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::confined::folder::Names;

    fn names(root: &Path, path: &str, most_bytes: usize) -> io::Result<Vec<String>> {
        let names: Names = serde_json::from_slice(&Host::open(root)?.list(path, most_bytes)?)?;
        Ok(names.into_iter().map(|(name, _)| name).collect())
    }

    #[test]
    fn a_listing_is_whole_or_refused_and_tells_nothing_of_the_folder_above() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("x".repeat(1000), folder.path().join("link")).unwrap();
        assert_eq!(names(folder.path(), "", 2000).unwrap(), ["link"]);
        assert!(names(folder.path(), "", 1000).unwrap_err().to_string().contains("its listing is larger"));
    }

    #[test]
    fn dev_is_listed_since_files_can_be_hidden_there() {
        assert!(names(Path::new("/"), "/dev", MAX_LISTING_BYTES).unwrap().contains(&"null".to_owned()));
    }
}
