//! Uploads, downloads and SSH tunnels, on streams dialled back to the site.

use crate::blocking;
use crate::disks::Disks;
use crate::retry::SITE_PATIENCE;
use crate::ssh::Doors;
use crate::uploads::{Attempt, Uploads};
use rackshare_api::provisioning::{StreamJob, StreamOrder, StreamReply};
use rackshare_api::{Client, Stream};
use rackshare_disk::Disk;
use rackshare_image::sparse::{END, Piece, at_most};
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_TRANSFERS: usize = 32;
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
/// Between the network and the thread that works on the disk, so that neither waits for the other.
pub(crate) const CHUNKS_AHEAD: usize = 4;
/// An upload that pauses for this long is saved.
const PAUSE: Duration = Duration::from_secs(1);
/// A transfer that moves nothing for this long gives its place up.
const STALL: Duration = Duration::from_secs(120);
/// How long a failed upload is read on, because closing on unread bytes is a reset, which can overtake the reply.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) struct Streams {
    client: Client,
    disks: Arc<Disks>,
    uploads: Arc<Uploads>,
    doors: Doors,
    transfers: Semaphore,
    stop: CancellationToken,
}

enum Job {
    Tunnel { export: Uuid },
    Upload(Arc<Attempt>),
    AskUpload { image: Uuid },
    Download { image: Uuid, sparse: bool },
}

impl Streams {
    pub(crate) fn new(
        client: Client,
        disks: Arc<Disks>,
        uploads: Arc<Uploads>,
        doors: Doors,
        stop: CancellationToken,
    ) -> Self {
        Self { client, disks, uploads, doors, transfers: Semaphore::new(MAX_TRANSFERS), stop }
    }

    /// Claims an upload's image now, ahead of any later `Delete`. The future does the rest.
    pub(crate) fn take(self: &Arc<Self>, order: StreamOrder) -> impl Future<Output = ()> + use<> {
        let job = match order.job {
            StreamJob::Tunnel { export } => Job::Tunnel { export },
            StreamJob::Upload(job) => Job::Upload(self.uploads.attempt(job)),
            StreamJob::AskUpload { image } => Job::AskUpload { image },
            StreamJob::Download { image, sparse } => Job::Download { image, sparse },
        };
        let streams = self.clone();
        async move {
            if let Some(Err(error)) = streams.stop.run_until_cancelled(streams.serve(order.id, job)).await {
                tracing::info!(stream = %order.id, %error, "a stream ended early");
            }
        }
    }

    async fn serve(&self, id: Uuid, job: Job) -> io::Result<()> {
        let mut stream = timeout(SITE_PATIENCE, self.client.dial(id)).await?.map_err(io::Error::other)?;
        match job {
            Job::Tunnel { export } => self.tunnel(stream, export).await,
            Job::Upload(attempt) => self.upload(stream, attempt).await,
            Job::AskUpload { image } => finish(&mut stream, self.uploads.ask(image).await).await,
            Job::Download { image, sparse } => self.download(stream, image, sparse).await,
        }
    }

    async fn tunnel(&self, mut stream: Stream, export: Uuid) -> io::Result<()> {
        let tunnel = match self.doors.open(export).await {
            Ok(tunnel) => tunnel,
            Err(error) => return finish(&mut stream, failed(error)).await,
        };
        reply(&mut stream, StreamReply::Done { size: 0 }).await?;
        tunnel.relay(&mut stream).await
    }

    async fn upload(&self, mut stream: Stream, attempt: Arc<Attempt>) -> io::Result<()> {
        let outcome = match self.transfers.try_acquire() {
            Ok(_permit) => {
                let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
                let feed = async {
                    // The import sees the end of its chunks.
                    _ = pump(&mut stream, sender).await;
                    std::future::pending().await
                };
                tokio::select! {
                    outcome = self.uploads.import(attempt, chunks) => outcome,
                    never = feed => never,
                }
            }
            Err(_) => {
                drop(attempt);
                busy()
            }
        };
        finish(&mut stream, outcome).await?;
        _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        Ok(())
    }

    async fn download(&self, mut stream: Stream, image: Uuid, sparse: bool) -> io::Result<()> {
        let Ok(_permit) = self.transfers.try_acquire() else { return finish(&mut stream, busy()).await };
        let image = match self.disks.open(image, |store, id| store.open_reader(id)).await {
            Ok(image) => image,
            Err(error) => return finish(&mut stream, failed(error)).await,
        };
        reply(&mut stream, StreamReply::Done { size: image.size() }).await?;
        let (sender, mut chunks) = mpsc::channel::<Vec<u8>>(CHUNKS_AHEAD);
        let write = async move {
            while let Some(chunk) = chunks.recv().await {
                timeout(STALL, stream.write_all(&chunk)).await??;
            }
            timeout(STALL, stream.shutdown()).await?
        };
        tokio::try_join!(blocking(move || read_out(&*image, sparse, &sender)), write).map(drop)
    }
}

/// Sends a whole disk as plain bytes, or as frames without reading its unused space.
fn read_out(disk: &dyn Disk, sparse: bool, chunks: &mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    let send = |chunk| chunks.blocking_send(chunk).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
    let (mut offset, size, mut buffer) = (0, disk.size(), vec![0; CHUNK_BYTES]);
    let mut sent = 0;
    while offset < size {
        let (has_data, length) = if sparse { disk.extent(offset)? } else { (true, size) };
        let end = size.min(offset.saturating_add(length));
        // A store may tell of one hole in many steps.
        let hole_end = if has_data { offset } else { end };
        if hole_end > sent && (has_data || end == size) {
            send(Piece::Zeros(hole_end - sent).encode())?;
        }
        if has_data {
            for start in (offset..end).step_by(CHUNK_BYTES) {
                let data = &mut buffer[..at_most(end - start, CHUNK_BYTES)];
                disk.read_at(data, start)?;
                send(if sparse { Piece::Data(data).encode() } else { data.to_vec() })?;
            }
            sent = end;
        }
        offset = end;
    }
    if sparse { send(END.into()) } else { Ok(()) }
}

/// Passes chunks on until the stream ends or stalls, and an empty one for each pause.
async fn pump(stream: &mut Stream, chunks: mpsc::Sender<Vec<u8>>) -> io::Result<()> {
    let mut heard = Instant::now();
    while heard.elapsed() < STALL {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        if let Ok(length) = timeout(PAUSE, stream.read_buf(&mut chunk)).await {
            if length? == 0 {
                break;
            }
            // TLS yields 16 KiB at a time, which is too little to wake a thread for. The next read sees a failure again.
            let gather =
                async { while chunk.len() < CHUNK_BYTES && matches!(stream.read_buf(&mut chunk).await, Ok(1..)) {} };
            _ = timeout(Duration::from_millis(1), gather).await;
        }
        let has_data = !chunk.is_empty();
        chunks.send(chunk).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        if has_data {
            heard = Instant::now();
        }
    }
    Ok(())
}

fn busy() -> StreamReply {
    StreamReply::Later {
        reason: format!("{MAX_TRANSFERS} uploads and downloads are under way already; try again later"),
    }
}

fn failed(error: impl ToString) -> StreamReply {
    StreamReply::Failed { reason: error.to_string() }
}

async fn reply(stream: &mut Stream, reply: StreamReply) -> io::Result<()> {
    let mut line = serde_json::to_vec(&reply)?;
    line.push(b'\n');
    stream.write_all(&line).await?;
    stream.flush().await
}

/// Sends a reply that nothing follows.
async fn finish(stream: &mut Stream, last: StreamReply) -> io::Result<()> {
    reply(stream, last).await?;
    stream.shutdown().await
}
