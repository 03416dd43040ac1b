//! The store through its public interface, on real files.

mod crash;
mod format;
mod full;
mod merging;
mod model;
mod operations;
mod support;
