//! `image`.

use crate::output::{Output, transfer_bar};
use crate::terminal::interruption;
use anyhow::{Context, Result, bail, ensure};
use indicatif::BinaryBytes;
use rackshare_api::request::{ImageUpdate, NewImage};
use rackshare_api::view::Disk;
use rackshare_api::{Client, DiskKind};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tokio::io::{AsyncRead, AsyncReadExt};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare image import debian debian.qcow2 --public
  rackshare image export tuned tuned.raw")]
pub(crate) enum Command {
    /// Upload a raw or qcow2 disk image
    #[command(alias = "create")]
    Import {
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
    },
    /// Download an image as a sparse raw file
    Export {
        /// Its name or id
        image: String,
        /// The file to write, or to replace
        file: PathBuf,
    },
    /// List your images and the public ones
    List,
    /// Show an image
    Show {
        /// Its name or id
        image: String,
    },
    /// Change who may use an image, or its account
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Update {
        /// Its name or id
        image: String,
        /// Whether every project may use it (operators)
        #[arg(long, group = "change", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
        public: Option<bool>,
        /// The account that gets the SSH keys, and that `rackshare ssh` uses
        #[arg(long, group = "change")]
        user: Option<String>,
    },
    /// Delete an image; volumes cloned from it keep working
    Delete {
        /// Its name or id
        image: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Import { name, file, public, user } => {
                out.show(&upload(client, &NewImage { name, project: None, public, user }, &file).await?)
            }
            Self::Export { image, file } => {
                let size = download(client, &image, &file).await?;
                let written = serde_json::json!({"name": image, "file": file.to_string_lossy(), "size": size});
                out.say(&written, format_args!("Wrote {} ({}).", file.display(), BinaryBytes(size)))
            }
            Self::List => {
                out.list(&client.disks(DiskKind::Image).await?, "No images. Add one with `rackshare image import`.")
            }
            Self::Show { image } => out.show(&client.disk(DiskKind::Image, &image).await?),
            Self::Update { image, public, user } => {
                out.show(&client.update_image(&image, &ImageUpdate { public, user }).await?)
            }
            Self::Delete { image } => {
                client.delete_disk(DiskKind::Image, &image).await?;
                out.deleted("image", &image)
            }
        }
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
