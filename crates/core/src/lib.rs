//! The site's rules: who may do what, who has which node, and what the hardware should look like.
//!
//! This crate does no I/O, reads no clock and draws no random numbers. A command is a method of [`Txn`], which works
//! on a cheap copy of the [`State`] and yields changes or a [`Refusal`]. Storing those changes, and moving hardware
//! toward them, is other crates' work.

mod actor;
mod auditor;
mod calendar;
mod exchange;
mod filter;
mod id;
mod index;
pub mod model;
mod name;
mod refusal;
pub mod request;
mod rules;
mod scans;
mod secret;
mod state;
mod table;
mod txn;
mod vlan;

pub use actor::{Actor, Owned};
pub use auditor::{audit, audit_ports, audit_uplinks};
pub use calendar::Span;
pub use exchange::auditor::audit_ledger;
pub use exchange::clearing::Cleared;
pub use exchange::credits::Credits;
pub use filter::Filter;
pub use id::{ApprovalId, BerthId, EditionId, FeedId, MakerId, PlanId, ScanId, ScheduleId, WarmPoolId};
pub use id::{
    BidId, ContractId, DiskId, ExportId, LeaseId, MaintenanceId, MarketId, NetworkId, NodeId, NoticeId, OfferId,
    PolicyId, ProjectId, ProvisionerId, ResourceId, SubscriptionId, SwitchId, TitleId, TokenId, UserId,
};
pub use name::{Mac, Name, PortName};
pub use rackshare_facts as facts;
pub use refusal::{Ground, Refusal, Result};
pub use rules::{Admission, Certificate, Examination, Learned};
pub use rules::{
    Affected, BerthNews, BmcLogin, Credential, Imported, Lot, Sale, Sighting, Stock, hardware_differences,
};
pub use scans::auditor::{Filed, audit_filed};
pub use secret::{Digest, Sealed, Sealer, Secret};
pub use state::{Change, Row, State, Stored, TABLES};
pub use table::{Record, Table};
pub use txn::{Context, Event, Outcome, Settings, Txn};
pub use vlan::{Vlan, VlanPool};
