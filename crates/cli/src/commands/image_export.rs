//! `image export`.

use crate::output::{Output, transfer_bar};
use crate::terminal::interruption;
use anyhow::{Context, Result, bail};
use indicatif::BinaryBytes;
use rackshare_api::Client;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tokio::io::{AsyncRead, AsyncReadExt};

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
        let (size, content) = client.export_image(image).await?;
        write_sparse(transfer_bar(size).wrap_async_read(content), partial.as_file()).await.with_context(cannot_write)
    };
    let size = tokio::select! {
        size = transfer => size?,
        () = interruption => bail!("interrupted; nothing was written"),
    };
    partial.persist(path).with_context(cannot_write)?;
    Ok(size)
}

async fn write_sparse(mut content: impl AsyncRead + Unpin, file: &File) -> Result<u64> {
    const BLOCK_BYTES: usize = 64 << 10;
    let zeros = vec![0; BLOCK_BYTES];
    let (mut block, mut size) = (Vec::with_capacity(BLOCK_BYTES), 0);
    loop {
        block.clear();
        let mut next = (&mut content).take(BLOCK_BYTES as u64);
        if next.read_to_end(&mut block).await.context("the transfer broke off; try again")? == 0 {
            break;
        }
        if block != zeros[..block.len()] {
            file.write_all_at(&block, size)?;
        }
        size += block.len() as u64;
    }
    file.set_len(size)?;
    file.sync_all()?;
    Ok(size)
}
