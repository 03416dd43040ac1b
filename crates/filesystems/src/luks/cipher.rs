//! `aes-xts-plain64`.

use super::unsupported;
use crate::Fault;
use aes::cipher::consts::U16;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes::{Aes128, Aes256};
use std::sync::Arc;
use xts_mode::{Array, Xts128, get_tweak_default};

/// Sectors of any size are numbered in these.
pub(super) const UNIT_BYTES: u32 = 512;

/// Its buffers are whole sectors, and its offsets count from the start of the encrypted data.
#[derive(Clone)]
pub struct Cipher {
    xts: Arc<dyn Xts>,
    sector_bytes: usize,
}

trait Xts: Send + Sync {
    fn encrypt(&self, sector: &mut [u8], tweak: Array<u8, U16>);
    fn decrypt(&self, sector: &mut [u8], tweak: Array<u8, U16>);
}

impl<C: BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt + Send + Sync> Xts for Xts128<C> {
    fn encrypt(&self, sector: &mut [u8], tweak: Array<u8, U16>) {
        self.encrypt_sector(sector, tweak);
    }

    fn decrypt(&self, sector: &mut [u8], tweak: Array<u8, U16>) {
        self.decrypt_sector(sector, tweak);
    }
}

fn keyed<C: KeyInit + BlockCipherEncrypt<BlockSize = U16>>(key: &[u8]) -> Option<Xts128<C>> {
    let (data, tweak) = key.split_at(key.len() / 2);
    Some(Xts128::new(C::new_from_slice(data).ok()?, C::new_from_slice(tweak).ok()?))
}

impl Cipher {
    pub(super) fn new(key: &[u8], sector_bytes: u32) -> Result<Self, Fault> {
        let xts: Arc<dyn Xts> = match (keyed::<Aes256>(key), keyed::<Aes128>(key)) {
            (Some(xts), _) => Arc::new(xts),
            (_, Some(xts)) => Arc::new(xts),
            _ => return Err(unsupported("a key that has neither 256 nor 512 bits")),
        };
        Ok(Self { xts, sector_bytes: sector_bytes as usize })
    }

    pub fn encrypt(&self, sectors: &mut [u8], offset: u64) {
        self.each(sectors, offset).for_each(|(sector, tweak)| self.xts.encrypt(sector, tweak));
    }

    pub(super) fn decrypt(&self, sectors: &mut [u8], offset: u64) {
        self.each(sectors, offset).for_each(|(sector, tweak)| self.xts.decrypt(sector, tweak));
    }

    fn each<'s>(&self, sectors: &'s mut [u8], offset: u64) -> impl Iterator<Item = (&'s mut [u8], Array<u8, U16>)> {
        assert!(sectors.len().is_multiple_of(self.sector_bytes), "a part of a sector would stay as it is");
        let numbers = (offset..).step_by(self.sector_bytes).map(|at| at / u64::from(UNIT_BYTES));
        sectors.chunks_mut(self.sector_bytes).zip(numbers.map(|number| get_tweak_default(number.into())))
    }
}
