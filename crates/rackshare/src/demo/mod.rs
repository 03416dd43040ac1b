//! `rackshare demo`: the main job on a lab, done with the commands that a user types. Every claim in it is checked.

mod stage;

use anyhow::{Context, ensure};
use stage::{Stage, say};

const DISK_LOGIN: &str = include_str!("disk-login.sh");

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Stop the lab at the end, instead of leaving it up to try things on
    #[arg(long)]
    exit: bool,
}

fn lease_and_boot(stage: &Stage) -> anyhow::Result<()> {
    say(
        "Two projects share this site, and do not trust each other. Each leases a machine and boots Debian over iSCSI.",
    );
    for project in ["physics", "biology"] {
        stage.show(None, &["project", "create", project])?;
        stage.sign_in(project)?;
    }
    let lease = |name, node| {
        ["lease", "create", name, "--node", node, "--for", "1h", "--image", "debian", "--ssh-key", "key.pub"]
    };
    stage.show(Some("physics"), &lease("run", "node1"))?;
    stage.show(Some("biology"), &lease("assay", "node2"))?;
    stage.show(Some("physics"), &["lease", "wait", "run"])?;
    stage.show(Some("biology"), &["lease", "wait", "assay"])?;
    say("Each project has a VLAN of its own. This is read from the switch.");
    stage.show(None, &["switch", "show", "lab"])
}

fn show_isolation(stage: &Stage) -> anyhow::Result<()> {
    say("Biology cannot enter physics' machine, or reach it from its own.");
    stage.show_refused(Some("biology"), &["ssh", "node1", "-i", "key", "--", "true"])?;
    let identity = stage.in_guest("physics", "node1", DISK_LOGIN, "")?;
    let address = identity.split(' ').nth(1).context("the machine did not tell its address")?;
    stage.show_refused(Some("biology"), &["ssh", "node2", "-i", "key", "--", "ping", "-c", "2", "-W", "2", address])?;

    say("Suppose that biology learned the MAC address, IP address and CHAP secret of physics' machine.");
    stage.in_guest("physics", "node1", DISK_LOGIN, &identity).context("they do not even work on their own machine")?;
    println!("On physics' machine they open its disk.");
    let Err(refusal) = stage.in_guest("biology", "node2", DISK_LOGIN, &identity) else {
        anyhow::bail!("biology got in")
    };
    ensure!(refusal.to_string().contains("Login Failed"), "the login was not tried: {refusal}");
    println!("On biology's they do not:\n{refusal}");
    Ok(())
}

fn move_the_disk(stage: &Stage, note: &str) -> anyhow::Result<()> {
    say("Both give their machines back: power off, disks closed, ports shut. Physics' volume outlives its lease.");
    stage.show(Some("physics"), &["volume", "snapshot", "run-node1", "monday"])?;
    stage.show(Some("physics"), &["lease", "end", "run", "--wait"])?;
    stage.show(Some("biology"), &["lease", "end", "assay", "--wait"])?;
    stage.show(None, &["switch", "show", "lab"])?;

    say(
        "Physics leases the other machine, which has UEFI where the first has a BIOS, and boots the same volume there.",
    );
    stage.show(Some("physics"), &["lease", "create", "rerun", "--node", "node2", "--for", "1h", "--wait"])?;
    stage
        .show(Some("physics"), &["node", "boot", "node2", "--volume", "run-node1", "--ssh-key", "key.pub", "--wait"])?;
    stage.show(Some("physics"), &["ssh", "node2", "-i", "key", "--", "grep", "-Fx", note, "result"])
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    say("Starting a lab: two virtual servers, each with a BMC, on a virtual switch.");
    let stage = Stage::start()?;
    stage.show(None, &["node", "list"])?;
    lease_and_boot(&stage)?;

    say("Physics logs in through the site, and writes a file.");
    let note = format!("written-by-process-{}", std::process::id());
    stage.show(
        Some("physics"),
        &["ssh", "node1", "-i", "key", "--", &format!("echo {note} > result; sync; lsblk -So NAME,TRAN,SIZE")],
    )?;
    show_isolation(&stage)?;
    move_the_disk(&stage, &note)?;

    say("The file is there. Last, the operator checks the site's rules against the database and the switch.");
    stage.show(None, &["doctor"])?;
    if flags.exit {
        return Ok(());
    }
    say("The lab stays up until you press Ctrl-C. To use it from another terminal:");
    stage.linger()
}
