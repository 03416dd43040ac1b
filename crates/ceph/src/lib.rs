//! Images and volumes in a Ceph pool: [`CephStore`], which several provisioners can share.
//!
//! This crate owns the layout in the pool, the fencing of writers and the local cache of images. It knows nothing of
//! leases, projects or iSCSI. `catalog` describes the layout, and `fence` the hand-over of a volume.

mod base;
mod cache;
mod catalog;
mod changes;
mod cluster;
mod compare;
mod config;
mod create;
mod disk;
mod fence;
mod ffi;
mod handles;
mod record;
mod store;
mod tidy;

pub use config::{CephConfig, OpenError};
pub use store::CephStore;

/// The size of RBD's objects. A clone's first write to one copies it whole, so this is a quarter of the usual size.
const OBJECT_SIZE: u64 = 1 << 20;

/// Why an operation stopped. It keeps Ceph's error number, on which some callers try again.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Ceph(#[from] ffi::Failure),
    #[error(transparent)]
    Disk(#[from] rackshare_disk::Error),
}

impl From<Fault> for rackshare_disk::Error {
    fn from(fault: Fault) -> Self {
        use rustix::io::Errno;
        match fault {
            Fault::Ceph(failure) if matches!(failure.errno, Errno::NOSPC | Errno::DQUOT) => Self::Full,
            Fault::Ceph(failure) => Self::Backend(failure.to_string()),
            Fault::Disk(error) => error,
        }
    }
}

/// For a length or an index that is bounded by something in memory.
fn index(number: u64) -> usize {
    usize::try_from(number).expect("it fits in memory")
}
