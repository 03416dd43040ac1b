//! Where a cluster's nodes are, as the site has it.

use crate::config::Settings;
use crate::lots::Lane;
use crate::{NEVER, instant, names};
use anyhow::Result;
use jiff::Timestamp;
use rackshare_api::view::{Bid, BidState, CalendarRow, ClaimKind, Lease, Node, Offer, OfferState};
use rackshare_api::{Client, Credits, DiskKind, MarketRule, NodeState};
use std::collections::{BTreeMap, BTreeSet};

/// The label of a lease whose node has been seen in its cluster.
pub(crate) const JOINED: &str = "joined";
/// The calendar is read from so far back, so that a small difference between clocks hides nothing.
const SKEW_S: i64 = 300;

#[derive(Debug)]
pub(crate) struct Holdings {
    pub project: String,
    /// The cluster's own nodes, those that it has borrowed, and those that it has had.
    pub seats: Vec<Seat>,
    /// Of the other nodes that would suit it.
    pub lanes: Vec<Lane>,
    /// The names of its leases and open bids.
    pub purchases: BTreeSet<String>,
    /// The open bids that are for now.
    pub bids: Vec<Bid>,
    pub budget_left: Credits,
}

#[derive(Debug)]
pub(crate) struct Seat {
    pub node: String,
    pub is_own: bool,
    pub place: Place,
    /// Of the cluster's offer of it, while that is open.
    pub price: Option<Credits>,
    pub has_volume: bool,
}

#[derive(Debug)]
pub(crate) enum Place {
    Held(Tenure),
    /// Its own, and in no lease until then.
    Unsold {
        until: i64,
    },
    Lent,
    Returning,
    /// The project has it for something else.
    Diverted,
    Elsewhere,
}

#[derive(Debug)]
pub(crate) struct Tenure {
    /// None for a node that is at home.
    pub lease: Option<Box<Lease>>,
    pub boot: Boot,
    /// When the site takes it, as things stand.
    pub ends: i64,
    pub is_recalled: bool,
    /// How far its lease could be extended.
    pub limit: i64,
    /// When an offer of it begins that the controller did not make.
    pub window: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Boot {
    /// It is handed over, and lacks its own volume.
    Wanted,
    Underway,
    Done,
}

/// All that the site says of one node.
struct Record<'a> {
    settings: &'a Settings,
    now: i64,
    node: &'a Node,
    row: &'a CalendarRow,
    lane: &'a Lane,
    offer: Option<&'a Offer>,
    is_own: bool,
}

impl Record<'_> {
    fn open_offer(&self) -> Option<&Offer> {
        self.offer.filter(|offer| offer.state == OfferState::Open)
    }

    fn window(&self) -> i64 {
        let ours = self.open_offer().map(|offer| &offer.market);
        let others = self.lane.stretches.iter().filter(|it| self.is_own && Some(&it.market) != ours);
        others.filter(|it| self.now < it.time.end).map(|it| it.time.start).min().unwrap_or(NEVER)
    }

    fn is_claimed(&self, kind: ClaimKind) -> bool {
        let now = instant(self.now + 1);
        self.row.claims.iter().any(|it| it.kind == kind && it.start <= now && it.end.is_none_or(|end| now <= end))
    }

    fn tenure(&self, lease: &Lease) -> Tenure {
        let (claims, end) = (&self.row.claims, lease.end.as_second());
        let claim = claims.iter().find(|it| it.kind == ClaimKind::Lease && it.label.as_ref() == Some(&lease.name));
        let has_until = claim.and_then(|claim| claim.end).map_or(end, Timestamp::as_second);
        let maintenance = claims.iter().filter(|it| it.kind == ClaimKind::Maintenance).map(|it| it.start.as_second());
        let ends = maintenance.filter(|start| self.now < *start).fold(has_until, i64::min);
        let is_renewable = names::purpose(&self.settings.name, &lease.name) == Some(None)
            && lease.groups.iter().all(|group| group.named)
            && ends == end;
        let offered = self.lane.stretches.iter().filter(|it| !it.is_auction && it.time.contains(&end));
        let offered = offered.map(|it| it.time.end).max().unwrap_or(end);
        let allowed =
            if self.is_own { NEVER } else { offered.min(lease.start.as_second().saturating_add(self.lane.longest)) };
        let status = self.node.status.as_ref().filter(|status| status.lease.as_ref() == Some(&lease.name));
        let volume = status.and_then(|status| status.boot.as_ref()).map(|boot| &boot.volume);
        let has_own = volume == Some(&names::of_node(&self.settings.name, &self.node.name));
        Tenure {
            lease: Some(lease.clone().into()),
            boot: match lease.settled {
                true if has_own => Boot::Done,
                true => Boot::Wanted,
                false => Boot::Underway,
            },
            ends,
            is_recalled: has_until < end,
            limit: if is_renewable { self.lane.free_until(end).min(allowed).max(end) } else { ends },
            window: self.window(),
        }
    }

    /// Of a node that no lease of the cluster has.
    fn place(&self) -> Place {
        let (state, free_until) = (self.node.state, self.lane.free_until(self.now));
        let is_usable = matches!(state, NodeState::Cleaning | NodeState::Preparing)
            || state == if self.settings.at_home { NodeState::Home } else { NodeState::Free };
        if self.is_claimed(ClaimKind::Lease) {
            Place::Diverted
        } else if !self.is_own {
            Place::Elsewhere
        } else if self.is_claimed(ClaimKind::Busy) {
            match self.offer {
                Some(offer) if offer.withheld.is_empty() => Place::Lent,
                Some(_) => Place::Returning,
                None => Place::Elsewhere,
            }
        } else if !is_usable {
            if state == NodeState::Home { Place::Diverted } else { Place::Elsewhere }
        } else if self.settings.at_home && self.open_offer().is_none() {
            let boot = if state == NodeState::Home { Boot::Done } else { Boot::Underway };
            let (ends, window) = (free_until, self.window());
            Place::Held(Tenure { lease: None, boot, ends, is_recalled: false, limit: ends, window })
        } else {
            Place::Unsold { until: free_until.min(self.window()) }
        }
    }
}

/// Far enough for every extension and need.
fn horizon(settings: &Settings, now: i64) -> i64 {
    let needs = settings.strategy.needs.iter().map(|need| need.by.as_second() + need.duration.get());
    needs.fold(now, i64::max) + 2 * settings.strategy.term.max(settings.own_term).get()
}

async fn budget_left(client: &Client, settings: &Settings, now: i64) -> Result<(String, Credits)> {
    let account = client.account().await?;
    let Some(budget) = settings.strategy.budget else { return Ok((account.project, account.available)) };
    let report = client.chargeback([Some(instant(settings.strategy.period_at(now).start)), None]).await?;
    let spent = report.iter().filter(|line| line.project == account.project).map(|line| line.spent).sum();
    Ok((account.project, account.available.min(budget - account.held - spent)))
}

impl Holdings {
    pub(crate) async fn read(client: &Client, settings: &Settings) -> Result<Self> {
        let (cluster, now) = (&settings.name, Timestamp::now().as_second());
        let ((project, budget_left), horizon) = (budget_left(client, settings, now).await?, horizon(settings, now));
        // Before the leases, so that a bid that wins meanwhile is seen twice rather than not at all.
        let mut bids = client.bids().await?;
        let mut leases = client.leases(false).await?;
        let (nodes, rows, offers, markets, volumes) = tokio::try_join!(
            client.nodes(None),
            client.calendar(None, Some(instant(now - SKEW_S)), Some(instant(horizon))),
            client.offers(),
            client.markets(),
            client.disks(DiskKind::Volume),
        )?;
        let matching = match &settings.filter {
            Some(filter) => &client.nodes(Some(filter)).await?,
            None => &nodes,
        };
        let is_ours = |owner: &String, name: &str| *owner == project && names::purpose(cluster, name).is_some();
        leases.retain(|lease| is_ours(&lease.project, &lease.name));
        let mut purchases: BTreeSet<_> = leases.iter().map(|lease| lease.name.clone()).collect();
        bids.retain(|bid| {
            bid.state == BidState::Open && is_ours(&bid.project, &bid.name) && purchases.insert(bid.name.clone())
        });

        let matching: BTreeSet<_> = matching.iter().map(|node| &node.name).collect();
        let volumes: BTreeSet<_> = volumes.into_iter().map(|volume| volume.name).collect();
        let auctions = markets.into_iter().filter(|it| it.rule == MarketRule::Auction).map(|it| it.name).collect();
        let rows: BTreeMap<_, _> = rows.iter().map(|row| (&row.node, row)).collect();
        let started = leases.iter().filter(|lease| lease.started);
        let leases: BTreeMap<_, _> = started.filter_map(|lease| Some((lease.nodes.first()?, lease))).collect();
        let own_offers: BTreeMap<_, _> =
            offers.iter().filter(|it| it.project == project).map(|it| (&it.name, it)).collect();
        let limited = offers.iter().filter_map(|offer| Some((offer, i64::from(offer.longest_s?))));
        let longest: BTreeMap<_, _> =
            limited.flat_map(|(it, most)| it.nodes.iter().map(move |node| (node, most))).collect();

        bids.retain(|bid| names::purpose(cluster, &bid.name) == Some(None));
        let mut holdings =
            Self { project: project.clone(), seats: Vec::new(), lanes: Vec::new(), purchases, bids, budget_left };
        let now = Timestamp::now().as_second();
        for node in &nodes {
            let Some(row) = rows.get(&node.name) else { continue };
            let (name, suits) = (names::of_node(cluster, &node.name), matching.contains(&node.name));
            let (is_projects, lease) = (node.owner.as_ref() == Some(&project), leases.get(&node.name));
            let (is_own, has_volume) = (is_projects && (suits || lease.is_some()), volumes.contains(&name));
            let lane = Lane::new(row, node, &auctions, horizon, longest.get(&node.name).copied().unwrap_or(NEVER));
            if is_own || has_volume || lease.is_some() {
                let record =
                    Record { settings, now, node, row, lane: &lane, offer: own_offers.get(&name).copied(), is_own };
                let place = lease.map_or_else(|| record.place(), |lease| Place::Held(record.tenure(lease)));
                let price = record.open_offer().map(|offer| offer.price);
                holdings.seats.push(Seat { node: node.name.clone(), is_own, place, price, has_volume });
            }
            if suits && !is_projects && settings.image.is_some() {
                holdings.lanes.push(lane);
            }
        }
        Ok(holdings)
    }
}
