//! Accounts and the ledger: their views, which are part of `view`, and their routes.

use crate::client::Result;
use crate::request::{CreditGrant, NewAllowance, Transfer};
use crate::view::views;
use crate::{Client, Credits, EntryKind, Interval};
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Account {
        pub project: String,
        pub balance: Credits,
        /// The part of that which bookings and bids may still come to.
        pub held: Credits,
        pub available: Credits,
        pub allowance: Option<Allowance>,
    }

    pub struct Allowance {
        pub amount: Credits,
        pub every: Interval,
        pub up_to: Option<Credits>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub next: Option<Timestamp>,
    }

    /// A line of a project's statement.
    pub struct Entry {
        #[schema(value_type = String, format = DateTime)]
        pub at: Timestamp,
        pub project: String,
        pub kind: EntryKind,
        /// Negative when it leaves the account.
        pub amount: Credits,
        /// After it.
        pub balance: Credits,
        /// The other project. A seller is told only if its offer named the buyer.
        pub other: Option<String>,
        /// The buyer's lease, or the seller's offer.
        pub subject: Option<String>,
        pub contract: Option<Uuid>,
        pub note: String,
    }

    /// One project's entries in a period, added up. `closing` is `opening + granted + transferred + earned - spent`.
    #[derive(Default)]
    pub struct Chargeback {
        pub project: String,
        pub opening: Credits,
        /// With allowances, and less what was taken back.
        pub granted: Credits,
        /// Received, less given.
        pub transferred: Credits,
        pub earned: Credits,
        pub spent: Credits,
        pub closing: Credits,
    }
}

impl Client {
    /// Of the project that this client is for.
    pub async fn account(&self) -> Result<Account> {
        self.call(Method::GET, &["credits"]).await
    }

    pub async fn accounts(&self) -> Result<Vec<Account>> {
        self.list("accounts", &(), usize::MAX).await
    }

    pub async fn grant_credits(&self, project: &str, request: &CreditGrant) -> Result<Account> {
        self.submit(Method::POST, &["projects", project, "grants"], request).await
    }

    /// None ends it.
    pub async fn set_allowance(&self, project: &str, allowance: Option<&NewAllowance>) -> Result<Account> {
        match allowance {
            Some(allowance) => self.submit(Method::PUT, &["projects", project, "allowance"], allowance).await,
            None => self.call(Method::DELETE, &["projects", project, "allowance"]).await,
        }
    }

    pub async fn transfer_credits(&self, request: &Transfer) -> Result<Account> {
        self.submit(Method::POST, &["transfers"], request).await
    }

    /// Oldest first. The default is all of them.
    pub async fn statement(&self, [from, to]: [Option<Timestamp>; 2]) -> Result<Vec<Entry>> {
        self.list("ledger", &[("from", from), ("to", to)], usize::MAX).await
    }

    /// For each project that has entries in the period.
    pub async fn chargeback(&self, [from, to]: [Option<Timestamp>; 2]) -> Result<Vec<Chargeback>> {
        self.fetch(self.request(Method::GET, &["chargeback"])?.query(&[("from", from), ("to", to)])).await
    }
}
