//! A baseline holds a disk's file names, so it is stored encrypted, under a key made from the disk's passphrase.
//!
//! Without a passphrase the key is no secret, and the seal only shows that a file is whole and whose it is. A file is
//! the ciphertext, its tag, and the nonce.

use argon2::{Algorithm, Argon2, Params, Version};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use uuid::Uuid;

/// RFC 9106's choice for where memory is scarce. A quick hash would let whoever has a file try passphrases quickly.
const MEMORY_KIB: u32 = 64 << 10;
const PASSES: u32 = 3;
const LANES: u32 = 4;

pub(super) struct Seal {
    cipher: LessSafeKey,
    naming: hmac::Key,
}

impl Seal {
    pub(super) fn new(passphrase: Option<&str>, store: Uuid) -> Self {
        let mut keys = [[0; 32]; 2];
        if let Some(passphrase) = passphrase {
            let params = Params::new(MEMORY_KIB, PASSES, LANES, None).expect("they are within Argon2's limits");
            Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
                .hash_password_into(passphrase.as_bytes(), store.as_bytes(), keys.as_flattened_mut())
                .expect("the lengths are within Argon2's limits");
        }
        let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &keys[0]).expect("it takes 32 bytes"));
        Self { cipher, naming: hmac::Key::new(hmac::HMAC_SHA256, &keys[1]) }
    }

    /// A number that stands for `what` under this key.
    pub(super) fn name(&self, what: &[u8]) -> u64 {
        u64::from_be_bytes(*hmac::sign(&self.naming, what).as_ref().first_chunk().expect("a digest is longer"))
    }

    /// `image` is what it is about.
    pub(super) fn close(&self, image: Uuid, mut baseline: Vec<u8>) -> Vec<u8> {
        let nonce: [u8; NONCE_LEN] = rand::random();
        self.cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(image.as_bytes()), &mut baseline)
            .expect("a baseline is under the cipher's limit");
        baseline.extend(nonce);
        baseline
    }

    /// None if it is damaged, or is another image's or another key's.
    pub(super) fn open(&self, image: Uuid, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (rest, nonce) = sealed.split_last_chunk_mut()?;
        let opened = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(image.as_bytes()), rest);
        let length = opened.ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_opens_only_whole_with_its_passphrase_and_for_its_image() {
        let [store, image, other] = [1, 2, 3].map(Uuid::from_u128);
        let [seal, wrong, none] = [Some("right"), Some("wrong"), None].map(|passphrase| Seal::new(passphrase, store));
        let sealed = seal.close(image, b"/home/secret".to_vec());
        assert!(!sealed.windows(6).any(|bytes| bytes == b"secret"));
        assert_eq!(seal.open(image, sealed.clone()).unwrap(), b"/home/secret");
        assert_eq!([&wrong, &none].map(|seal| seal.open(image, sealed.clone())), [None, None]);
        assert_eq!(seal.open(other, sealed.clone()), None);
        assert!((0..sealed.len()).all(|length| seal.open(image, sealed[..length].to_vec()).is_none()));
        assert_ne!(seal.name(b"plan"), wrong.name(b"plan"));
    }
}
