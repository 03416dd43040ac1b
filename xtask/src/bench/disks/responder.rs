//! The least that can answer the load generator: it keeps no data and checks nothing. It shows what the generator and
//! the kernel's TCP allow.

use super::DISK_BYTES;
use super::load::Server;
use crate::bench::rig::Running;
use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use std::collections::HashMap;
use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Command;

const HEADER: usize = 48;
const SEGMENT: usize = 256 << 10;
/// Lets every write come whole, unasked.
const KEYS: &[u8] = b"HeaderDigest=None\0DataDigest=None\0InitialR2T=No\0ImmediateData=Yes\0MaxBurstLength=1048576\0\
    FirstBurstLength=1048576\0MaxRecvDataSegmentLength=262144\0";

pub(super) fn start(sessions: usize) -> anyhow::Result<(Running, Server)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let urls = vec![format!("iscsi://{}/iqn.2000-01.test.peer:nothing/0", listener.local_addr()?); sessions];
    let mut command = Command::new(std::env::current_exe()?);
    let process = Running::start(command.args(["bench", "responder"]).stdin(OwnedFd::from(listener)))?;
    let pid = process.0.id();
    Ok((process, Server { pid, urls }))
}

/// Serves the listener that is its standard input.
pub(in crate::bench) fn run() -> anyhow::Result<()> {
    let listener = TcpListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let poller = epoll::create(epoll::CreateFlags::empty())?;
    epoll::add(&poller, &listener, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    let (mut sessions, mut events, data) = (HashMap::<u64, Session>::new(), Vec::with_capacity(256), vec![1; SEGMENT]);
    let mut input = vec![0; SEGMENT];
    loop {
        epoll::wait(&poller, spare_capacity(&mut events), None)?;
        for key in events.drain(..).map(|event| event.data.u64()) {
            match sessions.get_mut(&key).map(|session| session.serve(&mut input, &data)) {
                Some(Ok(())) => {}
                Some(Err(_)) => drop(sessions.remove(&key)),
                None => {
                    let (stream, _) = listener.accept()?;
                    stream.set_nodelay(true)?;
                    let key = stream.as_raw_fd().try_into()?;
                    epoll::add(&poller, &stream, epoll::EventData::new_u64(key), epoll::EventFlags::IN)?;
                    sessions.insert(key, Session { stream, header: Vec::new(), to_skip: 0, stat_sn: 0, exp_cmd_sn: 0 });
                }
            }
        }
    }
}

struct Session {
    stream: TcpStream,
    /// Of the packet that is arriving, with how much of its data is still to come.
    header: Vec<u8>,
    to_skip: usize,
    stat_sn: u32,
    exp_cmd_sn: u32,
}

fn word(header: &[u8], offset: usize) -> u32 {
    header[offset..offset + 4].iter().fold(0, |word, byte| word << 8 | u32::from(*byte))
}

impl Session {
    fn serve(&mut self, input: &mut [u8], data: &[u8]) -> anyhow::Result<()> {
        let length = self.stream.read(input)?;
        anyhow::ensure!(length > 0, "it hung up");
        let (mut input, mut answers) = (&input[..length], Vec::new());
        while !input.is_empty() {
            if self.header.len() < HEADER {
                let part;
                (part, input) = input.split_at(input.len().min(HEADER - self.header.len()));
                self.header.extend(part);
                if self.header.len() < HEADER {
                    break;
                }
                self.to_skip = (word(&self.header, 4) as usize).next_multiple_of(4);
            }
            let skipped = self.to_skip.min(input.len());
            (input, self.to_skip) = (&input[skipped..], self.to_skip - skipped);
            if self.to_skip == 0 {
                self.answer(data, &mut answers)?;
                self.header.clear();
            }
        }
        let parts =
            answers.iter().flat_map(|(header, data)| [&header[..], data, &[0; 3][..data.len().wrapping_neg() % 4]]);
        let mut slices: Vec<_> = parts.filter(|part| !part.is_empty()).map(IoSlice::new).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.stream.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn answer<'a>(&mut self, data: &'a [u8], answers: &mut Vec<([u8; HEADER], &'a [u8])>) -> anyhow::Result<()> {
        const LAST_BLOCK: [u8; 8] = (DISK_BYTES as u64 / 512 - 1).to_be_bytes();
        const CAPACITY: [[u8; 8]; 4] = [LAST_BLOCK, [0, 0, 2, 0, 0, 0, 0, 0], [0; 8], [0; 8]];
        let request = &self.header;
        let (opcode, flags, length) = (request[0] & 0x3f, request[1], word(request, 20) as usize);
        if opcode != 0x05 {
            self.exp_cmd_sn = word(request, 24).wrapping_add((request[0] & 0x40 == 0).into());
        }
        let mut send = |opcode: u8, flags: u8, offset: usize, data: &'a [u8]| {
            let (mut header, window_end) = ([0; HEADER], self.exp_cmd_sn.wrapping_add(127));
            let (length, tag, offset) = (data.len().try_into()?, word(request, 16), offset.try_into()?);
            for (place, word) in
                [(4, length), (16, tag), (24, self.stat_sn), (28, self.exp_cmd_sn), (32, window_end), (40, offset)]
            {
                header[place..place + 4].copy_from_slice(&word.to_be_bytes());
            }
            header[..2].copy_from_slice(&[opcode, flags]);
            self.stat_sn += u32::from(flags != 0);
            answers.push((header, data));
            anyhow::Ok(())
        };
        match (opcode, request[32]) {
            (0x03, _) => send(0x23, flags, 0, KEYS),
            (0x06, _) => send(0x26, 0x80, 0, &[]),
            (0x01, 0x9e) => send(0x25, 0x81, 0, CAPACITY.as_flattened()),
            (0x01, 0x88) => (0..length).step_by(SEGMENT).try_for_each(|offset| {
                let rest = length - offset;
                send(0x25, if rest <= SEGMENT { 0x81 } else { 0 }, offset, &data[..rest.min(SEGMENT)])
            }),
            _ if flags & 0x80 != 0 => send(0x21, 0x80, 0, &[]),
            _ => Ok(()),
        }
    }
}
