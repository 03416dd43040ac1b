use std::io::Write;

use crate::clients::{run, url};
use crate::fixture::{Fixture, SECRET, pattern};
use crate::initiator::{Credentials, GOOD, Initiator, LINUX, READ, WRITE, cdb_10, crc32c};

fn log_in(fixture: &Fixture, header: &str, data: &str) -> Initiator {
    let offer =
        &LINUX.replace("HeaderDigest=None DataDigest=None", &format!("HeaderDigest={header} DataDigest={data}"));
    Initiator::log_in(fixture.address, &Credentials { offer, ..GOOD }).unwrap()
}

#[test]
fn the_tests_own_digest_matches_rfc_7143() {
    assert_eq!(crc32c(&[0; 32]), [0xaa, 0x36, 0x91, 0x8a]);
}

#[test]
fn the_initiators_first_choice_guards_every_packet() {
    let fixture = Fixture::new();
    for (header, data, cached) in
        [("CRC32C,None", "None,CRC32C", true), ("None", "CRC32C", false), ("CRC32C", "CRC32C", true)]
    {
        fixture.disk.state().cached = cached;
        let mut initiator = log_in(&fixture, header, data);
        assert!(
            header.starts_with(&initiator.agreed["HeaderDigest"]) && data.starts_with(&initiator.agreed["DataDigest"])
        );
        let bytes = pattern(300 << 10);
        initiator.write(0, &cdb_10(WRITE, 0, 1, bytes.len()), &bytes).unwrap();
        assert!(initiator.read(0, &cdb_10(READ, 0, 1, bytes.len()), bytes.len()).unwrap() == bytes);
        // Both need padding.
        assert_eq!(initiator.read(0, &[0x12, 0, 0, 0, 37], 37).unwrap().len(), 37);
        initiator.ping();
    }
}

#[test]
fn libiscsi_agrees_on_header_digests() {
    let fixture = Fixture::new();
    let image = format!(
        "driver=iscsi,transport=tcp,portal={},target={},lun=0,header-digest=crc32c,user={},password-secret=key",
        fixture.address,
        crate::fixture::NAME,
        crate::fixture::USER,
    );
    let key = format!("secret,id=key,data={SECRET}");
    run(SECRET, "qemu-io", &["--object", &key, "--image-opts", &image, "-c", "write -P 7 0 1M"]).unwrap();
    run(SECRET, "qemu-io", &["-f", "raw", &url(&fixture, 0), "-c", "read -P 7 0 1M"]).unwrap();
}

#[test]
fn a_damaged_write_never_lands() {
    let fixture = Fixture::new();
    fixture.disk.state().cached = true;
    for (place, is_in_data) in [(37, false), (100, true)] {
        let mut initiator = log_in(&fixture, "CRC32C", "CRC32C");
        let write = initiator.command(0xa1, 0, &cdb_10(WRITE, 0, 0, 512), 512).with_data(&[1; 512]);
        let mut bytes = initiator.encode(&write);
        bytes[place] ^= 1;
        initiator.stream.write_all(&bytes).unwrap();
        if is_in_data {
            assert_eq!(initiator.receive(0x3f).header[2], 2);
        }
        initiator.assert_reset();
    }
    assert_eq!(fixture.disk.state().writes_started, 0);
}
