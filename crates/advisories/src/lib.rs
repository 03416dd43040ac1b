//! OSV advisories: reads them into a feed for each release, and matches packages against a feed.
//!
//! It reads no disk, and knows nothing of sites or the network. Every call blocks.

mod compile;
mod digest;
mod error;
mod feed;
mod files;
mod matching;
mod osv;
mod ranges;
mod release;
mod severity;
mod shelf;
pub mod version;

pub use compile::{Compiled, compile};
pub use error::Error;
pub use feed::Feed;
pub use matching::report;
pub use release::{archive_of, parse_release, release_of};
pub use shelf::Shelf;
