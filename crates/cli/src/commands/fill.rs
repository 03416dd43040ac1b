//! `volume create --from` and `--files`: a volume is cloned from an image that exists only for that.

use crate::ext4;
use crate::terminal::interruption;
use crate::upload::{Location, Transfer};
use crate::wait::{self, patiently};
use anyhow::{Context, Result, anyhow, bail};
use rackshare_api::request::{NewImage, NewVolume};
use rackshare_api::view::Disk;
use rackshare_api::{Client, ClientError, DiskKind, DiskState};
use rackshare_image::Checksum;
use std::path::PathBuf;
use uuid::Uuid;

#[derive(clap::Args, Debug)]
pub(crate) struct Fill {
    /// Fill it with a disk image, in any format that `image import` takes
    #[arg(long, group = "content", value_name = "FILE|URL")]
    from: Option<Location>,
    /// Refuse a disk image that does not have this checksum: sha256:HEX or sha512:HEX
    #[arg(long, requires = "from", conflicts_with_all = ["files", "image"])]
    checksum: Option<Checksum>,
    /// Make an ext4 file system on it that holds these files and folders
    #[arg(long, group = "content", num_args = 1.., value_name = "PATH")]
    files: Vec<PathBuf>,
}

impl Fill {
    pub(super) fn is_given(&self) -> bool {
        self.from.is_some() || !self.files.is_empty()
    }

    /// A failure or a Ctrl-C leaves neither the image nor the volume.
    pub(super) async fn create(self, client: &Client, name: String, size: Option<u64>) -> Result<Disk> {
        let interruption = interruption()?;
        let image_name = format!("fill-{:08x}", Uuid::new_v4().as_fields().0);
        let image = client.begin_upload(&NewImage { name: image_name, ..NewImage::default() }).await?;
        let uploaded = tokio::select! {
            uploaded = self.upload(client, &image, &name, size) => uploaded,
            () = interruption => Err(anyhow!("interrupted; no volume was made")),
        };
        let clone = async {
            uploaded?;
            let request = NewVolume { name, image: Some(image.id.to_string()), size, ..NewVolume::default() };
            wait::disk_made(client, DiskKind::Volume, client.create_volume(&request).await?).await
        };
        let volume = clone.await;
        match patiently(async || client.delete_disk(DiskKind::Image, &image.id.to_string()).await).await {
            // An image whose file was refused is gone already.
            Err(ClientError::Refused(problem)) if problem.status == 404 => volume,
            Ok(()) => volume.map(|volume| Disk { source: None, ..volume }),
            Err(error) => {
                let outcome = volume.map_or_else(|error| format!("{error:#}"), |_| "the volume is ready".into());
                Err(error).context(format!("{outcome}, but the image {} is left for you to delete", image.name))
            }
        }
    }

    async fn upload(self, client: &Client, image: &Disk, name: &str, size: Option<u64>) -> Result<()> {
        // Better now than after a long upload.
        match client.clone().in_project(Some(image.project.clone())).disk(DiskKind::Volume, name).await {
            Ok(volume) if volume.state != DiskState::Failed => {
                bail!("the volume {name} exists already; choose another name")
            }
            _ => {}
        }
        let folder;
        let location = match self.from {
            Some(location) => location,
            None => {
                folder = ext4::workplace()?;
                ext4::make(folder.path(), &self.files, name, size).await?.into_os_string().into()
            }
        };
        let transfer = Transfer { client, image: image.id, checksum: self.checksum, unhashed: true };
        transfer.run(&location, location.open().await?).await.map(drop)
    }
}
