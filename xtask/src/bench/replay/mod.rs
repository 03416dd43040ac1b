//! Real traces as advance reservations: the node-hours that the core admits, beside Blazar's rule.

mod rules;
mod trace;

use super::report::verdict;
use anyhow::Context;
use rayon::prelude::*;
use std::path::PathBuf;
use trace::Trace;

/// Percentages of requests made on demand, up to a day ahead, up to a week ahead, and longer.
const MIXES: [(&str, [u32; 4]); 2] = [("mostly on demand", [70, 15, 10, 5]), ("even", [25, 25, 25, 25])];
const LOADS: [f64; 3] = [0.5, 1.0, 2.0];
const AIM_PERCENT: f64 = 5.0;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Logs in the Standard Workload Format, plain or .gz
    #[arg(required = true)]
    traces: Vec<PathBuf>,
    /// How many draws of lead times each case gets
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
}

/// The node-hours that Blazar's rule admits, and that we do.
fn admitted(trace: &Trace, load: f64, shares: [u32; 4], seed: u64) -> anyhow::Result<[f64; 2]> {
    let requests = trace.requests(load, shares, seed);
    let grants = [rules::bind_at_once(trace.nodes, &requests), rules::bind_late(trace.nodes, &requests)?];
    Ok(grants.map(|grants| {
        requests.iter().zip(grants).filter(|(_, granted)| *granted).map(|(request, _)| request.node_hours()).sum()
    }))
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    let read = |path: &PathBuf| Trace::read(path).with_context(|| format!("cannot replay {}", path.display()));
    let traces = flags.traces.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    println!(
        "| Trace | Load | Lead times | Node-hours asked | Blazar's rule | Rackshare | Gain | Range | Aim of {AIM_PERCENT}% |"
    );
    println!("| --- | ---: | --- | ---: | ---: | ---: | ---: | ---: | --- |");
    for (path, trace) in flags.traces.iter().zip(&traces) {
        let name = path.file_prefix().unwrap_or_default().display();
        let line = |(load, (mix, shares)): (f64, (&str, [u32; 4]))| {
            let draws = (1..=flags.seeds).into_par_iter().map(|seed| admitted(trace, load, shares, seed));
            let draws = draws.collect::<anyhow::Result<Vec<_>>>()?;
            let [theirs, ours] =
                [0, 1].map(|side| draws.iter().map(|draw| draw[side]).sum::<f64>() / draws.len() as f64);
            let gain = |[theirs, ours]: [f64; 2]| 100.0 * (ours / theirs - 1.0);
            let gains = || draws.iter().copied().map(gain);
            let (least, most) = (gains().fold(f64::INFINITY, f64::min), gains().fold(f64::NEG_INFINITY, f64::max));
            let (asked, gain) = (trace.node_hours(), gain([theirs, ours]));
            let verdict = verdict(gain >= AIM_PERCENT);
            anyhow::Ok(format!(
                "| {name} | {:.0}% | {mix} | {asked:.0} | {theirs:.0} | {ours:.0} | {gain:+.1}% | {least:+.1} to {most:+.1} | {verdict} |",
                100.0 * load
            ))
        };
        let cases: Vec<_> = LOADS.into_iter().flat_map(|load| MIXES.map(|mix| (load, mix))).collect();
        println!("{}", cases.into_par_iter().map(line).collect::<anyhow::Result<Vec<_>>>()?.join("\n"));
    }
    Ok(())
}
