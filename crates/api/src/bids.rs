//! Bids and rounds: their views, which are part of `view`, and their routes.

use crate::client::Result;
use crate::request::NewBid;
use crate::view::views;
use crate::{Client, Credits};
use jiff::Timestamp;
pub use rackshare_core::model::BidState;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Bid {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        /// Null once the market is deleted.
        pub market: Option<String>,
        pub state: BidState,
        pub count: u32,
        pub filter: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        /// Shorter than its window if it can start later.
        pub duration_s: u32,
        pub price: Credits,
        pub recallable: bool,
        pub attest: bool,
        pub image: Option<String>,
        /// Its whole value while it is open, and then nothing.
        pub held: Credits,
        /// When an open bid will be decided, if the market has regular rounds.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub next_round: Option<Timestamp>,
        /// A round has it now, so it cannot be withdrawn.
        pub clearing: bool,
        /// The name of the lease that it won.
        pub lease: Option<String>,
        pub lease_id: Option<Uuid>,
        /// What a winner pays in all, if its lease runs as booked.
        pub cost: Option<Credits>,
        /// Why it lost.
        pub reason: Option<String>,
        /// The lowest price that would have won, had all other bids been the same. Null unless it was outbid.
        pub winning_price: Option<Credits>,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
    }

    /// A round of an auction that was cleared.
    pub struct Round {
        pub market: String,
        pub number: u64,
        #[schema(value_type = String, format = DateTime)]
        pub at: Timestamp,
        /// How many bids.
        pub won: usize,
        pub lost: usize,
        /// By all winners together.
        pub paid: Credits,
    }
}

impl Client {
    pub async fn bids(&self) -> Result<Vec<Bid>> {
        self.list("bids", &(), usize::MAX).await
    }

    pub async fn bid(&self, bid: &str) -> Result<Bid> {
        self.call(Method::GET, &["bids", bid]).await
    }

    pub async fn create_bid(&self, request: &NewBid) -> Result<Bid> {
        self.submit(Method::POST, &["bids"], request).await
    }

    pub async fn withdraw_bid(&self, bid: &str) -> Result<Bid> {
        self.call(Method::DELETE, &["bids", bid]).await
    }

    pub async fn clear_market(&self, market: &str) -> Result<Round> {
        self.call(Method::POST, &["markets", market, "clear"]).await
    }
}
