//! Has a node's agent copy the volume, and its seed, to a local disk.

use super::partitions::{Layout, Patch, add_seed};
use crate::agent::{Agent, AgentError, Callers, Job, Orders};
use crate::blocking;
use crate::progress::Attempt;
use crate::targets::SeedDisk;
use rackshare_api::provisioning::Milestone;
use rackshare_disk::Disk;
use rackshare_image::sparse::at_most;
use rackshare_stage::{Answer, Extent, Order};
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

const CHUNK_BYTES: usize = 1 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(30);
const PATIENCE: Duration = Duration::from_hours(48);

pub(super) struct Install {
    pub(super) volume: Arc<dyn Disk>,
    pub(super) seed: Arc<SeedDisk>,
    pub(super) disk: String,
    pub(super) disk_bytes: u64,
    pub(super) attempt: Attempt,
}

impl Install {
    pub(super) async fn attend(self: Arc<Self>, mut callers: Callers) -> Infallible {
        if !self.attempt.is_installed() {
            match self.see_through(&mut callers).await {
                Ok(()) => self.attempt.installing(true),
                // The provisioner that has the volume now begins again.
                Err(_) if self.volume.is_fenced() => callers.dismiss(),
                Err(error) => {
                    callers.dismiss();
                    self.attempt.launch_failed(&format!("cannot install to the disk {}: {error}", self.disk));
                }
            }
        }
        callers.hold().await
    }

    async fn see_through(&self, callers: &mut Callers) -> Result<(), AgentError> {
        // What cannot fit is refused before the node has sat through its self-test.
        self.layout().await?;
        callers.see_through(self).await
    }

    async fn layout(&self) -> Result<Layout, AgentError> {
        let (volume, seed, disk_bytes) = (self.volume.clone(), self.seed.image(), self.disk_bytes);
        let layout = blocking(move || {
            add_seed(&|buffer, offset| Ok(volume.read_at(buffer, offset)?), volume.size(), disk_bytes, seed)
        });
        layout.await.map_err(|error| AgentError::Failed(error.to_string()))
    }

    /// In rising order, with nothing sent twice.
    async fn send(&self, orders: &mut Orders, Layout { copied_bytes, patches }: Layout) -> Result<(), AgentError> {
        orders.line(&Order::Install { disk: self.disk.clone(), bytes: copied_bytes }).await?;
        self.attempt.reach(Milestone::Script);
        let mut sent = 0;
        for Patch { offset, bytes } in patches {
            let mut rest = sent..offset.min(copied_bytes);
            while !rest.is_empty() {
                let (volume, range) = (self.volume.clone(), rest.clone());
                let step = blocking(move || next_step(&*volume, range)).await;
                let (data, end) =
                    step.map_err(|error| AgentError::Failed(format!("cannot read the volume: {error}")))?;
                if let Some(data) = data {
                    send_extent(orders, rest.start, &data).await?;
                }
                rest.start = end;
            }
            send_extent(orders, offset, &bytes).await?;
            sent = offset + bytes.len() as u64;
        }
        send_extent(orders, sent, &[]).await
    }
}

impl Job for Install {
    type Outcome = ();

    async fn run(&self, Agent { answers, orders, .. }: &mut Agent) -> Result<(), AgentError> {
        let layout = self.layout().await?;
        let reassure = async {
            loop {
                self.attempt.installing(false);
                tokio::time::sleep(REPORT_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            never = reassure => never,
            answer = answers.during(self.send(orders, layout), PATIENCE) => match answer? {
                Answer::Done => Ok(()),
                _ => Err(AgentError::UNASKED),
            },
        }
    }
}

/// The data at the start of the range, unless that is zeros, and where it ends.
fn next_step(volume: &dyn Disk, range: Range<u64>) -> Result<(Option<Vec<u8>>, u64), rackshare_disk::Error> {
    let (has_data, length) = volume.extent(range.start)?;
    let length = length.min(range.end - range.start);
    if !has_data {
        return Ok((None, range.start + length));
    }
    let mut data = vec![0; at_most(length, CHUNK_BYTES)];
    volume.read_at(&mut data, range.start)?;
    let end = range.start + data.len() as u64;
    Ok((data.iter().any(|byte| *byte != 0).then_some(data), end))
}

async fn send_extent(orders: &mut Orders, offset: u64, data: &[u8]) -> Result<(), AgentError> {
    orders.line(&Extent { offset, bytes: data.len() as u64 }).await?;
    orders.bytes(data).await
}
