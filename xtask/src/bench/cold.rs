//! What the airlock adds to the start of a lab machine that is off.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, eventually, output_of, scratch};
use super::trust::{start, tenth_more};
use std::process::Command;
use std::time::Instant;

fn until_ssh(lab: &Site, flags: &str) -> anyhow::Result<f64> {
    let began = Instant::now();
    lab.run(&format!("lease create run --nodes 1 --for 1h --image debian --ssh-key key.pub --wait{flags}"))?;
    lab.run("ssh node1 -i key -- true")?;
    let taken = began.elapsed().as_secs_f64();
    lab.run("node power node1 off")?;
    lab.run("lease end run --wait")?;
    await_rest(lab).map(|()| taken)
}

fn await_rest(lab: &Site) -> anyhow::Result<()> {
    eventually("it is free and off", || {
        let node = lab.json("node show node1")?;
        Ok((node["state"] == "free" && node["status"]["power"] == "off").then_some(()))
    })
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    rackshare_lab::check_requirements()?;
    let folder = scratch(setup)?;
    let (stage, config) = (folder.path().join("stage"), folder.path().join("site.toml"));
    output_of(Command::new(&setup.rackshare).args(["stage", "build", "--nic-drivers", "virtio_net"]).arg(&stage))?;
    std::fs::write(&config, format!("[provisioner]\nstage = {stage:?}\n"))?;
    let whole = start(setup, " --tpm")?;
    let narrow = start(setup, &format!(" --tpm --config {}", config.display()))?;
    await_rest(&whole).and_then(|()| await_rest(&narrow))?;

    let [mut skipped, mut default, mut narrowed] = [const { Vec::new() }; 3];
    for _ in 0..setup.rounds {
        skipped.push(until_ssh(&whole, " --no-attest")?);
        default.push(until_ssh(&whole, "")?);
        narrowed.push(until_ssh(&narrow, "")?);
    }
    let row = |case: &str, times, goal| Row::new(format!("Cold, {case}: request to `ssh`"), Unit::Seconds, times, goal);
    let skipped = row("`--no-attest`", skipped, Goal::None);
    let goal = tenth_more(&skipped);
    Ok(vec![skipped, row("by default", default, goal), row("a stage with one NIC driver", narrowed, goal)])
}
