//! Tables are made, and judged, by sfdisk.

use super::*;
use rand::{RngExt, SeedableRng};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use tempfile::NamedTempFile;

const MIB: u64 = 1 << 20;
const VOLUME_BYTES: u64 = 8 * MIB;

fn sfdisk(file: &NamedTempFile, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new("/usr/sbin/sfdisk");
    command.arg(file.path()).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("install fdisk");
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    // It warns there of a backup that is damaged or not at the end.
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn volume(script: &str) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    file.as_file().set_len(VOLUME_BYTES).unwrap();
    sfdisk(&file, &["--quiet", "--no-tell-kernel"], script);
    std::fs::read(file).unwrap()
}

fn fit(volume: &[u8], disk_bytes: u64) -> Result<Layout, LayoutError> {
    let read = |buffer: &mut [u8], offset| {
        buffer.copy_from_slice(&volume[usize::try_from(offset).unwrap()..][..buffer.len()]);
        Ok(())
    };
    add_seed(&read, volume.len() as u64, disk_bytes, vec![7; 1 << 20])
}

fn installed(volume: &[u8], disk_bytes: u64) -> NamedTempFile {
    let (layout, disk) = (fit(volume, disk_bytes).unwrap(), NamedTempFile::new().unwrap());
    disk.as_file().set_len(disk_bytes).unwrap();
    disk.as_file().write_all_at(&volume[..layout.copied_bytes.try_into().unwrap()], 0).unwrap();
    layout.patches.iter().for_each(|patch| disk.as_file().write_all_at(&patch.bytes, patch.offset).unwrap());
    disk
}

/// Each partition's start and size, in MiB.
fn partitions(disk: &NamedTempFile) -> Vec<(u64, u64)> {
    let table: serde_json::Value = serde_json::from_str(&sfdisk(disk, &["--json"], "")).unwrap();
    let mib = |partition: &serde_json::Value, field: &str| partition[field].as_u64().unwrap() / ALIGNMENT;
    let partitions = table["partitiontable"]["partitions"].as_array().unwrap();
    partitions.iter().map(|partition| (mib(partition, "start"), mib(partition, "size"))).collect()
}

#[test]
fn the_seed_comes_last_and_the_root_can_grow_up_to_it() {
    for (label, seed_start) in [("gpt", 62), ("dos", 63)] {
        let disk = installed(&volume(&format!("label: {label}\n,1M\n,4M\n")), 64 * MIB);
        assert_eq!(partitions(&disk), [(1, 1), (2, 4), (seed_start, 1)]);
        assert!(sfdisk(&disk, &["--verify"], "").contains("No errors"));
        sfdisk(&disk, &["--quiet", "--no-tell-kernel", "-N", "2"], ",+\n");
        assert_eq!(partitions(&disk)[1], (2, seed_start - 2));
    }
}

#[test]
fn a_gpt_has_one_backup_and_that_is_whole() {
    let disk = installed(&volume("label: gpt\n,4M\n"), 16 * MIB);
    let mut bytes = std::fs::read(&disk).unwrap();
    assert_eq!(bytes.chunks(SECTOR_BYTES).filter(|sector| sector.starts_with(GPT_SIGNATURE)).count(), 2);
    bytes[SECTOR_BYTES..34 * SECTOR_BYTES].fill(0);
    std::fs::write(&disk, bytes).unwrap();
    let listing = Command::new("/usr/sbin/sfdisk").arg("--dump").arg(disk.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&listing.stdout).contains("CIDATA"), "{listing:?}");
}

#[test]
fn only_partitions_must_fit_and_an_mbr_reaches_two_tebibytes() {
    assert_eq!(partitions(&installed(&volume("label: gpt\n,4M\n"), 7 * MIB)), [(1, 4), (5, 1)]);
    let layout = fit(&volume("label: dos\n,4M\n"), 4 << 40).unwrap();
    assert_eq!(layout.patches.last().unwrap().offset, (2 << 40) - 2 * MIB);
}

#[test]
fn what_cannot_be_fitted_is_refused_with_the_reason() {
    let refusal = |volume: &[u8], disk_bytes| fit(volume, disk_bytes).err().unwrap().to_string();
    let gpt = volume("label: gpt\n,4M\n");
    assert!(refusal(&gpt, 7 * MIB - SECTOR * ALIGNMENT).contains("take 7 MiB, but it has 6"));
    assert!(refusal(&gpt, 0).contains("but it has 0"));
    assert!(refusal(&gpt[..2 << 20], 64 * MIB).contains("damaged"));
    assert!(refusal(&volume("label: dos\n,1M\n,1M\n,1M\n,1M\n"), 64 * MIB).contains("no free entry"));
    assert!(refusal(&volume("label: gpt\ntable-length: 2\n,1M\n,1M\n"), 64 * MIB).contains("no free entry"));
    assert!(refusal(&vec![0; 1 << 20], 64 * MIB).contains("no partition table"));
    assert!(refusal(&[], 64 * MIB).contains("no partition table"));

    let mut large_sectors = gpt.clone();
    large_sectors.copy_within(512..1024, 4096);
    large_sectors[512..1024].fill(0);
    assert!(refusal(&large_sectors, 64 * MIB).contains("4096"));
    let mut flipped = gpt;
    flipped[1024 + 40] ^= 1;
    assert!(refusal(&flipped, 64 * MIB).contains("damaged"));
}

#[test]
fn no_number_in_a_table_leads_outside_the_volume_or_the_disk() {
    let (mut volume, mut random) = (volume("label: gpt\n,1M\n,4M\n"), rand::rngs::StdRng::seed_from_u64(6));
    let (original, mut fitted) = (volume[..2048].to_vec(), 0);
    for _ in 0..500 {
        volume[..2048].copy_from_slice(&original);
        let (at, width) = [(536, 8), (544, 8), (552, 8), (584, 8), (592, 4), (596, 4), (1056, 8), (1064, 8)]
            [random.random_range(0..8)];
        put(&mut volume, at, width, random.random::<u64>() >> random.random_range(0..64));
        let entries_crc = crc32fast::hash(&volume[1024..][..128 * 128]);
        put(&mut volume, 512 + header::ENTRIES_CRC, 4, entries_crc.into());
        let crc = header_crc(&volume[512..1024]);
        put(&mut volume, 512 + header::CRC, 4, crc);

        let Ok(layout) = fit(&volume, 16 * MIB) else { continue };
        let end = layout.patches.iter().fold(0, |end, patch| {
            assert!(patch.offset >= end);
            patch.offset + patch.bytes.len() as u64
        });
        assert_eq!(end, 16 * MIB);
        fitted += 1;
    }
    assert!((50..450).contains(&fitted), "{fitted}");
}
