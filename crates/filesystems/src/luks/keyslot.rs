//! From a passphrase to the volume key.

use super::cipher::{Cipher, UNIT_BYTES};
use super::header::quoted_number;
use super::{CIPHER, Error, damaged, unsupported};
use crate::{Device, Fault};
use argon2::{Algorithm, Argon2, Params, Version};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, pbkdf2};
use serde::{Deserialize, Deserializer};
use std::num::NonZeroU32;

/// The most that cryptsetup chooses by itself.
pub const MAX_KDF_BYTES: u64 = 1 << 30;
/// The format allows no other count.
const STRIPES: usize = 4000;
const MIN_DIGEST_BYTES: usize = 20;

#[derive(Deserialize)]
pub(super) struct Keyslot {
    key_size: u8,
    area: Area,
    af: Splitter,
    kdf: Kdf,
}

#[derive(Deserialize)]
struct Area {
    #[serde(deserialize_with = "quoted_number")]
    offset: u64,
    encryption: String,
    key_size: u8,
}

#[derive(Deserialize)]
struct Splitter {
    hash: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Kdf {
    Pbkdf2(Pbkdf2),
    Argon2i(Costs),
    Argon2id(Costs),
}

#[derive(Deserialize)]
struct Pbkdf2 {
    hash: String,
    iterations: NonZeroU32,
    #[serde(deserialize_with = "in_base64")]
    salt: Vec<u8>,
}

#[derive(Deserialize)]
struct Costs {
    time: u32,
    /// In KiB.
    memory: u32,
    cpus: u32,
    #[serde(deserialize_with = "in_base64")]
    salt: Vec<u8>,
}

/// Tells the volume key from what a wrong passphrase gives.
#[derive(Deserialize)]
pub(super) struct Digest {
    pub(super) keyslots: Vec<String>,
    pub(super) segments: Vec<String>,
    #[serde(flatten)]
    kdf: Pbkdf2,
    #[serde(deserialize_with = "in_base64")]
    digest: Vec<u8>,
}

fn in_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

fn hash_named(name: &str) -> Result<(&'static digest::Algorithm, pbkdf2::Algorithm), Fault> {
    match name {
        "sha1" => Ok((&digest::SHA1_FOR_LEGACY_USE_ONLY, pbkdf2::PBKDF2_HMAC_SHA1)),
        "sha256" => Ok((&digest::SHA256, pbkdf2::PBKDF2_HMAC_SHA256)),
        "sha512" => Ok((&digest::SHA512, pbkdf2::PBKDF2_HMAC_SHA512)),
        _ => Err(unsupported(format!("the hash {name}"))),
    }
}

impl Keyslot {
    /// The volume key, if the passphrase is this slot's.
    pub(super) fn candidate(&self, device: &Device, passphrase: &str) -> Result<Vec<u8>, Error> {
        if self.area.encryption != CIPHER {
            return Err(unsupported(format!("a keyslot's cipher is {}, not {CIPHER}", self.area.encryption)).into());
        }
        let ((hash, _), key_bytes) = (hash_named(&self.af.hash)?, usize::from(self.key_size.max(1)));
        let mut stripes = vec![0; (STRIPES * key_bytes).next_multiple_of(UNIT_BYTES as usize)];
        device.read_at(&mut stripes, self.area.offset).map_err(damaged)?;
        let mut area_key = vec![0; self.area.key_size.into()];
        match &self.kdf {
            Kdf::Pbkdf2(kdf) => kdf.derive(passphrase.as_bytes(), &mut area_key)?,
            Kdf::Argon2i(costs) => costs.derive(Algorithm::Argon2i, passphrase, &mut area_key)?,
            Kdf::Argon2id(costs) => costs.derive(Algorithm::Argon2id, passphrase, &mut area_key)?,
        }
        Cipher::new(&area_key, UNIT_BYTES)?.decrypt(&mut stripes, 0);

        let mut key = vec![0; key_bytes];
        for (index, stripe) in stripes.chunks(key_bytes).take(STRIPES).enumerate() {
            if index > 0 {
                diffuse(hash, &mut key);
            }
            key.iter_mut().zip(stripe).for_each(|(byte, other)| *byte ^= other);
        }
        Ok(key)
    }
}

/// The step between two stripes of LUKS's anti-forensic splitter.
fn diffuse(hash: &'static digest::Algorithm, bytes: &mut [u8]) {
    for (index, piece) in (0_u32..).zip(bytes.chunks_mut(hash.output_len())) {
        let hashed = digest::digest(hash, &[&index.to_be_bytes()[..], piece].concat());
        piece.copy_from_slice(&hashed.as_ref()[..piece.len()]);
    }
}

impl Pbkdf2 {
    fn derive(&self, secret: &[u8], key: &mut [u8]) -> Result<(), Fault> {
        pbkdf2::derive(hash_named(&self.hash)?.1, self.iterations, &self.salt, secret, key);
        Ok(())
    }
}

impl Costs {
    fn derive(&self, algorithm: Algorithm, passphrase: &str, key: &mut [u8]) -> Result<(), Error> {
        if u64::from(self.memory) << 10 > MAX_KDF_BYTES {
            return Err(Error::CostlyKeyslot { mebibytes: self.memory.div_ceil(1024) });
        }
        let params = Params::new(self.memory, self.time, self.cpus, None).map_err(damaged)?;
        let argon2 = Argon2::new(algorithm, Version::V0x13, params);
        Ok(argon2.hash_password_into(passphrase.as_bytes(), &self.salt, key).map_err(damaged)?)
    }
}

impl Digest {
    pub(super) fn is_of(&self, key: &[u8]) -> Result<bool, Fault> {
        let mut digest = vec![0; self.digest.len().max(MIN_DIGEST_BYTES)];
        self.kdf.derive(key, &mut digest).map(|()| digest == self.digest)
    }
}
