//! `volume`.

use crate::output::{Output, note};
use crate::values::parse_size;
use crate::wait;
use anyhow::Result;
use rackshare_api::request::{NewSnapshot, NewVolume, Rollback, VolumeAttachment, VolumeUpdate};
use rackshare_api::{BootMethod, Client, DiskKind};

const RESCAN: &str = "iscsiadm -m session --rescan";

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare volume create work --image debian --size 40G
  rackshare node boot n1 --volume work --wait
  rackshare volume snapshot work tuned
  rackshare volume create scratch --size 500G
  rackshare volume attach scratch n1")]
pub(crate) enum Command {
    /// Clone an image, copying no data; or make a volume that is blank, or filled from this machine
    Create {
        /// A name for the volume
        name: String,
        /// The image to clone
        #[arg(long, group = "content", required_unless_present_any = ["size", "from", "files"])]
        image: Option<String>,
        #[command(flatten)]
        fill: super::fill::Fill,
        /// Its size, like 40G [default: the image's]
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
    /// Rename a volume, or grow it, also while a node has it
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Update {
        /// Its name or id
        volume: String,
        /// A new name
        #[arg(long, group = "change")]
        name: Option<String>,
        /// A larger size, like 80G
        #[arg(long, group = "change", value_parser = parse_size)]
        size: Option<u64>,
        /// `ibft` leaves booting to its own loader, and it is never read
        #[arg(long, group = "change", value_name = "HOW", value_parser = crate::values::one_of::<BootMethod>(BootMethod::WORDS))]
        boot: Option<BootMethod>,
    },
    /// Give a volume to leased nodes as a further disk
    Attach {
        /// Its name or id
        volume: String,
        /// One node, or with --read-only any number
        #[arg(required = true, value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<String>,
        /// Let nobody write it meanwhile
        #[arg(long)]
        read_only: bool,
    },
    /// Take a data volume from a node; unmount it there first
    Detach {
        /// Its name or id
        volume: String,
        /// The node's name or id
        node: String,
    },
    /// Go back to a snapshot, losing what was written since
    Rollback {
        /// Its name or id; nothing may be using it
        volume: String,
        /// One of its snapshots, or the image that it was cloned from
        image: String,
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
    /// End a volume's export, detach it everywhere, or shut down the node that runs from it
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
            Self::Create { name, fill, size, .. } if fill.is_given() => {
                out.show(&fill.create(client, name, size).await?)
            }
            Self::Create { name, image, size, .. } => {
                let volume = client.create_volume(&NewVolume { name, project: None, image, size }).await?;
                out.show(&wait::disk_made(client, DiskKind::Volume, volume).await?)
            }
            Self::List => {
                out.list(&client.disks(DiskKind::Volume).await?, "No volumes. Make one with `rackshare volume create`.")
            }
            Self::Show { volume } => out.show(&client.disk(DiskKind::Volume, &volume).await?),
            Self::Update { volume, name, size, boot } => {
                let volume = client.update_volume(&volume, &VolumeUpdate { name, size, boot }).await?;
                let volume = wait::volume_changed(client, volume).await?;
                if size.is_some() && volume.in_use {
                    note(format_args!("A node that booted through the iBFT sees the new size after `{RESCAN}`."));
                }
                out.show(&volume)
            }
            Self::Attach { volume, nodes, read_only } => {
                let volume = client.attach_volume(&volume, &VolumeAttachment { nodes, read_only }).await?;
                let volume = wait::attachments(client, volume).await?;
                note(format_args!("A node that booted through the iBFT finds it after `{RESCAN}`."));
                out.show(&volume)
            }
            Self::Detach { volume, node } => {
                out.show(&wait::attachments(client, client.detach_volume(&volume, &node).await?).await?)
            }
            Self::Rollback { volume, image } => {
                let volume = client.roll_back_volume(&volume, &Rollback { image }).await?;
                out.show(&wait::volume_changed(client, volume).await?)
            }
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
