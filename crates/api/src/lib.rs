//! The API as it is on the wire, and its client. Request bodies are the core's commands; replies are defined here, so
//! that what is stored and what is shown can change apart.

mod adoption;
mod attestation;
mod bids;
mod calendar;
mod client;
pub mod content;
mod credits;
mod exchange;
pub mod provisioning;
mod routes;
mod scans;
pub mod special;
mod stage;
mod subscriptions;
mod switches;
mod tls;
pub mod view;

pub use client::{Client, ClientError, Follower, Stream, WorkFeed};
pub use rackshare_core::model::{
    ADDRESS, BmcReport, BootDevice, BootMode, BootStep, DiskKind, DiskState, HardwareHealth, LeaseEvent, LeaseState,
    Limit, NetworkKind, NodeState, PowerAction, PowerState, Properties, RedfishAddress, ResourceStep, Role, Room,
};
pub use rackshare_core::model::{BerthStep, BootMethod, InstallTarget, Since};
pub use rackshare_core::model::{DiskConsent, EntryKind, Interval, MarketRule};
pub use rackshare_core::{Credits, Secret, facts, request};
pub use tls::{Fingerprint, Trust, crypto_provider, pinned, presented_fingerprint};

/// The `Upgrade` protocol of consoles, tunnels and a provisioner's streams: plain bytes both ways.
pub const STREAM_PROTOCOL: &str = "rackshare-stream";
