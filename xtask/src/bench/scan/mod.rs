//! Scans of the lab's image: its packages beside trivy, and a site's scan of 1,000 used clones.

mod clones;

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{output_of, scratch};
use anyhow::{Context, ensure};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

/// More than Debian has published for any release.
const ADVISORIES: usize = 60_000;
const OTHER_SOURCES: usize = 5_000;
/// The kernel counts a child's time in hundredths of a second.
const RUNS_A_SAMPLE: u32 = 10;
const TRIVY: &str = "vm --quiet --format cyclonedx --pkg-types os --cache-backend memory --cache-dir trivy --offline-scan \
                     --skip-version-check --disable-telemetry";

struct Cost {
    wall_ms: f64,
    cpu_ms: f64,
}

fn childrens_cpu_ms() -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? * 10.0)
}

fn cost(command: &mut Command, runs: u32) -> anyhow::Result<Cost> {
    let (began, before) = (Instant::now(), childrens_cpu_ms()?);
    (0..runs).try_for_each(|_| output_of(command).map(drop))?;
    let (wall_ms, cpu_ms) = (began.elapsed().as_secs_f64() * 1e3, childrens_cpu_ms()? - before);
    Ok(Cost { wall_ms: wall_ms / f64::from(runs), cpu_ms: cpu_ms / f64::from(runs) })
}

fn json_of(command: &mut Command) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(&output_of(command)?)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A fifth are about the installed sources, and one in twenty of those has no fix.
fn write_feed(installed: &[&str], path: &Path) -> anyhow::Result<()> {
    let records = (0..ADVISORIES).map(|number| {
        let name = match number % 5 {
            0 => installed[number / 5 % installed.len()].to_owned(),
            _ => format!("other{}", number % OTHER_SOURCES),
        };
        let fixed = (number % 100 != 0).then(|| json!({"fixed": format!("0.0.{number}-1+deb12u1")}));
        let events = Vec::from_iter([json!({"introduced": "0"})].into_iter().chain(fixed));
        json!({
            "id": format!("BENCH-{number}"), "modified": jiff::Timestamp::now(),
            "summary": format!("A made-up fault in {name}, told at about the length at which a real one would be"),
            "severity": [{"type": "CVSS_V3", "score": "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:N/A:N"}],
            "affected": [{
                "package": {"ecosystem": "Debian:12", "name": name},
                "ranges": [{"type": "ECOSYSTEM", "events": events}],
            }],
        })
    });
    std::fs::create_dir(path)?;
    records
        .enumerate()
        .try_for_each(|(n, record)| Ok(std::fs::write(path.join(format!("{n}.json")), record.to_string())?))
}

fn find_trivy(setup: &Setup) -> anyhow::Result<PathBuf> {
    let mut find = Command::new("python3");
    find.arg("-B").arg(setup.repository.join("xtask/peers/tenant_tools.py")).args(["--find", "trivy"]);
    Ok(Path::new(String::from_utf8(output_of(&mut find)?)?.trim()).join("trivy"))
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let (folder, image, trivy) = (scratch(setup)?, rackshare_lab::debian_image()?, find_trivy(setup)?);
    let command = |program: &Path, line: &str, path: &Path| {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", folder.path()).current_dir(folder.path()).args(line.split(' ')).arg(path);
        command
    };
    let mut theirs = command(&trivy, TRIVY, &image);
    let bill = json_of(&mut theirs)?;
    let libraries = || items(&bill["components"]).filter(|component| component["type"] == "library");
    let sources = libraries().flat_map(|library| items(&library["properties"]));
    let sources = sources.filter(|property| property["name"] == "aquasecurity:trivy:SrcName");
    let sources: BTreeSet<_> = sources.filter_map(|property| property["value"].as_str()).collect();
    ensure!(!sources.is_empty(), "trivy found no packages");
    let feed = folder.path().join("osv");
    write_feed(&Vec::from_iter(sources), &feed)?;
    let compiling = cost(&mut command(&setup.rackshare, "advisories update --local --from", &feed), 1)?;

    let mut ours = command(&setup.rackshare, "--json scan --only packages --disk", &image);
    let report = json_of(&mut ours)?;
    let named = |package: &Value| format!("{} {}", package["name"], package["version"]);
    let listed: BTreeSet<_> = items(&report["packages"]).map(named).collect();
    ensure!(listed == libraries().map(named).collect(), "the lists of packages differ");
    let matched = report["vulnerabilities"].as_array().context("a report has vulnerabilities")?.len();
    eprintln!("scan: both list the same {} packages, and {matched} advisories match", listed.len());

    let mut whole = command(&setup.rackshare, "--json scan --disk", &image);
    let [mut wall, mut cpu, mut trivys, mut ratios, mut all] = [const { Vec::new() }; 5];
    for _ in 0..setup.rounds {
        let (theirs, ours) = (cost(&mut theirs, 2)?, cost(&mut ours, RUNS_A_SAMPLE)?);
        wall.push(ours.wall_ms);
        cpu.push(ours.cpu_ms);
        trivys.push(theirs.cpu_ms);
        ratios.push(theirs.cpu_ms / ours.cpu_ms);
        all.push(cost(&mut whole, 1)?.wall_ms / 1e3);
    }
    let mut rows = vec![
        Row::new("Package scan: time", Unit::Milliseconds, wall, Goal::Under(300.0)),
        Row::new("Package scan: CPU", Unit::Milliseconds, cpu, Goal::None),
        Row::new("`trivy vm`: CPU", Unit::Milliseconds, trivys, Goal::None),
        Row::new("CPU, trivy ÷ ours", Unit::Times, ratios, Goal::AtLeast(10.0)),
        Row::new("All checks, reading every file", Unit::Seconds, all, Goal::None),
        Row::new("Compiling the feed", Unit::Seconds, vec![compiling.wall_ms / 1e3], Goal::None),
    ];
    rows.extend(clones::measure(setup, &image, &feed)?);
    Ok(rows)
}
