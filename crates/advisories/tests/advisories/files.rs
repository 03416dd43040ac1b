use crate::{feed, fixed_in, record};
use rackshare_advisories::{Shelf, compile};
use serde_json::Value;
use std::fs;
use std::io::{Cursor, Write};
use std::path::Path;

type Files = [(String, Vec<u8>)];

fn records(count: usize) -> Vec<Value> {
    (0..count).map(|number| record(&format!("A-{number}"), &[fixed_in("Debian:12", "x", "2")])).collect()
}

fn as_files(records: &[Value]) -> Vec<(String, Vec<u8>)> {
    records.iter().enumerate().map(|(index, it)| (format!("a/{index}.json"), it.to_string().into())).collect()
}

fn tar(files: &Files) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &**bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(files: &Files) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    Ok(compile(&[path], &[]).map_err(|error| error.to_string())?.feeds[0].bytes().into())
}

fn read_bytes(bytes: &[u8]) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), bytes).unwrap();
    read(&folder.path().join("input"))
}

#[test]
fn every_container_gives_the_same_feed() {
    let records = records(5);
    let expected = feed("debian 12", &records);
    let mut files = as_files(&records);
    files[0] = ("a/0.JSON".into(), ["\u{feff}\r\n".as_bytes(), &files[0].1].concat());
    files[1].1 = format!("\u{feff}{}", records[1]).encode_utf16().flat_map(u16::to_le_bytes).collect();
    files.extend(["a/README.md", "a/._0.json"].map(|name| (name.into(), b"no record".into())));
    let array = serde_json::to_vec(&records).unwrap();
    for bytes in [tar(&files), gzip(&tar(&files)), zip(&files), gzip(&array), array, expected.bytes().into()] {
        assert_eq!(read_bytes(&bytes).unwrap(), expected.bytes());
    }

    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("a")).unwrap();
    files[2..].iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    fs::write(folder.path().join("all.zip"), zip(&files[..3])).unwrap();
    std::os::unix::fs::symlink("..", folder.path().join("a/loop")).unwrap();
    assert_eq!(read(folder.path()).unwrap(), expected.bytes());

    let shelf = tempfile::tempdir().unwrap();
    Shelf::at(shelf.path()).put(&expected).unwrap();
    assert_eq!(read(shelf.path()).unwrap(), expected.bytes());
}

#[test]
fn a_record_that_cannot_be_parsed_is_named() {
    let good = records(1)[0].to_string();
    let deep = "[".repeat(100_000);
    for bad in ["", "{}", &good[..50], &good.replace("fixed", "Fixed"), &good.replace("\"2\"", "2"), &deep] {
        let mut files = as_files(&records(3));
        files[1].1 = bad.into();
        let error = read_bytes(&tar(&files)).unwrap_err();
        assert!(error.starts_with("a/1.json in ") && error.contains("not an OSV record"), "{error}");
    }
}

#[test]
fn an_archive_that_is_cut_short_or_empty_is_refused() {
    let files = as_files(&records(3));
    let (plain, packed, zipped) = (tar(&files), gzip(&tar(&files)), zip(&files));
    for cut in [&plain[..2048], &plain[..1600], &packed[..packed.len() - 4], &zipped[..zipped.len() / 2]] {
        assert!(read_bytes(cut).is_err(), "{}", cut.len());
    }
    assert!(read_bytes(&zip(&[])).unwrap_err().contains("holds no OSV record"));
}

#[test]
fn a_huge_file_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    fs::File::create(folder.path().join("huge.json")).unwrap().set_len(1 << 40).unwrap();
    assert!(read(folder.path()).unwrap_err().contains("huge.json has more than 256 MiB"));
}

#[test]
fn stray_records_of_another_release_are_no_feed() {
    let mut records = records(100);
    records[0]["affected"].as_array_mut().unwrap().push(fixed_in("Alpine:v3.18", "x", "2"));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("debian.tar"), tar(&as_files(&records))).unwrap();
    let compiled = compile(&[folder.path()], &["alpine:3.18".into()]).unwrap();
    assert!(compiled.feeds.is_empty() && compiled.strays["Alpine:v3.18"] == "Debian:12");

    fs::write(folder.path().join("a.json"), record("B", &[fixed_in("Alpine:v3.18", "y", "2")]).to_string()).unwrap();
    let compiled = compile(&[folder.path()], &["alpine:3.18".into()]).unwrap();
    assert!(compiled.strays.is_empty() && compiled.feeds[0].summary().advisories == 2);
}

#[test]
fn a_distributions_archive_gives_no_feed_for_another() {
    let mut records = records(100);
    records[0]["affected"] = [fixed_in("Debian:11", "x", "2"), fixed_in("Alpine:v3.18", "x", "2")].into();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("all.zip"), zip(&as_files(&records))).unwrap();
    let compiled = compile(&[folder.path()], &[]).unwrap();
    let releases: Vec<_> = compiled.feeds.iter().map(|feed| feed.summary().release).collect();
    assert_eq!(releases, ["Debian:11", "Debian:12"]);
    assert_eq!(compiled.strays["Alpine:v3.18"], "Debian");
}
