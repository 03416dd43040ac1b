//! `rackshare demo`: the main job on a lab, done with the commands that a user types. Every claim in it is checked.

mod lending;
mod stage;

use anyhow::{Context, bail, ensure};
use stage::{Shown, Stage, heading, say};

const DISK_LOGIN: &str = include_str!("disk-login.sh");
const NOTE: &str = "the answer is 42";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Stop the lab at the end, instead of leaving it up to try things on
    #[arg(long)]
    exit: bool,
}

async fn lease_and_boot(stage: &mut Stage) -> anyhow::Result<()> {
    heading("2. Two projects, which do not trust each other, each lease a machine and boot Debian over iSCSI.")?;
    for project in ["physics", "biology"] {
        stage.add_project(project).await?;
    }
    let create = |name, node| format!("lease create {name} --node {node} --for 1h --image debian --ssh-key key.pub");
    stage.play("biology", &create("assay", "node2"), Shown::Nothing).await?;
    stage.play("physics", &(create("run", "node1") + " --wait"), Shown::Progress).await?;
    stage.play("biology", "lease wait assay", Shown::Nothing).await?;
    stage.play("physics", &format!("ssh node1 -i key -- 'echo {NOTE} > result'"), Shown::All).await?;
    Ok(())
}

async fn show_isolation(stage: &Stage) -> anyhow::Result<()> {
    heading("3. Each is on a VLAN of its own. Biology cannot enter physics' machine, or reach it from its own.")?;
    stage.play("operator", "switch show lab", Shown::Table).await?;
    stage.play_refused("biology", "ssh node1 -i key", "not in one of your leases").await?;
    let identity = stage.in_guest("physics", "node1", DISK_LOGIN, "").await?;
    let address = identity.split(' ').nth(1).context("the machine did not tell its address")?;
    stage.play_refused("biology", &format!("ssh node2 -i key -- ping -qc 2 -W 2 {address}"), " 0 received").await?;

    heading("4. Suppose that biology learns the MAC address, IP address and CHAP secret of physics' machine.")?;
    let at_home = stage.in_guest("physics", "node1", DISK_LOGIN, &identity).await;
    at_home.context("they do not even work on their own machine")?;
    say("From physics' machine they open physics' disk. From biology's they do not:")?;
    let Err(refusal) = stage.in_guest("biology", "node2", DISK_LOGIN, &identity).await else { bail!("biology got in") };
    let refusal = refusal.to_string();
    let verdict = refusal.lines().find(|line| line.contains("Login Failed"));
    say(format_args!("  {}", verdict.with_context(|| format!("the login was not tried: {refusal}"))?))
}

async fn move_the_disk(stage: &Stage) -> anyhow::Result<()> {
    heading("5. Both give their machines back: power off, disks closed, ports shut. Volumes outlive their leases.")?;
    stage.play("biology", "lease end assay --wait", Shown::Nothing).await?;
    stage.play("physics", "lease end run --wait", Shown::Progress).await?;
    stage.play("physics", "volume snapshot run-node1 monday", Shown::Nothing).await?;

    heading("6. Physics leases the other machine, and boots the same volume there. The file is intact.")?;
    stage.play("physics", "lease create rerun --node node2 --for 1h --wait", Shown::Nothing).await?;
    stage.play("physics", "node boot node2 --volume run-node1 --wait", Shown::Progress).await?;
    let read = stage.play("physics", "ssh node2 -i key -- cat result", Shown::All).await?;
    ensure!(read == NOTE, "the file has changed");
    Ok(())
}

async fn perform(flags: &Flags) -> anyhow::Result<()> {
    heading("1. A lab starts: two diskless virtual servers, each with a BMC, on a virtual switch.")?;
    let mut stage = Stage::start().await?;
    stage.play("operator", "node list", Shown::All).await?;
    lease_and_boot(&mut stage).await?;
    show_isolation(&stage).await?;
    move_the_disk(&stage).await?;
    lending::lend_and_recall(&mut stage).await?;
    heading("10. The operator checks the site's rules against the database and the switch.")?;
    stage.play("operator", "doctor", Shown::All).await?;
    if flags.exit {
        return Ok(());
    }
    heading("The lab stays up until you press Ctrl-C. To use it from another terminal:")?;
    stage.linger().await
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    crate::daemon::run(async |stop| {
        let outcome = stop.run_until_cancelled(perform(flags)).await;
        // Ctrl-C also ends the command that is running, whose failure then means nothing.
        if !stop.is_cancelled() {
            return outcome.unwrap_or(Ok(()));
        }
        ensure!(!flags.exit, "the demo was interrupted, and its lab is gone");
        say("\nThe lab is gone.")
    })
}
