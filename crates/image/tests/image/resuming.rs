use rackshare_image::sparse::{Decoder, END, Piece};
use rackshare_image::{Checksum, Error, Received, RunningHash, Spool};
use rand::RngExt;

use crate::*;

fn fresh() -> Received {
    Received { hash: Some(RunningHash::default()), source: Some("v1".into()), ..Received::default() }
}

fn sum(program: &str) -> String {
    String::from_utf8(made_by(&format!("{program} raw | cut -d' ' -f1 | tr -d '\\n' >out"))).unwrap()
}

#[test]
fn an_upload_goes_on_from_its_last_save_and_only_for_the_same_file() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), disk());
    let mut spool = Spool::open(folder.path(), fresh(), ROOMY).unwrap();
    spool.append(Piece::Data(&disk[..7001])).unwrap();
    spool.save().unwrap();
    spool.append(Piece::Data(&[0xff; 100_000])).unwrap();
    drop(spool);

    let received = Received::read(folder.path(), false);
    let (own, other) = (received.sha256().unwrap(), RunningHash::default().hex());
    for (offset, sha256, source, is_allowed) in [
        (7001, Some(&own), None, true),
        (7001, None, Some("v1"), true),
        (7001, None, None, false),
        (7001, None, Some("v2"), false),
        (7001, Some(&other), Some("v1"), false),
        (7000, Some(&own), Some("v1"), false),
    ] {
        let resumed = received.clone().resumed(offset, sha256.map(String::as_str), source.map(Into::into));
        assert_eq!(resumed.is_ok(), is_allowed, "{offset} {sha256:?} {source:?}");
    }

    let mut spool = Spool::open(folder.path(), received, ROOMY).unwrap();
    spool.append(Piece::Zeros(1 << 20)).unwrap();
    spool.append(Piece::Data(&disk[7001 + (1 << 20)..])).unwrap();
    let (raw, sha256) = spool.finish(Some(&Checksum::Sha512(sum("sha512sum"))), &Steps::default()).unwrap();
    assert!(fs::read(&raw).unwrap() == disk && raw.metadata().unwrap().blocks() * 512 < 1 << 20);
    assert_eq!(sha256, Some(sum("sha256sum")));
}

#[test]
fn an_upload_whose_note_or_bytes_were_lost_starts_again() {
    for lost in ["note.json", "upload"] {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path(), fresh(), ROOMY).unwrap();
        spool.append(Piece::Data(b"some")).unwrap();
        spool.save().unwrap();
        fs::write(folder.path().join(lost), "").unwrap();
        assert_eq!(Received::read(folder.path(), false).bytes, 0);
    }
}

#[test]
fn a_wrong_or_overlong_file_is_refused_before_the_rest_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Spool::open(folder.path(), fresh(), 1 << 20).unwrap();
    assert!(matches!(open().append(Piece::Data(&made_by("tar cf out raw")[..512])), Err(Error::Unsupported { .. })));
    assert!(matches!(open().append(Piece::Zeros(u64::MAX)), Err(Error::TooLarge(_))));
    let mut spool = open();
    spool.append(Piece::Zeros(1 << 20)).unwrap();
    assert!(matches!(spool.append(Piece::Zeros(4096)), Err(Error::TooLarge(_))));
}

#[test]
fn frames_carry_any_file_however_they_are_cut() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..50 {
        let parts = (0..8).flat_map(|_| [noise(random.random_range(0..6000)), vec![0; random.random_range(0..20_000)]]);
        let file = parts.collect::<Vec<_>>().concat();
        let frames = file.chunks(random.random_range(1..50_000)).flat_map(|chunk| Piece::Data(chunk).encode());
        let frames: Vec<_> = frames.chain(END).collect();
        let (mut decoder, mut decoded) = (Decoder::default(), Vec::new());
        for mut chunk in frames.chunks(random.random_range(1..100)) {
            assert!(!decoder.is_done());
            while let Some(piece) = decoder.next(&mut chunk) {
                match piece {
                    Piece::Zeros(count) => decoded.extend(vec![0; count.try_into().unwrap()]),
                    Piece::Data(data) => decoded.extend(data),
                }
            }
        }
        assert!(decoder.is_done() && decoded == file);
    }
}
