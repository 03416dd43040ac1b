//! The structures of the TPM 2.0 library specification, part 2, that attestation uses.

use crate::wire::{Reader, Writer};
use serde::{Deserialize, Serialize};

/// TPM_ALG_ID, and the one TPM_ECC_CURVE.
pub mod id {
    pub const RSA: u16 = 0x01;
    pub const SHA1: u16 = 0x04;
    pub const AES: u16 = 0x06;
    pub const SHA256: u16 = 0x0b;
    pub const SHA384: u16 = 0x0c;
    pub const SHA512: u16 = 0x0d;
    pub const NULL: u16 = 0x10;
    pub const RSASSA: u16 = 0x14;
    pub const RSAPSS: u16 = 0x16;
    pub const ECDSA: u16 = 0x18;
    pub const ECC: u16 = 0x23;
    pub const CFB: u16 = 0x43;
    pub const NIST_P256: u16 = 0x03;
}

/// TPMA_OBJECT.
pub mod attribute {
    pub const FIXED_TPM: u32 = 1 << 1;
    pub const FIXED_PARENT: u32 = 1 << 4;
    pub const SENSITIVE_DATA_ORIGIN: u32 = 1 << 5;
    pub const USER_WITH_AUTH: u32 = 1 << 6;
    pub const ADMIN_WITH_POLICY: u32 = 1 << 7;
    pub const NO_DA: u32 = 1 << 10;
    pub const RESTRICTED: u32 = 1 << 16;
    pub const DECRYPT: u32 = 1 << 17;
    pub const SIGN: u32 = 1 << 18;
    /// Made in the TPM, unable to leave it, and usable only on what the TPM itself vouches for.
    pub const CONFINED: u32 = FIXED_TPM | FIXED_PARENT | SENSITIVE_DATA_ORIGIN | RESTRICTED;
}

/// TPMT_PUBLIC, of an RSA or ECC key.
#[derive(Clone, Copy, Debug)]
pub struct Public<'a> {
    pub name_hash: u16,
    pub attributes: u32,
    pub policy: &'a [u8],
    /// The algorithm, key bits and mode.
    pub cipher: Option<[u16; 3]>,
    /// The scheme and its hash.
    pub scheme: Option<[u16; 2]>,
    pub key: Key<'a>,
}

#[derive(Clone, Copy, Debug)]
pub enum Key<'a> {
    /// An exponent of 0 stands for 65537.
    Rsa {
        bits: u16,
        exponent: u32,
        modulus: &'a [u8],
    },
    Ecc {
        curve: u16,
        x: &'a [u8],
        y: &'a [u8],
    },
}

/// An algorithm with its parameters, or TPM_ALG_NULL alone.
fn read_choice<const N: usize>(reader: &mut Reader) -> Option<Option<[u16; N]>> {
    let mut fields = [reader.u16()?; N];
    if fields[0] == id::NULL {
        return Some(None);
    }
    for field in &mut fields[1..] {
        *field = reader.u16()?;
    }
    Some(Some(fields))
}

fn write_choice<const N: usize>(writer: Writer, choice: Option<[u16; N]>) -> Writer {
    match choice {
        Some(fields) => fields.into_iter().fold(writer, Writer::u16),
        None => writer.u16(id::NULL),
    }
}

impl<'a> Public<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (kind, name_hash, attributes, policy) = (reader.u16()?, reader.u16()?, reader.u32()?, reader.sized()?);
        let (cipher, scheme) = (read_choice(&mut reader)?, read_choice(&mut reader)?);
        let key = match kind {
            id::RSA => Key::Rsa { bits: reader.u16()?, exponent: reader.u32()?, modulus: reader.sized()? },
            id::ECC => {
                let (curve, _derivation) = (reader.u16()?, read_choice::<2>(&mut reader)?);
                Key::Ecc { curve, x: reader.sized()?, y: reader.sized()? }
            }
            _ => return None,
        };
        reader.end(Self { name_hash, attributes, policy, cipher, scheme, key })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let kind = if matches!(self.key, Key::Rsa { .. }) { id::RSA } else { id::ECC };
        let writer = Writer::default().u16(kind).u16(self.name_hash).u32(self.attributes).sized(self.policy);
        let writer = write_choice(write_choice(writer, self.cipher), self.scheme);
        match self.key {
            Key::Rsa { bits, exponent, modulus } => writer.u16(bits).u32(exponent).sized(modulus).0,
            Key::Ecc { curve, x, y } => writer.u16(curve).u16(id::NULL).sized(x).sized(y).0,
        }
    }
}

/// TPML_PCR_SELECTION, of one bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selection {
    pub bank: u16,
    /// A bit for each PCR.
    pub pcrs: u32,
}

impl Selection {
    pub fn sha256(pcrs: u32) -> Self {
        Self { bank: id::SHA256, pcrs }
    }

    pub fn indices(self) -> impl Iterator<Item = u8> {
        (0..32).filter(move |index| self.pcrs >> index & 1 == 1)
    }

    pub(crate) fn read(reader: &mut Reader) -> Option<Self> {
        reader.u32().filter(|banks| *banks == 1)?;
        let (bank, size, mut mask) = (reader.u16()?, usize::from(reader.u8()?), [0; 4]);
        mask.get_mut(..size)?.copy_from_slice(reader.take(size)?);
        Some(Self { bank, pcrs: u32::from_le_bytes(mask) })
    }

    pub(crate) fn write(self, writer: Writer) -> Writer {
        writer.u32(1).u16(self.bank).u8(3).bytes(&self.pcrs.to_le_bytes()[..3])
    }
}

/// How often a TPM has started. One or the other changes with each boot and each waking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Starts {
    pub resets: u32,
    pub restarts: u32,
}

/// TPMS_ATTEST, of a quote.
#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    pub nonce: &'a [u8],
    pub starts: Starts,
    pub selection: Selection,
    /// The selected PCRs' values, hashed as the signature's scheme says.
    pub pcr_digest: &'a [u8],
}

impl<'a> Statement<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        // TPM_GENERATED_VALUE, which a restricted key never signs in outside data, and TPM_ST_ATTEST_QUOTE.
        let mut reader = Reader(bytes.strip_prefix(b"\xffTCG\x80\x18")?);
        let (_signer, nonce, _clock) = (reader.sized()?, reader.sized()?, reader.take(8)?);
        let starts = Starts { resets: reader.u32()?, restarts: reader.u32()? };
        let (_safe, _firmware_version) = (reader.u8()?, reader.take(8)?);
        let (selection, pcr_digest) = (Selection::read(&mut reader)?, reader.sized()?);
        reader.end(Self { nonce, starts, selection, pcr_digest })
    }
}

/// TPMT_SIGNATURE.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    /// As in [`Public`].
    pub scheme: [u16; 2],
    /// RSA's signature, or ECDSA's r.
    pub first: &'a [u8],
    /// ECDSA's s.
    pub second: &'a [u8],
}

impl<'a> Signature<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (scheme, first) = (read_choice(&mut reader)??, reader.sized()?);
        let second = if scheme[0] == id::ECDSA { reader.sized()? } else { &[] };
        reader.end(Self { scheme, first, second })
    }
}
