//! Our iSCSI target on copy-on-write clones, beside tgt on a flat file and a responder that does nothing.

pub(super) mod load;
pub(super) mod responder;
pub(super) mod volumes;

use self::load::{Generator, Load, Outcome, Server};
use self::volumes::Volumes;
use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::scratch;
use rand::Rng;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fmt::Write;

const DISK_BYTES: usize = 256 << 20;
const CROWD: usize = 200;

const RANDOM_READS: Load = Load { name: "4 KiB random read, depth 32", flags: "--depth 32", sessions: 1 };

/// Each with how many times tgt's operations a second we mean to do, and how many times less CPU each is to take.
const LOADS: &[(Load, f64, Option<f64>)] = &[
    (RANDOM_READS, 2.5, Some(4.0)),
    (Load { name: "4 KiB read, depth 1", flags: "--depth 1", sessions: 1 }, 1.0, Some(2.0)),
    (Load { name: "128 KiB sequential read", flags: "--sequential --block 128k --depth 8", sessions: 1 }, 1.5, None),
    (Load { name: "1 MiB sequential read", flags: "--sequential --block 1m --depth 8", sessions: 1 }, 1.5, None),
    (Load { name: "200 sessions, 4 KiB read", flags: "--depth 1", sessions: CROWD }, 2.0, Some(3.0)),
    (Load { name: "4 KiB random write, depth 32", flags: "--write --depth 32", sessions: 1 }, 2.5, Some(4.0)),
    (
        Load { name: "128 KiB sequential write", flags: "--write --sequential --block 128k --depth 8", sessions: 1 },
        1.5,
        None,
    ),
    (
        Load { name: "1 MiB sequential write", flags: "--write --sequential --block 1m --depth 8", sessions: 1 },
        1.5,
        None,
    ),
];

fn median(outcomes: &[Outcome], figure: fn(&Outcome) -> f64) -> f64 {
    Row::new("", Unit::Times, outcomes.iter().map(figure).collect(), Goal::None).median()
}

fn cell(outcomes: &[Outcome]) -> String {
    let (rate, cpu) = (median(outcomes, |run| run.rate), median(outcomes, |run| run.server_cpu));
    let busy = median(outcomes, |run| run.rate * run.client_cpu / 1e4);
    format!("{rate:.0} at {cpu:.1} µs ({busy:.0}%)")
}

/// Prints what each server did, and returns the ratios within each round.
fn compare(setup: &Setup, generator: &Generator, tgts: [&Server; 2], others: [&Server; 2]) -> anyhow::Result<Vec<Row>> {
    let mut table = String::from("| Load | tgt | Rackshare | Responder |\n| --- | ---: | ---: | ---: |\n");
    let mut rows = Vec::new();
    for (load, rate_goal, cpu_goal) in LOADS {
        eprintln!("disks, {}", load.name);
        let servers = [tgts[usize::from(load.sessions > 1)], others[0], others[1]];
        let mut outcomes = [const { Vec::new() }; 3];
        for _ in 0..setup.rounds {
            for (server, outcomes) in servers.iter().zip(&mut outcomes) {
                outcomes.push(generator.run(server, load)?);
            }
        }
        writeln!(table, "| {} | {} |", load.name, outcomes.each_ref().map(|runs| cell(runs)).join(" | "))?;
        let ratio = |what: &str, of: fn((&Outcome, &Outcome)) -> f64, goal| {
            let samples = outcomes[0].iter().zip(&outcomes[1]).map(of).collect();
            Row::new(format!("{}: {what}", load.name), Unit::Times, samples, goal)
        };
        rows.push(ratio("rate, ours ÷ tgt", |(tgt, ours)| ours.rate / tgt.rate, Goal::AtLeast(*rate_goal)));
        let cpu_goal = cpu_goal.map_or(Goal::None, Goal::AtLeast);
        rows.push(ratio("CPU, tgt ÷ ours", |(tgt, ours)| tgt.server_cpu / ours.server_cpu, cpu_goal));
    }
    println!(
        "Operations a second, at the server's CPU time for each (and how busy the load generator was):\n\n{table}"
    );
    Ok(rows)
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    // The load generator and tgt inherit this, and need a descriptor for each session.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let folder = scratch(setup)?;
    let (image, mut bytes) = (folder.path().join("image.raw"), vec![0; DISK_BYTES]);
    rand::rng().fill_bytes(&mut bytes);
    std::fs::write(&image, bytes)?;
    let generator = Generator::build(setup, folder.path())?;
    let volumes = Volumes::start(setup, &image)?;
    let mut rows = {
        // The threads of 200 targets would slow tgt at serving one.
        let tgt = |targets| {
            let (process, urls) = super::tgt::start(folder.path(), "rdwr", &vec![&image; targets])?;
            let pid = process.0.id();
            anyhow::Ok((process, Server { pid, urls }))
        };
        let (lone, crowded) = (tgt(1)?, tgt(CROWD)?);
        let (ours, (_process, responder)) = (volumes.export_clones("clone", CROWD)?, responder::start(CROWD)?);
        lone.1.warm().and(ours.warm())?;
        compare(setup, &generator, [&lone.1, &crowded.1], [&ours, &responder])?
    };
    rows.extend(volumes.time_clones_and_snapshots(setup)?);
    rows.push(volumes.read_through_snapshots(setup, &generator)?);
    rows.push(Volumes::start(setup, &image)?.hold_sessions(&generator)?);
    Ok(rows)
}
