//! `aes-xts-plain64`.

use super::unsupported;
use crate::Fault;
use aes::cipher::KeyInit;
use aes::{Aes128, Aes256};
use std::sync::Arc;
use xts_mode::{Xts128, get_tweak_default};

/// Sectors of any size are numbered in these.
pub(super) const UNIT_BYTES: u32 = 512;

/// Its buffers are whole sectors, and its offsets count from the start of the encrypted data.
#[derive(Clone)]
pub struct Cipher {
    xts: Xts,
    sector_bytes: usize,
}

#[derive(Clone)]
enum Xts {
    Short(Arc<Xts128<Aes128>>),
    Long(Arc<Xts128<Aes256>>),
}

impl Cipher {
    pub(super) fn new(key: &[u8], sector_bytes: u32) -> Result<Self, Fault> {
        fn halves<Aes: KeyInit>(key: &[u8]) -> Option<(Aes, Aes)> {
            let (first, second) = key.split_at(key.len() / 2);
            Aes::new_from_slice(first).ok().zip(Aes::new_from_slice(second).ok())
        }
        let long = halves(key).map(|(first, second)| Xts::Long(Xts128::new(first, second).into()));
        let xts = long.or_else(|| halves(key).map(|(first, second)| Xts::Short(Xts128::new(first, second).into())));
        let xts = xts.ok_or_else(|| unsupported("a key that has neither 256 nor 512 bits"))?;
        Ok(Self { xts, sector_bytes: sector_bytes as usize })
    }

    pub fn encrypt(&self, sectors: &mut [u8], offset: u64) {
        for (sector, number) in self.numbered(sectors, offset) {
            match &self.xts {
                Xts::Short(xts) => xts.encrypt_sector(sector, get_tweak_default(number)),
                Xts::Long(xts) => xts.encrypt_sector(sector, get_tweak_default(number)),
            }
        }
    }

    pub(super) fn decrypt(&self, sectors: &mut [u8], offset: u64) {
        for (sector, number) in self.numbered(sectors, offset) {
            match &self.xts {
                Xts::Short(xts) => xts.decrypt_sector(sector, get_tweak_default(number)),
                Xts::Long(xts) => xts.decrypt_sector(sector, get_tweak_default(number)),
            }
        }
    }

    fn numbered<'a>(&self, sectors: &'a mut [u8], offset: u64) -> impl Iterator<Item = (&'a mut [u8], u128)> {
        assert!(sectors.len().is_multiple_of(self.sector_bytes), "a part of a sector cannot be encrypted");
        let numbers = (offset..).step_by(self.sector_bytes).map(|at| (at / u64::from(UNIT_BYTES)).into());
        sectors.chunks_mut(self.sector_bytes).zip(numbers)
    }
}
