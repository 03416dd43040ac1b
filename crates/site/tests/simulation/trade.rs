//! Lending and paying, for the seeds whose nodes have owners.

use crate::world::{NODES, PROJECTS, World};
use jiff::SignedDuration;
use rackshare_core::model::{Interval, LeasePhase, MarketRule, Rate};
use rackshare_core::request::*;
use rackshare_core::{Actor, Credits, Result, State, Txn};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};

/// Up to a credit a second, and one that does not divide.
fn price(random: &mut StdRng) -> Credits {
    Credits::whole(*[0, 7, 1000, 3600].choose(random).unwrap())
}

/// a owns three nodes and offers them, and b owns one. Few credits, so that they run out.
pub(crate) fn populate(txn: &mut Txn, actor: &Actor) -> Result<()> {
    let owned = |(n, owner): (usize, &str)| NodeSpec {
        name: format!("n{n}"),
        owner: Some(owner.into()),
        ..NodeSpec::default()
    };
    txn.import_nodes(actor, &[(0, "a"), (1, "a"), (2, "a"), (3, "b")].map(owned))?;
    for (name, rule) in [("posted", MarketRule::Posted), ("dynamic", MarketRule::Dynamic)] {
        let settings = MarketUpdate { starting_grant: Some(Credits::whole(200)), ..MarketUpdate::default() };
        txn.create_market(actor, &NewMarket { name: name.into(), rule, settings })?;
    }
    let standing = NewOffer {
        name: "standing".into(),
        project: Some("a".into()),
        market: Some("posted".into()),
        end: txn.now() + SignedDuration::from_hours(24),
        price: Credits::whole(70),
        recall_notice_s: Some(3),
        allow_sublet: true,
        ..NewOffer::default()
    };
    txn.create_offer(actor, &standing).map(drop)
}

/// Whether it was carried out.
pub(crate) async fn random(world: &mut World) -> bool {
    let (state, now, random) = (world.engine.snapshot(), world.engine.now(), &mut world.random);
    let [project, other] = [(); 2].map(|()| PROJECTS.choose(random).unwrap().to_string());
    let offer = state
        .contracts
        .iter()
        .choose(random)
        .map(|contract| &state.offers[contract.offer])
        .map(|it| (it.id.to_string(), state.project_name(it.project).to_owned()));
    let (offer, seller) = offer.unwrap_or(("none".into(), project.clone()));
    let (name, coin, amount) = (format!("x{}", random.random::<u32>()), random.random_bool(0.5), price(random));
    let mut request = NewOffer {
        name: name.clone(),
        market: Some(if coin { "posted" } else { "dynamic" }.into()),
        end: now + SignedDuration::from_secs(random.random_range(120..600)),
        price: amount,
        recall_notice_s: random.random_bool(0.7).then(|| random.random_range(0..10)),
        cancel_fee: random.random_bool(0.3).then_some(50),
        allow_sublet: true,
        ..NewOffer::default()
    };
    let lease = NewLease {
        name,
        duration_s: Some(random.random_range(20..120)),
        nodes: vec![NodeGroup {
            count: Some(random.random_range(1..NODES / 2).try_into().unwrap()),
            ..NodeGroup::default()
        }],
        max_price: Some(Credits::whole(7200)),
        recallable: true,
        ..NewLease::default()
    };
    let book = |lease: NewLease| move |txn: &mut Txn, actor: &Actor| txn.create_lease(actor, &lease).map(drop);
    match random.random_range(0..14) {
        0..3 => world.command(Some(project), move |txn, actor| txn.create_offer(actor, &request).map(drop)).await,
        3 | 4 => {
            let places = state.leases.iter().flat_map(|lease| lease.nodes().map(move |place| (lease, place)));
            let Some((lease, place)) = places.filter(|(_, place)| place.deal.is_some()).choose(random) else {
                return false;
            };
            (request.nodes, request.allow_sublet, request.recall_notice_s) =
                (vec![place.name.to_string()], false, Some(0));
            request.start = Some(lease.start.max(now) + SignedDuration::from_secs(random.random_range(0..2) * 5));
            let seller = Some(lease.project_name.to_string());
            world.command(seller, move |txn, actor| txn.create_offer(actor, &request).map(drop)).await
        }
        5 | 6 => {
            let recall = Recall { until: Some(now + SignedDuration::from_secs(30)), ..Recall::default() };
            world.command(Some(seller), move |txn, actor| txn.recall(actor, &offer, &recall).map(drop)).await
        }
        7 if coin && random.random_ratio(1, 3) => {
            world.command(Some(seller), move |txn, actor| txn.delete_offer(actor, &offer).map(drop)).await
        }
        7 => {
            let transfer = Transfer { to: other, amount, note: None };
            world.command(Some(project), move |txn, actor| txn.transfer_credits(actor, &transfer).map(drop)).await
        }
        8 if coin => {
            let allowance =
                NewAllowance { amount, every: Interval::Hour, up_to: Some(Credits::whole(500)), start: None };
            world.command(None, move |txn, actor| txn.set_allowance(actor, &project, Some(&allowance)).map(drop)).await
        }
        8 => {
            let emergency = Some(EmergencyTerms { share: 50, notice_s: 10 });
            let right = NewOffer {
                market: None,
                emergency,
                to: vec!["c".into()],
                recall_notice_s: None,
                allow_sublet: false,
                ..request
            };
            let lease = NewLease { emergency: Some(right.name.clone()), ..lease };
            world.command(Some("a".into()), move |txn, actor| txn.create_offer(actor, &right).map(drop)).await
                && world.command(Some("c".into()), book(lease)).await
        }
        // Both are in one commit.
        _ => {
            let (first, second) = tokio::join!(
                world.command(Some(project), book(lease.clone())),
                world.command(Some(other), book(lease))
            );
            first || second
        }
    }
}

/// No price is outside what either side said, and nobody has paid for more time than has passed.
pub(crate) fn check(state: &State) {
    for contract in state.contracts.iter().filter(|contract| contract.buyer != contract.seller) {
        let (lease, offer) = (&state.leases[contract.lease], &state.offers[contract.offer]);
        let bounds = offer.price..=lease.max_price.unwrap_or_default();
        // An auction sets amounts, and a bid's price bounds only their sum.
        let is_agreed = |rate: &Rate| match rate.cap {
            Some(amount) => offer.price.rent(rate.time.length()) <= amount,
            None => bounds.contains(&rate.price),
        };
        assert!(contract.tariff.rates().iter().all(is_agreed), "{contract:?}");
        let passed = rackshare_core::Span::between(lease.start, state.clock);
        assert!(contract.paid <= contract.tariff.cost(passed).times(contract.names.count), "{contract:?}");
        assert!(lease.phase != LeasePhase::Pending || contract.paid == Credits::ZERO, "{contract:?}");
    }
}
