//! Two auctions that sell the same nodes, among all the other commands, faults and crashes.

use crate::commands;
use crate::world::{NODES, PROJECTS, World};
use jiff::SignedDuration;
use rackshare_core::model::{Fate, MarketRule};
use rackshare_core::request::{CreditGrant, MarketUpdate, NewBid, NewMarket, NewOffer};
use rackshare_core::{Credits, State};
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use std::time::Duration;

const MARKETS: [(&str, u32); 2] = [("regular", 7), ("asked", 0)];
const STEPS: usize = 300;

async fn open_markets(world: &World) {
    let end = world.engine.now() + SignedDuration::from_hours(1);
    let opened = world.command(None, move |txn, actor| {
        for (market, every_s) in MARKETS {
            let settings = MarketUpdate { every_s: Some(every_s), ..MarketUpdate::default() };
            txn.create_market(actor, &NewMarket { name: market.into(), rule: MarketRule::Auction, settings })?;
            for (node, price) in (1..NODES).zip(1..) {
                let (name, nodes, price) = (format!("{market}{node}"), vec![format!("n{node}")], Credits::whole(price));
                txn.create_offer(
                    actor,
                    &NewOffer { name, market: Some(market.into()), nodes, end, price, ..Default::default() },
                )?;
            }
        }
        Ok(())
    });
    assert!(opened.await);
}

async fn bid(world: &mut World) {
    let (now, random) = (world.engine.now(), &mut world.random);
    let start = now + SignedDuration::from_secs(random.random_range(0..3) * 20);
    let (duration_s, slack) = (random.random_range(10..60), random.random_range(0..2) * 50);
    let request = NewBid {
        name: format!("b{}", random.random::<u32>()),
        market: MARKETS.choose(random).unwrap().0.into(),
        count: random.random_range(1..4),
        start: Some(start),
        end: Some(start + SignedDuration::from_secs((duration_s + slack).into())),
        duration_s: Some(duration_s),
        price: Credits::whole(random.random_range(1..10)),
        image: random.random_bool(0.3).then(|| "base".into()),
        ..NewBid::default()
    };
    let project = *PROJECTS.choose(random).unwrap();
    // Just what it needs, so that a round which charged more would overdraw the account.
    let amount = request.price.rent((duration_s * request.count).into());
    let command = world.command(Some(project.into()), move |txn, actor| {
        txn.grant_credits(actor, project, &CreditGrant { amount, note: None })?;
        txn.create_bid(actor, &request).map(drop)
    });
    command.await;
}

fn check(state: &State) {
    assert!(state.auctions.iter().filter(|auction| auction.frozen.is_some()).count() <= 1);
    for bid in state.bids.iter() {
        match &bid.closed {
            Some((_, Fate::Won { cost, .. })) => assert!(*cost <= bid.value(), "{bid:?}"),
            Some(_) => {}
            None => {
                let last = state.auction(bid.market).last;
                assert!(last.is_none_or(|last| last.number < bid.round && !last.failed), "a round left {bid:?} open");
            }
        }
    }
}

/// How many crashes fell in a round, and how many bids won and lost.
async fn simulate(seed: u64) -> [usize; 3] {
    let (mut world, mut broken_off) = (World::new(seed).await, 0);
    open_markets(&world).await;
    for _ in 0..STEPS {
        match world.random.random_range(0..20) {
            0..8 => bid(&mut world).await,
            8..11 => {
                world.command(None, |txn, actor| txn.ask_for_round(actor, "asked").map(drop)).await;
                // It takes two commits, of two milliseconds each.
                tokio::time::sleep(Duration::from_millis(world.random.random_range(0..5))).await;
                if world.random.random_bool(0.4) {
                    broken_off += world.engine.snapshot().auctions.iter().filter(|it| it.frozen.is_some()).count();
                    world.crash().await;
                }
            }
            11 => {
                let bid = world.engine.snapshot().bids.iter().choose(&mut world.random).map(|bid| bid.id.to_string());
                world
                    .command(None, move |txn, actor| txn.withdraw_bid(actor, &bid.unwrap_or_default()).map(drop))
                    .await;
            }
            12..14 => commands::random_fault(&mut world),
            _ => drop(commands::random(&mut world).await),
        }
        let pause = [0, 0, 1, 300, 4000][world.random.random_range(0..5)];
        world.watch_for(Duration::from_millis(pause)).await;
        check(&world.engine.snapshot());
    }
    world.heal_and_drain().await;
    let state = world.engine.snapshot();
    assert_eq!(state.next_round(), None);
    assert!(state.projects.iter().all(|project| state.held(project.id) == Credits::ZERO));
    let count = |action: &str| world.journal.events().iter().filter(|event| event.action == action).count();
    [broken_off, count("bid.won"), count("bid.lost")]
}

#[test]
fn rounds_settle_every_bid_through_faults_and_crashes() {
    let mut reached = [0; 3];
    for seed in 0..5 {
        println!("seed {seed}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        reached.iter_mut().zip(runtime.block_on(simulate(seed))).for_each(|(sum, count)| *sum += count);
    }
    assert!(reached.iter().all(|count| *count > 5), "{reached:?}");
}
