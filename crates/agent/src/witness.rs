//! The stage's TPM: proving the boot to a verifier, and measuring what the stage starts.

use anyhow::{Context, Result, ensure};
use rackshare_stage::Answer;
use rackshare_stage::seal::{Greeter, Purpose, Seal};
use rackshare_tpm::{Challenge, Digest, Handover, IMA_PCR, Tpm, VerifierKey};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

const DEVICE: &str = "/dev/tpmrm0";
const EVENT_LOG: &str = "/sys/kernel/security/tpm0/binary_bios_measurements";
/// Firmware that has a TPM 2.0 says so here, whether or not a driver has found it.
const FIRMWARE_TABLE: &str = "/sys/firmware/acpi/tables/TPM2";
const CLAIMED: &str = "a verifier has claimed the stage, which now starts only what that one seals; restart the node";

#[derive(Default)]
pub(crate) struct Witness {
    tpm: Option<Tpm<File>>,
    greeter: Option<Greeter>,
    seal: Option<Seal>,
    /// The verifier that has come with [`Purpose::Start`].
    master: Option<VerifierKey>,
}

impl Witness {
    /// None without a TPM 2.0.
    fn tpm(&mut self) -> Result<Option<&mut Tpm<File>>> {
        if self.tpm.is_none() {
            match File::options().read(true).write(true).open(DEVICE) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                device => self.tpm = Some(Tpm::new(device.context(DEVICE)?)),
            }
        }
        Ok(self.tpm.as_mut())
    }

    fn needed_tpm(&mut self) -> Result<&mut Tpm<File>> {
        self.tpm()?.context("the stage finds no TPM 2.0")
    }

    /// As a hexadecimal TPM2B_PUBLIC.
    pub(crate) fn endorsement_key(&mut self) -> Result<Option<String>> {
        let Some(tpm) = self.tpm()? else { return Ok(None) };
        let key = tpm.identity()?.endorsement_key;
        Ok(Some(format!("{:04x}{key}", key.len())))
    }

    pub(crate) fn identify(&mut self) -> Result<Answer> {
        let identity = self.needed_tpm()?.identity()?;
        let (greeter, greeting) = Greeter::new()?;
        self.greeter = Some(greeter);
        Ok(Answer::Identity { identity, greeting })
    }

    pub(crate) fn prove(&mut self, reply: &[u8], challenge: &Challenge) -> Result<Answer> {
        let (seal, purpose) = self.greeter.take().context("no greeting was asked for")?.finish(reply)?;
        ensure!(self.master.as_ref().is_none_or(|master| *master == seal.verifier), CLAIMED);
        if purpose == Purpose::Start {
            self.master = Some(seal.verifier.clone());
        }
        // The verifier can say more about a stage without one than the stage can.
        let event_log = fs::read(EVENT_LOG).unwrap_or_default();
        let proof = self.needed_tpm()?.answer(challenge, &seal.verifier, &seal.channel, event_log)?;
        self.seal = Some(seal);
        Ok(Answer::Proof(proof.into()))
    }

    /// That of the last proof.
    pub(crate) fn take_seal(&mut self) -> Result<Seal> {
        self.seal.take().context("no verifier has claimed the stage")
    }

    pub(crate) fn allow_unsealed(&self) -> Result<()> {
        ensure!(self.master.is_none(), CLAIMED);
        Ok(())
    }

    /// Whether a kexec must be measured. One that could not be would start a kernel that passes for the stage.
    pub(crate) fn measures(&mut self) -> Result<bool> {
        let has_tpm = self.tpm()?.is_some();
        ensure!(has_tpm || !Path::new(FIRMWARE_TABLE).exists(), "the firmware has a TPM, which the stage cannot use");
        Ok(has_tpm)
    }

    pub(crate) fn leave(&mut self, handover: &Handover) -> Result<()> {
        self.needed_tpm()?.leave(handover).context("cannot measure the kernel")
    }

    /// Under Secure Boot the stage's own IMA measures the next kernel, and its log is lost with the kexec.
    pub(crate) fn ima_pcr(&mut self) -> Result<Digest> {
        Ok(self.needed_tpm()?.read_pcrs(1 << IMA_PCR)?[&IMA_PCR])
    }
}
