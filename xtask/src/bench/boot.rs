//! From a request to a login prompt on the lab, beside the same image and machine on the reference stack.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{PATIENCE, Running, Site, output_of};
use anyhow::{Context, bail};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

pub(super) const FIRMWARES: [&str; 2] = ["bios", "uefi"];
/// What `--wait` says once the ports are read back, the disk is served and the BMC reads "on".
const POWERED_ON: &str = "powered on";

#[derive(Default)]
struct Samples {
    reference: Vec<f64>,
    login: Vec<f64>,
    powered_on: Vec<f64>,
}

/// Notes the time at which `text` arrives. Reading as it comes takes no processor time from the machine.
fn watch(stream: impl Read + Send + 'static, text: &'static str) -> impl FnOnce() -> anyhow::Result<Instant> {
    let (sender, seen) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut stream, mut all) = (BufReader::new(stream), Vec::new());
        while let Ok(chunk @ [_, ..]) = stream.fill_buf() {
            let (fresh, length) = (all.len().saturating_sub(text.len() - 1), chunk.len());
            all.extend(chunk);
            stream.consume(length);
            if all[fresh..].windows(text.len()).any(|window| window == text.as_bytes()) {
                let _ = sender.send(Ok(Instant::now()));
            }
        }
        let _ = sender.send(Err(String::from_utf8_lossy(&all).into_owned()));
    });
    move || match seen.recv_timeout(PATIENCE).with_context(|| format!("gave up waiting for {text:?}"))? {
        Ok(at) => Ok(at),
        Err(all) => bail!("the output ended without {text:?}: {all}"),
    }
}

/// A lab of its own for each boot, so that none idles beside the reference and no cache is warm from the last.
fn ours(setup: &Setup, firmware: &str, samples: &mut Samples) -> anyhow::Result<()> {
    let lab = Site::start(setup, &format!("lab up --nodes 1 --firmware {firmware}"))?;
    let start = |line| Running::start(lab.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()));
    lab.make_key()?;

    let began = Instant::now();
    lab.run("lease create run --node node1 --for 1h --image debian --ssh-key key.pub")?;
    let (mut wait, mut console) = (start("lease wait run")?, start("node console node1")?);
    let powered_on = watch(wait.0.stderr.take().context("it is piped")?, POWERED_ON);
    let login = watch(console.0.stdout.take().context("it is piped")?, " login:");
    samples.powered_on.push((powered_on()? - began).as_secs_f64());
    samples.login.push((login()? - began).as_secs_f64());
    Ok(())
}

pub(super) fn reference(setup: &Setup, image: &Path, firmware: &str, self_test_s: u32) -> anyhow::Result<f64> {
    let mut script = Command::new(setup.repository.join("xtask/reference/boot"));
    let printed =
        output_of(script.arg(image).arg(setup.repository.join("target")).arg(firmware).arg(self_test_s.to_string()))?;
    let result: serde_json::Value = serde_json::from_slice(&printed)?;
    result["login_s"].as_f64().context("the reference gave no time")
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    rackshare_lab::check_requirements()?;
    let image = rackshare_lab::debian_image()?;
    let mut all = FIRMWARES.map(|firmware| (firmware, Samples::default()));
    for round in 0..setup.rounds {
        for (firmware, samples) in &mut all {
            // They take turns at going first.
            for is_reference in [round % 2 == 0, round % 2 == 1] {
                if is_reference {
                    samples.reference.push(reference(setup, &image, firmware, 0)?);
                } else {
                    ours(setup, firmware, samples)?;
                }
            }
            let [ours, reference] = [&samples.login, &samples.reference].map(|times| times[times.len() - 1]);
            eprintln!(
                "boot, round {} of {}, {firmware}: {ours:.2} s, reference {reference:.2} s",
                round + 1,
                setup.rounds
            );
        }
    }
    let rows = all.into_iter().flat_map(|(firmware, samples)| {
        let row =
            |what, times, goal| Row::new(format!("{}: {what}", firmware.to_uppercase()), Unit::Seconds, times, goal);
        let reference = row("reference, power-on to login prompt", samples.reference, Goal::None);
        let login = row("request to login prompt", samples.login, Goal::NoWorseThan(reference.median()));
        [reference, login, row("request to verified network and power-on", samples.powered_on, Goal::Under(1.0))]
    });
    Ok(rows.collect())
}
