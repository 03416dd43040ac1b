//! Prices: what a cluster asks, and what it can pay.

use crate::memory::{History, Pricing};
use crate::{Action, Cluster, Observation, Rule, Seconds};
use rackshare_core::Credits;

const REPRICE_EVERY: Seconds = Seconds::minutes(15);
/// After a rise that found no buyer.
const REST: Seconds = Seconds::hours(6);
/// What a price of nothing rises to.
const FIRST_PRICE: Credits = Credits(10_000);

/// A trader feels for the highest price at which all that it can spare is still sold.
fn reprice(now: i64, cluster: &Cluster, price: Credits, spare: u32, past: &mut Pricing) -> Option<(Credits, String)> {
    let (nodes, least) = (cluster.nodes, cluster.strategy.price);
    past.has_sold |= std::mem::replace(&mut past.lent, nodes.lent) < nodes.lent;
    if now - past.looked_at < REPRICE_EVERY.get() {
        return None;
    }
    past.looked_at = now;
    match (std::mem::take(&mut past.has_sold), past.fallback.take()) {
        (true, _) if nodes.unsold + spare == 0 && past.rests_until <= now => {
            past.fallback = Some(price);
            let higher = price.share(11, 10).clamp(FIRST_PRICE, Credits::HIGHEST_PRICE);
            Some((higher, format!("all {} that it can spare are sold at {price}", nodes.lent)))
        }
        // Borrowers renew at the price of the day, so one that nobody has paid would drive them out.
        (false, Some(earlier)) => {
            past.rests_until = now + REST.get();
            Some((earlier.max(least), format!("nothing was sold at {price}")))
        }
        (false, None) if nodes.unsold > 0 && price > least => {
            Some((price.share(19, 20).max(least), format!("{} are unsold at {price}", nodes.unsold)))
        }
        _ => None,
    }
}

pub(crate) fn ask(now: i64, cluster: &Cluster, spare: u32, history: &mut History) -> Option<(Action, String)> {
    let strategy = cluster.strategy;
    if !strategy.lend || cluster.nodes.owned == 0 {
        return None;
    }
    let (price, reason) = match cluster.offer_price {
        None => (strategy.price, "it has no offer yet".into()),
        Some(price) if strategy.rule == Rule::Watermark || price < strategy.price => {
            (price != strategy.price).then(|| (strategy.price, "that is its set price".into()))?
        }
        Some(price) => reprice(now, cluster, price, spare, &mut history.pricing)?,
    };
    Some((Action::Offer { price }, reason))
}

/// A budget buys the most hours when it goes on the cheapest. So a trader that has spent faster than its period passes
/// lowers its limit by as much, and the limit recovers with time.
fn limit(now: i64, cluster: &Cluster) -> Credits {
    let strategy = cluster.strategy;
    let most = strategy.max_price.unwrap_or_default();
    let Some(budget) = strategy.budget.filter(|_| strategy.rule == Rule::Trader) else { return most };
    let on_pace = budget.share(strategy.period_at(now).end - now, strategy.budget_period.get());
    if cluster.budget_left >= on_pace { most } else { most.share(cluster.budget_left.0.max(0), on_pace.0.max(1)) }
}

fn affordable(budget: Credits, each: Credits) -> u32 {
    budget.0.max(0).checked_div(each.0).and_then(|count| count.try_into().ok()).unwrap_or(u32::MAX)
}

/// As many of `wanted` as are on offer within its limit and its budget, after the cheapest `taken` have gone to others
/// and `committed` has gone on its needs.
pub(crate) fn buy(now: i64, cluster: &Cluster, wanted: u32, mut taken: u32, committed: Credits) -> (u32, Credits) {
    let limit = limit(now, cluster);
    let mut offered = 0;
    for rung in cluster.on_offer.iter().filter(|rung| rung.price <= limit) {
        offered += rung.nodes.saturating_sub(taken);
        taken = taken.saturating_sub(rung.nodes);
    }
    // At the limit, since a price can rise before the booking lands.
    let each = limit.rent(cluster.strategy.term.get());
    (wanted.min(offered).min(affordable(cluster.budget_left - committed, each)), limit)
}

/// Each node gets an equal part of a need's budget, so the whole keeps within it however many bookings it takes. Gives
/// the bookings, and the most that they can hold.
pub(crate) fn book_ahead(
    seen: &Observation,
    cluster: &Cluster,
    history: &mut History,
) -> (Vec<(Action, String)>, Credits) {
    let strategy = cluster.strategy;
    if history.booked_at.is_some_and(|at| seen.now - at < strategy.give_back_after.get()) {
        return (Vec::new(), Credits::ZERO);
    }
    // A hold that left nothing for their renewal would cost it the nodes that its work runs on.
    let renewals =
        strategy.max_price.unwrap_or_default().rent(strategy.term.get()).times(cluster.nodes.borrowed as usize);
    let mut committed = Credits::ZERO;
    let bookings = strategy.needs.iter().filter_map(|need| {
        let (start, end) = (need.by.as_second() - seen.move_time.get(), need.by.as_second() + need.duration.get());
        let (beyond_own, booked) = (need.nodes.saturating_sub(cluster.nodes.owned), cluster.booked.get(&need.name));
        let lacking =
            Some(beyond_own.saturating_sub(booked.copied().unwrap_or(0))).filter(|it| *it > 0 && seen.now < start)?;
        let node_seconds = (end - start).saturating_mul(beyond_own.into());
        let max_price = need.budget.share(3600, node_seconds).min(Credits::HIGHEST_PRICE);
        let each = max_price.rent(end - start);
        let nodes = lacking.min(affordable(cluster.budget_left - renewals - committed, each));
        committed += each.times(nodes as usize);
        (nodes > 0).then(|| {
            let (name, recallable) = (need.name.clone(), need.recallable);
            let reason = format!("it needs {} nodes by {}, and owns {}", need.nodes, need.by, cluster.nodes.owned);
            (Action::BookAhead { need: name, nodes, start, end, max_price, recallable }, reason)
        })
    });
    let bookings = Vec::from_iter(bookings);
    if !bookings.is_empty() {
        history.booked_at = Some(seen.now);
    }
    (bookings, committed)
}
