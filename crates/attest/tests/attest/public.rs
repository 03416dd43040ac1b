//! Real logs, quotes and certificates, against the values that were published with them.

use crate::assert_refused;
use crate::logs::assert_replays_as_tpm2_tools_does;
use base64::prelude::{BASE64_STANDARD, Engine};
use rackshare_attest::log::{EventLog, Proof};
use rackshare_attest::{Algorithm, Authorities, Part, Reason, Variant, ima, verify_quote};
use rackshare_tpm::structures::{Key, Public, id};
use rackshare_tpm::{Blob, Endorsement, Quote};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

struct Data(PathBuf);

impl Data {
    /// None if the files are not there.
    fn find() -> Option<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/tpm");
        if !folder.is_dir() {
            assert!(std::env::var_os("CI").is_none(), "{} is missing", folder.display());
            // Past the harness, which hides what a passing test prints.
            std::io::stderr().write_all(format!("skipped: {} is missing\n", folder.display()).as_bytes()).unwrap();
            return None;
        }
        Some(Self(folder))
    }

    fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.0.join(file)).unwrap()
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&self.read(file)).unwrap()
    }
}

#[test]
fn event_logs_replay_to_their_published_values() {
    let Some(data) = Data::find() else { return };
    let expected = data.json("eventlogs/expected-pcrs.json");
    assert_eq!(expected.as_object().unwrap().len(), 10);
    for (file, expected) in expected.as_object().unwrap() {
        let bytes = data.read(&format!("eventlogs/{file}"));
        let log = EventLog::parse(&bytes).unwrap();
        assert_eq!(log.events().len(), expected["events"], "{file}");
        assert_eq!(json!(log.replay()), expected["replayed"], "{file}");
        assert_replays_as_tpm2_tools_does(&bytes);
        for meaning in log.events().iter().map(|event| event.meaning()) {
            assert!(
                meaning.proof != Proof::Contradicted && !meaning.to_string().starts_with("unknown"),
                "{file}: {meaning}"
            );
        }
    }
}

#[test]
fn policies_are_learned_from_the_logs_that_cover_a_whole_boot() {
    let Some(data) = Data::find() else { return };
    let learn = |file| Variant::learn("", &EventLog::parse(&data.read(&format!("eventlogs/{file}.bin"))).unwrap());
    let (with_shim, other) = (learn("keylime-secureboot").unwrap(), learn("bootorder").unwrap());
    let words = |part| {
        let of_part = with_shim.measurements().iter().filter(|one| one.part == part);
        of_part.map(ToString::to_string).collect::<Vec<_>>().join("\n")
    };
    assert!(
        words(Part::BootLoader).contains(r#"EFI application "\\EFI\\redhat\\shimx64.efi""#),
        "{}",
        words(Part::BootLoader)
    );
    assert!(words(Part::Kernel).contains("GRUB file \"(hd0,gpt2)/vmlinuz-5.14.0"));
    assert!(words(Part::Initramfs).contains("GRUB file \"(hd0,gpt2)/initramfs-5.14.0"));
    assert!(words(Part::CommandLine).contains("root=/dev/mapper/rhel"));
    assert!(other.differences(&other).is_empty());
    assert_eq!(other.differences(&with_shim)[0].part(), Part::Firmware);
    // A cloud's firmware measures only its version.
    for file in ["rhel8-uefi", "gce-ubuntu-2104-log", "ubuntu-2104-no-secure-boot"] {
        assert_refused(learn(file), Reason::NotCovered, "the firmware's code");
    }
    assert_refused(learn("arch-linux"), Reason::NotCovered, "the initramfs");
    assert_refused(learn("sd-boot-fedora37"), Reason::NotCovered, "the boot loader");
    assert_refused(learn("debian-10"), Reason::Malformed, "no SHA-256 digest");
}

fn assert_quotes(key: &[u8], quote: &Quote, nonce: &[u8], hash: Algorithm, pcrs: &BTreeMap<u32, Vec<u8>>) {
    let statement = verify_quote(key, quote, nonce).unwrap();
    let values: Vec<&[u8]> = statement.selection.indices().map(|pcr| &pcrs[&pcr.into()][..]).collect();
    assert_eq!(hash.digest(&values), statement.pcr_digest);
    assert_refused(verify_quote(key, quote, b"another"), Reason::ReplayedQuote, "");
}

fn assert_replays(log: &[u8], bank: Algorithm, pcrs: &BTreeMap<u32, Vec<u8>>) {
    let replayed = &EventLog::parse(log).unwrap().replay()[&bank];
    assert!(replayed.len() >= 8);
    replayed.iter().for_each(|(pcr, value)| assert_eq!(value.0, pcrs[pcr], "PCR {pcr}"));
}

#[test]
fn a_windows_quote_passes_and_a_tpm_1_2s_is_only_replayed() {
    let Some(data) = Data::find() else { return };
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    for file in ["windows-gcp-shielded-vm", "linux-tpm12"] {
        let all = data.json(&format!("quotes/{file}.json"));
        let pcr = |pcr: &Value| (pcr["Index"].as_u64().unwrap().try_into().unwrap(), bytes(&pcr["Digest"]));
        let pcrs = all["Log"]["PCRs"].as_array().unwrap().iter().map(pcr).collect();
        assert_replays(&bytes(&all["Log"]["Raw"]), Algorithm::Sha1, &pcrs);
        let [statement, signature] = ["Quote", "Signature"].map(|field| Blob(bytes(&all["Quote"][field])));
        let (key, quote) = (bytes(&all["AK"]["Public"]), Quote { statement, signature });
        if all["Static"]["TPMVersion"] == 2 {
            assert_quotes(&key, &quote, b"", Algorithm::Sha1, &pcrs);
        } else {
            assert_refused(verify_quote(&key, &quote, b""), Reason::Malformed, "not a TPM 2.0's");
        }
    }
}

/// The values of one field of a protocol buffer: bytes, or a number's one byte.
fn fields(mut message: &[u8], wanted: u8) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some((tag, rest)) = message.split_first() {
        let (number, rest) = rest.split_at(rest.iter().position(|byte| *byte < 0x80).unwrap() + 1);
        let size = number.iter().rfold(0, |size, byte| size << 7 | usize::from(byte & 0x7f));
        let (value, rest) = if tag & 7 == 2 { rest.split_at(size) } else { (number, rest) };
        found.extend((tag >> 3 == wanted).then_some(value));
        message = rest;
    }
    found
}

#[test]
fn a_cloud_machines_quotes_pass_in_three_banks() {
    let Some(data) = Data::find() else { return };
    let all = data.read("quotes/gce-cos-85-nonce9009.pb");
    assert_eq!(fields(&all, 2).len(), 3);
    for (one, bank) in fields(&all, 2).into_iter().zip([Algorithm::Sha1, Algorithm::Sha256, Algorithm::Sha384]) {
        let pcr = |pair| (fields(pair, 1).first().map_or(0, |index| index[0].into()), fields(pair, 2)[0].to_vec());
        let pcrs = fields(fields(one, 3)[0], 2).into_iter().map(pcr).collect();
        let quote = Quote { statement: fields(one, 1)[0].into(), signature: fields(one, 2)[0].into() };
        assert_quotes(fields(&all, 1)[0], &quote, &[0x90, 0x09], Algorithm::Sha256, &pcrs);
        assert_replays(fields(&all, 3)[0], bank, &pcrs);
    }
}

#[test]
fn a_quote_by_tpm2_tools_passes() {
    let Some(data) = Data::find() else { return };
    let read = |file: &str| data.read(&format!("quotes/keylime/{file}"));
    let quote = Quote { statement: Blob(read("quote.out")), signature: Blob(read("quotesig.out")) };
    // A dump of C structures, with a value every 66 bytes.
    let values = read("quotepcr.out")[142..].chunks(66).take(3).map(|value| value[..32].to_vec()).collect::<Vec<_>>();
    let nonce = hex::decode("db1db298db6d60e6385b7231743e9c3056a18003").unwrap();
    assert_quotes(
        &read("ak.pub")[2..],
        &quote,
        &nonce,
        Algorithm::Sha256,
        &[15, 16, 22].into_iter().zip(values).collect(),
    );
    assert_eq!(read("ek.pub")[2..60], Endorsement::Rsa2048.template().to_bytes()[..58]);
}

/// The key as its TPM would give it, found by the bytes that lead up to it.
fn key_in(certificate: &[u8]) -> Public<'_> {
    let after = |lead: &[u8]| {
        certificate.windows(lead.len()).position(|at| at == lead).map(|at| &certificate[at + lead.len()..])
    };
    let rsa = after(b"\x30\x82\x01\x0a\x02\x82\x01\x01\0").map(|rest| Key::Rsa {
        bits: 2048,
        exponent: 0,
        modulus: &rest[..256],
    });
    let ecc = after(b"\x03\x42\0\x04").map(|rest| Key::Ecc { curve: id::NIST_P256, x: &rest[..32], y: &rest[32..64] });
    Public { key: rsa.or(ecc).unwrap(), ..Endorsement::Rsa2048.template() }
}

#[test]
fn certificates_are_matched_to_their_makers() {
    let Some(data) = Data::find() else { return };
    let unpacked = tempfile::tempdir().unwrap();
    let mut tar = std::process::Command::new("tar");
    assert!(tar.arg("xzf").arg(data.0.join("vendor-ca.tar.gz")).current_dir(&unpacked).status().unwrap().success());
    let load = |folder: &Path, count| {
        let mut authorities = Authorities::default();
        let files = std::fs::read_dir(folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        assert_eq!(files.map(|file| authorities.add(&file).unwrap()).count(), count);
        authorities
    };
    let (vendors, google) = (load(unpacked.path(), 51), load(&data.0.join("gcp-ca"), 5));
    for file in std::fs::read_dir(data.0.join("ek")).unwrap().map(|file| file.unwrap().path()) {
        let stored = std::fs::read(&file).unwrap();
        let stored = CertificateDer::from_pem_slice(&stored).map_or(stored.clone(), |der| der.to_vec());
        let (maker, stranger, name) = match file.file_name().unwrap().to_str().unwrap() {
            name if name.starts_with("stm") => (&vendors, &google, "STM TPM EK Intermediate CA 02"),
            _ => (&google, &vendors, "EK/AK CA Intermediate"),
        };
        assert!(maker.certifier(&stored, &key_in(&stored)).unwrap().contains(name), "{}", file.display());
        assert_refused(stranger.certifier(&stored, &key_in(&stored)), Reason::UnknownMaker, name);
    }
    // Authorities' own certificates have the makers' other algorithms.
    for file in ["IFX_ECC_034.pem", "INF_ECC_010I.pem", "STM_ECC_01I.pem", "INTEL_I.pem", "IFX_RSA_034.pem"] {
        let der = CertificateDer::from_pem_slice(&std::fs::read(unpacked.path().join(file)).unwrap()).unwrap();
        vendors.certifier(&der, &key_in(&der)).expect(file);
    }
}

#[test]
fn an_ima_log_replays_in_both_its_forms() {
    let Some(data) = Data::find() else { return };
    let log = data.read("ima/embrave-binary_runtime_measurements");
    assert!(ima::from_ascii(&data.read("ima/embrave-ascii_runtime_measurements")).unwrap() == log);
    assert_eq!(ima::Entries::new(&log).count(), 922);
    assert_eq!(ima::replay(&log, Algorithm::Sha1).unwrap().to_string(), "f38695bbd9479953543813fb13bb88235440504e");
}
