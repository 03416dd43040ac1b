//! Markets, offers and contracts: their views, which are part of `view`, and their routes.

use crate::client::Result;
use crate::request::{MarketUpdate, NewMarket, NewOffer, OfferUpdate, PoolPrice, Recall, Window, Withdrawal};
use crate::view::views;
use crate::{Client, Credits, DiskConsent, MarketRule};
use jiff::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Market {
        pub id: Uuid,
        pub name: String,
        pub rule: MarketRule,
        /// To every project.
        pub open: bool,
        /// Of one that is not. Only operators see those that are not their own.
        pub members: Vec<String>,
        pub every_s: Option<u32>,
        pub min_price: Option<Credits>,
        pub max_price: Option<Credits>,
        /// A percentage.
        pub max_share: Option<u8>,
        pub starting_grant: Option<Credits>,
    }

    /// The nodes that the caller could have for all of a time, without anybody moving.
    pub struct Depth {
        pub market: String,
        #[schema(value_type = String, format = DateTime)]
        pub from: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub to: Timestamp,
        /// The cheapest first.
        pub supply: Vec<PriceLevel>,
    }

    pub struct PriceLevel {
        /// For the dearest hour. In an auction it is the least that the sellers take.
        pub price: Credits,
        pub recallable: bool,
        pub nodes: usize,
    }

    /// What the time in one step was sold for. Cancelled time does not count.
    pub struct PricePoint {
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        pub low: Credits,
        pub mean: Credits,
        pub high: Credits,
        pub node_hours: f64,
    }

    /// What a borrower agrees to, beside the price.
    pub struct Terms {
        /// Null if it is firm.
        pub recall_notice_s: Option<u32>,
        pub disks: Option<DiskConsent>,
        /// The percentage of its price that giving up booked time costs.
        pub cancel_fee: Option<u8>,
        /// Time that lies further ahead is given up for nothing.
        pub cancel_notice_s: Option<u32>,
        pub allow_sublet: bool,
        /// Its nodes pass the airlock before and after each borrower.
        pub attest: bool,
    }

    pub struct Offer {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        pub state: OfferState,
        /// Null for an emergency right.
        pub market: Option<String>,
        pub emergency: Option<crate::request::EmergencyTerms>,
        /// Without those that are withheld.
        pub nodes: Vec<String>,
        pub filter: Option<String>,
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        pub every: Vec<String>,
        pub zone: Option<String>,
        pub except: Vec<Window>,
        /// The next ten stretches of time that all of that comes to.
        pub next: Vec<Window>,
        pub price: Credits,
        /// Its audience, if it has one. A buyer sees only its own projects.
        pub to: Vec<String>,
        pub longest_s: Option<u32>,
        #[serde(flatten)]
        pub terms: Terms,
        /// A lease can last to the offer's end, and its nodes are then cleaned. This is the longest that one of them
        /// was measured to take, or the site's turnaround if that is longer.
        pub cleaning_s: u32,
        /// This and what follows are for the seller.
        pub withheld: Vec<WithheldNode>,
        /// Listed nodes that are not sold as things stand, and why.
        pub warnings: Vec<String>,
        /// The lease whose time it sublets.
        pub sublet_of: Option<String>,
        /// How many are not settled yet.
        pub contracts: Option<usize>,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum OfferState {
        Open,
        /// It sells no more, and goes when its last contract is settled.
        Closed,
    }

    /// It was recalled or withdrawn.
    pub struct WithheldNode {
        pub node: String,
        /// When the last borrower's time with it ends. Its owner can book it from then on.
        #[schema(value_type = String, format = DateTime)]
        pub returned: Timestamp,
        /// When it is on offer again.
        #[schema(value_type = String, format = DateTime)]
        pub until: Timestamp,
    }

    /// What a lease has bought under one offer. Both sides read it.
    pub struct Contract {
        pub id: Uuid,
        pub state: ContractState,
        pub seller: String,
        /// The seller is told only if its offer named the buyer.
        pub buyer: Option<String>,
        /// For the buyer.
        pub lease: Option<String>,
        pub offer: String,
        /// Null under an emergency right.
        pub market: Option<String>,
        /// Those of a lease that has not started may still change, within the offer.
        pub nodes: Vec<String>,
        /// For each node and hour. Empty if it was settled before it began.
        pub rates: Vec<Rate>,
        #[serde(flatten)]
        pub terms: Terms,
        /// The sum of the next three.
        pub cost: Credits,
        pub paid: Credits,
        pub fees: Credits,
        pub held: Credits,
        #[schema(value_type = String, format = DateTime)]
        pub created: Timestamp,
    }

    #[derive(Copy, Eq)]
    #[serde(rename_all = "snake_case")]
    pub enum ContractState {
        Booked,
        Running,
        Settled,
    }

    pub struct Rate {
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        pub price: Credits,
    }
}

impl Client {
    pub async fn markets(&self) -> Result<Vec<Market>> {
        self.list("markets", &(), usize::MAX).await
    }

    pub async fn market(&self, market: &str) -> Result<Market> {
        self.call(Method::GET, &["markets", market]).await
    }

    pub async fn create_market(&self, request: &NewMarket) -> Result<Market> {
        self.submit(Method::POST, &["markets"], request).await
    }

    pub async fn update_market(&self, market: &str, update: &MarketUpdate) -> Result<Market> {
        self.submit(Method::PATCH, &["markets", market], update).await
    }

    pub async fn delete_market(&self, market: &str) -> Result<()> {
        self.call(Method::DELETE, &["markets", market]).await
    }

    /// The default is the coming hour.
    pub async fn depth(&self, market: &str, from: Option<Timestamp>, to: Option<Timestamp>) -> Result<Depth> {
        self.fetch(self.request(Method::GET, &["markets", market, "depth"])?.query(&[("from", from), ("to", to)])).await
    }

    /// The default is from a week ago to a week ahead, by the day.
    pub async fn prices(
        &self,
        market: &str,
        [from, to]: [Option<Timestamp>; 2],
        step_s: Option<u32>,
    ) -> Result<Vec<PricePoint>> {
        let query = (("from", from), ("to", to), ("step_s", step_s));
        self.fetch(self.request(Method::GET, &["markets", market, "prices"])?.query(&query)).await
    }

    pub async fn pool_price(&self) -> Result<PoolPrice> {
        self.call(Method::GET, &["pool"]).await
    }

    pub async fn set_pool_price(&self, price: Credits) -> Result<PoolPrice> {
        self.submit(Method::PUT, &["pool"], &PoolPrice { price }).await
    }

    /// The caller's own and those that are open to it, with emergency rights.
    pub async fn offers(&self) -> Result<Vec<Offer>> {
        self.list("offers", &(), usize::MAX).await
    }

    pub async fn offer(&self, offer: &str) -> Result<Offer> {
        self.call(Method::GET, &["offers", offer]).await
    }

    pub async fn create_offer(&self, request: &NewOffer) -> Result<Offer> {
        self.submit(Method::POST, &["offers"], request).await
    }

    pub async fn update_offer(&self, offer: &str, update: &OfferUpdate) -> Result<Offer> {
        self.submit(Method::PATCH, &["offers", offer], update).await
    }

    pub async fn delete_offer(&self, offer: &str) -> Result<Offer> {
        self.call(Method::DELETE, &["offers", offer]).await
    }

    pub async fn recall(&self, offer: &str, request: &Recall) -> Result<Offer> {
        self.submit(Method::POST, &["offers", offer, "recall"], request).await
    }

    /// Gives the offers that had them.
    pub async fn withdraw_nodes(&self, request: &Withdrawal) -> Result<Vec<Offer>> {
        self.submit(Method::POST, &["withdrawals"], request).await
    }

    /// With `all`, settled ones too.
    pub async fn contracts(&self, all: bool) -> Result<Vec<Contract>> {
        self.list("contracts", &[("all", all)], usize::MAX).await
    }

    pub async fn contract(&self, id: &str) -> Result<Contract> {
        self.call(Method::GET, &["contracts", id]).await
    }
}
