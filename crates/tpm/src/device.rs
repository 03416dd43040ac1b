//! A TPM, and what a node asks of it.

use crate::command::{self, Error, PASSWORD};
use crate::structures::{Key, Public, Selection, attribute, id};
use crate::wire::Writer;
use crate::{Answer, Blob, Challenge, Channel, Digest, Handover, Identity, Poll, Quote, Report, Step, VerifierKey};
use crate::{BOOT_PCRS, RUNTIME_PCRS, STAGE_PCR};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};

const NULL_HANDLE: u32 = 0x4000_0007;
const ENDORSEMENT_HIERARCHY: u32 = 0x4000_000b;
/// TPM_RC_HANDLE, of the first handle.
const NO_SUCH_HANDLE: u32 = 0x18b;
/// Under any PC's TPM_PT_NV_BUFFER_MAX.
const NV_CHUNK: u16 = 512;
/// The digest of PolicySecret(TPM_RH_ENDORSEMENT).
const ENDORSEMENT_POLICY: &[u8] = b"\x83\x71\x97\x67\x44\x84\xb3\xf8\x1a\x90\xcc\x8d\x46\xa5\xd7\x24\
                                    \xfd\x52\xd7\x6e\x06\x52\x0b\x64\xf2\xa1\xda\x1b\x33\x14\x69\xaa";

/// Templates L-1 and L-2 of the TCG's EK credential profile.
#[derive(Clone, Copy, Debug, Default)]
pub enum Endorsement {
    /// The one that makers most often certify.
    #[default]
    Rsa2048,
    P256,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Signing {
    /// A TPM makes such a key far sooner than an RSA one.
    #[default]
    Ecdsa,
    RsaSsa,
    RsaPss,
}

const RSA_TEMPLATE: Key = Key::Rsa { bits: 2048, exponent: 0, modulus: &[0; 256] };
const ECC_TEMPLATE: Key = Key::Ecc { curve: id::NIST_P256, x: &[0; 32], y: &[0; 32] };

impl Endorsement {
    pub fn template(self) -> Public<'static> {
        Public {
            name_hash: id::SHA256,
            attributes: attribute::CONFINED | attribute::DECRYPT | attribute::ADMIN_WITH_POLICY,
            policy: ENDORSEMENT_POLICY,
            cipher: Some([id::AES, 128, id::CFB]),
            scheme: None,
            key: if matches!(self, Self::Rsa2048) { RSA_TEMPLATE } else { ECC_TEMPLATE },
        }
    }

    fn certificate_index(self) -> u32 {
        if matches!(self, Self::Rsa2048) { 0x01c0_0002 } else { 0x01c0_000a }
    }
}

impl Signing {
    fn template(self) -> Public<'static> {
        let (scheme, key) = match self {
            Self::Ecdsa => (id::ECDSA, ECC_TEMPLATE),
            Self::RsaSsa => (id::RSASSA, RSA_TEMPLATE),
            Self::RsaPss => (id::RSAPSS, RSA_TEMPLATE),
        };
        let attributes = attribute::CONFINED | attribute::SIGN | attribute::USER_WITH_AUTH | attribute::NO_DA;
        Public { name_hash: id::SHA256, attributes, policy: &[], cipher: None, scheme: Some([scheme, id::SHA256]), key }
    }
}

#[derive(Clone, Copy)]
enum Role {
    Endorsement,
    Attestation,
}

/// Both keys are primary keys of the endorsement hierarchy, made when first needed. So nothing is stored, the system
/// that the stage starts gets the same attestation key, and quotes give the TPM's starts undisguised.
///
/// It remembers what it has put in the stage's PCR, so a stage keeps one for as long as it runs.
pub struct Tpm<D: Read + Write> {
    device: D,
    endorsement: Endorsement,
    signing: Signing,
    /// The handle and the public area, by role.
    loaded: [Option<(u32, Blob)>; 2],
    steps: Vec<Step>,
}

impl<D: Read + Write> Tpm<D> {
    /// The device is `/dev/tpmrm0`, or anything else that leads to a started TPM.
    pub fn new(device: D) -> Self {
        Self::with_keys(device, Endorsement::default(), Signing::default())
    }

    pub fn with_keys(device: D, endorsement: Endorsement, signing: Signing) -> Self {
        Self { device, endorsement, signing, loaded: [None, None], steps: Vec::new() }
    }

    pub fn identity(&mut self) -> Result<Identity, Error> {
        Ok(Identity {
            endorsement_key: self.key(Role::Endorsement)?.1,
            certificate: self.read_nv(self.endorsement.certificate_index())?,
            attestation_key: self.key(Role::Attestation)?.1,
        })
    }

    /// Lets the verifier claim the stage, and proves how it booted. The same verifier may ask again. Once a second one
    /// has asked, both will refuse the stage.
    pub fn answer(
        &mut self,
        challenge: &Challenge,
        verifier: &VerifierKey,
        channel: &Channel,
        event_log: Vec<u8>,
    ) -> Result<Answer, Error> {
        if self.steps.last() != Some(&Step::claim(verifier)) {
            self.record(Step::claim(verifier))?;
        }
        Ok(Answer {
            secret: self.activate(challenge)?,
            pcrs: self.read_pcrs(BOOT_PCRS)?.into_iter().collect(),
            quote: self.quote(BOOT_PCRS, channel.bind(challenge.nonce))?,
            event_log: Blob(event_log),
            steps: self.steps.clone(),
        })
    }

    /// If this fails the stage must not start the kernel, which could then pass for the stage.
    pub fn leave(&mut self, handover: &Handover) -> Result<(), Error> {
        handover.steps().iter().try_for_each(|step| self.record(*step))
    }

    /// `read_log` gives the binary IMA log from an offset on. It is called after the quote, so that it lacks nothing.
    pub fn report(
        &mut self,
        poll: &Poll,
        channel: &Channel,
        read_log: impl FnOnce(u64) -> io::Result<Vec<u8>>,
    ) -> Result<Report, Error> {
        let quote = self.quote(RUNTIME_PCRS, channel.bind(poll.nonce))?;
        Ok(Report { quote, log: Blob(read_log(poll.offset)?) })
    }

    /// In the SHA-256 bank, as are the next two.
    pub fn extend(&mut self, pcr: u8, measurement: Digest) -> Result<(), Error> {
        let digests = Writer::default().u32(1).u16(id::SHA256).bytes(&measurement);
        command::PCR_EXTEND.run(&mut self.device, &[pcr.into()], &[PASSWORD], digests, |_, _| Some(()))
    }

    /// `pcrs` has a bit for each.
    pub fn read_pcrs(&mut self, mut pcrs: u32) -> Result<BTreeMap<u8, Digest>, Error> {
        let mut values = BTreeMap::new();
        // A TPM gives eight at a time.
        while pcrs != 0 {
            let wanted = Selection::sha256(pcrs).write(Writer::default());
            let given = command::PCR_READ.run(&mut self.device, &[], &[], wanted, |_, reader| {
                let (_updates, given, _count) = (reader.u32()?, Selection::read(reader)?, reader.u32()?);
                for index in given.indices() {
                    values.insert(index, Digest(reader.sized()?.try_into().ok()?));
                }
                Some(given.pcrs)
            })?;
            if given & pcrs == 0 {
                return Err(Error::NoBank);
            }
            pcrs &= !given;
        }
        Ok(values)
    }

    pub fn quote(&mut self, pcrs: u32, nonce: Digest) -> Result<Quote, Error> {
        let (key, _) = self.key(Role::Attestation)?;
        let parameters = Selection::sha256(pcrs).write(Writer::default().sized(&nonce).u16(id::NULL));
        command::QUOTE.run(&mut self.device, &[key], &[PASSWORD], parameters, |_, reader| {
            Some(Quote { statement: reader.sized()?.into(), signature: reader.0.into() })
        })
    }

    fn record(&mut self, step: Step) -> Result<(), Error> {
        self.extend(STAGE_PCR, step.measurement())?;
        self.steps.push(step);
        Ok(())
    }

    fn key(&mut self, role: Role) -> Result<(u32, Blob), Error> {
        if let Some(key) = &self.loaded[role as usize] {
            return Ok(key.clone());
        }
        let template = match role {
            Role::Endorsement => self.endorsement.template(),
            Role::Attestation => self.signing.template(),
        };
        // No password or data of its own, the template, no outside information, and no creation PCRs.
        let parameters = Writer::default().sized(&[0; 4]).sized(&template.to_bytes()).sized(&[]).u32(0);
        let key = command::CREATE_PRIMARY.run(
            &mut self.device,
            &[ENDORSEMENT_HIERARCHY],
            &[PASSWORD],
            parameters,
            |handle, reader| Some((handle, reader.sized()?.into())),
        )?;
        Ok(self.loaded[role as usize].insert(key).clone())
    }

    fn read_nv(&mut self, index: u32) -> Result<Option<Blob>, Error> {
        let size = command::NV_READ_PUBLIC.run(&mut self.device, &[index], &[], Writer::default(), |_, reader| {
            reader.sized()?.last_chunk().copied().map(u16::from_be_bytes)
        });
        let size = match size {
            Err(Error::Refused { code: NO_SUCH_HANDLE, .. }) => return Ok(None),
            size => size?,
        };
        let mut contents = Vec::new();
        for offset in (0..size).step_by(NV_CHUNK.into()) {
            let range = Writer::default().u16(NV_CHUNK.min(size - offset)).u16(offset);
            command::NV_READ.run(&mut self.device, &[index, index], &[PASSWORD], range, |_, reader| {
                reader.sized().map(|chunk| contents.extend_from_slice(chunk))
            })?;
        }
        Ok(Some(Blob(contents)))
    }

    fn activate(&mut self, challenge: &Challenge) -> Result<Blob, Error> {
        let keys = [self.key(Role::Attestation)?.0, self.key(Role::Endorsement)?.0];
        let device = &mut self.device;
        // A policy session with no salt and no cipher. It computes no HMAC, so its nonce need not be random.
        let start = Writer::default().sized(&[0; 32]).sized(&[]).u8(1).u16(id::NULL).u16(id::SHA256);
        let session = command::START_SESSION.run(device, &[NULL_HANDLE; 2], &[], start, |handle, _| Some(handle))?;
        let unconditional = Writer::default().sized(&[]).sized(&[]).sized(&[]).u32(0);
        let secret = command::POLICY_SECRET
            .run(device, &[ENDORSEMENT_HIERARCHY, session], &[PASSWORD], unconditional, |_, _| Some(()))
            .and_then(|()| {
                let parameters = Writer::default().sized(&challenge.credential).sized(&challenge.seed);
                command::ACTIVATE_CREDENTIAL
                    .run(device, &keys, &[PASSWORD, session], parameters, |_, reader| reader.sized().map(Blob::from))
            });
        self.flush(session);
        secret
    }

    /// A TPM has room for few keys and sessions. If this fails, the next command will say why.
    fn flush(&mut self, handle: u32) {
        let _ = command::FLUSH_CONTEXT.run(&mut self.device, &[], &[], Writer::default().u32(handle), |_, _| Some(()));
    }
}

impl<D: Read + Write> Drop for Tpm<D> {
    fn drop(&mut self) {
        for (handle, _) in std::mem::take(&mut self.loaded).into_iter().flatten() {
            self.flush(handle);
        }
    }
}
