//! The site's one key, and all that is sealed with it or derived from it.

use rackshare_core::{
    BmcLogin, Digest, ExportId, ProvisionerId, ScanId, Sealed, Sealer, Secret, SubscriptionId, TokenId,
};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{digest, hmac};
use uuid::Uuid;

/// Lets scanners for leaked secrets recognise a token.
const TOKEN_PREFIX: &str = "rks_";

pub struct Keys {
    deriving: hmac::Key,
    sealing: LessSafeKey,
}

fn derive(key: &hmac::Key, purpose: &str, parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    [purpose.as_bytes(), b"\0"].iter().chain(parts).for_each(|part| context.update(part));
    context.sign()
}

impl Keys {
    pub fn new(key: &[u8; 32]) -> Self {
        let deriving = hmac::Key::new(hmac::HMAC_SHA256, key);
        let sealing =
            UnboundKey::new(&CHACHA20_POLY1305, derive(&deriving, "seal", &[]).as_ref()).expect("it has 32 bytes");
        Self { deriving, sealing: LessSafeKey::new(sealing) }
    }

    /// None if it was sealed with another key or for another record.
    pub fn open(&self, record: Uuid, sealed: &Sealed) -> Option<Secret> {
        let mut bytes = hex::decode(&sealed.0).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = self.sealing.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(record), text).ok()?;
        String::from_utf8(plain.to_vec()).ok().map(Secret)
    }

    /// A token has 256 random bits, so a fast hash is enough.
    pub fn digest(token: &Secret) -> Digest {
        Digest(hex::encode(digest::digest(&digest::SHA256, token.0.as_bytes())))
    }

    pub(crate) fn random_token() -> Secret {
        Secret(format!("{TOKEN_PREFIX}{}", hex::encode(rand::random::<[u8; 32]>())))
    }

    /// Derived, so that `client.env` stays the same across restarts although only hashes are stored.
    pub fn local_token(&self, id: TokenId) -> Secret {
        Secret(format!("{TOKEN_PREFIX}{}", hex::encode(derive(&self.deriving, "token", &[id.0.as_bytes()]))))
    }

    /// 16 characters, the most that every initiator takes, holding 95 bits.
    pub(crate) fn chap_secret(&self, export: ExportId) -> Secret {
        const ALPHABET: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
        let tag = derive(&self.deriving, "chap", &[export.0.as_bytes()]);
        let letter = |pair: &[u8; 2]| char::from(ALPHABET[usize::from(u16::from_be_bytes(*pair)) % ALPHABET.len()]);
        Secret(tag.as_ref().as_chunks().0.iter().map(letter).collect())
    }

    /// Opens one lease's Redfish endpoint. Its prefix is no token's, so that nobody takes it for one.
    pub(crate) fn bmc_password(&self, login: BmcLogin) -> Secret {
        let tag = derive(&self.deriving, "bmc", &[login.lease.0.as_bytes(), &login.edition.to_be_bytes()]);
        Secret(format!("rkb_{}", hex::encode(&tag.as_ref()[..20])))
    }

    /// Lets a calendar program, which can send no token, read what that token may.
    pub(crate) fn feed_key(&self, token: TokenId) -> String {
        hex::encode(derive(&self.deriving, "calendar", &[token.0.as_bytes()]))
    }

    /// What a subscription's webhooks are signed with.
    pub(crate) fn webhook_key(&self, subscription: SubscriptionId) -> hmac::Tag {
        derive(&self.deriving, "webhook", &[subscription.0.as_bytes()])
    }

    /// What every provisioner's verifier derives its keys from.
    pub(crate) fn verifier_key(&self) -> Secret {
        Secret(hex::encode(derive(&self.deriving, "verifier", &[])))
    }

    /// What one provisioner shows to fetch and answer one scan.
    pub(crate) fn scan_ticket(&self, scan: ScanId, provisioner: ProvisionerId) -> Secret {
        Secret(hex::encode(derive(&self.deriving, "scan", &[scan.0.as_bytes(), provisioner.0.as_bytes()])))
    }

    /// Keyed, because a request can hold a password that a plain hash would let someone guess.
    pub(crate) fn request_fingerprint(&self, line: &str, body: &[u8]) -> String {
        hex::encode(derive(&self.deriving, "request", &[line.as_bytes(), b"\0", body]))
    }
}

impl Sealer for Keys {
    /// The nonce is derived from the record and the text, as in SIV modes, so it repeats only when they both do.
    fn seal(&self, record: Uuid, secret: &Secret) -> Sealed {
        let tag = derive(&self.deriving, "nonce", &[record.as_bytes(), secret.0.as_bytes()]);
        let nonce: [u8; NONCE_LEN] = *tag.as_ref().first_chunk().expect("a tag is longer than a nonce");
        let mut text = secret.0.clone().into_bytes();
        self.sealing
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(record), &mut text)
            .expect("it is far below the cipher's limit");
        Sealed(hex::encode([&nonce[..], &text].concat()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_with_its_key_and_for_its_record() {
        let (keys, record, secret) = (Keys::new(&[1; 32]), Uuid::from_u128(7), Secret("hunter2".into()));
        let sealed = keys.seal(record, &secret);
        assert_eq!(keys.open(record, &sealed), Some(secret.clone()));
        assert_eq!(keys.open(Uuid::from_u128(8), &sealed), None);
        assert_eq!(Keys::new(&[2; 32]).open(record, &sealed), None);
        assert_eq!(keys.seal(record, &secret), sealed);
        assert_ne!(keys.seal(Uuid::from_u128(8), &secret), sealed);
    }

    #[test]
    fn each_export_has_its_own_chap_secret() {
        let keys = Keys::new(&[1; 32]);
        let [first, second] = [1, 2].map(|id| keys.chap_secret(ExportId(Uuid::from_u128(id))));
        assert_eq!(first.0.len(), 16);
        assert_ne!(first, second);
    }
}
