use crate::{deb, feed, fixed_in, judge, lines, record, with};
use rackshare_advisories::{Error, Feed, Shelf};
use serde_json::json;

fn small() -> Feed {
    let first = with(record("A-1", &[fixed_in("Debian:12", "x", "2")]), "summary", json!("é"));
    feed("debian 12", &[first, record("A-2", &[fixed_in("Debian:12", "y", "3")])])
}

#[test]
fn a_feed_of_format_1_opens() {
    let feed = Feed::open(include_bytes!("format-1.feed").into()).unwrap();
    assert_eq!(feed.summary().newest.to_string(), "2026-05-01T10:00:00Z");
    assert_eq!(lines(&judge("debian 12", &[deb("x", "1"), deb("y", "2")], Some(&feed))), ["A-1 x 1 2", "A-2 y 2 3"]);
}

#[test]
fn a_damaged_feed_is_refused() {
    let whole = small().bytes().to_vec();
    for index in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[index] ^= 1;
        assert!(Feed::open(flipped).is_err() && Feed::open(whole[..index].into()).is_err(), "{index}");
    }
    let mut later = whole;
    later[8] = 2;
    assert!(matches!(Feed::open(later), Err(Error::LaterFormat(2))));
}

#[test]
fn a_forged_feed_is_refused_or_harmless() {
    let whole = small().bytes().to_vec();
    let mut refused = 0;
    for (index, value) in (16..whole.len()).flat_map(|index| [0, 1, 2, 7, 13, 0x80, 0xff].map(|value| (index, value))) {
        let mut forged = whole.clone();
        forged[index] = value;
        let checksum = crc32fast::hash(&forged[16..]);
        forged[12..16].copy_from_slice(&checksum.to_le_bytes());
        match Feed::open(forged) {
            Ok(feed) => {
                assert!(judge("debian 12", &[deb("x", "1"), deb("y", "1")], Some(&feed)).vulnerabilities.len() <= 2)
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > whole.len());
}

#[test]
fn a_shelf_names_a_damaged_file_and_replaces_it() {
    let folder = tempfile::tempdir().unwrap();
    let shelf = Shelf::at(&folder.path().join("new"));
    assert!(shelf.list().unwrap().is_empty() && shelf.get("Debian:12").unwrap().is_none());
    shelf.put(&small()).unwrap();
    std::fs::write(folder.path().join("new/Debian-12.feed"), "").unwrap();
    assert!(shelf.get("Debian:12").unwrap_err().to_string().contains("Debian-12.feed"));
    assert_eq!(shelf.releases().unwrap(), ["Debian:12"]);
    shelf.put(&small()).unwrap();
    assert_eq!(shelf.get("Debian:12").unwrap().unwrap().bytes(), small().bytes());
}
