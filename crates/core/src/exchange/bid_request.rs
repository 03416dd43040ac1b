//! The command that places a bid. It is part of `request`.

use crate::request::requests;
use crate::{Credits, Secret};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

requests! {
    /// With an end or a duration it is for that very time. With both, it is for the duration anywhere before the end.
    #[derive(Default)]
    pub struct NewBid {
        pub name: String,
        pub project: Option<String>,
        pub market: String,
        /// It gets all of them or none.
        pub count: u32,
        pub filter: Option<String>,
        /// The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        pub duration_s: Option<u32>,
        /// The most to pay for a node and an hour, on average over its nodes.
        pub price: Credits,
        /// Whether nodes will do that their lender can take back.
        #[serde(default)]
        pub recallable: bool,
        /// Only attestable nodes will do, and the lease that it wins has `attest`.
        #[serde(default)]
        pub attest: bool,
        /// Each node that it wins boots a clone of this.
        pub image: Option<String>,
        #[serde(default)]
        pub ssh_keys: Vec<String>,
        pub user_data: Option<Secret>,
    }
}
