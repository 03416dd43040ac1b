//! Waiting for the hardware to carry out what the site has accepted.

use crate::output::note;
use anyhow::{Context, Result, bail, ensure};
use rackshare_api::view::{Disk, Lease, Node, NodeStatus};
use rackshare_api::{BootStep, Client, ClientError, DiskKind, DiskState, Follower, LeaseState};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Long enough for a site to be restarted.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// How long a lease's problem may last before a wait fails. Where there is a spare, the site takes it at once.
const HEALING: Duration = Duration::from_secs(4);
pub(crate) const PAUSE: Duration = Duration::from_millis(500);

/// Repeats a call for as long as the site may just be restarting.
pub(crate) async fn patiently<T>(mut call: impl AsyncFnMut() -> Result<T, ClientError>) -> Result<T, ClientError> {
    let mut outage = None;
    loop {
        let error = match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        if !may_pass(&error) || outage.is_some_and(|since: Instant| since.elapsed() > PATIENCE) {
            return Err(error);
        }
        if outage.is_none() {
            note(format_args!("{error}; trying again for {} s", PATIENCE.as_secs()));
            outage = Some(Instant::now());
        }
        tokio::time::sleep(PAUSE).await;
    }
}

pub(crate) fn may_pass(error: &ClientError) -> bool {
    match error {
        ClientError::Refused(problem) => problem.status == 503,
        // A proxy in front of the site answers with a page of its own.
        ClientError::Unreachable { .. } | ClientError::Foreign { .. } => true,
        _ => false,
    }
}

/// Follows a thing from the state `view` until `is_done` says so, or fails.
pub(crate) async fn until<T: DeserializeOwned>(
    mut view: T,
    follow: impl Fn() -> Follower<T>,
    mut is_done: impl FnMut(&T) -> Result<bool>,
) -> Result<T> {
    let mut follower = follow();
    while !is_done(&view)? {
        // A new follower is answered at once, so the end of an outage is seen although nothing has changed.
        view = patiently(async || follower.next().await.inspect_err(|_| follower = follow())).await?;
    }
    Ok(view)
}

/// Tells each node's step when it differs from the last one told.
struct Steps {
    began: Instant,
    told: BTreeMap<String, String>,
}

impl Steps {
    fn new() -> Self {
        Self { began: Instant::now(), told: BTreeMap::new() }
    }

    fn tell(&mut self, subject: &str, step: &str) {
        if self.told.insert(subject.into(), step.into()).as_deref() != Some(step) {
            let seconds = self.began.elapsed().as_secs();
            note(format_args!("{:>2}:{:02}  {subject}: {step}", seconds / 60, seconds % 60));
        }
    }

    fn tell_lease(&mut self, lease: &Lease) {
        let is_part = |subject: &String| *subject == lease.name || lease.progress.iter().any(|it| it.node == *subject);
        let gone: Vec<_> = self.told.keys().filter(|subject| !is_part(subject)).cloned().collect();
        if lease.state != LeaseState::Ended {
            gone.iter().for_each(|node| self.tell(node, "no longer in the lease"));
        }
        if !lease.started {
            let warnings: String = lease.warnings.iter().map(|warning| format!("; {warning}")).collect();
            self.tell(&lease.name, &format!("starts at {:.0}{warnings}", lease.start));
        }
        lease.progress.iter().for_each(|progress| self.tell(&progress.node, &progress.step));
    }
}

/// A line for each part that has one.
fn problems(lease: &Lease) -> String {
    lease.progress.iter().filter_map(|part| Some(format!("\n  {}: {}", part.node, part.problem.as_ref()?))).collect()
}

fn troubled(lease: &Lease) -> Vec<String> {
    lease.progress.iter().filter(|part| part.problem.is_some()).map(|part| part.node.clone()).collect()
}

/// Until its parts are handed over, and its nodes have booted if it has disks for them.
pub(crate) async fn lease_ready(client: &Client, mut lease: Lease) -> Result<Lease> {
    let (id, mut steps) = (lease.id, Steps::new());
    loop {
        let (before, name, problems) = (troubled(&lease), lease.name.clone(), problems(&lease));
        let moved_on = |lease: &Lease| {
            ensure!(
                lease.state != LeaseState::Ended,
                "the lease {name} has ended, so it will not become ready; make a new one"
            );
            steps.tell_lease(lease);
            Ok(lease.settled || troubled(lease) != before)
        };
        let next = until(lease, || client.follow_lease(id), moved_on);
        lease = match before.is_empty() {
            true => next.await?,
            false => tokio::time::timeout(HEALING, next).await.ok().with_context(|| {
                format!(
                    "the lease {name} is not ready, and still holds its nodes; \
                     see `rackshare lease show {name}`, or give them back with `rackshare lease end {name}`{problems}"
                )
            })??,
        };
        if lease.settled {
            return Ok(lease);
        }
    }
}

/// Until the nodes of an ended lease are free again.
pub(crate) async fn lease_cleaned(client: &Client, lease: Lease) -> Result<Lease> {
    let (id, mut steps) = (lease.id, Steps::new());
    let is_clean = |lease: &Lease| {
        steps.tell_lease(lease);
        let (name, problems) = (&lease.name, problems(lease));
        ensure!(
            problems.is_empty(),
            "the lease {name} has ended, but not everything is clean; the site keeps trying{problems}"
        );
        Ok(lease.settled)
    };
    until(lease, || client.follow_lease(id), is_clean).await
}

async fn node_status(
    client: &Client,
    node: Node,
    mut is_done: impl FnMut(&NodeStatus) -> Result<bool>,
) -> Result<Node> {
    let id = node.id.to_string();
    let is_done = |node: &Node| {
        let status = node.status.as_ref().context("its lease has ended");
        status.and_then(&mut is_done).with_context(|| node.name.clone())
    };
    until(node, || client.follow_node(&id), is_done).await
}

fn unless(problem: &Option<String>) -> Result<()> {
    problem.as_ref().map_or(Ok(()), |problem| bail!("{problem}"))
}

/// Until the BMC confirms the power or the boot device.
pub(crate) async fn power(client: &Client, node: Node) -> Result<Node> {
    node_status(client, node, |status| unless(&status.power_problem).map(|()| !status.power_pending)).await
}

fn networks_confirmed(status: &NodeStatus) -> Result<bool> {
    unless(&status.networks_problem).context("the switch has not confirmed its networks, and the site keeps trying")?;
    Ok(!status.networks_pending)
}

pub(crate) async fn networks(client: &Client, node: Node) -> Result<Node> {
    node_status(client, node, networks_confirmed).await
}

/// Until SSH answers.
pub(crate) async fn boot(client: &Client, node: Node) -> Result<Node> {
    let (name, simulated, mut steps) = (node.name.clone(), node.simulated, Steps::new());
    let is_ready = |status: &NodeStatus| {
        unless(&status.boot_problem)?;
        networks_confirmed(status)?;
        let cold = status
            .boot
            .as_ref()
            .and_then(|boot| Some(format!(" (a cold boot, since {})", boot.cold_because.as_ref()?)));
        let step = status.boot.as_ref().map(|boot| boot.step).filter(|step| *step != BootStep::Idle);
        let step = step.context("its boot was called off: it was powered off, or its volume or lease was given up")?;
        steps.tell(&name, &format!("{}{}", step.describe(simulated), cold.unwrap_or_default()));
        Ok(step == BootStep::Ready)
    };
    node_status(client, node, is_ready).await
}

/// One that fails is deleted again, so that its name is free for another try.
pub(crate) async fn disk_made(client: &Client, kind: DiskKind, disk: Disk) -> Result<Disk> {
    let id = disk.id;
    let disk = until(disk, || client.follow_disk(kind, id), |disk| Ok(disk.state != DiskState::Creating)).await?;
    if disk.state == DiskState::Ready {
        return Ok(disk);
    }
    let failure =
        format!("the {kind} {} could not be made: {}", disk.name, disk.problem.as_deref().unwrap_or("it was deleted"));
    client.delete_disk(kind, &id.to_string()).await.with_context(|| format!("{failure}; nor could it be deleted"))?;
    bail!(failure)
}

pub(crate) async fn volume_released(client: &Client, volume: Disk) -> Result<Disk> {
    let id = volume.id;
    until(volume, || client.follow_disk(DiskKind::Volume, id), |volume| Ok(!volume.in_use)).await
}

/// Until it has grown or gone back.
pub(crate) async fn volume_changed(client: &Client, volume: Disk) -> Result<Disk> {
    let (id, was_changing) = (volume.id, volume.state == DiskState::Changing);
    let is_done = |volume: &Disk| Ok(volume.state != DiskState::Changing);
    let volume = until(volume, || client.follow_disk(DiskKind::Volume, id), is_done).await?;
    unless(&volume.problem.clone().filter(|_| was_changing)).with_context(|| format!("the volume {}", volume.name))?;
    Ok(volume)
}

/// Until the provisioner has carried out every attach and detach.
pub(crate) async fn attachments(client: &Client, volume: Disk) -> Result<Disk> {
    let id = volume.id;
    let is_done = |volume: &Disk| {
        let pending = volume.attachments.iter().any(|attachment| attachment.pending);
        unless(&volume.problem.clone().filter(|_| pending)).context("the site keeps trying")?;
        Ok(!pending)
    };
    until(volume, || client.follow_disk(DiskKind::Volume, id), is_done).await
}
