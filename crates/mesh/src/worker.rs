//! Carries packets both ways between one queue of the device and one socket.

use crate::offload::{self, FRAME_BYTES, Joiner};
use crate::peers::{Peers, TICK};
use crate::socket::{Socket, TRAIN_BYTES, TRAIN_DATAGRAMS};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::io::{PipeReader, Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Instant;

/// How many reads one direction gets before the other has its turn.
const TURN: usize = 64;
/// What WireGuard adds to a packet.
const OVERHEAD: usize = 32;

pub(crate) struct Worker {
    queue: File,
    socket: Arc<Socket>,
    peers: Arc<Peers>,
    address: Ipv4Addr,
    input: Vec<u8>,
    output: Vec<u8>,
    joiner: Joiner,
}

impl Worker {
    pub(crate) fn new(queue: File, socket: Arc<Socket>, peers: Arc<Peers>, address: Ipv4Addr) -> Self {
        let (input, output) = (vec![0; FRAME_BYTES], vec![0; 2 * FRAME_BYTES]);
        Self { queue, socket, peers, address, input, output, joiner: Joiner::new() }
    }

    pub(crate) fn run(mut self, stopped: &PipeReader, keeps_time: bool) {
        let mut next_tick = Instant::now() + TICK;
        loop {
            let timeout =
                Timespec::try_from(next_tick.saturating_duration_since(Instant::now())).ok().filter(|_| keeps_time);
            let mut sources = [
                PollFd::new(stopped, PollFlags::IN),
                PollFd::new(&self.queue, PollFlags::IN),
                PollFd::new(&self.socket, PollFlags::IN),
            ];
            _ = poll(&mut sources, timeout.as_ref());
            let [stop, outbound, inbound] = sources.map(|source| source.revents());
            // An error is for good: somebody has deleted the device.
            if !stop.is_empty() || outbound.contains(PollFlags::ERR) {
                return;
            }
            if !inbound.is_empty() {
                self.receive();
            }
            if !outbound.is_empty() {
                self.send();
            }
            if keeps_time && Instant::now() >= next_tick {
                self.peers.tick(&self.socket);
                next_tick = Instant::now() + TICK;
            }
        }
    }

    fn send(&mut self) {
        for _ in 0..TURN {
            let Ok(length) = self.queue.read(&mut self.input) else { return };
            let frame = &mut self.input[..length];
            // A host that routes must not lead others to the peers.
            let addresses = offload::addresses(offload::packet_of(frame)).filter(|(source, _)| *source == self.address);
            let Some(link) = addresses.and_then(|(_, destination)| self.peers.with_address(destination)) else {
                continue;
            };
            let (mut filled, mut stride) = (0, 1);
            offload::cut(frame, |packet| {
                if filled + packet.len() + OVERHEAD > TRAIN_BYTES.min(stride * TRAIN_DATAGRAMS) {
                    self.socket.send_train(&self.output[..filled], stride, link.endpoint);
                    filled = 0;
                }
                let length = link.seal(packet, &mut self.output[filled..]);
                if length != packet.len() + OVERHEAD {
                    self.socket.send_train(&self.output[filled..][..length], length.max(1), link.endpoint);
                    return;
                }
                if filled == 0 {
                    stride = length;
                }
                filled += length;
            });
            self.socket.send_train(&self.output[..filled], stride, link.endpoint);
        }
    }

    fn receive(&mut self) {
        let deliver = |frame: &[u8]| _ = (&self.queue).write(frame);
        for _ in 0..TURN {
            let Some((sender, datagrams)) = self.socket.receive(&mut self.input) else { break };
            let Some(link) = self.peers.at_endpoint(sender) else { continue };
            for datagram in datagrams {
                if let Some(packet) = link.open(datagram, &mut self.output, &self.socket)
                    && offload::addresses(packet).is_some_and(|(_, destination)| destination == self.address)
                {
                    self.joiner.push(packet, deliver);
                }
            }
            link.send_waiting(&mut self.output, &self.socket);
        }
        self.joiner.flush(deliver);
    }
}
