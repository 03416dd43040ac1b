//! Who may scan which disk, and whose turn it is. Plans, results and feeds only pass through, as filings.

mod access;
pub(crate) mod auditor;
pub(crate) mod index;
mod plans;
mod queue;
pub(crate) mod request;
mod results;
mod schedules;
