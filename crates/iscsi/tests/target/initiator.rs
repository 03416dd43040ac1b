//! A scripted initiator, which shares no code with the target.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use md5::{Digest, Md5};

use crate::fixture::{DEADLINE, NAME, SECRET, USER};

pub(crate) const INITIATOR: &str = "iqn.2027-01.test:node";
pub(crate) const NO_TAG: u32 = u32::MAX;
pub(crate) const READ: u8 = 0x28;
pub(crate) const WRITE: u8 = 0x2a;
pub(crate) const AUTHENTICATION_FAILED: u16 = 0x0201;

/// What iPXE offers.
pub(crate) const IPXE: &str = "HeaderDigest=None DataDigest=None MaxConnections=1 InitialR2T=Yes ImmediateData=No \
    MaxRecvDataSegmentLength=8192 MaxBurstLength=262144 FirstBurstLength=65536 DefaultTime2Wait=0 \
    DefaultTime2Retain=0 MaxOutstandingR2T=1 DataPDUInOrder=Yes DataSequenceInOrder=Yes ErrorRecoveryLevel=0";
/// What open-iscsi offers.
pub(crate) const LINUX: &str = "HeaderDigest=None DataDigest=None DefaultTime2Wait=2 DefaultTime2Retain=0 IFMarker=No \
    OFMarker=No ErrorRecoveryLevel=0 InitialR2T=No ImmediateData=Yes MaxBurstLength=16776192 FirstBurstLength=262144 \
    MaxOutstandingR2T=1 MaxConnections=1 DataPDUInOrder=Yes DataSequenceInOrder=Yes MaxRecvDataSegmentLength=262144";

#[derive(Clone, Debug)]
pub(crate) struct Packet {
    pub(crate) header: [u8; 48],
    pub(crate) data: Vec<u8>,
}

impl Packet {
    pub(crate) fn new(opcode: u8, flags: u8, tag: u32) -> Self {
        Self { header: [0; 48], data: Vec::new() }.with(0, &[opcode, flags]).with_word(16, tag)
    }

    pub(crate) fn with(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.header[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    pub(crate) fn with_word(self, offset: usize, word: impl TryInto<u32>) -> Self {
        self.with(offset, &word.try_into().ok().unwrap().to_be_bytes())
    }

    pub(crate) fn with_data(self, data: &[u8]) -> Self {
        Self { data: data.into(), ..self }.with_word(4, data.len())
    }

    pub(crate) fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.header[offset..][..4].try_into().unwrap())
    }

    pub(crate) fn keys(&self) -> HashMap<String, String> {
        let pairs = str::from_utf8(&self.data).unwrap().split_terminator('\0');
        pairs.map(|pair| pair.split_once('=').unwrap()).map(|(key, value)| (key.into(), value.into())).collect()
    }

    pub(crate) fn login_status(&self) -> u16 {
        u16::from_be_bytes([self.header[36], self.header[37]])
    }

    /// The sense key, code and qualifier of a failed command.
    pub(crate) fn outcome(&self) -> Result<(), [u8; 3]> {
        if self.header[3] == 0 { Ok(()) } else { Err([self.data[4], self.data[14], self.data[15]]) }
    }
}

pub(crate) struct Credentials<'a> {
    /// Nothing for discovery.
    pub(crate) target: Option<&'a str>,
    pub(crate) initiator: &'a str,
    pub(crate) isid: u8,
    pub(crate) user: &'a str,
    pub(crate) secret: &'a str,
    pub(crate) offer: &'a str,
}

pub(crate) const GOOD: Credentials =
    Credentials { target: Some(NAME), initiator: INITIATOR, isid: 1, user: USER, secret: SECRET, offer: LINUX };

/// READ(10), WRITE(10) and the like.
pub(crate) fn cdb_10(opcode: u8, flags: u8, block: u32, bytes: usize) -> Vec<u8> {
    [&[opcode, flags][..], &block.to_be_bytes(), &[0], &u16::try_from(bytes / 512).unwrap().to_be_bytes()].concat()
}

/// A bit at a time, in the order that it is sent.
pub(crate) fn crc32c(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78);
    (!bytes.iter().fold(u32::MAX, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift))).to_le_bytes()
}

pub(crate) struct Initiator {
    pub(crate) stream: TcpStream,
    pub(crate) agreed: HashMap<String, String>,
    pub(crate) cmd_sn: u32,
    isid: u8,
}

impl Initiator {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        // Close to wrapping, so that every test crosses it.
        Self { stream, agreed: HashMap::new(), cmd_sn: u32::MAX - 1, isid: 0 }
    }

    pub(crate) fn log_in(address: SocketAddr, credentials: &Credentials) -> Result<Self, u16> {
        let mut initiator = Self::connect(address);
        let proof = initiator.ask_for_challenge(credentials)?;
        initiator.login_step(0x81, &proof)?;
        let last = initiator.login_step(0x87, credentials.offer)?;
        assert_eq!(last.header[1], 0x87);
        assert_ne!(last.header[14..16], [0, 0]);
        initiator.agreed = last.keys();
        Ok(initiator)
    }

    /// Returns the keys that answer it.
    pub(crate) fn ask_for_challenge(&mut self, credentials: &Credentials) -> Result<String, u16> {
        self.isid = credentials.isid;
        let session = credentials.target.map_or("Discovery".into(), |name| format!("Normal TargetName={name}"));
        let first = format!("InitiatorName={} SessionType={session} AuthMethod=CHAP,None", credentials.initiator);
        let reply = self.login_step(0x81, &first)?;
        assert_eq!((reply.header[1], &*reply.keys()["AuthMethod"]), (0, "CHAP"));

        let keys = self.login_step(0x81, "CHAP_A=7,5")?.keys();
        let id: u8 = keys["CHAP_I"].parse().unwrap();
        let challenge = hex::decode(&keys["CHAP_C"][2..]).unwrap();
        let response = Md5::digest([&[id], credentials.secret.as_bytes(), &challenge].concat());
        Ok(format!("CHAP_N={} CHAP_R=0x{}", credentials.user, hex::encode(response)))
    }

    pub(crate) fn login_step(&mut self, flags: u8, keys: &str) -> Result<Packet, u16> {
        let request = Packet::new(0x43, flags, 0).with(13, &[self.isid]).with_word(24, self.cmd_sn);
        self.send(&request.with_data(keys.replace(' ', "\0").as_bytes()));
        let reply = self.receive(0x23);
        if reply.login_status() == 0 { Ok(reply) } else { Err(reply.login_status()) }
    }

    pub(crate) fn send(&mut self, packet: &Packet) {
        self.stream.write_all(&self.encode(packet)).unwrap();
    }

    pub(crate) fn encode(&self, packet: &Packet) -> Vec<u8> {
        let mut data = packet.data.clone();
        data.resize(data.len().next_multiple_of(4), 0);
        let digests = (self.digest("HeaderDigest", &packet.header), self.digest("DataDigest", &data));
        [&packet.header[..], &digests.0, &data, &digests.1].concat()
    }

    /// Empty unless it was agreed.
    fn digest(&self, key: &str, bytes: &[u8]) -> Vec<u8> {
        let is_due = !bytes.is_empty() && self.agreed.get(key).is_some_and(|digest| digest == "CRC32C");
        if is_due { crc32c(bytes).into() } else { Vec::new() }
    }

    fn receive_checked(&mut self, key: &str, bytes: &mut [u8]) {
        self.stream.read_exact(bytes).unwrap();
        let expected = self.digest(key, bytes);
        let mut digest = vec![0; expected.len()];
        self.stream.read_exact(&mut digest).unwrap();
        assert_eq!(digest, expected);
    }

    pub(crate) fn receive_any(&mut self) -> Packet {
        let mut packet = Packet::new(0, 0, 0);
        self.receive_checked("HeaderDigest", &mut packet.header);
        let length = packet.word(4) as usize;
        packet.data.resize(length.next_multiple_of(4), 0);
        self.receive_checked("DataDigest", &mut packet.data);
        packet.data.truncate(length);
        packet
    }

    pub(crate) fn receive(&mut self, opcode: u8) -> Packet {
        let packet = self.receive_any();
        assert_eq!(packet.header[0], opcode, "{packet:?}");
        packet
    }

    pub(crate) fn assert_reset(&mut self) {
        assert_eq!(self.stream.read(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
    }

    /// Also proves that the target has handled everything sent so far, and has sent nothing else.
    pub(crate) fn ping(&mut self) -> Packet {
        self.send(&Packet::new(0x40, 0x80, 77).with_word(20, NO_TAG).with_data(b"hello"));
        let pong = self.receive(0x20);
        assert_eq!((pong.word(16), &pong.data[..]), (77, &b"hello"[..]));
        pong
    }

    /// Numbers a SCSI command and gives it a tag of its own.
    pub(crate) fn command(&mut self, flags: u8, lun: u8, cdb: &[u8], length: usize) -> Packet {
        let packet = Packet::new(0x01, flags, self.cmd_sn & 0xffff).with(9, &[lun]).with_word(20, length);
        let packet = packet.with_word(24, self.cmd_sn).with(32, cdb);
        self.cmd_sn = self.cmd_sn.wrapping_add(1);
        packet
    }

    /// Sends a one-block write without waiting for its answer, and returns its tag.
    pub(crate) fn start_write(&mut self, block: u32, fill: u8) -> u32 {
        let command = self.command(0xa1, 0, &cdb_10(0x2a, 0, block, 512), 512).with_data(&[fill; 512]);
        self.send(&command);
        command.word(16)
    }

    pub(crate) fn read(&mut self, lun: u8, cdb: &[u8], length: usize) -> Result<Vec<u8>, [u8; 3]> {
        let command = self.command(0xc1, lun, cdb, length);
        self.send(&command);
        let mut data = Vec::new();
        for number in 0.. {
            let reply = self.receive_any();
            if reply.header[0] == 0x21 {
                reply.outcome()?;
                break;
            }
            assert_eq!((reply.header[0], reply.word(36), reply.word(40) as usize), (0x25, number, data.len()));
            assert!(reply.data.len() <= if self.agreed["ImmediateData"] == "No" { 8192 } else { 262_144 });
            data.extend(&reply.data);
            if reply.header[1] & 1 != 0 {
                break;
            }
        }
        Ok(data)
    }

    /// Uses immediate, unsolicited and solicited data, as far as they were agreed.
    pub(crate) fn write(&mut self, lun: u8, cdb: &[u8], data: &[u8]) -> Result<(), [u8; 3]> {
        let eager = self.agreed["InitialR2T"] == "No";
        let unsolicited = if eager { data.len().min(self.agreed["FirstBurstLength"].parse().unwrap()) } else { 0 };
        let immediate = unsolicited.min(4096);
        let flags = if immediate == unsolicited { 0xa1 } else { 0x21 };
        let command = self.command(flags, lun, cdb, data.len()).with_data(&data[..immediate]);
        self.send(&command);
        self.send_burst(command.word(16), NO_TAG, immediate, &data[immediate..unsolicited]);
        loop {
            let reply = self.receive_any();
            if reply.header[0] == 0x21 {
                return reply.outcome();
            }
            let (offset, length) = (reply.word(40) as usize, reply.word(44) as usize);
            assert!(reply.header[0] == 0x31 && length <= self.agreed["MaxBurstLength"].parse().unwrap());
            self.send_burst(command.word(16), reply.word(20), offset, &data[offset..][..length]);
        }
    }

    pub(crate) fn send_burst(&mut self, tag: u32, transfer_tag: u32, offset: usize, data: &[u8]) {
        const SEGMENT: usize = 8192;
        for (number, segment) in data.chunks(SEGMENT).enumerate() {
            let flags = if (number + 1) * SEGMENT >= data.len() { 0x80 } else { 0 };
            let packet = Packet::new(0x05, flags, tag).with_word(20, transfer_tag).with_word(36, number);
            self.send(&packet.with_word(40, offset + number * SEGMENT).with_data(segment));
        }
    }
}
