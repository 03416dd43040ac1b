//! A machine with a software TPM, whose firmware is a recorded log. The benchmark uses it too.

use rackshare_attest::log::EventLog;
use rackshare_attest::{Algorithm, ExpectedTpm, Makers, Outcome, Policy, Session, Variant};
use rackshare_tpm::{Answer, Blob, Channel, Digest, Endorsement, IMA_PCR, Identity, Signing, Tpm, VerifierKey};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub(crate) const UNIFIED: &[u8] = include_bytes!("../boots/ipxe-unified.log");

pub(crate) fn verifier() -> VerifierKey {
    VerifierKey(Blob(b"the verifier's key".into()))
}

pub(crate) fn channel() -> Channel {
    Channel(Blob(b"this connection".into()))
}

pub(crate) fn learn(log: &[u8]) -> Variant {
    Variant::learn("good", &EventLog::parse(log).unwrap()).unwrap()
}

pub(crate) fn policy(log: &[u8]) -> Policy {
    Policy::new("lab", vec![learn(log)])
}

pub(crate) fn its_own(identity: &Identity) -> ExpectedTpm<'static> {
    ExpectedTpm { fingerprint: identity.fingerprint(), makers: Makers::Unchecked }
}

pub(crate) fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).unwrap().to_le_bytes(), bytes].concat()
}

/// An `ima-ng` entry, and what it extends the PCR with.
pub(crate) fn ima_entry(path: &str, digest: Digest) -> (Vec<u8>, Digest) {
    let data = [sized(&[b"sha256:\0", &digest[..]].concat()), sized(format!("{path}\0").as_bytes())].concat();
    let entry = [vec![IMA_PCR, 0, 0, 0], Algorithm::Sha1.digest(&[&data]), sized(b"ima-ng"), sized(&data)].concat();
    (entry, Digest::of(&[&data]))
}

struct Swtpm(Child);

impl Drop for Swtpm {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub(crate) struct Machine {
    pub(crate) tpm: Tpm<UnixStream>,
    pub(crate) log: Vec<u8>,
    pub(crate) ima: Vec<u8>,
    socket: UnixStream,
    process: Swtpm,
    state: TempDir,
}

impl Machine {
    /// With the keys that are quickest to make.
    pub(crate) fn boot(log: &[u8]) -> Self {
        Self::boot_with(tempfile::tempdir().unwrap(), log, Endorsement::P256, Signing::Ecdsa)
    }

    pub(crate) fn boot_with(state: TempDir, log: &[u8], endorsement: Endorsement, signing: Signing) -> Self {
        let path = state.path().join("socket");
        let mut command = Command::new("swtpm");
        command.args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"]);
        command.args(["--tpmstate", &format!("dir={}", state.path().display())]);
        command.args(["--server", &format!("type=unixio,path={}", path.display())]);
        let process = Swtpm(command.stderr(Stdio::null()).spawn().expect("swtpm is installed"));
        let deadline = Instant::now() + Duration::from_secs(60);
        let socket = loop {
            match UnixStream::connect(&path) {
                Ok(socket) => break socket,
                Err(error) => assert!(Instant::now() < deadline, "swtpm did not start: {error}"),
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        let mut tpm = Tpm::with_keys(socket.try_clone().unwrap(), endorsement, signing);
        for event in EventLog::parse(log).unwrap().events() {
            if let Some(digest) = event.sha256() {
                tpm.extend(event.pcr.try_into().unwrap(), digest).unwrap();
            }
        }
        Self { tpm, log: log.into(), ima: Vec::new(), socket, process, state }
    }

    pub(crate) fn reboot(self) -> Self {
        drop((self.tpm, self.process));
        std::fs::remove_file(self.state.path().join("socket")).unwrap();
        Self::boot_with(self.state, &self.log, Endorsement::P256, Signing::Ecdsa)
    }

    /// Another program takes the TPM over, as after a kexec.
    pub(crate) fn forget(&mut self) {
        self.tpm = Tpm::with_keys(self.socket.try_clone().unwrap(), Endorsement::P256, Signing::Ecdsa);
    }

    pub(crate) fn measure(&mut self, path: &str, digest: Digest) {
        let (entry, measurement) = ima_entry(path, digest);
        self.ima.extend(entry);
        self.tpm.extend(IMA_PCR, measurement).unwrap();
    }

    pub(crate) fn challenge(&mut self, verifier: &VerifierKey) -> (Session, Answer) {
        let identity = self.tpm.identity().unwrap();
        let expected = its_own(&identity);
        let (session, challenge) = Session::begin(identity, expected, verifier.clone(), channel()).unwrap();
        (session, self.tpm.answer(&challenge, verifier, &channel(), self.log.clone()).unwrap())
    }

    pub(crate) fn attest(&mut self, policy: &Policy) -> Outcome {
        let (session, answer) = self.challenge(&verifier());
        session.finish(answer, policy)
    }
}
