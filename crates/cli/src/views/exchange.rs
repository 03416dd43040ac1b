//! Markets, offers, contracts and credits.

use super::calendar::few;
use super::{duration, listed, time, yes_no};
use crate::output::{Fields, View, table};
use rackshare_api::DiskConsent;
use rackshare_api::request::Window;
use rackshare_api::view::*;

fn seconds(count: u32) -> String {
    duration(count.into())
}

fn windows(windows: &[Window]) -> String {
    listed(windows.iter().take(3).map(|window| format!("{} to {}", time(window.start), time(window.end))))
}

fn terms(terms: &Terms) -> String {
    let recall = terms.recall_notice_s.map_or("firm".into(), |notice| format!("recall in {}", seconds(notice)));
    let disks =
        terms.disks.map(|disks| if disks == DiskConsent::Erase { "disks erased" } else { "disks exposed" }.into());
    let within = terms.cancel_notice_s.map(|notice| format!(" within {}", seconds(notice))).unwrap_or_default();
    let fee = terms.cancel_fee.map(|percent| format!("{percent}% to cancel{within}"));
    let attested = terms.attest.then(|| "attested".into());
    listed(
        [Some(recall), disks, attested, fee, terms.allow_sublet.then(|| "may be sublet".into())].into_iter().flatten(),
    )
}

impl View for Market {
    const COLUMNS: &[&str] =
        &["name", "rule", "members", "every", "min price", "max price", "max share", "starting grant"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("rule", self.rule.to_string()),
            ("members", if self.open { "all".into() } else { listed(&self.members) }),
            ("every", listed(self.every_s.map(seconds))),
            ("min price", listed(self.min_price)),
            ("max price", listed(self.max_price)),
            ("max share", listed(self.max_share.map(|percent| format!("{percent}%")))),
            ("starting grant", listed(self.starting_grant)),
            ("id", self.id.to_string()),
        ]
    }
}

impl View for Depth {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        let free = self.supply.iter().map(|level| level.nodes).sum::<usize>();
        vec![
            ("market", self.market.clone()),
            ("from", time(self.from)),
            ("to", time(self.to)),
            ("free", free.to_string()),
        ]
    }

    fn parts(&self) -> String {
        table(&self.supply)
    }
}

impl View for PriceLevel {
    const COLUMNS: &[&str] = &["price", "nodes", "recallable"];

    fn fields(&self) -> Fields {
        vec![
            ("price", self.price.to_string()),
            ("nodes", self.nodes.to_string()),
            ("recallable", yes_no(self.recallable)),
        ]
    }
}

impl View for PricePoint {
    const COLUMNS: &[&str] = &["from", "low", "mean", "high", "node-hours"];

    fn fields(&self) -> Fields {
        vec![
            ("from", time(self.start)),
            ("low", self.low.to_string()),
            ("mean", self.mean.to_string()),
            ("high", self.high.to_string()),
            ("node-hours", format!("{:.1}", self.node_hours)),
        ]
    }
}

impl View for Offer {
    const COLUMNS: &[&str] =
        &["name", "project", "state", "market", "emergency", "nodes", "start", "end", "price", "terms"];

    fn fields(&self) -> Fields {
        let took = if self.cleaning_s > 0 {
            format!("; that takes up to {}", seconds(self.cleaning_s))
        } else {
            String::new()
        };
        let mut fields = vec![
            ("name", self.name.clone()),
            ("project", self.project.clone()),
            ("state", if self.state == OfferState::Open { "open" } else { "closed" }.into()),
            ("market", listed(&self.market)),
            ("emergency", listed(self.emergency.map(|it| format!("{}% in {}", it.share, seconds(it.notice_s))))),
            ("nodes", few(&self.nodes)),
            ("filter", listed(&self.filter)),
            ("sublet of", listed(&self.sublet_of)),
            ("start", time(self.start)),
            ("end", time(self.end)),
            ("every", listed(self.zone.as_ref().map(|zone| format!("{} ({zone})", self.every.join("; "))))),
            ("except", windows(&self.except)),
            ("next", if self.every.is_empty() && self.except.is_empty() { String::new() } else { windows(&self.next) }),
            ("price", self.price.to_string()),
            ("to", listed(&self.to)),
            ("longest", listed(self.longest_s.map(seconds))),
            ("terms", terms(&self.terms)),
            (
                "return",
                listed(self.contracts.map(|_| format!("once clean after a lease, which may be after the end{took}"))),
            ),
            ("contracts", listed(self.contracts)),
            ("id", self.id.to_string()),
        ];
        fields.extend(self.warnings.iter().map(|warning| ("warning", warning.clone())));
        fields
    }

    fn parts(&self) -> String {
        table(&self.withheld)
    }
}

impl View for WithheldNode {
    const COLUMNS: &[&str] = &["withheld", "yours from", "until"];

    fn fields(&self) -> Fields {
        vec![("withheld", self.node.clone()), ("yours from", time(self.returned)), ("until", time(self.until))]
    }
}

fn prices(contract: &Contract) -> String {
    let prices = || contract.rates.iter().map(|rate| rate.price);
    listed(
        prices()
            .min()
            .zip(prices().max())
            .map(|(low, high)| if low == high { low.to_string() } else { format!("{low} to {high}") }),
    )
}

/// For the lease that has it.
pub(super) fn summary(contract: &Contract) -> String {
    format!("{} from {} at {}; {}", few(&contract.nodes), contract.seller, prices(contract), terms(&contract.terms))
}

impl View for Contract {
    const COLUMNS: &[&str] =
        &["id", "state", "seller", "offer", "buyer", "lease", "nodes", "start", "end", "price", "cost"];

    fn fields(&self) -> Fields {
        let state = match self.state {
            ContractState::Booked => "booked",
            ContractState::Running => "running",
            ContractState::Settled => "settled",
        };
        vec![
            ("id", self.id.to_string()),
            ("state", state.into()),
            ("seller", self.seller.clone()),
            ("offer", self.offer.clone()),
            ("market", self.market.clone().unwrap_or("none: an emergency right".into())),
            ("buyer", listed(&self.buyer)),
            ("lease", listed(&self.lease)),
            ("nodes", few(&self.nodes)),
            ("start", listed(self.rates.first().map(|rate| time(rate.start)))),
            ("end", listed(self.rates.last().map(|rate| time(rate.end)))),
            ("price", prices(self)),
            ("terms", terms(&self.terms)),
            ("cost", self.cost.to_string()),
            ("paid", self.paid.to_string()),
            ("fees", self.fees.to_string()),
            ("held", self.held.to_string()),
        ]
    }

    fn parts(&self) -> String {
        if self.rates.len() > 1 { table(&self.rates) } else { String::new() }
    }
}

impl View for Rate {
    const COLUMNS: &[&str] = &["from", "to", "price"];

    fn fields(&self) -> Fields {
        vec![("from", time(self.start)), ("to", time(self.end)), ("price", self.price.to_string())]
    }
}

impl View for Account {
    const COLUMNS: &[&str] = &["project", "balance", "held", "available", "allowance"];

    fn fields(&self) -> Fields {
        let allowance = self.allowance.as_ref().map(|Allowance { amount, every, up_to, next }| {
            let rest = [up_to.map(|most| format!("up to {most}")), next.map(|next| format!("next at {}", time(next)))];
            listed(std::iter::once(format!("{amount} every {every}")).chain(rest.into_iter().flatten()))
        });
        vec![
            ("project", self.project.clone()),
            ("balance", self.balance.to_string()),
            ("held", self.held.to_string()),
            ("available", self.available.to_string()),
            ("allowance", listed(allowance)),
        ]
    }
}

impl View for Entry {
    const COLUMNS: &[&str] = &["time", "project", "kind", "amount", "balance", "other", "subject", "note", "contract"];

    fn fields(&self) -> Fields {
        let values = [
            time(self.at),
            self.project.clone(),
            self.kind.to_string(),
            self.amount.to_string(),
            self.balance.to_string(),
            listed(&self.other),
            listed(&self.subject),
            self.note.clone(),
            listed(self.contract),
        ];
        Self::COLUMNS.iter().copied().zip(values).collect()
    }
}

impl View for Chargeback {
    const COLUMNS: &[&str] = &["project", "opening", "granted", "transferred", "earned", "spent", "closing"];

    fn fields(&self) -> Fields {
        let amounts = [self.opening, self.granted, self.transferred, self.earned, self.spent, self.closing];
        Self::COLUMNS
            .iter()
            .copied()
            .zip(std::iter::once(self.project.clone()).chain(amounts.map(String::from)))
            .collect()
    }
}
