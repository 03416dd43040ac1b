//! Linux's integrity measurement architecture: its log, and following a node by it.

mod allow_list;
mod ascii;
mod entry;
mod monitor;

pub use allow_list::AllowList;
pub use ascii::from_ascii;
pub use entry::{Entries, Entry, replay};
pub use monitor::{MAX_REPORT_BYTES, Monitor, Verdict};
