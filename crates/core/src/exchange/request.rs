//! The exchange's commands. They are part of `request`.

use crate::Credits;
use crate::model::{DiskConsent, Interval, MarketRule};
use crate::request::requests;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

requests! {
    pub struct NewMarket {
        pub name: String,
        pub rule: MarketRule,
        #[serde(default)]
        pub settings: MarketUpdate,
    }

    /// A setting of 0 is taken away.
    #[derive(Default)]
    pub struct MarketUpdate {
        /// Replaces all of them. With none, it is open to every project.
        pub members: Option<Vec<String>>,
        /// Between an auction's rounds.
        pub every_s: Option<u32>,
        /// A dynamic market's price for an empty hour. The default is each offer's own.
        pub min_price: Option<Credits>,
        /// And for a full one. The default is twice as much.
        pub max_price: Option<Credits>,
        /// The percentage of the offered nodes that one project may have at once.
        pub max_share: Option<u8>,
        /// Each member gets it once.
        pub starting_grant: Option<Credits>,
    }

    /// In a `market`, or as an `emergency` right; of `nodes` by name, or of all the seller's that match `filter`.
    #[derive(Default)]
    pub struct NewOffer {
        pub name: String,
        pub project: Option<String>,
        pub market: Option<String>,
        pub emergency: Option<EmergencyTerms>,
        /// Naming nodes that the project has borrowed sublets the rest of its lease.
        #[serde(default)]
        pub nodes: Vec<String>,
        pub filter: Option<String>,
        /// The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
        /// Only at these hours of each week, like `mon-fri 19:00-07:00` or `sat,sun`.
        #[serde(default)]
        pub every: Vec<String>,
        /// The IANA time zone of those hours. The default is UTC.
        pub zone: Option<String>,
        #[serde(default)]
        pub except: Vec<Window>,
        /// The least, for a node and an hour.
        pub price: Credits,
        /// The projects that may buy. The default is all of the market's members.
        #[serde(default)]
        pub to: Vec<String>,
        pub longest_s: Option<u32>,
        /// Without one it is firm.
        pub recall_notice_s: Option<u32>,
        /// Needed for nodes that have local disks, or may have.
        pub disks: Option<DiskConsent>,
        /// The percentage of its price that giving up booked time costs.
        pub cancel_fee: Option<u8>,
        /// The fee is only for time that is given up less than this far ahead.
        pub cancel_notice_s: Option<u32>,
        /// A borrower may offer the rest of its lease again.
        #[serde(default)]
        pub allow_sublet: bool,
        /// Only attestable nodes are lent, and each passes the airlock before and after every borrower.
        #[serde(default)]
        pub attest: bool,
    }

    #[derive(Copy)]
    pub struct EmergencyTerms {
        /// The percentage of the nodes that can be taken at once.
        pub share: u8,
        pub notice_s: u32,
    }

    #[derive(Copy)]
    pub struct Window {
        #[schema(value_type = String, format = DateTime)]
        pub start: Timestamp,
        #[schema(value_type = String, format = DateTime)]
        pub end: Timestamp,
    }

    /// What was sold stays as it was agreed.
    #[derive(Default)]
    pub struct OfferUpdate {
        pub price: Option<Credits>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub end: Option<Timestamp>,
        /// Further times at which it does not hold.
        #[serde(default)]
        pub except: Vec<Window>,
        /// Replaces its audience. With none, it is for all of the market's members.
        pub to: Option<Vec<String>>,
        /// 0 takes the limit away.
        pub longest_s: Option<u32>,
        /// Nodes that were recalled or withdrawn, to be offered again.
        #[serde(default)]
        pub restore: Vec<String>,
    }

    /// So many nodes, or those that are named, or else all.
    #[derive(Default)]
    pub struct Recall {
        pub count: Option<u32>,
        #[serde(default)]
        pub nodes: Vec<String>,
        /// When they are on offer again. The default is the offer's end.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub until: Option<Timestamp>,
    }

    /// Takes nodes out of all the offers that their project has now. What was sold stands.
    #[derive(Default)]
    pub struct Withdrawal {
        pub project: Option<String>,
        pub nodes: Vec<String>,
        /// The default is for good.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub until: Option<Timestamp>,
    }

    #[derive(Default)]
    pub struct PoolPrice {
        /// For a node and an hour. 0 makes the pool free again.
        pub price: Credits,
    }

    #[derive(Default)]
    pub struct CreditGrant {
        /// Less than 0 takes credits back.
        pub amount: Credits,
        /// For the project's statement.
        pub note: Option<String>,
    }

    #[derive(Default)]
    pub struct Transfer {
        pub to: String,
        pub amount: Credits,
        /// For both statements.
        pub note: Option<String>,
    }

    pub struct NewAllowance {
        pub amount: Credits,
        pub every: Interval,
        /// It raises the balance no higher.
        pub up_to: Option<Credits>,
        /// When the first is given. The default is now.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub start: Option<Timestamp>,
    }
}
