//! Sending a file to an image, from where the last try stopped.

mod source;
mod web;

pub(crate) use source::Location;

use crate::output::{note, transfer_bar};
use crate::wait::{PATIENCE, PAUSE, may_pass};
use anyhow::Result;
use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use rackshare_api::content::{Upload, UploadOptions, UploadStep};
use rackshare_api::view::Disk;
use rackshare_api::{Client, DiskKind, DiskState};
use rackshare_image::sparse::END;
use rackshare_image::{Checksum, RunningHash};
use source::Source;
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::sync::mpsc;
use uuid::Uuid;

const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const CHUNKS_AHEAD: usize = 4;

pub(crate) struct Transfer<'a> {
    pub(crate) client: &'a Client,
    /// One that is `uploading`.
    pub(crate) image: Uuid,
    pub(crate) checksum: Option<Checksum>,
    pub(crate) unhashed: bool,
}

/// What one try leaves for the next.
#[derive(Default)]
struct Tries {
    /// The names under which the file was sent.
    sources: Vec<String>,
    most_received: u64,
    /// Spent in pauses, since the upload last got further.
    waited: Duration,
}

impl Transfer<'_> {
    /// Tries again for as long as that gets it further, and returns the image ready.
    pub(crate) async fn run(&self, location: &Location, source: Source) -> Result<Disk> {
        let (mut tries, mut opened) = (Tries::default(), Some(source));
        loop {
            let error = match self.try_once(location, opened.take(), &mut tries).await {
                Ok(image) => return Ok(image),
                Err(error) => error,
            };
            if !(error.downcast_ref().is_some_and(may_pass) || error.is::<web::Outage>()) {
                return self.finished_meanwhile(&tries).await.ok_or(error);
            }
            if tries.waited > PATIENCE {
                return Err(error.context("the upload is unfinished, and the same command goes on with it"));
            }
            if tries.waited.is_zero() {
                note(format_args!("{error:#}; trying again for {} s", PATIENCE.as_secs()));
            }
            let pause = (tries.waited / 2).clamp(PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause).await;
            tries.waited += pause;
        }
    }

    /// The image, if an earlier try of ours made it but lost the answer.
    async fn finished_meanwhile(&self, tries: &Tries) -> Option<Disk> {
        let image = self.client.disk(DiskKind::Image, &self.image.to_string()).await.ok()?;
        let source = self.client.upload(self.image).await.ok()?.source?;
        (image.state == DiskState::Ready && tries.sources.contains(&source)).then_some(image)
    }

    async fn try_once(&self, location: &Location, opened: Option<Source>, tries: &mut Tries) -> Result<Disk> {
        let upload = self.client.upload(self.image).await?;
        if upload.received > tries.most_received {
            (tries.most_received, tries.waited) = (upload.received, Duration::ZERO);
        }
        let mut source = match opened {
            Some(source) => source,
            None => location.open().await?,
        };
        if upload.received > 0 {
            if skip_received(&mut source, &upload).await? {
                note(format_args!("Going on after the {} that the site has.", BinaryBytes(upload.received)));
            } else {
                note("What the site has is not the start of this file, so the upload begins again.");
                source = location.open().await?;
            }
        }
        tries.sources.push(source.version.clone());
        let options = UploadOptions {
            offset: source.offset(),
            after: upload.sha256,
            source: Some(source.version.clone()),
            checksum: self.checksum.as_ref().map(ToString::to_string),
            unhashed: self.unhashed,
        };
        self.send(source, &options).await
    }

    async fn send(&self, mut source: Source, options: &UploadOptions) -> Result<Disk> {
        let (sender, mut frames) = mpsc::channel(CHUNKS_AHEAD);
        let frames = futures_util::stream::poll_fn(move |context| frames.poll_recv(context));
        let mut unreadable = None;
        let feed = async {
            let bar = bar_for(&source);
            loop {
                let (frames, is_last) = match source.next(u64::MAX).await {
                    Ok(Some(part)) => (Ok(part.piece().encode()), false),
                    Ok(None) => (Ok(END.into()), true),
                    // This breaks the request off, after what was read before.
                    Err(error) => {
                        unreadable = Some(error);
                        (Err(io::Error::other("the file could not be read")), true)
                    }
                };
                if sender.send(frames).await.is_err() || is_last {
                    break;
                }
                bar.set_position(source.offset());
            }
            drop((sender, bar));
            self.show_conversion().await
        };
        let image = tokio::select! {
            image = self.client.send_frames(self.image, options, frames) => image,
            never = feed => match never {},
        };
        unreadable.map_or_else(|| Ok(image?), Err)
    }

    /// A bar on a terminal, and otherwise a line for each step.
    async fn show_conversion(&self) -> Infallible {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%").expect("the template is valid");
        let (bar, mut told) = (transfer_bar(100).with_style(style), None);
        loop {
            tokio::time::sleep(PAUSE).await;
            // A failure here is the upload's too, which reports it.
            let Ok(Upload { step: Some(step), percent, .. }) = self.client.upload(self.image).await else { continue };
            let doing = match step {
                UploadStep::Receiving => "Saving the upload",
                UploadStep::Waiting => "Waiting for other imports",
                UploadStep::Verifying => "Verifying the checksum",
                UploadStep::Decompressing => "Decompressing",
                UploadStep::Converting => "Converting",
                UploadStep::Storing => "Storing",
            };
            if bar.is_hidden() && told.replace(step) != Some(step) {
                note(format_args!("{doing}."));
            }
            bar.set_message(doing);
            bar.set_position(percent.unwrap_or(0).into());
        }
    }
}

fn bar_for(source: &Source) -> ProgressBar {
    let bar = transfer_bar(source.length.unwrap_or(0));
    if source.length.is_none() {
        bar.set_style(ProgressStyle::with_template("{bytes}, {bytes_per_sec}").expect("the template is valid"));
    }
    bar.set_position(source.offset());
    bar.reset_eta();
    bar
}

/// Moves past what the site has. False if that is not how this file begins.
async fn skip_received(source: &mut Source, upload: &Upload) -> Result<bool> {
    if upload.source.as_ref() == Some(&source.version) && source.seek(upload.received).await? {
        return Ok(true);
    }
    if upload.sha256.is_none() || source.length.is_some_and(|length| length < upload.received) {
        return Ok(false);
    }
    let (mut hash, bar) = (RunningHash::default(), bar_for(source));
    while source.offset() < upload.received {
        let Some(part) = source.next((upload.received - source.offset()).min(64 << 20)).await? else {
            return Ok(false);
        };
        hash.add(part.piece());
        bar.set_position(source.offset());
        tokio::task::yield_now().await;
    }
    Ok(Some(hash.hex()) == upload.sha256)
}
