//! Any keys, quote and certificate from a node, each after its 16-bit size.

#![cfg_attr(feature = "run", no_main)]

use rackshare_attest::{Authorities, ExpectedTpm, Makers, Session, verify_quote};
use rackshare_tpm::wire::Reader;
use rackshare_tpm::{Blob, Channel, Endorsement, Identity, Quote, VerifierKey};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut reader = Reader(input);
    let [endorsement_key, attestation_key, statement, signature] =
        [(); 4].map(|()| Blob::from(reader.sized().unwrap_or_default()));
    let _ = verify_quote(&attestation_key, &Quote { statement, signature }, b"");

    let mut authorities = Authorities::default();
    let _ = authorities.add(reader.0);
    for endorsement in [Endorsement::Rsa2048, Endorsement::P256] {
        let _ = authorities.certifier(reader.0, &endorsement.template());
    }

    let identity = Identity { endorsement_key, certificate: None, attestation_key };
    let expected = ExpectedTpm { fingerprint: identity.fingerprint(), makers: Makers::Unchecked };
    let _ = Session::begin(identity, expected, VerifierKey(Blob::default()), Channel(Blob::default()));
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
