//! Switches that are driven over SSH.
//!
//! One engine logs in, plans, sends and reads back. A dialect only reads a configuration and spells steps as commands.
//! This crate knows nothing of nodes or leases.

mod batch;
mod config;
mod dialects;
mod driver;
mod login;
mod neighbours;
mod plan;
mod rounds;
mod session;

#[cfg(test)]
mod captures;

pub use batch::{Applied, Batch, Ports};
pub use driver::Driver;
pub use login::{Credential, Login, host_key};

use std::time::Duration;

pub type Result<T> = std::result::Result<T, Error>;

/// The text is for operators: it can name addresses, but never a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("SSH: {0}")]
    Ssh(#[from] russh::Error),
    #[error(
        "its host key is {seen}, not the pinned {pinned}; if the key was replaced, give the new one to `rackshare switch update --host-key`"
    )]
    WrongHostKey { seen: String, pinned: String },
    #[error("it did not let {0} log in; check the user and the password or key")]
    LoginRefused(String),
    #[error("the private key cannot be read; give one in OpenSSH or PEM form, without a passphrase")]
    BadPrivateKey,
    #[error("no answer within {0:?}")]
    Silent(Duration),
    #[error("it closed the connection")]
    Dropped,
    #[error("it pages its output although told not to; let the user run `{0}`")]
    Pages(&'static str),
    #[error("it answered `{command}` with: {complaint}")]
    Refused { command: String, complaint: String },
    #[error("NVUE has no bridge br_default; move the switch's whole configuration into NVUE first")]
    NotUnderNvue,
    #[error("its answer makes no sense ({0}); is the address's dialect the right one?")]
    Garbled(&'static str),
}
