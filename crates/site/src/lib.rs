//! The site: who has which node, its power and its VLANs.
//!
//! The [`engine`] is the single writer and the reconcilers; `http` is the API in front of it. The site never parses a
//! tenant's disk and never listens on a tenant's network.

mod berths;
mod config;
mod consoles;
mod doctor;
pub mod engine;
mod errands;
mod error;
mod files;
mod hooks;
mod http;
mod icalendar;
mod keys;
mod link;
mod listen;
mod notices;
mod prices;
mod provisioning;
mod review;
mod scans;
mod site;
mod survey;
mod switch_check;
mod usage;
mod verifiers;
mod views;

pub use config::{Config, TlsConfig};
pub use error::{Failure, StartError};
pub use files::write_private;
pub use hooks::ResourceKind;
pub use keys::Keys;
pub use listen::Endpoint;
pub use notices::{SmtpConfig, SmtpTls, WebhookConfig};
pub use site::Site;
