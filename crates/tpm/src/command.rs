//! Framing one command and its response.

use crate::wire::{Reader, Writer};
use std::io::{self, Read, Write};
use std::time::Duration;

/// Linux's limit, for a command and for a response.
const BUFFER: usize = 4096;
const HEADER: usize = 10;
/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const TRY_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];
const TRIES: usize = 100;
/// TPM_RS_PW, which is always used with the empty password.
pub(crate) const PASSWORD: u32 = 0x4000_0009;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot talk to the TPM: {0}")]
    Io(#[from] io::Error),
    #[error("the TPM refused {command} with code {code:#x}{}", cure(*.code))]
    Refused { command: &'static str, code: u32 },
    #[error("the TPM's answer to {0} is malformed; only TPM 2.0 is supported")]
    Malformed(&'static str),
    #[error("{0} was given more than a TPM takes")]
    TooLong(&'static str),
    #[error("the TPM has no SHA-256 PCRs; enable that bank in the firmware's settings")]
    NoBank,
}

fn cure(code: u32) -> &'static str {
    // Without the number of the handle, session or parameter.
    match code & 0xbf {
        0x8e | 0xa2 => "; it has been given a password, so clear it in the firmware's settings",
        0x9f => "; the challenge was made for another TPM",
        _ => "",
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Command {
    name: &'static str,
    code: u32,
    gives_handle: bool,
}

pub(crate) const CREATE_PRIMARY: Command = Command { name: "CreatePrimary", code: 0x131, gives_handle: true };
pub(crate) const START_SESSION: Command = Command { name: "StartAuthSession", code: 0x176, gives_handle: true };
pub(crate) const ACTIVATE_CREDENTIAL: Command = Command::new("ActivateCredential", 0x147);
pub(crate) const NV_READ: Command = Command::new("NV_Read", 0x14e);
pub(crate) const POLICY_SECRET: Command = Command::new("PolicySecret", 0x151);
pub(crate) const QUOTE: Command = Command::new("Quote", 0x158);
pub(crate) const FLUSH_CONTEXT: Command = Command::new("FlushContext", 0x165);
pub(crate) const NV_READ_PUBLIC: Command = Command::new("NV_ReadPublic", 0x169);
pub(crate) const PCR_READ: Command = Command::new("PCR_Read", 0x17e);
pub(crate) const PCR_EXTEND: Command = Command::new("PCR_Extend", 0x182);

impl Command {
    const fn new(name: &'static str, code: u32) -> Self {
        Self { name, code, gives_handle: false }
    }

    /// `parse` is given the handle that the command made, or 0, and the response's parameters.
    pub(crate) fn run<T>(
        self,
        device: &mut (impl Read + Write),
        handles: &[u32],
        sessions: &[u32],
        parameters: Writer,
        parse: impl FnOnce(u32, &mut Reader) -> Option<T>,
    ) -> Result<T, Error> {
        let request = self.frame(handles, sessions, &parameters.0).ok_or(Error::TooLong(self.name))?;
        let (mut code, mut body) = self.exchange(device, &request)?;
        for _ in 1..TRIES {
            if !TRY_AGAIN.contains(&code) {
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
            (code, body) = self.exchange(device, &request)?;
        }
        if code != 0 {
            return Err(Error::Refused { command: self.name, code });
        }
        let read = |mut reader: Reader| {
            let handle = if self.gives_handle { reader.u32()? } else { 0 };
            if !sessions.is_empty() {
                let size = reader.u32()?;
                reader = Reader(reader.take(size.try_into().ok()?)?);
            }
            parse(handle, &mut reader)
        };
        read(Reader(&body)).ok_or(Error::Malformed(self.name))
    }

    fn frame(self, handles: &[u32], sessions: &[u32], parameters: &[u8]) -> Option<Vec<u8>> {
        let mut body = handles.iter().copied().fold(Writer::default(), Writer::u32);
        if !sessions.is_empty() {
            // No nonce, continueSession, and no password or HMAC.
            let area = sessions.iter().fold(Writer::default(), |area, id| area.u32(*id).sized(&[]).u8(1).sized(&[]));
            body = body.u32(area.0.len().try_into().ok()?).bytes(&area.0);
        }
        let size = Some(HEADER + body.0.len() + parameters.len()).filter(|size| *size <= BUFFER)?;
        let tag = if sessions.is_empty() { 0x8001 } else { 0x8002 };
        Some(Writer::default().u16(tag).u32(size.try_into().ok()?).u32(self.code).bytes(&body.0).bytes(parameters).0)
    }

    /// A device gives the response in one read, and a socket in any number.
    fn exchange(self, device: &mut (impl Read + Write), request: &[u8]) -> Result<(u32, Vec<u8>), Error> {
        device.write_all(request)?;
        let (mut buffer, mut filled) = ([0; BUFFER], 0);
        loop {
            filled += match device.read(&mut buffer[filled..]) {
                Ok(0) => return Err(Error::Malformed(self.name)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                count => count?,
            };
            let mut reader = Reader(&buffer[..filled]);
            if let (Some(_tag), Some(size), Some(code)) = (reader.u16(), reader.u32(), reader.u32())
                && filled >= size as usize
            {
                return Ok((code, reader.0.into()));
            }
        }
    }
}
