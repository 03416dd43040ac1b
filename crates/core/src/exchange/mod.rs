//! The exchange's amounts, commands, indexes and audit. Its records are in `model`, and its rules in `rules`.

pub(crate) mod auditor;
pub(crate) mod bid_index;
pub(crate) mod bid_request;
pub(crate) mod clearing;
pub(crate) mod credits;
pub(crate) mod index;
pub(crate) mod request;
