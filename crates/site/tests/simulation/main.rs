//! The real writer and reconcilers on simulated time, under random commands, hardware faults, failing commits and
//! crashes, with lending on every other seed. After every step the auditor runs, and the hardware's true state is checked against the site's.
//!
//! The database and the provisioner are stand-ins. `RACKSHARE_SEED=N` runs one seed.

mod auctions;
mod checks;
mod commands;
mod scans;
mod stand_ins;
mod trade;
mod world;

use rand::RngExt;
use std::time::Duration;
use world::World;

const STEPS: usize = 400;

/// What a run reached, so that a simulation that exercises nothing cannot pass.
#[derive(Debug, Default)]
struct Coverage {
    granted: usize,
    refused: usize,
    restarts: usize,
    quarantines: usize,
    boots: usize,
    hand_overs: usize,
    heals: usize,
    clock_jumps: usize,
    restores: usize,
    sales: usize,
    recalls: usize,
    sublets: usize,
    scans: usize,
}

async fn simulate(seed: u64, coverage: &mut Coverage) {
    let mut world = World::new(seed).await;
    let is_trading = seed % 2 == 1;
    assert!(!is_trading || world.command(None, trade::populate).await);
    for _ in 0..STEPS {
        match world.random.random_range(0..100) {
            81.. if is_trading => coverage.granted += usize::from(trade::random(&mut world).await),
            0..60 => match commands::random(&mut world).await {
                true => coverage.granted += 1,
                false => coverage.refused += 1,
            },
            60..72 => commands::random_fault(&mut world),
            72..76 => {
                world.crash().await;
                coverage.restarts += 1;
            }
            76..80 => commands::overtake_a_late_action(&mut world).await,
            80 if world.random.random_bool(0.3) => {
                let seconds = [-70, 90, 900][world.random.random_range(0..3)];
                world.set_clock_by(seconds);
            }
            _ => {}
        }
        if world.random.random_ratio(1, 8) {
            scans::random(&mut world).await;
        }
        // Often no time at all, so that the next step meets work that is half done.
        let limit = [0, 0, 5, 300, 4000, 20_000][world.random.random_range(0..6)];
        let pause = Duration::from_millis(world.random.random_range(0..=limit));
        world.watch_for(pause).await;
    }
    world.heal_and_drain().await;
    let count = |action: &str| world.journal.events().iter().filter(|event| event.action == action).count();
    coverage.quarantines += count("node.quarantine");
    coverage.boots += count("node.ready");
    coverage.hand_overs += count("node.handover");
    coverage.restores += count("node.bios-restored");
    coverage.heals += count("lease.healed");
    coverage.clock_jumps += count("site.clock-jump");
    coverage.sales += count("offer.sold");
    coverage.recalls += count("lease.recalled");
    coverage.sublets += count("lease.sublet");
    let mut scanned = world.journal.events();
    scanned.retain(|event| event.action == "scan.finding");
    let distinct: std::collections::BTreeSet<_> = scanned.iter().map(|event| &event.detail).collect();
    assert_eq!(distinct.len(), scanned.len(), "a scan was told twice");
    coverage.scans += scanned.len();
}

fn run(seeds: std::ops::Range<u64>) {
    let chosen = std::env::var("RACKSHARE_SEED").ok().map(|seed| seed.parse::<u64>().unwrap());
    let mut coverage = Coverage::default();
    for seed in chosen.map_or(seeds, |seed| seed..seed + 1) {
        println!("seed {seed}");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(simulate(seed, &mut coverage));
    }
    println!("{coverage:?}");
    let Coverage { granted, refused, restarts, quarantines, boots, hand_overs, heals, clock_jumps, restores, .. } =
        coverage;
    let Coverage { sales, recalls, sublets, scans, .. } = coverage;
    assert!(chosen.is_some() || [sales, recalls, sublets, scans].iter().all(|count| *count > 5));
    assert!(
        chosen.is_some()
            || [granted, refused, restarts, quarantines, boots, hand_overs, heals, clock_jumps, restores]
                .iter()
                .all(|count| *count > 10)
    );
}

#[test]
fn the_invariants_hold_through_faults_and_crashes() {
    run(0..20);
}

#[test]
#[ignore = "takes about two minutes"]
fn the_invariants_hold_for_many_more_seeds() {
    run(20..180);
}
