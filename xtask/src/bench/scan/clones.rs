//! A site scans 1,000 clones that have been written to, while another clone is in use.

use super::{items, json_of};
use crate::bench::Setup;
use crate::bench::disks::load::{Generator, Load, Server};
use crate::bench::disks::volumes::Volumes;
use crate::bench::report::{Goal, Row, Unit};
use crate::bench::rig::{output_of, scratch};
use anyhow::{Context, ensure};
use rand::Rng;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const CLONES: usize = 1000;
const NEW_FILES: usize = 64;
const PIECE_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_secs(4);
const LOADS: [Load; 2] = [
    Load { name: "4 KiB reads", flags: "--depth 1", sessions: 1 },
    Load { name: "4 KiB writes", flags: "--write --depth 1", sessions: 1 },
];

/// Edits a copy as a tenant might, and gives the commands of `qemu-io` that do the same to a clone.
fn tenants_writes(image: &Path, folder: &Path) -> anyhow::Result<Vec<String>> {
    let run = |line: &str| output_of(Command::new("sh").args(["-ec", line]).arg(image).current_dir(folder));
    let table = json_of(Command::new("/sbin/sfdisk").arg("--json").arg(image))?;
    let start = items(&table["partitiontable"]["partitions"]).last().and_then(|root| root["start"].as_u64());
    let debugfs = format!("/sbin/debugfs 'used?offset={}'", start.context("the image has partitions")? * 512);
    let mut script = String::from("rm /etc/passwd\nwrite passwd /etc/passwd\n");
    for number in 0..NEW_FILES {
        let mut bytes = vec![0; 32 << 10];
        rand::rng().fill_bytes(&mut bytes);
        fs::write(folder.join(format!("new{number}")), bytes)?;
        script += &format!("write new{number} {}/new{number}\n", ["/root", "/var/log", "/opt", "/tmp"][number % 4]);
    }
    fs::write(folder.join("script"), script)?;
    run(&format!(
        "cp --sparse=always \"$0\" used; {debugfs} -R 'dump /etc/passwd passwd'
         echo guest:x:1500:100::/tmp:/bin/sh >> passwd; {debugfs} -w -f script"
    ))?;

    let (disks, mut pieces) = ([File::open(image)?, File::open(folder.join("used"))?], [[0; PIECE_BYTES]; 2]);
    let mut commands = Vec::new();
    for offset in (0..disks[0].metadata()?.len()).step_by(PIECE_BYTES) {
        disks.iter().zip(&mut pieces).try_for_each(|(disk, piece)| disk.read_exact_at(piece, offset))?;
        if pieces[0] != pieces[1] {
            let file = folder.join(offset.to_string());
            fs::write(&file, pieces[1])?;
            commands.push(format!("write -s {} {offset} {PIECE_BYTES}", file.display()));
        }
    }
    Ok(commands)
}

/// The mean time of each load's requests.
fn latencies(generator: &Generator, node: &Server) -> anyhow::Result<Vec<f64>> {
    LOADS.iter().map(|load| Ok(1.0 / generator.run(node, load)?.rate)).collect()
}

pub(super) fn measure(setup: &Setup, image: &Path, feed: &Path) -> anyhow::Result<Vec<Row>> {
    let folder = scratch(setup)?;
    let (generator, writes) = (Generator::build(setup, folder.path())?, tenants_writes(image, folder.path())?);
    let volumes = Volumes::start(setup, image)?;
    let site = &volumes.site;
    output_of(site.command("advisories update --site --from").arg(feed))?;
    eprintln!("scan: writing {} KiB to each of {CLONES} clones", writes.len() * (PIECE_BYTES >> 10));
    for url in volumes.export_clones("used", CLONES)?.urls {
        let commands = writes.iter().flat_map(|command| ["-c", command]);
        output_of(Command::new("qemu-io").args(["-f", "raw", "-t", "writeback"]).args(commands).arg(url))?;
    }
    let node = volumes.export_clones("node", 1)?;
    // So that no request is the first to its block.
    node.qemu_io("write 0 1G").and_then(|()| node.qemu_io("write 1G 1G"))?;

    let mut quiet = Vec::new();
    let mut rest = || (0..setup.rounds).try_for_each(|_| latencies(&generator, &node).map(|sample| quiet.push(sample)));
    let names = Vec::from_iter((0..CLONES).map(|number| format!("used{number}"))).join(" ");
    let scan = || {
        let began = Instant::now();
        let reports = site.json(&format!("scan {names}"))?;
        let taken = began.elapsed().as_secs_f64();
        let told = items(&reports).filter(|report| items(&report["findings"]).any(|found| found["subject"] == "guest"));
        let read = Vec::from_iter(told.filter_map(|report| Some(report["read_bytes"].as_f64()? / 1e6)));
        ensure!(read.len() == CLONES, "only {} scans found the new user", read.len());
        Ok((taken, read))
    };
    rest()?;
    let mut busy = Vec::new();
    let (first, read) = std::thread::scope(|scope| {
        let scanning = scope.spawn(scan);
        while !scanning.is_finished() {
            let sample = latencies(&generator, &node)?;
            busy.extend((!scanning.is_finished()).then_some(sample));
            std::thread::sleep(PAUSE);
        }
        scanning.join().expect("it does not panic")
    })?;
    rest()?;
    let (again, read_again) = scan()?;

    let mut rows = vec![
        Row::new("1,000 clones, all checks", Unit::Seconds, vec![first], Goal::Under(300.0)),
        Row::new("Read of each clone", Unit::Megabytes, read, Goal::None),
        Row::new("The same again, with no writes since", Unit::Seconds, vec![again], Goal::None),
        Row::new("Read of each clone then", Unit::Megabytes, read_again, Goal::None),
    ];
    for (index, load) in LOADS.iter().enumerate() {
        let usual =
            Row::new("", Unit::Seconds, quiet.iter().map(|sample| sample[index]).collect(), Goal::None).median();
        let rises = busy.iter().map(|sample| (sample[index] / usual - 1.0) * 100.0).collect();
        let what = format!("Meanwhile, rise in the latency of a node's {}, from {:.0} µs", load.name, usual * 1e6);
        rows.push(Row::new(what, Unit::Percent, rises, Goal::Under(10.0)));
    }
    Ok(rows)
}
