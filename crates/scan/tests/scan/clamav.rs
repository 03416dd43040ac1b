//! Against a stand-in for ClamAV's daemon, which finds the word `virus`.

use crate::{Shop, found, job, reasons};
use rackshare_findings::{Check, Plan};
use rackshare_scan::{Job, Reuse, Scanned, Scanner};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

/// The sizes of the files that it was sent. It fails at one that has the word `crash`.
fn serve(mut socket: &UnixStream, signatures: u32) -> Vec<usize> {
    let (mut input, mut sizes) = (BufReader::new(socket), Vec::new());
    for request in 0.. {
        let mut command = Vec::new();
        input.read_until(0, &mut command).unwrap();
        let reply = match &command[..] {
            b"zIDSESSION\0" => continue,
            b"zVERSION\0" => format!("ClamAV 1.0.0/{signatures}"),
            b"zINSTREAM\0" => {
                let (mut content, mut length) = (Vec::new(), [1; 4]);
                while length != [0; 4] {
                    input.read_exact(&mut length).unwrap();
                    input.by_ref().take(u32::from_be_bytes(length).into()).read_to_end(&mut content).unwrap();
                }
                sizes.push(content.len());
                match content.last_chunk() {
                    Some(b"virus") => "stream: Test.Virus FOUND".into(),
                    Some(b"crash") => "out of memory ERROR".into(),
                    _ => "stream: OK".into(),
                }
            }
            _ => break,
        };
        write!(socket, "{request}: {reply}\0").unwrap();
    }
    sizes
}

fn scan(shop: &Shop, signatures: Option<u32>, baseline: Option<&[u8]>) -> (Scanned, Vec<usize>) {
    let (socket, plan) = (shop.path("clamd"), Plan::default());
    let daemon = signatures.map(|signatures| {
        let listener = UnixListener::bind(&socket).unwrap();
        thread::spawn(move || serve(&listener.accept().unwrap().0, signatures))
    });
    let scanner = Scanner::new(env!("CARGO_BIN_EXE_rackshare-scan").into(), Some(socket.clone()));
    let job = Job { reuse: baseline.map(|baseline| Reuse { baseline, changed: &[] }), ..job(&plan) };
    let scanned = scanner.disk(&File::open(shop.path("disk")).unwrap(), &job).unwrap();
    let sizes = daemon.map(|daemon| fs::remove_file(socket).map(|()| daemon.join().unwrap()).unwrap());
    (scanned, sizes.unwrap_or_default())
}

#[test]
fn a_clean_file_is_sent_again_only_for_new_signatures() {
    let (shop, infected) = (Shop::debian(), "x".repeat(3 << 20) + "virus");
    shop.write("tree/srv/infected", &infected).format("ext4");
    let (first, all) = scan(&shop, Some(1), None);
    assert!(all.len() > 5);
    for (signatures, expected) in [(1, vec![infected.len()]), (2, all)] {
        let (again, sent) = scan(&shop, Some(signatures), first.baseline.as_deref());
        assert_eq!(sent, expected);
        assert_eq!(found(&again.observed, Check::Malware), ["clamav:Test.Virus /srv/infected"]);
        assert_eq!(reasons(&again.observed), "");
    }
}

#[test]
fn a_daemon_that_is_absent_or_fails_is_a_gap_and_the_rest_is_reported() {
    let shop = Shop::debian();
    shop.write("tree/bin/tool", "crash").format("ext4");
    for (signatures, cause) in [(None, "cannot reach ClamAV"), (Some(1), "out of memory")] {
        let observed = scan(&shop, signatures, None).0.observed;
        assert!(reasons(&observed).contains(cause), "{observed:?}");
        assert_eq!(found(&observed, Check::Malware), ["program-replaced /usr/bin/tool"]);
    }
}
