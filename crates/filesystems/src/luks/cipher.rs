//! `aes-xts-plain64`.
//!
//! XTS masks each block before and after AES. That is done here, since the `xts-mode` crate gives AES one block at a
//! time, which is several times slower.

use super::unsupported;
use crate::Fault;
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes::{Aes128, Aes256, Block};
use std::sync::Arc;

/// Sectors of any size are numbered in these.
pub(super) const UNIT_BYTES: u32 = 512;
const BLOCK_BYTES: usize = 16;
/// Whole sectors of any size.
const BATCH_BLOCKS: usize = 8192 / BLOCK_BYTES;

/// Its buffers are whole sectors, and its offsets count from the start of the encrypted data.
#[derive(Clone)]
pub struct Cipher {
    for_data: Arc<Aes>,
    for_masks: Arc<Aes>,
    sector_bytes: usize,
}

enum Aes {
    Short(Aes128),
    Long(Aes256),
}

impl Aes {
    fn new(key: &[u8]) -> Result<Arc<Self>, Fault> {
        let aes = Aes256::new_from_slice(key).map(Self::Long).or_else(|_| Aes128::new_from_slice(key).map(Self::Short));
        aes.map(Arc::new).map_err(|_| unsupported("a key that has neither 256 nor 512 bits"))
    }

    fn encrypt(&self, blocks: &mut [Block]) {
        match self {
            Self::Short(aes) => aes.encrypt_blocks(blocks),
            Self::Long(aes) => aes.encrypt_blocks(blocks),
        }
    }

    fn decrypt(&self, blocks: &mut [Block]) {
        match self {
            Self::Short(aes) => aes.decrypt_blocks(blocks),
            Self::Long(aes) => aes.decrypt_blocks(blocks),
        }
    }
}

impl Cipher {
    pub(super) fn new(key: &[u8], sector_bytes: u32) -> Result<Self, Fault> {
        let (first, second) = key.split_at(key.len() / 2);
        Ok(Self { for_data: Aes::new(first)?, for_masks: Aes::new(second)?, sector_bytes: sector_bytes as usize })
    }

    pub fn encrypt(&self, sectors: &mut [u8], offset: u64) {
        self.between_masks(sectors, offset, Aes::encrypt);
    }

    pub(super) fn decrypt(&self, sectors: &mut [u8], offset: u64) {
        self.between_masks(sectors, offset, Aes::decrypt);
    }

    fn between_masks(&self, sectors: &mut [u8], offset: u64, aes: fn(&Aes, &mut [Block])) {
        assert!(sectors.len().is_multiple_of(self.sector_bytes), "a part of a sector cannot be encrypted");
        let numbers = (offset..).step_by(self.sector_bytes).take(sectors.len() / self.sector_bytes);
        let mut firsts: Vec<Block> =
            numbers.map(|at| u128::from(at / u64::from(UNIT_BYTES)).to_le_bytes().into()).collect();
        self.for_masks.encrypt(&mut firsts);

        let (sector_blocks, mut masks) = (self.sector_bytes / BLOCK_BYTES, [0; BATCH_BLOCKS]);
        let batches = Block::slice_as_chunks_mut(sectors).0.chunks_mut(BATCH_BLOCKS);
        for (blocks, firsts) in batches.zip(firsts.chunks(BATCH_BLOCKS / sector_blocks)) {
            for (masks, first) in masks.chunks_mut(sector_blocks).zip(firsts) {
                let mut next = u128::from_le_bytes(first.0);
                for mask in masks {
                    (*mask, next) = (next, doubled(next));
                }
            }
            apply(&masks, blocks);
            aes(&self.for_data, blocks);
            apply(&masks, blocks);
        }
    }
}

/// In the field of x^128 + x^7 + x^2 + x + 1, without a branch on the secret.
fn doubled(mask: u128) -> u128 {
    (mask << 1) ^ ((mask.cast_signed() >> 127).cast_unsigned() & 0x87)
}

fn apply(masks: &[u128], blocks: &mut [Block]) {
    for (block, mask) in blocks.iter_mut().zip(masks) {
        block.0 = (u128::from_le_bytes(block.0) ^ mask).to_le_bytes();
    }
}
