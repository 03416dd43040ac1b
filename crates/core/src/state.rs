//! Everything that is live. History lives in the database only.

use crate::index::Indexes;
use crate::model::{
    Account, Auction, Bid, Contract, Disk, Export, Lease, Machine, Maintenance, Market, Meter, Network, Node, Notice,
    Offer, Policy, Project, Provisioner, Resource, Subscription, Switch, Title, Token, User,
};
use crate::model::{AllowList, Approval, Berth, Edition, Feed, Maker, Scan, ScanSchedule, WarmPool};
use crate::table::{Record, Table};
use jiff::Timestamp;
use std::sync::Arc;
use uuid::Uuid;

/// A record that the state has a table for.
pub trait Stored: Record {
    fn table(state: &State) -> &Table<Self>;
    fn row(record: Arc<Self>) -> Row;
}

macro_rules! tables {
    ($($table:ident: $kind:ident),*) => {
        /// Cloning is cheap, and a change to the clone copies only the path to it.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct State {
            $(pub $table: Table<$kind>,)*
            /// The time of the last change. No command runs at an earlier one.
            pub clock: Timestamp,
            pub(crate) index: Indexes,
        }

        /// Any one record.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Row {
            $($kind(Arc<$kind>),)*
        }

        pub const TABLES: &[&str] = &[$(stringify!($table)),*];

        impl Row {
            pub fn key(&self) -> (&'static str, Uuid) {
                match self {
                    $(Self::$kind(record) => (stringify!($table), record.id().into()),)*
                }
            }

            pub fn to_json(&self) -> serde_json::Result<String> {
                match self {
                    $(Self::$kind(record) => serde_json::to_string(record),)*
                }
            }

            pub fn from_json(table: &str, json: &str) -> serde_json::Result<Self> {
                match table {
                    $(stringify!($table) => serde_json::from_str(json).map(Self::$kind),)*
                    _ => Err(serde::de::Error::unknown_variant(table, TABLES)),
                }
            }
        }

        impl State {
            pub fn rows(&self) -> impl Iterator<Item = Row> {
                std::iter::empty()$(.chain(self.$table.iter().cloned().map(Row::$kind)))*
            }

            fn set(&mut self, row: &Row, present: bool) -> Option<Row> {
                match row {
                    $(Row::$kind(record) => self.$table.set(record.id(), present.then(|| record.clone())).map(Row::$kind),)*
                }
            }
        }

        $(impl Stored for $kind {
            fn table(state: &State) -> &Table<Self> {
                &state.$table
            }

            fn row(record: Arc<Self>) -> Row {
                Row::$kind(record)
            }
        })*
    };
}

tables! {
    berths: Berth, warm_pools: WarmPool, approvals: Approval, makers: Maker, editions: Edition, allow_lists: AllowList,
    projects: Project, users: User, tokens: Token, switches: Switch, nodes: Node, machines: Machine, leases: Lease,
    networks: Network, disks: Disk, exports: Export, provisioners: Provisioner, maintenance: Maintenance,
    resources: Resource, policies: Policy, subscriptions: Subscription, notices: Notice, accounts: Account,
    markets: Market, offers: Offer, contracts: Contract, meters: Meter, titles: Title, bids: Bid, auctions: Auction,
    scans: Scan, scan_schedules: ScanSchedule, feeds: Feed
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Row),
    Remove(Row),
}

impl State {
    /// The only way that a state changes, in a command and when it is loaded, so the indexes cannot fall behind.
    pub fn apply(&mut self, change: &Change) {
        let (row, present) = match change {
            Change::Put(row) => (row, true),
            Change::Remove(row) => (row, false),
        };
        let old = self.set(row, present);
        self.index.replace(old.as_ref(), present.then_some(row));
    }

    pub fn from_rows(rows: impl IntoIterator<Item = Row>, clock: Timestamp) -> Self {
        let mut state = Self { clock, ..Self::default() };
        rows.into_iter().for_each(|row| state.apply(&Change::Put(row)));
        state
    }
}
