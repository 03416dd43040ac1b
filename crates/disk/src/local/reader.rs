use std::sync::Arc;

use super::view::View;
use crate::{Disk, Error};

/// It stays readable if its disk is deleted.
pub(crate) struct Reader {
    pub(crate) view: Arc<View>,
    pub(crate) size: u64,
}

impl Disk for Reader {
    fn size(&self) -> u64 {
        self.size
    }

    fn is_read_only(&self) -> bool {
        true
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<(), Error> {
        Error::check_range(offset, buffer.len() as u64, self.size)?;
        Ok(self.view.read_at(buffer, offset)?)
    }

    fn write_at(&self, _: &[u8], _: u64) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn zero(&self, _: u64, _: u64) -> Result<(), Error> {
        Err(Error::ReadOnly)
    }

    fn extent(&self, offset: u64) -> Result<(bool, u64), Error> {
        Error::check_range(offset, 1, self.size)?;
        Ok((true, self.size - offset))
    }

    fn flush(&self) -> Result<(), Error> {
        Ok(())
    }

    fn close(&self) -> Result<(), Error> {
        Ok(())
    }
}
