//! Certificates as real TPMs hold them.

use crate::assert_refused;
use crate::rig::{Machine, UNIFIED, channel, its_own, verifier};
use rackshare_attest::{Authorities, ExpectedTpm, Makers, Reason, Session};
use rackshare_tpm::Endorsement;
use rackshare_tpm::structures::{Key, Public, id};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as SCHEME, EcdsaKeyPair, KeyPair};

fn element(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, low @ ..0x80] => vec![low],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, contents].concat()
}

/// One set of attributes, in this order.
fn name(attributes: [(u8, &str); 2]) -> Vec<u8> {
    let attribute =
        |(oid, value): (u8, &str)| element(0x30, &[&[6, 3, 0x55, 4, oid], &element(0x0c, &[value.as_bytes()])]);
    element(0x30, &[&element(0x31, &[&attributes.map(attribute).concat()])])
}

fn certificate(maker: &EcdsaKeyPair, issuer: &[u8], subject: &[u8], point: &[u8]) -> Vec<u8> {
    let algorithm = b"\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02";
    let curve = b"\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let validity = b"\x30\x1e\x17\x0d200101000000Z\x17\x0d400101000000Z";
    let key = element(0x30, &[curve, &element(3, &[&[0], point])]);
    let signed = element(0x30, &[b"\xa0\x03\x02\x01\x02\x02\x01\x07", algorithm, issuer, validity, subject, &key]);
    let signature = maker.sign(&SystemRandom::new(), &signed).unwrap();
    element(0x30, &[&signed, algorithm, &element(3, &[&[0], signature.as_ref()])])
}

fn key(x: &'static [u8]) -> Public<'static> {
    Public { key: Key::Ecc { curve: id::NIST_P256, x, y: &[2; 32] }, ..Endorsement::P256.template() }
}

/// A maker, and its certificate for `key(&[1; 32])`, whose issuer's fields are not in the order that DER demands.
fn issued() -> (Authorities, Vec<u8>) {
    let random = SystemRandom::new();
    let secret = EcdsaKeyPair::generate_pkcs8(&SCHEME, &random).unwrap();
    let maker = EcdsaKeyPair::from_pkcs8(&SCHEME, secret.as_ref(), &random).unwrap();
    let (sorted, unsorted) = (name([(3, "Root"), (10, "Acme")]), name([(10, "Acme"), (3, "Root")]));
    let mut authorities = Authorities::default();
    authorities.add(&certificate(&maker, &sorted, &sorted, maker.public_key().as_ref())).unwrap();
    (authorities, certificate(&maker, &unsorted, b"\x30\0", &[&[4][..], &[1; 32], &[2; 32]].concat()))
}

#[test]
fn an_issuer_out_of_der_order_passes_and_a_flipped_byte_does_not() {
    let (authorities, mut certificate) = issued();
    assert_eq!(authorities.certifier(&certificate, &key(&[1; 32])).unwrap(), "\"Root, Acme\"");
    assert_refused(authorities.certifier(&certificate, &key(&[3; 32])), Reason::OtherTpm, "another endorsement key");
    let year = certificate.windows(4).position(|bytes| bytes == b"4001").unwrap();
    certificate[year] ^= 1;
    assert_refused(authorities.certifier(&certificate, &key(&[1; 32])), Reason::UnknownMaker, "\"Acme, Root\"");
}

#[test]
fn a_padded_certificate_passes_and_a_truncated_one_is_a_clean_error() {
    let (authorities, certificate) = issued();
    let mut padded = certificate.clone();
    padded.resize(1600, 0xff);
    authorities.certifier(&padded, &key(&[1; 32])).unwrap();
    for length in 0..certificate.len() {
        assert_refused(authorities.certifier(&certificate[..length], &key(&[1; 32])), Reason::Malformed, "cut short");
    }
    assert_refused(Authorities::default().add(b"no certificate"), Reason::Malformed, "PEM");
}

#[test]
fn a_tpm_without_a_certificate_has_no_known_maker() {
    let (identity, (authorities, _)) = (Machine::boot(UNIFIED).tpm.identity().unwrap(), issued());
    let expected = ExpectedTpm { makers: Makers::Trusted(&authorities), ..its_own(&identity) };
    let begun = Session::begin(identity, expected, verifier(), channel());
    assert_refused(begun.map(drop), Reason::UnknownMaker, "holds no certificate");
}
