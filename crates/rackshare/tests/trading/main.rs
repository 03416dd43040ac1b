//! The exchange from the command line, on simulated hardware. The core's own tests have the arithmetic.

#[path = "../common/mod.rs"]
mod common;

mod credits;
mod lending;

use common::{Site, User};
use serde_json::Value;

/// `owner` has n1 and n2. `guest` and `other` have 100 credits each. There is the posted market `open`.
struct Exchange {
    site: Site,
    owner: User,
    guest: User,
    other: User,
}

impl Exchange {
    fn new() -> Self {
        let site = Site::with_nodes(2);
        let [owner, guest, other] = ["owner", "guest", "other"].map(|name| site.project(name));
        for line in [
            "node update n1 --owner owner",
            "node update n2 --owner owner",
            "credit grant guest 100",
            "credit grant other 100",
            "market create open --rule posted",
        ] {
            site.ok(line);
        }
        Self { site, owner, guest, other }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

impl User {
    /// Its balance, what is held, and what is available.
    fn funds(&self) -> [String; 3] {
        let account = self.json("credit balance");
        ["balance", "held", "available"].map(|field| text(&account[field]).into())
    }
}
