//! `image`.

use super::image_encrypt::Encrypt;
use super::image_export::Export;
use super::image_import::Import;
use crate::Global;
use crate::output::Output;
use anyhow::Result;
use rackshare_api::request::ImageUpdate;
use rackshare_api::{BootMethod, DiskKind};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare image import debian debian.qcow2 --public
  rackshare image import lab https://images.example/lab.raw.xz --checksum sha256:HEX
  rackshare image encrypt debian.qcow2 debian.luks --key-file debian.key
  rackshare image export tuned tuned.raw")]
pub(crate) enum Command {
    /// Upload a disk image from a file or a URL; run it again to resume
    #[command(alias = "create")]
    Import(Import),
    /// Download an image as a sparse raw file
    Export(Export),
    /// Put a disk image into a LUKS2 container, without a site
    Encrypt(Encrypt),
    /// List your images, those shared with you and the public ones
    List,
    /// Show an image
    Show {
        /// Its name or id
        image: String,
    },
    /// Rename or publish an image, or change its account or how it boots
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Update {
        /// Its name or id
        image: String,
        /// A new name
        #[arg(long, group = "change")]
        name: Option<String>,
        /// Whether every project may use it (operators)
        #[arg(long, group = "change", num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
        public: Option<bool>,
        /// The account that gets the SSH keys, and that `rackshare ssh` uses
        #[arg(long, group = "change")]
        user: Option<String>,
        /// `ibft` leaves booting to its own loader, and it is never read
        #[arg(long, group = "change", value_name = "HOW", value_parser = crate::values::one_of::<BootMethod>(BootMethod::WORDS))]
        boot: Option<BootMethod>,
    },
    /// Let another project clone and export an image
    Share(Share),
    /// Stop sharing an image; the project keeps its clones
    Unshare(Share),
    /// Delete an image; volumes cloned from it keep working
    Delete {
        /// Its name or id
        image: String,
    },
}

#[derive(clap::Args, Debug)]
pub(crate) struct Share {
    /// The image's name or id
    image: String,
    /// The other project
    #[arg(value_name = "PROJECT")]
    with: String,
}

impl Command {
    pub(super) async fn run(self, global: &Global, out: Output) -> Result<()> {
        let client = || global.client();
        match self {
            Self::Encrypt(encrypt) => encrypt.run(out).await,
            Self::Import(import) => import.run(&client()?, out).await,
            Self::Export(export) => export.run(&client()?, out).await,
            Self::List => {
                out.list(&client()?.disks(DiskKind::Image).await?, "No images. Add one with `rackshare image import`.")
            }
            Self::Show { image } => out.show(&client()?.disk(DiskKind::Image, &image).await?),
            Self::Update { image, name, public, user, boot } => {
                out.show(&client()?.update_image(&image, &ImageUpdate { name, public, user, boot }).await?)
            }
            Self::Share(share) => out.show(&client()?.share_image(&share.image, &share.with, true).await?),
            Self::Unshare(share) => out.show(&client()?.share_image(&share.image, &share.with, false).await?),
            Self::Delete { image } => {
                client()?.delete_disk(DiskKind::Image, &image).await?;
                out.deleted("image", &image)
            }
        }
    }
}
