//! The store on local files.
//!
//! A disk is a chain of layers, oldest first. Only the last layer of a volume is ever written, so a clone is its
//! image's chain plus an empty layer, and a snapshot is a volume's chain as it stands, after which the volume goes on
//! in a new layer. `directory` describes the store's files, and `layer` the inside of one.

mod catalog;
pub(crate) mod directory;
pub(crate) mod layer;
mod locks;
mod reader;
mod store;
mod top;
mod view;
mod volume;

pub use store::LocalStore;
