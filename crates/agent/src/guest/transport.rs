//! Linux's netlink interface to `iscsi_tcp`, as `include/scsi/iscsi_if.h` defines it.

use anyhow::{Context, Result, ensure};
use rustix::io::retry_on_intr;
use rustix::net::netlink::{ISCSI, SocketAddrNetlink};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, bind, recv, send, socket};
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io};

#[derive(Clone, Copy, Debug)]
pub(super) enum Call {
    CreateSession = 11,
    CreateConnection = 13,
    BindConnection = 15,
    SetParameter = 16,
    StartConnection = 17,
    StopConnection = 18,
    SendPacket = 19,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Parameter {
    MaxReceiveLength = 0,
    MaxTransmitLength = 1,
    InitialR2t = 4,
    ImmediateData = 6,
    FirstBurst = 7,
    MaxBurst = 8,
    PacketsInOrder = 9,
    SequencesInOrder = 10,
    ExpectedStatusNumber = 14,
    TargetName = 15,
    PortalGroup = 16,
    PersistentAddress = 17,
    PersistentPort = 18,
    RecoveryTimeout = 19,
    User = 22,
    Password = 24,
    PingTimeout = 30,
    ReceiveTimeout = 31,
    InterfaceName = 32,
    InitiatorName = 34,
}

pub(super) enum Event {
    Packet(Vec<u8>),
    /// With an `enum iscsi_err`.
    Failure(u32),
}

const RECEIVED_PACKET: u32 = 101;
const CONNECTION_ERROR: u32 = 102;
const DAEMON_GROUP: u32 = 1;

// Offsets in a message: a netlink header, a `struct iscsi_uevent`, and any data.
const KIND: usize = 16;
const ERROR: usize = 20;
const RESULTS: usize = 56;
const DATA: usize = 72;
/// A login response has at most 8 KiB of text.
const MAX_MESSAGE: usize = 9 << 10;

pub(super) struct Transport {
    handle: u64,
    calls: OwnedFd,
    events: OwnedFd,
}

impl Transport {
    pub(super) fn open() -> Result<Self> {
        let path = "/sys/class/iscsi_transport/tcp/handle";
        let handle = fs::read_to_string(path).context(path)?.trim().parse()?;
        let open = || socket(AddressFamily::NETLINK, SocketType::RAW, Some(ISCSI));
        let (calls, events) = (open()?, open()?);
        bind(&events, &SocketAddrNetlink::new(0, DAEMON_GROUP))?;
        Ok(Self { handle, calls, events })
    }

    /// Returns the first two words of the results.
    pub(super) fn call(&self, call: Call, arguments: &[u8], data: &[u8]) -> Result<[u32; 2]> {
        let mut message = u32::try_from(DATA + data.len())?.to_ne_bytes().to_vec();
        message.extend((call as u16).to_ne_bytes());
        message.resize(KIND, 0);
        message.extend(words(&[call as u32, 0]));
        message.extend(self.handle.to_ne_bytes());
        message.extend(arguments);
        message.resize(DATA, 0);
        message.extend(data);
        retry_on_intr(|| send(&self.calls, &message, SendFlags::empty()))?;
        let reply = receive(&self.calls, RecvFlags::empty())?;
        match word(&reply, ERROR).cast_signed() {
            0 => Ok([word(&reply, RESULTS), word(&reply, RESULTS + 4)]),
            error => Err(io::Error::from_raw_os_error(-error)).with_context(|| format!("{call:?} failed")),
        }
    }

    /// For calls whose result is an error code.
    pub(super) fn order(&self, call: Call, arguments: &[u8], data: &[u8]) -> Result<()> {
        let [code, _] = self.call(call, arguments, data)?;
        ensure!(code == 0, "{call:?} failed: {}", io::Error::from_raw_os_error(-code.cast_signed()));
        Ok(())
    }

    pub(super) fn next_event(&self, session: u32, patience: Option<Duration>) -> io::Result<Event> {
        set_socket_timeout(&self.events, Timeout::Recv, patience)?;
        loop {
            let message = receive(&self.events, RecvFlags::empty())?;
            match (word(&message, KIND), word(&message, RESULTS) == session) {
                (RECEIVED_PACKET, true) => return Ok(Event::Packet(message[DATA..].to_vec())),
                (CONNECTION_ERROR, true) => return Ok(Event::Failure(word(&message, RESULTS + 8))),
                _ => {}
            }
        }
    }

    pub(super) fn discard_events(&self) {
        while receive(&self.events, RecvFlags::DONTWAIT).is_ok() {}
    }
}

fn receive(socket: &OwnedFd, flags: RecvFlags) -> io::Result<Vec<u8>> {
    let mut message = vec![0; MAX_MESSAGE];
    let (length, _) = retry_on_intr(|| recv(socket, &mut message[..], flags))?;
    message.truncate(length.max(DATA));
    Ok(message)
}

fn word(message: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes(std::array::from_fn(|byte| message[at + byte]))
}

pub(super) fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}
