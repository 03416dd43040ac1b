//! Lending, recalling and paying, on a clock that the tests set. The auditor runs after every step.

mod booking;
mod ledger;
mod offers;
mod payments;
mod properties;
mod recalls;
mod site;
mod subletting;
