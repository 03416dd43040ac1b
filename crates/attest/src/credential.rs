//! TPM2_MakeCredential (library specification, part 1, "Credential Protection"): a secret that only the TPM with a
//! given endorsement key can open, and only while it also holds a given attestation key.

use crate::quote::{point, rsa_key};
use crate::random;
use aes::cipher::KeyIvInit;
use rackshare_tpm::structures::{Key, Public, id};
use rackshare_tpm::wire::Writer;
use rackshare_tpm::{Blob, Challenge, Digest};
use ring::{agreement, hmac};

const LABEL: &[u8] = b"IDENTITY\0";

fn mac(key: &[u8], message: &[u8]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)
}

/// KDFa, for at most one block.
fn derive(seed: &[u8], label: &[u8], context: &[u8], bits: u32) -> hmac::Tag {
    mac(seed, &Writer::default().u32(1).bytes(label).bytes(context).u32(bits).0)
}

/// A fresh seed, and the form of it that the key's holder can open.
fn share_seed(key: Key) -> Option<(Digest, Vec<u8>)> {
    match key {
        Key::Rsa { exponent, modulus, .. } => {
            let (seed, padding) = (random(), rsa::Oaep::<sha2::Sha256>::new_with_label(LABEL));
            Some((seed, rsa_key(modulus, exponent)?.encrypt(&mut getrandom::SysRng, padding, &seed).ok()?))
        }
        Key::Ecc { curve: id::NIST_P256, x, y } => {
            let curve = &agreement::ECDH_P256;
            let ours = agreement::EphemeralPrivateKey::generate(curve, &ring::rand::SystemRandom::new()).ok()?;
            let our_point = ours.compute_public_key().ok()?;
            let (our_x, our_y) = our_point.as_ref()[1..].split_at(32);
            let theirs = agreement::UnparsedPublicKey::new(curve, point(x, y)?);
            let kdf_e = |shared: &[u8]| Digest::of(&[&1_u32.to_be_bytes(), shared, LABEL, our_x, x]);
            let seed = agreement::agree_ephemeral(ours, &theirs, kdf_e).ok()?;
            Some((seed, Writer::default().sized(our_x).sized(our_y).0))
        }
        Key::Ecc { .. } => None,
    }
}

/// None if the endorsement key is not a usable one. Both keys' names must be SHA-256, and the cipher AES-128.
pub(crate) fn challenge(endorsement: &Public, attestation_key: &[u8], secret: Digest) -> Option<Challenge> {
    let (seed, shared) = share_seed(endorsement.key)?;
    let name = Writer::default().u16(id::SHA256).bytes(&Digest::of(&[attestation_key])).0;
    let mut sealed = Writer::default().sized(&secret).0;
    let key = derive(&seed, b"STORAGE\0", &name, 128);
    cfb_mode::Encryptor::<aes::Aes128>::new_from_slices(&key.as_ref()[..16], &[0; 16]).ok()?.encrypt(&mut sealed);
    let integrity = mac(derive(&seed, b"INTEGRITY\0", &[], 256).as_ref(), &[&sealed[..], &name].concat());
    let credential = Writer::default().sized(integrity.as_ref()).bytes(&sealed).0;
    Some(Challenge { nonce: random(), credential: Blob(credential), seed: Blob(shared) })
}
