use crate::{ContractId, Credits, Name, ProjectId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

words! {
    /// Months are those of the calendar, in UTC.
    Interval { Hour = "hour", Day = "day", Week = "week", Month = "month" }
}

words! {
    EntryKind {
        Grant = "grant",
        Allowance = "allowance",
        /// Taken back by an operator, or with its project.
        Revocation = "revocation",
        Transfer = "transfer",
        /// For time that was delivered.
        Rent = "rent",
        /// For time that was given up.
        Fee = "fee",
    }
}

impl ProjectId {
    /// The account that credits are granted from. Its balance is minus all the others'.
    pub const ISSUER: Self = Self(uuid::Uuid::nil());
}

/// A project's credits, from when it first has any. What is held of them follows from its contracts and bids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub id: ProjectId,
    pub balance: Credits,
    pub allowance: Option<Allowance>,
}
record!(Account, ProjectId, "account");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub amount: Credits,
    pub every: Interval,
    /// It raises the balance no higher.
    pub up_to: Option<Credits>,
    pub first: Timestamp,
    /// How many have come due. Counting from the first keeps the 31st after a February.
    pub given: i64,
}

impl Allowance {
    pub fn next(&self) -> Option<Timestamp> {
        let since = match self.every {
            Interval::Hour => jiff::Span::new().try_hours(self.given),
            Interval::Day => jiff::Span::new().try_days(self.given),
            Interval::Week => jiff::Span::new().try_weeks(self.given),
            Interval::Month => jiff::Span::new().try_months(self.given),
        };
        Some(self.first.to_zoned_datetime(jiff::tz::TimeZone::UTC).checked_add(since.ok()?).ok()?.timestamp())
    }
}

/// One side of a movement of credits, as that account's project may read it. Only the database keeps these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub account: ProjectId,
    /// Kept for history, which outlasts projects.
    pub project: String,
    pub kind: EntryKind,
    /// Negative when it leaves the account.
    pub amount: Credits,
    /// After it.
    pub balance: Credits,
    /// The other side, unless that is the issuer or a buyer whom the offer did not name.
    pub other: Option<String>,
    pub contract: Option<ContractId>,
    /// The buyer's lease, or the seller's offer.
    pub subject: Option<Name>,
    pub note: String,
}
