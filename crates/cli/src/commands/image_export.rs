//! `image export`.

use crate::output::{Output, transfer_bar};
use crate::terminal::interruption;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::TryStreamExt;
use indicatif::BinaryBytes;
use rackshare_api::Client;
use rackshare_image::sparse::{Decoder, Writer};
use std::fs::File;
use std::path::{Path, PathBuf};
use tokio::sync::mpsc;

const BROKE_OFF: &str = "the transfer broke off; try again";

#[derive(clap::Args, Debug)]
pub(crate) struct Export {
    /// Its name or id
    image: String,
    /// The file to write, or to replace
    file: PathBuf,
}

impl Export {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self { image, file } = self;
        let size = download(client, &image, &file).await?;
        let written = serde_json::json!({"name": image, "file": file.to_string_lossy(), "size": size});
        out.say(&written, format_args!("Wrote {} ({}).", file.display(), BinaryBytes(size)))
    }
}

/// The file appears whole or not at all.
async fn download(client: &Client, image: &str, path: &Path) -> Result<u64> {
    let cannot_write = || format!("cannot write {}", path.display());
    // Renaming would put a file in the place of a device or a link.
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        bail!("{} exists and is not a plain file; give a file's name", path.display());
    }
    let interruption = interruption()?;
    let partial = tempfile::Builder::new()
        .prefix(".rackshare-export")
        .tempfile_in(path.parent().unwrap_or(path))
        .with_context(cannot_write)?;
    let transfer = async {
        let (size, mut frames) = client.export_image(image).await?;
        let ((sender, chunks), file) = (mpsc::channel(16), partial.as_file().try_clone()?);
        let writing = tokio::task::spawn_blocking(move || write_sparse(chunks, file, size));
        // If nobody takes a chunk, the writing has failed and will say why.
        while let Some(chunk) = frames.try_next().await.context(BROKE_OFF)?
            && sender.send(chunk).await.is_ok()
        {}
        drop(sender);
        writing.await?.with_context(cannot_write).map(|()| size)
    };
    let size = tokio::select! {
        size = transfer => size?,
        () = interruption => bail!("interrupted; nothing was written"),
    };
    partial.persist(path).with_context(cannot_write)?;
    Ok(size)
}

fn write_sparse(mut chunks: mpsc::Receiver<Bytes>, file: File, size: u64) -> Result<()> {
    let (mut decoder, mut writer, bar) = (Decoder::default(), Writer::new(file, 0)?, transfer_bar(size));
    while let Some(chunk) = chunks.blocking_recv() {
        let mut rest = &chunk[..];
        while let Some(piece) = decoder.next(&mut rest) {
            writer.append(piece)?;
        }
        bar.set_position(writer.length());
    }
    ensure!(decoder.is_done() && writer.length() == size, BROKE_OFF);
    Ok(writer.sync()?)
}
