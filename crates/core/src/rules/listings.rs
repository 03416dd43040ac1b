//! Which nodes an offer lists, and whether a borrower may have one.

use super::some_of;
use crate::model::{Bound, Choice, DiskConsent, Lease, Node, Offer, Role};
use crate::refusal::{Result, refuse};
use crate::request::{NewOffer, Withdrawal};
use crate::{Actor, Filter, NodeId, OfferId, ProjectId, Span, State, Txn};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const FILTER_BYTES: usize = 2048;
/// Each is judged against its seller's nodes whenever the inventory changes.
const MOST_FILTERS: usize = 100;
/// Each is looked at by every booking that the node might suit.
const MOST_ON_A_NODE: usize = 100;

/// One offer's first overlap with each other, from some second on. Most nodes are in the same ones.
type Overlaps = BTreeMap<(OfferId, i64), Option<Span>>;

fn is_of(node: &Node, seller: ProjectId) -> bool {
    node.owner.unwrap_or(ProjectId::SITE) == seller
}

impl State {
    /// A node's place in a lease that is pending or active.
    pub fn place_of<'a>(&self, lease: &'a Lease, node: NodeId) -> Option<&'a Bound> {
        let claim =
            self.index.lanes.get(node.0).and_then(|lane| lane.claims.iter().find(|claim| claim.lease == lease.id));
        let likely = claim.and_then(|claim| lease.nodes().nth(claim.slot)).filter(|place| place.id == node);
        likely.or_else(|| lease.nodes().find(|place| place.id == node))
    }

    /// Whether the node may pass to the lease: as its project's own, from the pool, or on the terms that it was sold on.
    pub fn may_pass_to(&self, lease: &Lease, node: NodeId) -> bool {
        let record = &self.nodes[node];
        let is_lent =
            || self.contract_of(lease, node).is_some_and(|contract| contract.terms.obstacle(record, self).is_none());
        (record.is_open_to(lease.project) || is_lent()) && self.is_attested_enough(lease, record)
    }

    /// What the offer behind a place in the lease chose for the node's local disks. None if it chose nothing, or there
    /// is no offer. Ask before the lease ends: its contracts are history after that.
    pub fn disk_consent(&self, lease: &Lease, node: NodeId) -> Option<DiskConsent> {
        self.contract_of(lease, node)?.terms.disks
    }

    /// Another offer in its market that has the node at some of the same time.
    fn rival(&self, offer: &Offer, node: NodeId, known: &mut Overlaps) -> Option<(&Arc<Offer>, Span)> {
        let is_rival = |other: &&Arc<Offer>| {
            other.id != offer.id
                && other.sublet_of == offer.sublet_of
                && other.market().is_some_and(|it| offer.market() == Some(it))
        };
        self.offers_of(node).filter(is_rival).find_map(|other| {
            let start = offer.back_from(node).max(other.back_from(node)).max(self.clock.as_second());
            let mut own = offer.schedule.within(Span { start, end: other.schedule.end.as_second() });
            let overlap = || own.find_map(|stretch| other.schedule.within(stretch).next());
            Some((other, (*known.entry((other.id, start)).or_insert_with(overlap))?))
        })
    }

    pub(super) fn require_no_overlap(&self, offer: &Offer) -> Result<()> {
        let mut known = Overlaps::new();
        match offer.nodes.iter().find_map(|node| Some((node, self.rival(offer, *node, &mut known)?))) {
            None => Ok(()),
            Some((node, (other, time))) => refuse!(
                Conflict,
                "{} is in the offer {} from {} to {} already, in the same market; choose another time, or change that offer",
                self.nodes[*node].name,
                other.name,
                time.starts(),
                time.ends()
            ),
        }
    }

    fn is_crowded(&self, node: NodeId) -> bool {
        self.offers_of(node).nth(MOST_ON_A_NODE - 1).is_some()
    }

    /// For a new offer.
    pub(super) fn require_lendable(&self, offer: &Offer) -> Result<()> {
        if let Some(node) = offer.nodes.iter().find(|node| self.is_crowded(**node)) {
            let name = &self.nodes[*node].name;
            refuse!(
                Conflict,
                "{name} is in {MOST_ON_A_NODE} offers, which is the most; one offer can recur, with --every"
            );
        }
        let nodes = || offer.nodes.iter().map(|node| &self.nodes[*node]);
        // A node of the pool that nobody can lease for now does not keep the others from having a price.
        match nodes().filter(|node| node.owner.is_some()).find_map(|node| offer.terms.obstacle(node, self)) {
            None => Ok(()),
            Some(obstacle) => {
                let names: Vec<_> =
                    nodes().filter(|it| offer.terms.obstacle(it, self) == Some(obstacle)).map(|it| &it.name).collect();
                refuse!(Conflict, "{}{} {obstacle}", if names.len() > 1 { "each of " } else { "" }, some_of(names))
            }
        }
    }

    fn matching_nodes(&self, seller: ProjectId, filter: &Filter) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(move |node| is_of(node, seller) && filter.matches(node, self)).map(|node| node.id)
    }

    /// Those that are open, and in a market.
    fn filter_offers_by(&self, seller: ProjectId) -> Vec<OfferId> {
        let offers = self.offers_by(seller).filter(|it| it.open && it.market().is_some() && it.choice != Choice::Name);
        offers.map(|offer| offer.id).collect()
    }

    /// A seller's offers in markets that list a node, and of those `by_filter` the ones that it could come to match.
    fn might_sell(&self, seller: ProjectId, node: NodeId, by_filter: &[OfferId]) -> BTreeSet<OfferId> {
        let listing = self.offers_of(node).filter(|it| it.project == seller && it.market().is_some()).map(|it| it.id);
        listing.chain(by_filter.iter().copied().filter(|_| is_of(&self.nodes[node], seller))).collect()
    }

    /// Whether somebody has bought time of the node that is not over.
    pub(super) fn is_sold(&self, node: NodeId, now: Timestamp) -> bool {
        self.titles_on(node).next().is_some()
            || self.claims_after(node, now).any(|lease| self.contract_of(lease, node).is_some())
    }
}

impl Txn<'_> {
    pub(super) fn choose_nodes(&self, offer: &mut Offer, request: &NewOffer) -> Result<()> {
        let seller = self.project_name(offer.project);
        if request.nodes.is_empty() {
            if request.filter.as_ref().is_some_and(|filter| filter.len() > FILTER_BYTES) {
                refuse!(Invalid, "an offer's filter is at most {FILTER_BYTES} bytes; name the nodes instead");
            }
            if self.offers_by(offer.project).filter(|it| it.open && it.choice != Choice::Name).count() >= MOST_FILTERS {
                refuse!(Conflict, "a project has at most {MOST_FILTERS} offers by filter; name the nodes instead");
            }
            let filter = Filter::new(request.filter.as_deref(), self)?;
            if filter.properties().contains("state") {
                refuse!(Invalid, "an offer's filter cannot read a node's state; a busy node is not sold anyway");
            }
            offer.nodes = self.matching_nodes(offer.project, &filter).collect();
            if offer.nodes.is_empty() && (request.filter.is_some() || offer.project != ProjectId::SITE) {
                refuse!(DoesNotFit, "no node of {seller} matches; only a node's owner can offer it");
            }
            return Ok(());
        }
        if request.filter.is_some() {
            refuse!(Invalid, "give either node names or a filter");
        }
        let nodes: Vec<_> = request.nodes.iter().map(|name| self.nodes.find(name)).collect::<Result<_>>()?;
        offer.nodes = nodes.iter().map(|node| node.id).collect();
        if nodes.iter().all(|node| is_of(node, offer.project)) { Ok(()) } else { self.draft_sublet(offer, &nodes) }
    }

    /// After the inventory has changed. A node that comes to match is not listed twice in one market.
    pub(super) fn relist(&mut self) {
        let offers: Vec<_> = self.offers.iter().cloned().collect();
        for offer in offers {
            let is_kept = |node: &NodeId| {
                self.nodes.get(*node).is_some_and(|node| offer.sublet_of.is_some() || is_of(node, offer.project))
            };
            let nodes: BTreeSet<_> = match &offer.choice {
                Choice::Filter { filter } if offer.open => {
                    let mut known = Overlaps::new();
                    let is_listed = |node: &NodeId| {
                        offer.nodes.contains(node)
                            || !self.is_crowded(*node) && self.rival(&offer, *node, &mut known).is_none()
                    };
                    let filter = Filter::new(filter.as_deref(), self);
                    filter
                        .iter()
                        .flat_map(|filter| self.matching_nodes(offer.project, filter))
                        .filter(is_listed)
                        .collect()
                }
                _ => offer.nodes.iter().copied().filter(is_kept).collect(),
            };
            let mut withheld = offer.withheld.clone();
            withheld.retain(|node, _| is_kept(node));
            if nodes != offer.nodes || withheld != offer.withheld {
                self.put(Offer { nodes, withheld, ..Offer::clone(&offer) });
            }
        }
    }

    /// Refused while a borrower's time with it lies ahead.
    pub(super) fn require_unsold(&self, node: NodeId) -> Result<()> {
        if self.is_sold(node, self.now) {
            refuse!(Conflict, "{} is lent; try again once those leases have ended", self.nodes[node].name);
        }
        Ok(())
    }

    /// Sublet time is paid for although no lease claims it.
    pub(super) fn require_no_title(&self, node: NodeId) -> Result<()> {
        self.titles_on(node).next().map_or(Ok(()), |_| self.require_unsold(node))
    }

    /// Takes nodes out of a seller's offers until some time, and gives those offers. An emergency right stands.
    pub(super) fn withhold(
        &mut self,
        seller: ProjectId,
        nodes: &[NodeId],
        until: Option<Timestamp>,
    ) -> Vec<Arc<Offer>> {
        let by_filter = self.filter_offers_by(seller);
        let mut offers = BTreeMap::<_, Vec<_>>::new();
        for &node in nodes {
            self.might_sell(seller, node, &by_filter)
                .into_iter()
                .for_each(|id| offers.entry(id).or_default().push(node));
        }
        let take_out = |offer: &mut Offer, nodes: Vec<NodeId>| {
            for node in nodes {
                let until = until.unwrap_or(offer.schedule.end);
                offer.withheld.entry(node).and_modify(|kept| *kept = until.max(*kept)).or_insert(until);
            }
        };
        offers.into_iter().map(|(id, nodes)| self.edit(id, |offer| take_out(offer, nodes))).collect()
    }

    pub fn withdraw_nodes(&mut self, actor: &Actor, request: &Withdrawal) -> Result<Vec<Arc<Offer>>> {
        let seller = self.home(actor, request.project.as_deref(), Role::Admin)?;
        let until = request.until.map(|until| self.end_time(self.this_second(), until)).transpose()?;
        let (mut nodes, by_filter) = (Vec::new(), self.filter_offers_by(seller.id));
        for name in &request.nodes {
            let node = self.nodes.find(name)?;
            if self.might_sell(seller.id, node.id, &by_filter).is_empty() {
                refuse!(
                    Conflict,
                    "{} is in no offer of {}; `rackshare offer list` shows those",
                    node.name,
                    seller.name
                );
            }
            nodes.push(node.id);
        }
        let names = some_of(nodes.iter().map(|node| &self.nodes[*node].name));
        let offers = self.withhold(seller.id, &nodes, until);
        offers.iter().for_each(|offer| self.log_offer(offer, "withdraw", &names));
        Ok(offers)
    }
}
