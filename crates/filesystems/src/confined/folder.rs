//! A folder of the host, which the child sees only by asking its parent. The child follows links, and the parent none.

mod host;

pub(super) use host::Host;

use super::{Frame, MAX_FRAME_BYTES, Outbox};
use crate::fingerprint::Trace;
use crate::formats::{Contents, Entry, FileSystem, Listing, Trouble};
use crate::names::bytes_of;
use crate::{Metadata, Subvolume};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A reply is its bytes or the text of an error, and then one byte that says which.
#[derive(Serialize, Deserialize)]
enum Request {
    /// Gives [`Metadata`].
    Root,
    /// Gives [`Names`].
    List {
        path: String,
    },
    /// Gives the ranges that are not holes.
    Open {
        path: String,
    },
    Read {
        path: String,
        offset: u64,
        length: usize,
    },
}

type Names = Vec<(String, Result<Metadata, String>)>;

pub(super) struct Folder(pub(super) Outbox);

struct File<'a> {
    folder: &'a Folder,
    path: String,
    data: Vec<Range<u64>>,
}

impl Folder {
    fn bytes(&self, request: &Request) -> Result<Vec<u8>, Trouble> {
        let message = serde_json::to_vec(request).map_err(std::io::Error::from)?;
        let mut reply = self.0.exchange(Frame::Folder { length: message.len() }, &message);
        if reply.pop() == Some(0) { Ok(reply) } else { Err(Trouble::Refused(String::from_utf8_lossy(&reply).into())) }
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Trouble> {
        Ok(serde_json::from_slice(&self.bytes(request)?).map_err(std::io::Error::from)?)
    }
}

impl FileSystem for Folder {
    fn root(&self, _: &Subvolume) -> Result<Entry, Trouble> {
        Ok(Entry::Described(Box::new(self.ask(&Request::Root))))
    }

    fn entries(&self, path: &str, _: u128) -> Result<Listing, Trouble> {
        let mut entries = Listing::default();
        for (name, metadata) in self.ask::<Names>(&Request::List { path: path.to_owned() })? {
            entries.add(&bytes_of(&name), Entry::Described(Box::new(metadata.map_err(Trouble::Refused))))?;
        }
        Ok(entries)
    }

    fn open(&self, path: &str, _: u128) -> Result<Box<dyn Contents + '_>, Trouble> {
        let data = self.ask(&Request::Open { path: path.to_owned() })?;
        Ok(Box::new(File { folder: self, path: path.to_owned(), data }))
    }
}

impl Contents for File<'_> {
    fn read(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, Trouble> {
        let request = Request::Read { path: self.path.clone(), offset, length: buffer.len().min(MAX_FRAME_BYTES) };
        Ok(std::io::Read::read(&mut &self.folder.bytes(&request)?[..], buffer)?)
    }

    fn data(&self) -> Vec<Range<u64>> {
        self.data.clone()
    }

    fn trace(&mut self, _: &mut Trace) -> Result<bool, Trouble> {
        Ok(false)
    }
}
