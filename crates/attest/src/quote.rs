//! Whether a quote is a key's, and fresh.

use crate::{Reason, Refusal};
use rackshare_tpm::structures::{Key, Public, Selection, Signature, Statement, attribute, id};
use rackshare_tpm::{Digest, Quote};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use rsa::BoxedUint;

/// Big-endian, without leading zeros.
pub(crate) fn exponent_bytes(exponent: u32) -> Vec<u8> {
    let exponent = if exponent == 0 { 65537 } else { exponent };
    exponent.to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect()
}

pub(crate) fn rsa_key(modulus: &[u8], exponent: u32) -> Option<rsa::PublicKey> {
    let number = BoxedUint::from_be_slice_vartime;
    (modulus.len() >= 256).then(|| rsa::PublicKey::new(number(modulus), number(&exponent_bytes(exponent))).ok())?
}

/// Two numbers of P-256 side by side. A TPM may drop their leading zeros.
fn pair(first: &[u8], second: &[u8]) -> Option<[u8; 64]> {
    let mut both = [0; 64];
    both[32_usize.checked_sub(first.len())?..32].copy_from_slice(first);
    both[32 + 32_usize.checked_sub(second.len())?..].copy_from_slice(second);
    Some(both)
}

/// In SEC 1's uncompressed form.
pub(crate) fn point(x: &[u8], y: &[u8]) -> Option<Vec<u8>> {
    Some([&[4], &pair(x, y)?[..]].concat())
}

fn signs(key: Key, signature: Signature, message: &[u8]) -> Option<()> {
    match (key, signature.scheme) {
        (Key::Rsa { exponent, modulus, .. }, [id::RSASSA, hash]) => {
            let scheme = match hash {
                id::SHA1 => &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
                id::SHA256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                _ => return None,
            };
            let key = RsaPublicKeyComponents { n: modulus, e: &exponent_bytes(exponent) };
            key.verify(scheme, message, signature.first).ok()
        }
        (Key::Rsa { exponent, modulus, .. }, [id::RSAPSS, id::SHA256]) => {
            // TPMs differ in the salt's length, and ring takes only one.
            let scheme = rsa::Pss::<sha2::Sha256> { salt_len: None, ..rsa::Pss::new() };
            rsa_key(modulus, exponent)?.verify(scheme, &Digest::of(&[message]), signature.first).ok()
        }
        (Key::Ecc { curve: id::NIST_P256, x, y }, [id::ECDSA, id::SHA256]) => {
            let key = UnparsedPublicKey::new(&signature::ECDSA_P256_SHA256_FIXED, point(x, y)?);
            key.verify(message, &pair(signature.first, signature.second)?).ok()
        }
        _ => None,
    }
}

/// A key that signs only what its TPM states.
fn attestation_key(bytes: &[u8]) -> Result<Public<'_>, Refusal> {
    let key =
        Public::parse(bytes).ok_or_else(|| Reason::Malformed.because("the attestation key is not a TPM 2.0's"))?;
    let needed = attribute::CONFINED | attribute::SIGN;
    if key.attributes & (needed | attribute::DECRYPT) != needed {
        return Err(Reason::UnfitKey.because("the attestation key is not a restricted signing key fixed to its TPM"));
    }
    Ok(key)
}

/// What a node's key must be besides: SHA-1 is only for reading other programs' quotes.
pub(crate) fn check_attestation_key(bytes: &[u8]) -> Result<(), Refusal> {
    match attestation_key(bytes)? {
        Public { name_hash: id::SHA256, scheme: Some([_, id::SHA256]), .. } => Ok(()),
        _ => Err(Reason::UnfitKey.because("the attestation key does not use SHA-256")),
    }
}

/// What the key, a TPMT_PUBLIC, has stated over this nonce. On its own that says nothing of whose key it is.
pub fn verify_quote<'a>(key: &[u8], quote: &'a Quote, nonce: &[u8]) -> Result<Statement<'a>, Refusal> {
    let key = attestation_key(key)?;
    let (Some(statement), Some(signature)) = (Statement::parse(&quote.statement), Signature::parse(&quote.signature))
    else {
        return Err(Reason::Malformed.because("the quote is not a TPM 2.0's, of one bank of PCRs"));
    };
    if key.scheme != Some(signature.scheme) || signs(key.key, signature, &quote.statement).is_none() {
        return Err(Reason::BadQuote.because("the quote is not signed by the attestation key"));
    }
    if statement.nonce != nonce {
        return Err(Reason::ReplayedQuote.because("the quote was made for another challenge or another connection"));
    }
    Ok(statement)
}

/// The digest does not say which PCRs it is of, so a node could otherwise offer ones that it can reset.
pub(crate) fn check_selection(statement: &Statement, pcrs: u32) -> Result<(), Refusal> {
    if statement.selection == Selection::sha256(pcrs) {
        return Ok(());
    }
    Err(Reason::BadQuote.because("the quote is of other PCRs than were asked for"))
}
