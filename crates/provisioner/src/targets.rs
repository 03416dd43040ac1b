//! Volumes and seeds as iSCSI targets.

use crate::Locked;
use rackshare_api::provisioning::{Export, VOLUME_LUN};
use rackshare_disk::Disk;
use rackshare_iscsi::{BlockDevice, Lun, Target};
use rackshare_netboot::SEED_BYTES;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use uuid::Uuid;

/// As long as Linux keeps sending a write again: six tries of 30 s.
const SPACE_WAIT: Duration = Duration::from_secs(180);

/// The volume alone, for any initiator that has the secret.
pub(crate) fn volume_target(export: &Export, volume: Arc<dyn Disk>) -> Target {
    Target {
        name: export.target_iqn.clone(),
        chap_user: export.chap_user.clone(),
        chap_secret: export.chap_secret.clone().into(),
        initiator: None,
        tenant: export.tenant.to_string(),
        luns: [(VOLUME_LUN, volume_lun(export.volume, volume))].into(),
        space_wait: SPACE_WAIT,
        on_login: None,
    }
}

pub(crate) fn volume_lun(id: Uuid, volume: Arc<dyn Disk>) -> Lun {
    Lun { id, device: Arc::new(VolumeDisk(volume)) }
}

struct VolumeDisk(Arc<dyn Disk>);

impl BlockDevice for VolumeDisk {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn is_read_only(&self) -> bool {
        self.0.is_read_only()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        Ok(self.0.read_at(buffer, offset)?)
    }

    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<()> {
        Ok(self.0.write_at(data, offset)?)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(self.0.flush()?)
    }

    fn zero(&self, offset: u64, length: u64) -> io::Result<()> {
        Ok(self.0.zero(offset, length)?)
    }

    fn extent(&self, offset: u64) -> io::Result<(bool, u64)> {
        Ok(self.0.extent(offset)?)
    }

    fn is_fenced(&self) -> bool {
        self.0.is_fenced()
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        matches!(self.0.try_read_at(buffer, offset), Some(Ok(())))
    }

    fn try_write_at(&self, data: &[u8], offset: u64) -> bool {
        matches!(self.0.try_write_at(data, offset), Some(Ok(())))
    }

    fn backing(&self, offset: u64, length: usize) -> Option<(Arc<File>, u64)> {
        self.0.backing(offset, length)
    }
}

/// A seed that can be replaced under a session. Its empty tail, which is nearly all of it, takes no memory.
#[derive(Default)]
pub(crate) struct SeedDisk(Mutex<Box<[u8]>>);

impl SeedDisk {
    pub(crate) fn replace(&self, image: &[u8]) {
        let used = image.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        *self.0.locked() = image[..used].into();
    }

    pub(crate) fn image(&self) -> Vec<u8> {
        let mut image = self.0.locked().to_vec();
        image.resize(SEED_BYTES, 0);
        image
    }
}

impl BlockDevice for SeedDisk {
    fn size(&self) -> u64 {
        SEED_BYTES as u64
    }

    fn is_read_only(&self) -> bool {
        true
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let image = self.0.locked();
        let stored = usize::try_from(offset).ok().and_then(|start| image.get(start..)).unwrap_or_default();
        let (head, tail) = buffer.split_at_mut(stored.len().min(buffer.len()));
        head.copy_from_slice(&stored[..head.len()]);
        tail.fill(0);
        Ok(())
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn zero(&self, _: u64, _: u64) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.read_at(buffer, offset).is_ok()
    }
}
