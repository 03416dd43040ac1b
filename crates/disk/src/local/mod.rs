//! The store on local files.
//!
//! A disk is a chain of layers, oldest first. Only the last layer of a volume is written, so a clone is its image's
//! chain plus an empty layer, and a snapshot is a volume's chain as it stands, after which the volume goes on in a new
//! layer. `directory` describes the store's files, `layer` the inside of one, and `tidy` how chains stay short.

mod catalog;
mod chain;
mod changes;
mod compare;
pub(crate) mod directory;
#[cfg(test)]
mod faults;
mod handle;
mod layer;
mod locks;
mod map;
mod marks;
mod merge;
mod reserve;
mod store;
mod tidy;
mod top;
mod view;

pub(crate) use locks::Unpoison;
pub use store::LocalStore;
