//! `image`.

use super::image_export::Export;
use super::image_import::Import;
use crate::output::Output;
use anyhow::Result;
use rackshare_api::request::ImageUpdate;
use rackshare_api::{Client, DiskKind};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare image import debian debian.qcow2 --public
  rackshare image export tuned tuned.raw")]
pub(crate) enum Command {
    /// Upload a disk image from a file or a URL; run it again to resume
    #[command(alias = "create")]
    Import(Import),
    /// Download an image as a sparse raw file
    Export(Export),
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
            Self::Import(import) => import.run(client, out).await,
            Self::Export(export) => export.run(client, out).await,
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
