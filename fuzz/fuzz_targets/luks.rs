//! Any LUKS2 header, with its checksums right and its key derivations cheap, on a disk of zeros.
//!
//! The input is the JSON. After a zero byte may follow what the first copy's binary block is to begin with.

#![cfg_attr(feature = "run", no_main)]

use rackshare_filesystems::{Device, luks};
use rackshare_tpm::Digest;
use serde_json::Value;

const DISK_BYTES: u64 = 32 << 20;
const COPY_BYTES: usize = 16 << 10;
const JSON_AT: usize = 4096;
const CHECKSUM_AT: usize = 448;
/// The least memory that Argon2 takes, in KiB.
const MOST_COST: u64 = 8;

/// Lowers every number that could be a cost. Memory past the limit stays, since it must be refused.
fn cheapen(key: &str, value: &mut Value) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| cheapen(key, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| cheapen("", item)),
        _ => match (key, value.as_u64()) {
            ("key_size" | "sector_size" | "cpus", _) | (_, None) => {}
            ("memory", Some(kibibytes)) if kibibytes > luks::MAX_KDF_BYTES >> 10 => {}
            (_, Some(cost)) => *value = cost.min(MOST_COST).into(),
        },
    }
}

fn copy(magic: &[u8], start: &[u8], json: &str) -> Vec<u8> {
    let mut bytes = [magic, b"\xba\xbe\0\x02", &(COPY_BYTES as u64).to_be_bytes()].concat();
    bytes.resize(JSON_AT, 0);
    bytes[..CHECKSUM_AT].iter_mut().zip(start).for_each(|(byte, other)| *byte = *other);
    bytes.extend(json.as_bytes());
    bytes.resize(COPY_BYTES, 0);
    let checksum = Digest::of(&[&bytes]);
    bytes[CHECKSUM_AT..][..checksum.len()].copy_from_slice(&checksum);
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let Ok(mut json) = serde_json::from_slice(parts.next().unwrap_or_default()) else { return };
    cheapen("", &mut json);
    let json = json.to_string();
    let header = [copy(b"LUKS", parts.next().unwrap_or_default(), &json), copy(b"SKUL", &[], &json)].concat();
    let disk = Device::new(DISK_BYTES, move |buffer, offset| {
        let stored = header.get(usize::try_from(offset).unwrap()..).unwrap_or_default();
        let (head, rest) = buffer.split_at_mut(stored.len().min(buffer.len()));
        head.copy_from_slice(&stored[..head.len()]);
        rest.fill(0);
        Ok(())
    });
    let Ok((plain, Some(key))) = luks::open(disk, Some("key")) else { return };
    assert!(matches!(key.volume_key.len(), 32 | 64) && luks::is_layout(key.offset_bytes, key.sector_bytes));
    if let Some(offset) = plain.size().checked_sub(5000) {
        plain.read_at(&mut [0; 5000], offset).unwrap();
    }
});

#[cfg(not(feature = "run"))]
fn main() {
    panic!("run this with `cargo fuzz run --features run`");
}
