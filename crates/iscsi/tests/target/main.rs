//! The target as initiators see it, over loopback.

mod clients;
mod commands;
mod fencing;
mod fixture;
mod initiator;
mod login;
