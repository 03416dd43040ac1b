use jiff::Timestamp;
use rackshare_api::request::{EmergencyTerms, Window};
use rackshare_api::view::{self, ContractState, OfferState};
use rackshare_core::model::{Choice, Contract, Entry, Lease, LeasePhase, Limit, Market, Node, Offer, Outlet, Terms};
use rackshare_core::{Actor, ContractId, ProjectId, Span, State};
use std::collections::{BTreeMap, BTreeSet};

/// Of each offer, on one node's line of the calendar.
const MOST_STRETCHES: usize = 200;

fn window(span: &Span) -> Window {
    Window { start: span.starts(), end: span.ends() }
}

/// In order of name. Those that were deleted are left out.
fn project_names(
    state: &State,
    projects: &Option<BTreeSet<ProjectId>>,
    shown: impl Fn(ProjectId) -> bool,
) -> Vec<String> {
    let projects = projects.iter().flatten().filter(|id| shown(**id)).filter_map(|id| state.projects.get(*id));
    projects.map(|project| project.name.to_string()).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(crate) fn market(state: &State, actor: &Actor, market: &Market) -> view::Market {
    view::Market {
        id: market.id.0,
        name: market.name.to_string(),
        rule: market.rule,
        open: market.members.is_none(),
        members: project_names(state, &market.members, |project| actor.role_in(project).is_some()),
        every_s: market.every_s,
        min_price: market.min_price,
        max_price: market.max_price,
        max_share: market.max_share,
        starting_grant: market.starting_grant,
    }
}

fn terms(terms: Terms) -> view::Terms {
    view::Terms {
        recall_notice_s: terms.recall_notice_s,
        disks: terms.disks,
        cancel_fee: terms.cancellation.map(|it| it.percent),
        cancel_notice_s: terms.cancellation.and_then(|it| it.notice_s),
        allow_sublet: terms.sublet,
        attest: terms.attest,
    }
}

pub(crate) fn offer(state: &State, actor: &Actor, offer: &Offer, now: Timestamp) -> view::Offer {
    let (is_own, schedule) = (actor.role_in(offer.project).is_some(), &offer.schedule);
    let listed = offer.nodes.iter().filter(|node| offer.back_from(**node) <= now.as_second());
    let mut listed: Vec<_> = listed.map(|node| &state.nodes[*node]).collect();
    listed.sort_by_key(|node| (node.name.as_str().len(), &node.name));
    let obstacle = |node: &&std::sync::Arc<Node>| Some(format!("{} {}", node.name, offer.terms.obstacle(node, state)?));
    let withheld =
        offer.withheld.iter().filter(|(_, until)| is_own && now < **until).map(|(node, until)| view::WithheldNode {
            node: state.nodes[*node].name.to_string(),
            returned: state.returned_at(*node, offer.project, Span::between(now, *until)),
            until: *until,
        });
    let turnaround = state.limit(ProjectId::SITE, Limit::Turnaround).unwrap_or(0);
    view::Offer {
        id: offer.id.0,
        name: offer.name.to_string(),
        project: state.project_name(offer.project).into(),
        state: if offer.open { OfferState::Open } else { OfferState::Closed },
        market: offer.market().map(|market| state.markets[market].name.to_string()),
        emergency: match offer.outlet {
            Outlet::Emergency { share, notice_s } => Some(EmergencyTerms { share, notice_s }),
            Outlet::Market(_) => None,
        },
        nodes: listed.iter().map(|node| node.name.to_string()).collect(),
        filter: if let Choice::Filter { filter } = &offer.choice { filter.clone() } else { None },
        start: schedule.start,
        end: schedule.end,
        every: schedule.weekly.iter().flat_map(|weekly| weekly.hours.clone()).collect(),
        zone: schedule.weekly.as_ref().map(|weekly| weekly.zone.clone()),
        except: schedule.except.iter().map(window).collect(),
        next: schedule.after(now.as_second()).iter().take(10).map(window).collect(),
        price: offer.price,
        to: project_names(state, &offer.audience, |project| is_own || actor.role_in(project).is_some()),
        longest_s: offer.longest_s,
        terms: terms(offer.terms),
        cleaning_s: listed.iter().map(|node| node.cleaning_s).fold(turnaround, u32::max),
        withheld: withheld.collect(),
        warnings: listed.iter().filter(|_| is_own).filter_map(obstacle).take(20).collect(),
        sublet_of: offer.sublet_of.filter(|_| is_own).and_then(|lease| Some(state.leases.get(lease)?.name.to_string())),
        contracts: is_own.then(|| state.contracts_under(offer.id).count()),
    }
}

/// The times at which a node is on offer to the caller, or by the caller.
pub(crate) fn offers_on(state: &State, actor: &Actor, node: &Node, shown: Span) -> Vec<view::CalendarOffer> {
    let is_shown =
        |offer: &&std::sync::Arc<Offer>| state.machines[node.id].is_bookable() && state.sees_offer(actor, offer);
    let mut all = Vec::new();
    for (offer, market) in state.offers_of(node.id).filter(is_shown).filter_map(|offer| Some((offer, offer.market()?)))
    {
        all.extend(state.offered_times(offer, node.id, shown).into_iter().take(MOST_STRETCHES).map(|time| {
            view::CalendarOffer {
                start: time.starts(),
                end: time.ends(),
                market: state.markets[market].name.to_string(),
                price: offer.price,
                recall_notice_s: offer.terms.recall_notice_s,
            }
        }));
    }
    all.sort_by_key(|offer| offer.start);
    all
}

/// The nodes that a lease has under each of its contracts, or has sublet.
pub(crate) fn nodes_by_contract(state: &State, lease: &Lease) -> BTreeMap<ContractId, BTreeSet<String>> {
    let places = lease.nodes().filter(|_| lease.phase != LeasePhase::Ended);
    let places = places.filter_map(|place| Some((place.deal.as_ref()?.contract, &place.name)));
    let mut nodes = BTreeMap::<_, BTreeSet<_>>::new();
    for (contract, name) in places.chain(state.titles_of(lease.id).map(|it| (it.contract, &state.nodes[it.node].name)))
    {
        nodes.entry(contract).or_default().insert(name.to_string());
    }
    nodes
}

/// `nodes` are those that it has now, if it is not settled.
fn contract_with(state: &State, actor: &Actor, contract: &Contract, nodes: Option<BTreeSet<String>>) -> view::Contract {
    let (names, is_buyer) = (&contract.names, actor.acts_in(contract.buyer));
    let rate = |rate: &rackshare_core::model::Rate| view::Rate {
        start: rate.time.starts(),
        end: rate.time.ends(),
        price: rate.price,
    };
    view::Contract {
        id: contract.id.0,
        state: match state.contracts.get(contract.id).map(|_| state.leases[contract.lease].phase) {
            Some(LeasePhase::Pending) => ContractState::Booked,
            Some(_) => ContractState::Running,
            None => ContractState::Settled,
        },
        seller: names.seller.to_string(),
        buyer: (is_buyer || names.buyer_is_known).then(|| names.buyer.to_string()),
        lease: is_buyer.then(|| names.lease.to_string()),
        offer: names.offer.to_string(),
        market: names.market.as_ref().map(ToString::to_string),
        nodes: nodes.map_or_else(|| names.nodes.iter().map(ToString::to_string).collect(), Vec::from_iter),
        rates: contract.tariff.rates().iter().map(rate).collect(),
        terms: terms(contract.terms),
        cost: contract.cost(),
        paid: contract.paid,
        fees: contract.fees,
        held: contract.held,
        created: contract.created,
    }
}

pub(crate) fn contract(state: &State, actor: &Actor, contract: &Contract) -> view::Contract {
    let lease = state.contracts.get(contract.id).map(|_| &state.leases[contract.lease]);
    contract_with(state, actor, contract, lease.and_then(|lease| nodes_by_contract(state, lease).remove(&contract.id)))
}

/// Those that are not settled yet.
pub(super) fn contracts_of(state: &State, actor: &Actor, lease: &Lease) -> Vec<view::Contract> {
    let mut nodes = nodes_by_contract(state, lease);
    state
        .contracts_of(lease.id)
        .map(|contract| contract_with(state, actor, contract, nodes.remove(&contract.id)))
        .collect()
}

pub(crate) fn account(state: &State, project: ProjectId) -> view::Account {
    let allowance = state.accounts.get(project).and_then(|account| account.allowance);
    view::Account {
        project: state.project_name(project).into(),
        balance: state.balance(project),
        held: state.held(project),
        available: state.available(project),
        allowance: allowance.map(|it| view::Allowance {
            amount: it.amount,
            every: it.every,
            up_to: it.up_to,
            next: it.next(),
        }),
    }
}

pub(crate) fn entry(entry: Entry) -> view::Entry {
    let Entry { at, project, kind, amount, balance, other, contract, subject, note, account: _ } = entry;
    let (subject, contract) = (subject.map(|name| name.to_string()), contract.map(|id| id.0));
    view::Entry { at, project, kind, amount, balance, other, subject, contract, note }
}
