//! Waiting for the hardware to carry out what the site has accepted.

use crate::output::note;
use anyhow::{Context, Result, bail};
use rackshare_api::view::{Disk, Lease, Node, NodeStatus};
use rackshare_api::{BootStep, Client, ClientError, DiskKind, DiskState, Follower, LeaseState};
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Long enough for a site to be restarted.
const PATIENCE: Duration = Duration::from_secs(120);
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

fn may_pass(error: &ClientError) -> bool {
    match error {
        ClientError::Refused(problem) => problem.status == 503,
        // A proxy in front of the site answers with a page of its own.
        ClientError::Unreachable { .. } | ClientError::Foreign { .. } => true,
        _ => false,
    }
}

/// Follows a thing from the state `view` until `is_done` says so, or fails.
async fn until<T: DeserializeOwned>(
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

    /// Fails if any node has a problem.
    fn tell_lease(&mut self, lease: &Lease) -> Result<()> {
        let mut problems = String::new();
        for progress in &lease.progress {
            self.tell(&progress.node, &progress.step);
            problems.extend(progress.problem.iter().map(|problem| format!("\n  {}: {problem}", progress.node)));
        }
        match (problems.is_empty(), lease.state, &lease.name) {
            (true, ..) => Ok(()),
            (false, LeaseState::Ended, name) => {
                bail!("the lease {name} has ended, but not every node is clean; the site keeps trying{problems}")
            }
            (false, _, name) => bail!(
                "the lease {name} is not ready, and still holds its nodes; \
                 see `rackshare lease show {name}`, or give them back with `rackshare lease end {name}`{problems}"
            ),
        }
    }
}

/// Until its nodes are handed over, and have booted if it has an image.
pub(crate) async fn lease_ready(client: &Client, lease: Lease) -> Result<Lease> {
    let (id, mut steps) = (lease.id, Steps::new());
    let is_ready = |lease: &Lease| match lease.state {
        LeaseState::Ended => bail!("the lease {} has ended, so it will not become ready; make a new one", lease.name),
        LeaseState::Pending => {
            steps.tell(&lease.name, &format!("starts at {:.0}", lease.start));
            Ok(false)
        }
        _ => steps.tell_lease(lease).map(|()| lease.settled),
    };
    until(lease, || client.follow_lease(id), is_ready).await
}

/// Until the nodes of an ended lease are free again.
pub(crate) async fn lease_cleaned(client: &Client, lease: Lease) -> Result<Lease> {
    let (id, mut steps) = (lease.id, Steps::new());
    until(lease, || client.follow_lease(id), |lease| steps.tell_lease(lease).map(|()| lease.settled)).await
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
    let (name, mut steps) = (node.name.clone(), Steps::new());
    let is_ready = |status: &NodeStatus| {
        unless(&status.boot_problem)?;
        networks_confirmed(status)?;
        let step = status.boot.as_ref().map(|boot| boot.step).filter(|step| *step != BootStep::Idle);
        let step = step.context("its boot was called off: it was powered off, or its volume or lease was given up")?;
        steps.tell(&name, step.describe());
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
