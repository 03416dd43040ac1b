//! How fast auctions clear, by themselves and in a site, and how near they come to the best outcome.

mod rounds;
mod workload;

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{output_of, scratch};
use rackshare_clearing::Effort;
use std::process::Command;
use std::time::Instant;
use workload::{HARD, VARIED, Workload};

/// Bids, nodes, and the seconds that they may take.
const SIZES: [(u32, u32, f64); 2] = [(1000, 1000, 1.0), (10_000, 5000, 30.0)];
/// The large rule's powers were chosen on the seeds below 4.
const FRESH_SEEDS: u64 = 100;

fn label(bids: u32, nodes: u32, group: u32) -> String {
    format!("{bids} bids on {nodes} nodes, {}", if group == bids { "one group" } else { "groups of 16" })
}

fn speed(bids: u32, nodes: u32, group: u32, limit: f64) -> [Row; 2] {
    let (label, mut times) = (label(bids, nodes, group), Vec::new());
    for kind in VARIED.iter().chain(&HARD) {
        let (Workload { round, prices, .. }, began) = (kind.draw(FRESH_SEEDS, bids, nodes, group), Instant::now());
        round.clear(&prices, Effort::default());
        times.push(began.elapsed().as_secs_f64());
        eprintln!("auction, {label}, {}: {:.2} s", kind.name, times[times.len() - 1]);
    }
    let slowest = times.iter().copied().fold(0.0, f64::max);
    [
        Row::new(format!("{label}: each kind"), Unit::Seconds, times, Goal::None),
        Row::new(format!("{label}: the slowest"), Unit::Seconds, vec![slowest], Goal::Under(limit)),
    ]
}

/// Percentages of the solver's bound, for so many rounds of each kind.
fn quality(setup: &Setup, bids: u32, rounds: u64) -> anyhow::Result<Vec<f64>> {
    eprintln!("auction, the bound for {bids} bids");
    let seeds = || FRESH_SEEDS..FRESH_SEEDS + rounds;
    let all: Vec<_> = VARIED.iter().flat_map(|kind| seeds().map(|seed| kind.draw(seed, bids, bids, bids))).collect();
    let folder = scratch(setup)?;
    let (file, script) = (folder.path().join("rounds.json"), setup.repository.join("xtask/peers/auction_bound.py"));
    std::fs::write(&file, serde_json::to_vec(&all.iter().map(Workload::to_json).collect::<Vec<_>>())?)?;
    let bounds: Vec<f64> =
        serde_json::from_slice(&output_of(Command::new("python3").arg("-B").arg(script).arg(file))?)?;
    let ours = all.iter().map(|it| it.welfare(&it.round.clear(&it.prices, Effort::default())));
    Ok(ours.zip(bounds).map(|(ours, bound)| 100.0 * ours / bound).collect())
}

/// With `--rounds 1` it leaves out the larger size.
pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (bids, nodes, limit) in SIZES.into_iter().take(setup.rounds as usize) {
        for group in [bids, 16] {
            rows.extend(speed(bids, nodes, group, limit));
            rows.extend(rounds::through_a_site(
                setup,
                &VARIED[2].draw(FRESH_SEEDS, bids, nodes, group),
                &label(bids, nodes, group),
                limit,
            )?);
        }
    }
    let rounds = u64::from(setup.rounds);
    for (bids, rounds, against) in [
        (16, 2 * rounds, "optimum"),
        (50, rounds, "LP bound"),
        (200, rounds, "LP bound"),
        (1000, rounds.div_ceil(3), "LP bound"),
    ] {
        let (label, shares) = (format!("{bids} bids: value, of the {against}"), quality(setup, bids, rounds)?);
        let mean = vec![shares.iter().sum::<f64>() / shares.len() as f64];
        rows.push(Row::new(&label, Unit::Percent, shares, Goal::None));
        rows.push(Row::new(format!("{label}, mean"), Unit::Percent, mean, Goal::AtLeast(90.0)));
    }
    Ok(rows)
}
