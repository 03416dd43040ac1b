//! Endorsement key certificates, and the makers' authorities that sign them.
//!
//! Makers bend X.509 and cannot reissue what is in a chip. So only the outer structure is read, the signature is checked
//! over the original bytes, and the issuer is found by trying each authority's key and not by its name.

use crate::quote::{exponent_bytes, point};
use crate::refusal::quoted;
use crate::{Reason, Refusal};
use der::asn1::{AnyRef, BitStringRef, ObjectIdentifier, UintRef};
use der::pem::LineEnding;
use der::{Decode, Reader, SliceReader};
use rackshare_tpm::structures::{Key, Public};
use ring::signature::{self as scheme, UnparsedPublicKey, VerificationAlgorithm};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

const SEQUENCE: u8 = 0x30;
const EXPLICIT_VERSION: u8 = 0xa0;

pub fn certificate_pem(der: &[u8]) -> String {
    der::pem::encode_string("CERTIFICATE", LineEnding::LF, der).expect("any bytes can be encoded")
}

fn contents(element: &[u8]) -> Option<&[u8]> {
    Some(AnyRef::from_der(element).ok()?.value())
}

/// The elements within one, each with its tag and length.
fn children(element: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut reader, mut found) = (SliceReader::new(contents(element)?).ok()?, Vec::new());
    while !reader.is_finished() {
        found.push(reader.tlv_bytes().ok()?);
    }
    Some(found)
}

fn bits(element: &[u8]) -> Option<&[u8]> {
    BitStringRef::from_der(element).ok()?.as_bytes()
}

/// The values of a distinguished name.
fn name_in_words(name: &[u8]) -> String {
    let attributes = children(name).into_iter().flatten().filter_map(children).flatten();
    let values = attributes.filter_map(|attribute| contents(children(attribute)?.get(1)?));
    quoted(&values.map(String::from_utf8_lossy).collect::<Vec<_>>().join(", "))
}

struct Certificate<'a> {
    signed: &'a [u8],
    algorithm: ObjectIdentifier,
    signature: &'a [u8],
    issuer: &'a [u8],
    subject: &'a [u8],
    /// An RSAPublicKey, or a point.
    key: &'a [u8],
}

impl<'a> Certificate<'a> {
    /// TPMs pad it, and some put the seven-byte header of TCG_PCCLIENT_STORED_CERT before it.
    fn parse(stored: &'a [u8]) -> Option<Self> {
        let start = if stored.starts_with(&[0x10, 0x01, 0x00]) { stored.get(7..)? } else { stored };
        let whole = SliceReader::new(start).ok()?.tlv_bytes().ok()?;
        let [signed, algorithm, signature] = children(whole)?[..] else { return None };
        let fields = children(signed)?;
        let version = usize::from(fields.first()?.starts_with(&[EXPLICIT_VERSION]));
        let [_serial, _algorithm, issuer, _validity, subject, key, ..] = fields[version..] else { return None };
        Some(Self {
            signed,
            algorithm: ObjectIdentifier::from_der(children(algorithm)?.first()?).ok()?,
            signature: bits(signature)?,
            issuer,
            subject,
            key: bits(children(key)?.get(1)?)?,
        })
    }

    fn is_signed_by(&self, key: &[u8]) -> bool {
        let scheme: &'static dyn VerificationAlgorithm = match (self.algorithm.to_string().as_str(), key.len()) {
            ("1.2.840.113549.1.1.5", _) => &scheme::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
            ("1.2.840.113549.1.1.11", _) => &scheme::RSA_PKCS1_2048_8192_SHA256,
            ("1.2.840.113549.1.1.12", _) => &scheme::RSA_PKCS1_2048_8192_SHA384,
            ("1.2.840.113549.1.1.13", _) => &scheme::RSA_PKCS1_2048_8192_SHA512,
            ("1.2.840.10045.4.3.2", 65) => &scheme::ECDSA_P256_SHA256_ASN1,
            ("1.2.840.10045.4.3.2", 97) => &scheme::ECDSA_P384_SHA256_ASN1,
            ("1.2.840.10045.4.3.3", 65) => &scheme::ECDSA_P256_SHA384_ASN1,
            ("1.2.840.10045.4.3.3", 97) => &scheme::ECDSA_P384_SHA384_ASN1,
            _ => return false,
        };
        UnparsedPublicKey::new(scheme, key).verify(self.signed, self.signature).is_ok()
    }

    fn is_for(&self, key: Key) -> bool {
        match key {
            Key::Rsa { exponent, modulus, .. } => {
                let number = |element| UintRef::from_der(element).ok().map(|number| number.as_bytes());
                let numbers = children(self.key).into_iter().flatten().map(number);
                numbers.eq([Some(modulus), Some(&exponent_bytes(exponent)[..])])
            }
            Key::Ecc { x, y, .. } => point(x, y).is_some_and(|point| point == self.key),
        }
    }
}

#[derive(Clone, Debug)]
struct Authority {
    name: String,
    key: Vec<u8>,
}

/// The makers' authorities that are trusted, each in its own right. They must include the one that signed a certificate,
/// usually an intermediate. Dates are not checked: a chip outlives its certificate and gets no other.
#[derive(Clone, Debug, Default)]
pub struct Authorities(Vec<Authority>);

impl Authorities {
    /// Adds a file of PEM certificates, or one in DER: all of it or none.
    pub fn add(&mut self, file: &[u8]) -> Result<(), Refusal> {
        let unreadable = || Reason::Malformed.because("it is not a certificate in DER, or certificates in PEM");
        let certificates: Vec<_> = if file.starts_with(&[SEQUENCE]) {
            vec![CertificateDer::from(file)]
        } else {
            CertificateDer::pem_slice_iter(file).collect::<Result<_, _>>().map_err(|_| unreadable())?
        };
        let read = |der: &CertificateDer| {
            Certificate::parse(der).map(|one| Authority { name: name_in_words(one.subject), key: one.key.into() })
        };
        let added: Option<Vec<_>> = certificates.iter().map(read).collect();
        self.0.extend(added.filter(|added| !added.is_empty()).ok_or_else(unreadable)?);
        Ok(())
    }

    /// Each in quotation marks.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|authority| authority.name.as_str())
    }

    /// The name of the authority that certifies this endorsement key.
    pub fn certifier(&self, stored: &[u8], key: &Public) -> Result<&str, Refusal> {
        let certificate = Certificate::parse(stored)
            .ok_or_else(|| Reason::Malformed.because("the TPM's certificate is cut short, or is not X.509"))?;
        let authority = self.0.iter().find(|authority| certificate.is_signed_by(&authority.key)).ok_or_else(|| {
            Reason::UnknownMaker.because(format!(
                "no trusted authority signed the TPM's certificate, which names {} as its issuer; \
                 if that is its maker's, add that authority's certificate",
                name_in_words(certificate.issuer)
            ))
        })?;
        if !certificate.is_for(key.key) {
            return Err(Reason::OtherTpm.because("the TPM's certificate is for another endorsement key"));
        }
        Ok(&authority.name)
    }
}
