//! Read-only TFTP (RFC 1350) with the blksize, tsize and windowsize options (RFC 2347, 2348, 2349, 7440).
//!
//! A host has one transfer at a time, so the table of hosts bounds the memory. All transfers share one socket.

use crate::server::{pause_after, send};
use crate::{Boot, Hosts, Loaders};
use bytes::Bytes;
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

pub(crate) const PORT: u16 = 69;

const READ: u8 = 1;
const WRITE: u8 = 2;
const DATA: u8 = 3;
const ACK: u8 = 4;
const ERROR: u8 = 5;
const OPTION_ACK: u8 = 6;

const MAX_REQUEST_BYTES: usize = 512;
const DEFAULT_BLOCK_BYTES: usize = 512;
const MIN_BLOCK_BYTES: usize = 8;
/// Fills an Ethernet frame. Firmware seldom reassembles fragments.
const MAX_BLOCK_BYTES: usize = 1468;
const MAX_WINDOW_BLOCKS: usize = 16;
/// Each further resend waits this much longer: a silent client is given up after 11 s.
const RESEND_STEP: Duration = Duration::from_millis(200);
const MAX_SENDS: u32 = 10;

pub(crate) async fn serve(requests: UdpSocket, data: UdpSocket, hosts: &Hosts, loaders: &Loaders) -> Infallible {
    let mut transfers: HashMap<IpAddr, Transfer> = HashMap::new();
    let (mut request, mut reply) = ([0; MAX_REQUEST_BYTES], [0; 4]);
    loop {
        let next_resend = transfers.values().map(|transfer| transfer.resend_at).min();
        tokio::select! {
            received = requests.recv_from(&mut request) => match received {
                Ok((length, client @ SocketAddr::V4(from))) => {
                    let Some((host, _)) = hosts.with_address(*from.ip()) else { continue };
                    let files = (!matches!(host.boot, Boot::Nothing)).then_some(loaders);
                    match Transfer::start(&request[..length], client, files) {
                        Some(Ok(mut transfer)) => {
                            transfer.send_window(&data).await;
                            transfers.insert(client.ip(), transfer);
                        }
                        Some(Err(refusal)) => send(&data, &refusal.packet(), client).await,
                        None => {}
                    }
                }
                Ok(_) => {}
                Err(error) => pause_after("TFTP", error).await,
            },
            received = data.recv_from(&mut reply) => match received {
                Ok((length, client)) => {
                    let Some(transfer) = transfers.get_mut(&client.ip()).filter(|it| it.client == client) else {
                        continue;
                    };
                    match transfer.receive(&reply[..length]) {
                        Step::Send => transfer.send_window(&data).await,
                        Step::Wait => {}
                        Step::End => drop(transfers.remove(&client.ip())),
                    }
                }
                Err(error) => pause_after("TFTP", error).await,
            },
            () = sleep_until(next_resend.unwrap_or_else(Instant::now)), if next_resend.is_some() => {
                let now = Instant::now();
                transfers.retain(|_, transfer| transfer.resend_at > now || transfer.sends < MAX_SENDS);
                for transfer in transfers.values_mut().filter(|transfer| transfer.resend_at <= now) {
                    transfer.send_window(&data).await;
                }
            }
        }
    }
}

pub(crate) enum Refusal {
    NotFound,
    ReadOnly,
    NotBinary,
}

impl Refusal {
    fn packet(&self) -> Vec<u8> {
        let (code, message) = match self {
            Self::NotFound => (1, "no such file"),
            Self::ReadOnly => (2, "this server is read-only"),
            Self::NotBinary => (4, "use octet mode"),
        };
        [&[0, ERROR, 0, code], message.as_bytes(), &[0]].concat()
    }
}

pub(crate) enum Step {
    Send,
    Wait,
    End,
}

pub(crate) struct Transfer {
    client: SocketAddr,
    file: Bytes,
    block_bytes: usize,
    window_blocks: usize,
    /// Sent in place of data until the client acknowledges it as block 0.
    option_ack: Option<Vec<u8>>,
    acknowledged: usize,
    sends: u32,
    resend_at: Instant,
}

impl Transfer {
    /// `None` for a malformed request.
    pub(crate) fn start(packet: &[u8], client: SocketAddr, files: Option<&Loaders>) -> Option<Result<Self, Refusal>> {
        let [0, operation @ (READ | WRITE), fields @ .., 0] = packet else { return None };
        let mut fields = fields.split(|byte| *byte == 0).map(String::from_utf8_lossy);
        let (name, mode) = (fields.next()?, fields.next()?);
        if *operation == WRITE {
            return Some(Err(Refusal::ReadOnly));
        }
        if !mode.eq_ignore_ascii_case("octet") {
            return Some(Err(Refusal::NotBinary));
        }
        let Some(file) = files.and_then(|files| files.named(&name)) else { return Some(Err(Refusal::NotFound)) };

        let (mut block_bytes, mut window_blocks, mut accepted) = (DEFAULT_BLOCK_BYTES, 1, String::new());
        while let (Some(option), Some(value)) = (fields.next(), fields.next()) {
            let granted = match (option.to_ascii_lowercase().as_str(), value.parse::<usize>()) {
                ("blksize", Ok(asked @ MIN_BLOCK_BYTES..)) => {
                    block_bytes = asked.min(MAX_BLOCK_BYTES);
                    block_bytes
                }
                ("windowsize", Ok(asked @ 1..)) => {
                    window_blocks = asked.min(MAX_WINDOW_BLOCKS);
                    window_blocks
                }
                ("tsize", Ok(_)) => file.len(),
                _ => continue,
            };
            accepted += &format!("{option}\0{granted}\0");
        }
        let option_ack = (!accepted.is_empty()).then(|| [&[0, OPTION_ACK], accepted.as_bytes()].concat());
        let resend_at = Instant::now();
        Some(Ok(Self { client, file, block_bytes, window_blocks, option_ack, acknowledged: 0, sends: 0, resend_at }))
    }

    /// The last block is short, and may be empty.
    fn blocks(&self) -> usize {
        self.file.len() / self.block_bytes + 1
    }

    pub(crate) fn window(&self) -> std::ops::RangeInclusive<usize> {
        self.acknowledged + 1..=self.blocks().min(self.acknowledged + self.window_blocks)
    }

    async fn send_window(&mut self, socket: &UdpSocket) {
        self.sends += 1;
        self.resend_at = Instant::now() + RESEND_STEP * self.sends;
        if let Some(option_ack) = &self.option_ack {
            return send(socket, option_ack, self.client).await;
        }
        for block in self.window() {
            send(socket, &self.data_packet(block), self.client).await;
        }
    }

    pub(crate) fn data_packet(&self, block: usize) -> Vec<u8> {
        let bytes = &self.file[(block - 1) * self.block_bytes..self.file.len().min(block * self.block_bytes)];
        [&[0, DATA], &wire_number(block), bytes].concat()
    }

    pub(crate) fn receive(&mut self, packet: &[u8]) -> Step {
        match *packet {
            [0, ERROR, ..] => return Step::End,
            [0, ACK, 0, 0] if self.option_ack.is_some() => self.option_ack = None,
            [0, ACK, high, low] if self.option_ack.is_none() => {
                // Answering a repeated acknowledgement would double every later packet.
                let Some(block) = self.window().find(|block| wire_number(*block) == [high, low]) else {
                    return Step::Wait;
                };
                self.acknowledged = block;
            }
            _ => return Step::Wait,
        }
        self.sends = 0;
        if self.acknowledged == self.blocks() { Step::End } else { Step::Send }
    }
}

/// Block numbers wrap around to 0.
fn wire_number(block: usize) -> [u8; 2] {
    let [.., high, low] = block.to_be_bytes();
    [high, low]
}

#[cfg(test)]
mod tests;
