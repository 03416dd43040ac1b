//! The commands, as methods of [`crate::Txn`]. A public one that takes an [`crate::Actor`] authorises it first.

mod accounts;
mod adoption;
mod airlock;
mod alarms;
mod attachments;
mod baseline;
mod berths;
mod bids;
mod billing;
mod bios;
mod bonds;
mod booking;
mod boot;
mod boot_reports;
mod changes;
mod cleaning;
mod control;
mod discovery;
mod disks;
mod emergencies;
mod erasing;
mod exports;
mod guards;
mod healing;
mod homes;
mod import;
mod launch;
mod leases;
mod ledger;
mod lifecycle;
mod links;
mod listings;
mod maintenance;
mod markets;
mod networks;
mod notices;
mod offers;
mod own_provisioner;
mod placement;
mod policies;
mod probing;
mod provisioners;
mod purchases;
mod recalls;
mod resources;
mod rounds;
mod sales;
mod schedules;
mod shares;
mod sightings;
mod subletting;
mod switches;
mod tokens;
mod trust;
mod turn_downs;
mod uploads;
mod vlans;
mod volumes;
mod warmth;

pub use airlock::Examination;
pub use alarms::Admission;
pub use berths::BerthNews;
pub use discovery::differences as hardware_differences;
pub(crate) use disks::require_ready;
pub(crate) use guards::DISK_KEY_BYTES;
pub use import::Imported;
pub use maintenance::Affected;
pub use own_provisioner::BmcLogin;
pub use sales::{Lot, Sale, Stock};
pub use sightings::Sighting;
pub use tokens::Credential;
pub use trust::{Certificate, Learned};

use crate::refusal::{Result, refuse};
use crate::{Name, Record, Table};

/// A free name, for kinds whose names are site-wide.
fn unique_name<T: Record>(table: &Table<T>, name: &str) -> Result<Name> {
    let name = Name::parse(name)?;
    if table.named(&name).next().is_some() {
        refuse!(NameTaken, "the {} {name} exists already; choose another name", T::NOUN);
    }
    Ok(name)
}

/// "a, b, c and 7 more", for messages.
fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(8).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
