//! Uploads, downloads and SSH tunnels, on streams dialled back to the site.

use crate::blocking;
use crate::disks::{Disks, UploadClaim};
use crate::retry::SITE_PATIENCE;
use crate::ssh::{Doors, TunnelError};
use rackshare_api::provisioning::{StreamJob, StreamOrder, StreamReply};
use rackshare_api::{Client, Stream};
use rackshare_disk::import_image;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_TRANSFERS: usize = 32;
const CHUNK_BYTES: usize = 256 << 10;
/// A transfer that moves nothing for this long gives its place up.
const STALL: Duration = Duration::from_secs(120);
/// How long a failed upload is read on, because closing on unread bytes is a reset, which can overtake the reply.
const LINGER: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("{MAX_TRANSFERS} uploads and downloads are under way already; try again later")]
    Busy,
    #[error("the upload was cancelled, because the image was deleted or the provisioner is stopping")]
    Cancelled,
    #[error(transparent)]
    Disk(#[from] rackshare_disk::Error),
    #[error(transparent)]
    Tunnel(#[from] TunnelError),
}

pub(crate) struct Streams {
    client: Client,
    disks: Arc<Disks>,
    doors: Doors,
    transfers: Semaphore,
    stop: CancellationToken,
}

enum Job {
    Tunnel { export: Uuid },
    Upload { image: Uuid, bytes: u64, claim: UploadClaim },
    Download { image: Uuid },
}

impl Streams {
    pub(crate) fn new(client: Client, disks: Arc<Disks>, doors: Doors, stop: CancellationToken) -> Self {
        Self { client, disks, doors, transfers: Semaphore::new(MAX_TRANSFERS), stop }
    }

    /// Claims an upload's image now, ahead of any later `Delete`. The future does the rest.
    pub(crate) fn take(self: &Arc<Self>, order: StreamOrder) -> impl Future<Output = ()> + use<> {
        let job = match order.job {
            StreamJob::Tunnel { export } => Job::Tunnel { export },
            StreamJob::Upload { image, bytes } => {
                Job::Upload { image, bytes, claim: self.disks.claim_for_upload(image) }
            }
            StreamJob::Download { image } => Job::Download { image },
        };
        let streams = self.clone();
        async move {
            if let Some(Err(error)) = streams.stop.run_until_cancelled(streams.serve(order.id, job)).await {
                tracing::info!(stream = %order.id, %error, "a stream ended early");
            }
        }
    }

    async fn serve(&self, id: Uuid, job: Job) -> io::Result<()> {
        let stream = timeout(SITE_PATIENCE, self.client.dial(id)).await?.map_err(io::Error::other)?;
        match job {
            Job::Tunnel { export } => self.tunnel(stream, export).await,
            Job::Upload { image, bytes, claim } => self.upload(stream, image, bytes, claim).await,
            Job::Download { image } => self.download(stream, image).await,
        }
    }

    async fn tunnel(&self, mut stream: Stream, export: Uuid) -> io::Result<()> {
        let mut tunnel = match self.doors.open(export).await {
            Ok(tunnel) => tunnel,
            Err(error) => return finish(&mut stream, Err(error.into())).await,
        };
        let relay = async {
            reply(&mut stream, Ok(0)).await?;
            tokio::io::copy_bidirectional(&mut stream, &mut tunnel.node).await.map(drop)
        };
        tunnel.closed.run_until_cancelled(relay).await.unwrap_or(Ok(()))
    }

    async fn upload(&self, mut stream: Stream, image: Uuid, bytes: u64, claim: UploadClaim) -> io::Result<()> {
        let result = self.import(&mut stream, image, bytes, claim).await;
        finish(&mut stream, result).await?;
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        Ok(())
    }

    async fn import(&self, stream: &mut Stream, image: Uuid, bytes: u64, claim: UploadClaim) -> Result<u64, Refusal> {
        let _permit = self.transfers.try_acquire().map_err(|_| Refusal::Busy)?;
        let cancel = claim.cancel.clone();
        cancel.run_until_cancelled(claim.turn.wait()).await.ok_or(Refusal::Cancelled)?;

        // The store reads on a thread of its own, and sees the end of the pipe if this future gives up.
        let (mut pipe, source) = tokio::io::duplex(CHUNK_BYTES);
        let (store, source) = (self.disks.store.clone(), SyncIoBridge::new(source));
        let scratch = self.disks.scratch.clone();
        let import = blocking(move || {
            let result = import_image(&*store, &scratch, image, source, bytes);
            // In this order, so that whoever waits for the claim can open the store again.
            drop((store, claim));
            result
        });
        let feed = async {
            _ = cancel.run_until_cancelled(pump(stream.take(bytes), &mut pipe)).await;
            drop(pipe);
            std::future::pending().await
        };
        let result = tokio::select! {
            result = import => result,
            never = feed => never,
        };
        if cancel.is_cancelled() { Err(Refusal::Cancelled) } else { Ok(result?.size) }
    }

    async fn download(&self, mut stream: Stream, image: Uuid) -> io::Result<()> {
        let Ok(_permit) = self.transfers.try_acquire() else { return finish(&mut stream, Err(Refusal::Busy)).await };
        let image = match self.disks.open(image, |store, id| store.open_reader(id)).await {
            Ok(image) => image,
            Err(error) => return finish(&mut stream, Err(error.into())).await,
        };
        reply(&mut stream, Ok(image.size())).await?;
        for offset in (0..image.size()).step_by(CHUNK_BYTES) {
            let mut chunk = vec![0; usize::try_from(image.size() - offset).unwrap_or(CHUNK_BYTES).min(CHUNK_BYTES)];
            let image = image.clone();
            let chunk = blocking(move || image.read_at(&mut chunk, offset).map(|()| chunk)).await?;
            timeout(STALL, stream.write_all(&chunk)).await??;
        }
        timeout(STALL, stream.shutdown()).await?
    }
}

/// Copies until the source ends or stalls.
async fn pump(mut source: impl AsyncRead + Unpin, pipe: &mut tokio::io::DuplexStream) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match timeout(STALL, source.read(&mut chunk)).await?? {
            0 => return Ok(()),
            length => pipe.write_all(&chunk[..length]).await?,
        }
    }
}

async fn reply(stream: &mut Stream, size: Result<u64, Refusal>) -> io::Result<()> {
    let reply = match size {
        Ok(size) => StreamReply::Done { size },
        Err(refusal) => StreamReply::Failed { reason: refusal.to_string() },
    };
    let mut line = serde_json::to_vec(&reply)?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    stream.flush().await
}

/// Sends a reply that nothing follows.
async fn finish(stream: &mut Stream, size: Result<u64, Refusal>) -> io::Result<()> {
    reply(stream, size).await?;
    stream.shutdown().await
}
