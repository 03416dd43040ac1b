//! A child that misbehaves in each way, as a damaged disk might make it. This program is also that child.

#[allow(dead_code)]
#[path = "formats/making.rs"]
mod making;
#[path = "formats/witness.rs"]
mod witness;

use making::Shop;
use rackshare_filesystems::confined::{self, Error, Limits, Outbox, Reply, Subject};
use rackshare_filesystems::{Device, Source};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

const ROLE: &str = "test-reader";
const DISK_BYTES: u64 = 16 << 20;
const LIMITS: Limits = Limits {
    memory_bytes: 256 << 20,
    cpu_seconds: 1,
    wall_time: Duration::from_secs(120),
    read_bytes: 2 * DISK_BYTES,
    returned_bytes: 32 << 20,
    returned_files: 2,
};

#[derive(Serialize, Deserialize)]
enum Deed {
    CopyDisk,
    CountVariables,
    Create(PathBuf),
    MakeSocket,
    Spin,
    Wait,
    Allocate,
    Panic,
    ReadForEver,
    Return { files: usize, length: usize, written: usize },
    Frame([u64; 3]),
    Complain(String),
    Echo,
    Walk,
    Read(String),
    Request(String),
}

fn act(deed: Deed, device: Device, outbox: &mut Outbox) -> Result<usize, String> {
    // SAFETY: standard input is this process's socket, and is not closed here.
    let mut socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(0) });
    match deed {
        Deed::CopyDisk => {
            outbox.begin(16 << 20);
            (0..DISK_BYTES).step_by(4096).for_each(|at| outbox.write(&device.bytes::<4096>(at).unwrap()));
        }
        Deed::CountVariables => return Ok(std::env::vars_os().count()),
        Deed::Create(path) => std::mem::forget(std::fs::File::create(path)),
        Deed::MakeSocket => std::mem::forget(UnixDatagram::unbound()),
        Deed::Spin => while std::hint::black_box(true) {},
        Deed::Wait => drop(socket.read_exact(&mut [0])),
        Deed::Allocate => drop(std::hint::black_box(vec![0_u8; 512 << 20])),
        Deed::Panic => panic!("a library's assertion"),
        Deed::ReadForEver => while device.read_at(&mut vec![0; 1 << 20], 0).is_ok() {},
        Deed::Return { files, length, written } => {
            for _ in 0..files {
                outbox.begin(length);
                outbox.write(&vec![0; written]);
            }
        }
        Deed::Frame(words) => socket.write_all(words.map(u64::to_le_bytes).as_flattened()).unwrap(),
        Deed::Complain(text) => return Err(text),
        Deed::Echo => {
            let input = outbox.call(b"input");
            input.chunks(confined::MAX_FRAME_BYTES).for_each(|piece| drop(outbox.call(piece)));
            return Ok(input.into_iter().map(usize::from).sum());
        }
        Deed::Walk => outbox.send(witness::walked(&outbox.folder()).join("\n").as_bytes()),
        Deed::Read(path) => outbox.send(format!("{:?}", outbox.folder().text(&path, 1 << 20)).as_bytes()),
        Deed::Request(request) => {
            socket.write_all([6, request.len() as u64, 0].map(u64::to_le_bytes).as_flattened()).unwrap();
            socket.write_all(request.as_bytes()).unwrap();
            let mut reply = [0; 1024];
            socket.read_exact(&mut reply[..8]).unwrap();
            let length = socket.read(&mut reply).unwrap();
            outbox.send(&reply[..length]);
        }
    }
    Ok(0)
}

/// Each byte is its block's number. At each read it notes what the kernel says of the child.
#[derive(Default)]
struct Watched {
    statuses: Mutex<Vec<String>>,
}

fn children() -> String {
    std::fs::read_to_string("/proc/thread-self/children").unwrap().trim().to_owned()
}

impl Source for Watched {
    fn size(&self) -> u64 {
        DISK_BYTES
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        assert!(offset + buffer.len() as u64 <= DISK_BYTES);
        (offset / 4096..).zip(buffer.chunks_mut(4096)).for_each(|(number, block)| block.fill(number.to_le_bytes()[0]));
        self.statuses.lock().unwrap().push(std::fs::read_to_string(format!("/proc/{}/status", children()))?);
        Ok(())
    }
}

fn ask(limits: Limits, source: &Watched, deed: Deed) -> Result<Reply<usize>, Error> {
    let reply = confined::ask(&std::env::current_exe().unwrap(), ROLE, limits, source, deed);
    assert_eq!(children(), "");
    reply
}

fn refusal(deed: Deed) -> String {
    ask(LIMITS, &Watched::default(), deed).err().expect("a refusal").to_string()
}

fn it_has_no_privileges_and_reads_in_large_pieces() {
    let source = Watched::default();
    let reply = ask(LIMITS, &source, Deed::CopyDisk).unwrap();
    assert!((0..=u8::MAX).cycle().zip(reply.files[0].chunks(4096)).all(|(number, block)| block == [number; 4096]));
    let statuses = source.statuses.lock().unwrap();
    assert!(statuses.len() <= 24, "{} reads", statuses.len());
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapPrm:\t0000000000000000"] {
        assert!(statuses[0].contains(line), "{line}");
    }
    if rustix::process::geteuid().is_root() {
        assert!(statuses[0].contains("Uid:\t65534\t65534\t65534") && statuses[0].contains("Gid:\t65534\t65534\t65534"));
    }
    assert_eq!(ask(LIMITS, &Watched::default(), Deed::CountVariables).unwrap().answer, 0);
}

fn it_can_open_nothing() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    assert!(refusal(Deed::Create(directory.path().join("file"))).contains("crashed"));
    assert!(!directory.path().join("file").exists());
    assert!(refusal(Deed::MakeSocket).contains("crashed"));
}

fn each_limit_ends_it() {
    assert!(refusal(Deed::Spin).ends_with("used more than 1 s of processor time"));
    assert!(refusal(Deed::Allocate).ends_with("more than 256 MiB of memory"));
    assert!(refusal(Deed::ReadForEver).ends_with("would read more than 32 MiB"));
    for (files, length) in [(3, 0), (1, 33 << 20)] {
        assert!(refusal(Deed::Return { files, length, written: 0 }).ends_with("more than 32 MiB or 2 files"));
    }
    let hasty = Limits { wall_time: Duration::from_millis(200), ..LIMITS };
    assert!(matches!(ask(hasty, &Watched::default(), Deed::Wait), Err(Error::Slow(_))));
}

fn its_answers_are_checked() {
    for frame in [
        [1, 512, DISK_BYTES - 511],
        [1, 512, u64::MAX],
        [1, 2 << 20, 0],
        [3, 1, 0],
        [4, u64::MAX, 0],
        [5, 2 << 20, 0],
        [6, 1, 0],
        [9; 3],
    ] {
        assert!(refusal(Deed::Frame(frame)).ends_with("makes no sense"), "{frame:?}");
    }
    for written in [9, 11] {
        assert!(refusal(Deed::Return { files: 1, length: 10, written }).ends_with("makes no sense"));
    }
    let complaint = refusal(Deed::Complain("\x1b[2J\n".repeat(1000)));
    assert!(complaint.chars().count() == 500 && !complaint.contains(char::is_control));
    assert!(refusal(Deed::Panic).starts_with("the disk is damaged"));
}

fn it_calls_its_parent() {
    let (input, mut streamed) = (vec![7; 5 << 20], 0);
    let mut on_call = |message: &[u8]| {
        streamed += message.len();
        Cow::Borrowed(if message == b"input" { &input[..] } else { &[] })
    };
    let (program, source) = (std::env::current_exe().unwrap(), Watched::default());
    let reply = confined::ask_with(&program, ROLE, LIMITS, Subject::Disk(&source), Deed::Echo, &mut on_call);
    assert_eq!((reply.map(|reply: Reply<usize>| reply.answer).unwrap(), streamed), (7 * (5 << 20), 5 + (5 << 20)));
}

fn in_folder(root: &Path, deed: Deed) -> Result<String, Error> {
    let program = std::env::current_exe().unwrap();
    let limits = Limits { cpu_seconds: 20, ..LIMITS };
    let reply: Reply<usize> =
        confined::ask_with(&program, ROLE, limits, Subject::Folder(root), deed, &mut |_| Cow::default())?;
    Ok(String::from_utf8_lossy(&reply.files[0]).into_owned())
}

fn a_folder_is_read_and_never_left() {
    let shop = Shop::new();
    shop.write("outside", "secret").run(witness::ODD_TREE);
    let root = shop.path("tree");
    assert_eq!(in_folder(&root, Deed::Walk).unwrap(), witness::on_host(&root).join("\n"));
    let read = |root: &Path, path: &str| in_folder(root, Deed::Read(path.into())).unwrap();
    assert_eq!(read(&root, "/absolute"), r#"Ok(Some("setuid"))"#);
    assert_eq!(["/escapes", "/climbs", "/../outside", "/fifo"].map(|path| read(&root, path)), ["Ok(None)"; 4]);
    assert_eq!(["/proc/version", "/sys/kernel/uevent_seqnum"].map(|path| read(Path::new("/"), path)), ["Ok(None)"; 2]);
    // As a child would ask that had been taken over, or that saw a file where there is a link by now.
    for path in ["/escapes", "/climbs", "/../outside", "/fifo", "/bin"] {
        let request = format!(r#"{{"Read":{{"path":"{path}","offset":0,"length":9}}}}"#);
        assert!(in_folder(&root, Deed::Request(request)).unwrap().ends_with('\x01'), "{path}");
    }
    let request = r#"{"Read":{"path":"/bin/su","offset":0,"length":9}}"#;
    assert_eq!(in_folder(&root, Deed::Request(request.into())).unwrap(), "setuid\0");
    assert!(matches!(in_folder(&shop.path("missing"), Deed::Walk), Err(Error::Source(_))));
}

fn main() {
    confined::serve_if_child(ROLE, act);
    it_has_no_privileges_and_reads_in_large_pieces();
    it_can_open_nothing();
    each_limit_ends_it();
    its_answers_are_checked();
    it_calls_its_parent();
    a_folder_is_read_and_never_left();
}
