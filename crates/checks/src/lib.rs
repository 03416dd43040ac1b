//! Judges a system's files: its configuration, what changed, and signs of malware. It knows nothing of disks or packages.
//!
//! Everything but [`Clamd`] runs in a confined process, so it uses no file, clock or thread.

mod changes;
mod clamd;
mod formats;
mod inquiry;
mod paths;
mod rootkits;
mod rules;
mod system;
mod yara;

pub use changes::{FileChange, Summary, changes, is_watched};
pub use clamd::{Clamd, ClamdError};
pub use inquiry::Outcome;
pub use rootkits::rootkits;
pub use rules::Rules;
pub use system::{Entry, Kind, Origin, System};
pub use yara::{Yara, test_signature};
