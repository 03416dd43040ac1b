//! The target as initiators see it, over loopback.

mod changes;
mod clients;
mod commands;
mod conformance;
mod digests;
mod fast_paths;
mod fencing;
mod fixture;
mod initiator;
mod login;
mod sharing;
mod space;
