//! Bids and rounds, one command at a time, so that anything can be made to happen in the middle of a round.

mod bids;
mod hall;
mod premiums;
mod rounds;
