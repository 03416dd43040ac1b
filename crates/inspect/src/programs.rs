//! The files that IMA measures when they are run, mapped as code, loaded as a module or started by kexec.

use crate::unpack::{is_packed, unpack};
use rackshare_filesystems::{Fault, Kind, Tree, Unread};
use ring::digest::{Context, SHA256, digest};
use std::collections::HashMap;
use std::ops::Range;

pub(crate) type Sha256 = [u8; 32];

/// Programs and libraries, scripts, and kernels: those that UEFI starts, x86's and aarch64's.
const MAGICS: [(usize, &[u8]); 5] = [(0, b"\x7fELF"), (0, b"#!"), (0, b"MZ"), (0x202, b"HdrS"), (0x38, b"ARM\x64")];
const HEAD_BYTES: usize = 1024;
const PIECE_BYTES: usize = 256 << 10;
const MAX_PACKED_BYTES: u64 = 256 << 20;
const MAX_HASHED_BYTES: u64 = 64 << 30;
const MAX_PROGRAMS: usize = 1_000_000;

/// Fills a buffer with a file's next bytes.
pub(crate) type ReadNext<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<(), Fault>;

pub(crate) struct Programs {
    pub(crate) list: Vec<(String, Sha256)>,
    /// By the digest of the packed file, since an initramfs repeats many modules.
    unpacked: HashMap<Sha256, Option<Sha256>>,
    hashed_bytes: u64,
    piece: Vec<u8>,
}

impl Programs {
    pub(crate) fn new() -> Self {
        Self { list: Vec::new(), unpacked: HashMap::new(), hashed_bytes: 0, piece: vec![0; PIECE_BYTES] }
    }

    pub(crate) fn add_tree(&mut self, tree: &Tree) -> Result<(), Fault> {
        let mut listed = HashMap::<_, Range<usize>>::new();
        tree.walk(|found| {
            let found = match found {
                Ok(found) if found.metadata.kind == Kind::File => found,
                Ok(_) | Err(Unread { fault: Fault::Encrypted { .. }, .. }) => return Ok(()),
                Err(unread) => return Err(unread.fault),
            };
            let (path, identity, start, mut offset) = (found.path, found.identity, self.list.len(), 0);
            if let Some(mut first) = identity.and_then(|identity| listed.get(&identity)).cloned() {
                return first.try_for_each(|at| self.push(path, self.list[at].1));
            }
            let mut file = match found.open() {
                Err(Fault::Encrypted { .. }) => return Ok(()),
                file => file?,
            };
            self.add(path, found.metadata.mode & 0o111 != 0, file.size, &mut |buffer| {
                offset += buffer.len();
                file.read_at(buffer, offset - buffer.len())
            })?;
            listed.extend(identity.filter(|_| self.list.len() > start).zip(Some(start..self.list.len())));
            Ok(())
        })
    }

    /// Of a file that is no program, it reads only the start.
    pub(crate) fn add(&mut self, path: &str, is_executable: bool, size: usize, read: ReadNext) -> Result<(), Fault> {
        let mut head = [0; HEAD_BYTES];
        let head = &mut head[..size.min(HEAD_BYTES)];
        read(head)?;
        let has = |&(at, magic): &(usize, &[u8])| head.get(at..).is_some_and(|rest| rest.starts_with(magic));
        if is_packed(head) && is_module_or_kernel(path) && size as u64 <= MAX_PACKED_BYTES {
            let mut bytes = head.to_vec();
            bytes.resize(size, 0);
            read(&mut bytes[head.len()..])?;
            return self.add_packed(path, bytes);
        }
        // `execve` measures a file before it looks at its format, and a shell then runs one that has none.
        if !is_executable && !MAGICS.iter().any(has) {
            return Ok(());
        }
        self.count(size)?;
        let mut hash = Context::new(&SHA256);
        hash.update(head);
        for offset in (head.len()..size).step_by(PIECE_BYTES) {
            let piece = &mut self.piece[..PIECE_BYTES.min(size - offset)];
            read(piece)?;
            hash.update(piece);
        }
        self.push(path, sha256(hash.finish()))
    }

    /// `finit_module` measures a compressed module as it is stored, but from Linux 6.19 on as it is unpacked. The
    /// agent's modules, and a compressed kernel, are unpacked before the kernel sees them.
    fn add_packed(&mut self, path: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.count(bytes.len())?;
        let packed = sha256(digest(&SHA256, &bytes));
        if !self.unpacked.contains_key(&packed) {
            // One that does not unpack cannot be loaded.
            let unpacked = unpack(path, bytes, MAX_PACKED_BYTES).ok();
            self.count(unpacked.as_ref().map_or(0, Vec::len))?;
            self.unpacked.insert(packed, unpacked.map(|bytes| sha256(digest(&SHA256, &bytes))));
        }
        std::iter::once(packed).chain(self.unpacked[&packed]).try_for_each(|digest| self.push(path, digest))
    }

    fn count(&mut self, bytes: usize) -> Result<(), Fault> {
        self.hashed_bytes = self.hashed_bytes.saturating_add(bytes as u64);
        if self.hashed_bytes > MAX_HASHED_BYTES {
            return Err(Fault::unsupported(
                "the disk",
                format!("more than {} GiB of programs", MAX_HASHED_BYTES >> 30),
            ));
        }
        Ok(())
    }

    fn push(&mut self, path: &str, digest: Sha256) -> Result<(), Fault> {
        if self.list.len() == MAX_PROGRAMS {
            return Err(Fault::unsupported("the disk", format!("more than {MAX_PROGRAMS} programs")));
        }
        self.list.push((path.to_owned(), digest));
        Ok(())
    }
}

fn is_module_or_kernel(path: &str) -> bool {
    let name = path.rsplit_once('/').map_or(path, |(_, name)| name);
    name.contains(".ko.") || name.starts_with("vmlinuz")
}

fn sha256(digest: ring::digest::Digest) -> Sha256 {
    digest.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// For each, its digest, its path and a zero.
pub(crate) fn encode(list: &[(String, Sha256)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (path, digest) in list {
        bytes.extend_from_slice(digest);
        bytes.extend(path.bytes().take_while(|&byte| byte != 0).chain([0]));
    }
    bytes
}

pub(crate) fn decode(mut bytes: &[u8]) -> Option<Vec<(String, Sha256)>> {
    let mut list = Vec::new();
    while let Some((digest, rest)) = bytes.split_first_chunk().filter(|_| list.len() < MAX_PROGRAMS) {
        let path = std::ffi::CStr::from_bytes_until_nul(rest).ok()?;
        list.push((path.to_str().ok()?.to_owned(), *digest));
        bytes = &rest[path.count_bytes() + 1..];
    }
    bytes.is_empty().then_some(list)
}
