use rackshare_checks::{Clamd, ClamdError, test_signature};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const STREAM_LIMIT: usize = 1 << 20;

/// A stand-in, which serves so many connections and takes a file's content as its orders.
fn serve(socket: &Path, connections: usize) {
    let listener = UnixListener::bind(socket).unwrap();
    std::thread::spawn(move || {
        listener.incoming().take(connections).for_each(|stream| drop(session(&stream.unwrap())))
    });
}

fn session(mut stream: &UnixStream) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    for number in 0.. {
        let (mut command, mut content) = (Vec::new(), Vec::new());
        reader.read_until(0, &mut command)?;
        let mut streaming = command == b"zINSTREAM\0";
        while streaming {
            let mut length = [0; 4];
            reader.read_exact(&mut length)?;
            streaming = reader.by_ref().take(u32::from_be_bytes(length).into()).read_to_end(&mut content)? > 0;
            if content.len() > STREAM_LIMIT {
                return write!(stream, "{number}: INSTREAM size limit exceeded. ERROR\0");
            }
        }
        match (&command[..], &content[..]) {
            (b"zIDSESSION\0", _) | (_, b"stall") => {}
            (b"zVERSION\0", _) => write!(stream, "{number}: ClamAV 1.4.0/27000/Mon Jan  1 00:00:00 2024\0")?,
            (b"", _) | (_, b"crash") => break,
            (_, b"then hang up") => return write!(stream, "{number}: stream: OK\0"),
            (_, b"fail") => write!(stream, "{number}: stream: Can't allocate memory ERROR\0")?,
            (_, b"misnumber") => write!(stream, "0: stream: OK\0")?,
            _ if content.ends_with(&test_signature()) => write!(stream, "{number}: stream: Test.UNOFFICIAL FOUND\0")?,
            _ => write!(stream, "{number}: stream: OK\0")?,
        }
    }
    Ok(())
}

fn behaves_as_clamd(clamd: &mut Clamd) {
    assert!(clamd.signatures().starts_with("ClamAV "));
    for _ in 0..2 {
        assert_eq!(clamd.scan("/empty", b"").unwrap(), None);
        assert_eq!(clamd.scan("/clean", b"nothing here").unwrap(), None);
        let finding = clamd.scan("/a", &[vec![b' '; 600_000], test_signature()].concat()).unwrap().unwrap();
        assert_eq!(
            (&*finding.rule, &*finding.message),
            ("clamav:Test.UNOFFICIAL", "ClamAV finds Test.UNOFFICIAL in /a.")
        );
        let refused = clamd.scan("/large", &vec![0; 4 * STREAM_LIMIT]);
        assert!(matches!(refused, Err(ClamdError::TooLarge)), "{refused:?}");
    }
}

#[test]
fn one_session_serves_many_files() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    assert!(matches!(Clamd::connect(&socket), Err(ClamdError::Unreachable { .. })));
    serve(&socket, 2);
    behaves_as_clamd(&mut Clamd::connect(&socket).unwrap());
}

#[test]
fn no_failure_reads_as_clean() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    serve(&socket, 10);
    let mut clamd = Clamd::with_timeout(&socket, Duration::from_secs(2)).unwrap();
    assert_eq!(clamd.scan("/a", b"then hang up").unwrap(), None);
    assert!(clamd.scan("/a", &test_signature()).unwrap().is_some());
    assert!(matches!(clamd.scan("/a", b"crash"), Err(ClamdError::Broken(_))));
    assert!(matches!(clamd.scan("/a", b"fail"), Err(ClamdError::Refused(_))));
    assert!(matches!(clamd.scan("/a", b"misnumber"), Err(ClamdError::Refused(_))));
    assert!(matches!(clamd.scan("/a", b"stall"), Err(ClamdError::Timeout)));
    assert_eq!(clamd.scan("/a", b"nothing here").unwrap(), None);
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs clamav-daemon"]
fn the_real_daemon_behaves_as_the_stand_in() {
    let folder = tempfile::tempdir().unwrap();
    let (top, socket, settings) =
        (folder.path().display(), folder.path().join("socket"), folder.path().join("settings"));
    std::fs::write(folder.path().join("own.ndb"), format!("Test:0:*:{}\n", hex::encode(test_signature()))).unwrap();
    let text = format!(
        "Foreground yes\nLocalSocket {top}/socket\nDatabaseDirectory {top}\nTemporaryDirectory {top}\n\
        StreamMaxLength {STREAM_LIMIT}\nMaxFileSize 700000\nAlertExceedsMax yes\nExtendedDetectionInfo yes\n"
    );
    std::fs::write(&settings, text).unwrap();
    let _daemon =
        Daemon(Command::new("/usr/sbin/clamd").arg("-c").arg(settings).stdout(Stdio::null()).spawn().unwrap());
    let deadline = Instant::now() + Duration::from_secs(60);
    let mut clamd = loop {
        match Clamd::connect(&socket) {
            Err(ClamdError::Unreachable { .. }) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50))
            }
            connected => break connected.unwrap(),
        }
    };
    behaves_as_clamd(&mut clamd);
    assert!(matches!(clamd.scan("/skipped", &vec![1; 800_000]), Err(ClamdError::TooLarge)));
}
