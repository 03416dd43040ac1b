//! `image import`.

use crate::output::Output;
use crate::terminal::interruption;
use crate::upload::{Location, Transfer};
use anyhow::{Result, bail};
use rackshare_api::request::NewImage;
use rackshare_api::{BootMethod, Client};
use rackshare_image::Checksum;

#[derive(clap::Args, Debug)]
pub(crate) struct Import {
    /// A name for the image
    name: String,
    /// Raw, qcow2, VMDK, VHDX, VHD or VDI, which may be compressed with xz, gzip, zstd or bzip2
    #[arg(value_name = "FILE|URL")]
    file: Location,
    /// Refuse a file that does not have this checksum: sha256:HEX or sha512:HEX
    #[arg(long)]
    checksum: Option<Checksum>,
    /// Let every project use it (operators)
    #[arg(long)]
    public: bool,
    /// The account that gets the SSH keys, and that `rackshare ssh` uses [default: root]
    #[arg(long)]
    user: Option<String>,
    /// `ibft` leaves booting to its own loader, and it is never read
    #[arg(long, default_value = "auto", value_name = "HOW", value_parser = crate::values::one_of::<BootMethod>(BootMethod::WORDS))]
    boot: BootMethod,
}

impl Import {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let Self { name, file, checksum, public, user, boot } = self;
        let source = file.open().await?;
        let image = client.begin_upload(&NewImage { name, project: None, public, user, boot }).await?;
        let transfer = Transfer { client, image: image.id, checksum, unhashed: false };
        let image = tokio::select! {
            image = transfer.run(&file, source) => image?,
            () = interruption()? => bail!(
                "interrupted; run the same command within a day to go on, unless `rackshare image show {}` says that it is ready",
                image.name
            ),
        };
        out.show(&image)
    }
}
