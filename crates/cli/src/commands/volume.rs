//! `volume`.

use crate::output::Output;
use crate::values::parse_size;
use crate::wait;
use anyhow::Result;
use rackshare_api::request::{NewSnapshot, NewVolume};
use rackshare_api::{Client, DiskKind};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare volume create work --image debian --size 40G
  rackshare node boot n1 --volume work --wait
  rackshare volume snapshot work tuned")]
pub(crate) enum Command {
    /// Clone an image; no data is copied
    Create {
        /// A name for the volume
        name: String,
        /// The image to clone
        #[arg(long)]
        image: String,
        /// Make it larger than the image, like 40G
        #[arg(long, value_parser = parse_size)]
        size: Option<u64>,
    },
    /// List volumes
    List,
    /// Show a volume
    Show {
        /// Its name or id
        volume: String,
    },
    /// Keep a volume's present contents as a new image
    Snapshot {
        /// Its name or id
        volume: String,
        /// A name for the image
        image: String,
    },
    /// Serve a volume over iSCSI, to a VM or a test client, and print its address and secret
    Export {
        /// Its name or id
        volume: String,
    },
    /// End a volume's export, or shut down the node that runs from it
    Release {
        /// Its name or id
        volume: String,
    },
    /// Delete a volume and its data
    Delete {
        /// Its name or id
        volume: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, image, size } => {
                let volume = client.create_volume(&NewVolume { name, project: None, image, size }).await?;
                out.show(&wait::disk_made(client, DiskKind::Volume, volume).await?)
            }
            Self::List => {
                out.list(&client.disks(DiskKind::Volume).await?, "No volumes. Make one with `rackshare volume create`.")
            }
            Self::Show { volume } => out.show(&client.disk(DiskKind::Volume, &volume).await?),
            Self::Snapshot { volume, image } => {
                let image = client.snapshot_volume(&volume, &NewSnapshot { name: image }).await?;
                out.show(&wait::disk_made(client, DiskKind::Image, image).await?)
            }
            Self::Export { volume } => {
                let export = client.export_volume(&volume).await?;
                out.say(&export, &export.url.0)
            }
            Self::Release { volume } => {
                let volume = wait::volume_released(client, client.release_volume(&volume).await?).await?;
                out.say(&volume, format_args!("The volume {} is not in use.", volume.name))
            }
            Self::Delete { volume } => {
                client.delete_disk(DiskKind::Volume, &volume).await?;
                out.deleted("volume", &volume)
            }
        }
    }
}
