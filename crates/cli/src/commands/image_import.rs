//! `image import`.

use crate::output::{Output, transfer_bar};
use anyhow::{Context, Result, ensure};
use rackshare_api::Client;
use rackshare_api::request::NewImage;
use rackshare_api::view::Disk;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};

#[derive(clap::Args, Debug)]
pub(crate) struct Import {
    /// A name for the image
    name: String,
    /// The file to upload
    file: PathBuf,
    /// Let every project use it (operators)
    #[arg(long)]
    public: bool,
    /// The account that gets the SSH keys, and that `rackshare ssh` uses [default: root]
    #[arg(long)]
    user: Option<String>,
}

impl Import {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self { name, file, public, user } = self;
        out.show(&upload(client, &NewImage { name, project: None, public, user }, &file).await?)
    }
}

/// Seeking also measures a block device.
fn open_with_size(path: &Path) -> Result<(File, u64)> {
    let mut file = File::open(path)?;
    ensure!(!file.metadata()?.is_dir(), "it is a folder; give a raw or qcow2 file");
    let size = file.seek(SeekFrom::End(0)).context("its size is not known; save a stream to a file first")?;
    ensure!(size > 0, "it is empty");
    file.rewind()?;
    Ok((file, size))
}

async fn upload(client: &Client, request: &NewImage, path: &Path) -> Result<Disk> {
    let (file, size) = open_with_size(path).with_context(|| format!("cannot read {}", path.display()))?;
    let bar = transfer_bar(size);
    let image = client.import_image(request, bar.wrap_async_read(tokio::fs::File::from_std(file)), size).await;
    bar.finish_and_clear();
    Ok(image?)
}
