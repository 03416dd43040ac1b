//! A TPM, and the provisioner's side of the guard's connection.

use crate::rig::eventually;
use rackshare_attest::ima::{Entries, replay};
use rackshare_attest::{Algorithm, verify_quote};
use rackshare_stage::guard::{Mesh, Notice, PORT, Peer, QUIET};
use rackshare_stage::line;
use rackshare_tpm::{Blob, Digest, Poll, Report, Tpm};
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{fs, thread};

pub(crate) const TPM_DEVICE: &str =
    "-chardev socket,id=tpm,path=tpm.ctrl -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm";

pub(crate) struct Swtpm(Child);

impl Swtpm {
    /// Gives its attestation key too.
    pub(crate) fn for_qemu() -> (Self, Blob) {
        let first = Self::start("--server type=unixio,path=tpm --flags not-need-init,startup-clear", "tpm");
        let key = Tpm::new(UnixStream::connect("tpm").unwrap()).identity().unwrap().attestation_key;
        drop(first);
        (Self::start("--ctrl type=unixio,path=tpm.ctrl", "tpm.ctrl"), key)
    }

    fn start(flags: &str, socket: &str) -> Self {
        _ = fs::remove_file(socket);
        let arguments = format!("socket --tpm2 --tpmstate dir=. {flags}");
        let swtpm = Self(Command::new("swtpm").args(arguments.split(' ')).spawn().unwrap());
        eventually("the TPM", || Path::new(socket).exists());
        swtpm
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// An entry that a quote has covered.
#[derive(Clone, Debug)]
pub(crate) struct Proved {
    pub(crate) name: String,
    pub(crate) digest: Blob,
    pub(crate) at: Instant,
}

/// One connection, polled from the start of the log until this is dropped.
pub(crate) struct Verifier {
    stream: Arc<Mutex<TcpStream>>,
    proved: Arc<Mutex<Vec<Proved>>>,
    poller: thread::JoinHandle<()>,
}

impl Verifier {
    pub(crate) fn accept(mesh: &Mesh, key: &Blob) -> Self {
        let listener = TcpListener::bind((mesh.provisioner.address, PORT)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut accepted = None;
        eventually("the agent's connection", || {
            accepted = listener.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        assert_eq!(line::read::<Digest>(&mut reader).unwrap(), mesh.ticket);
        stream.set_read_timeout(Some(QUIET)).unwrap();
        let (stream, proved) = (Arc::new(Mutex::new(stream)), Arc::new(Mutex::new(Vec::new())));
        let (writer, entries, key, channel) = (stream.clone(), proved.clone(), key.clone(), Mesh::channel(mesh.ticket));
        let poller = thread::spawn(move || {
            let mut log = Vec::new();
            loop {
                let poll =
                    Poll { nonce: Digest::of(&[format!("{:?}", Instant::now()).as_bytes()]), offset: log.len() as u64 };
                let mut answer = String::new();
                _ = line::write(&*writer.lock().unwrap(), &Notice::Poll(poll));
                while reader.read_line(&mut answer).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    _ = line::write(&*writer.lock().unwrap(), &Notice::Pulse);
                }
                if !answer.ends_with('\n') {
                    return;
                }
                let (report, at): (Report, _) = (serde_json::from_str(&answer).unwrap(), Instant::now());
                let statement = verify_quote(&key, &report.quote, &channel.bind(poll.nonce)).unwrap();
                let known = log.len();
                log.extend_from_slice(&report.log);
                log.truncate(quoted_length(&log, known, statement.pcr_digest));
                entries.lock().unwrap().extend(Entries::new(&log[known..]).map(Result::unwrap).map(|entry| Proved {
                    name: String::from_utf8_lossy(entry.name).into_owned(),
                    digest: entry.digest.into(),
                    at,
                }));
            }
        });
        Self { stream, proved, poller }
    }

    pub(crate) fn tell(&self, peers: &[Peer]) {
        line::write(&*self.stream.lock().unwrap(), &Notice::Peers(peers.to_vec())).unwrap();
    }

    pub(crate) fn proved(&self) -> Vec<Proved> {
        assert!(!self.poller.is_finished(), "the reports have ended");
        self.proved.lock().unwrap().clone()
    }

    pub(crate) fn await_entry(&self, name: &str) -> Proved {
        let find = || self.proved().into_iter().find(|entry| entry.name == name);
        eventually(name, || find().is_some());
        find().unwrap()
    }
}

impl Drop for Verifier {
    fn drop(&mut self) {
        _ = self.stream.lock().unwrap().shutdown(Shutdown::Both);
    }
}

/// The log may run ahead of its quote. No stage has run, so the stage's PCR is as after a reset.
fn quoted_length(log: &[u8], at_least: usize, quoted: &[u8]) -> usize {
    let is_quoted = |pcr: Blob| *Digest::of(&[&pcr, &Digest::default()]) == *quoted;
    let is_whole = |length: &usize| Entries::new(&log[at_least..*length]).all(|entry| entry.is_ok());
    let mut lengths = (at_least..=log.len()).rev().filter(is_whole);
    lengths.find(|length| is_quoted(replay(&log[..*length], Algorithm::Sha256).unwrap())).expect("no prefix is quoted")
}
