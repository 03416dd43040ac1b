//! The full feature phase. Nothing here waits for a disk, so pings are answered however slow the disk is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{io, mem};

use crate::export::Seat;
use crate::login::Parameters;
use crate::management::Management;
use crate::pdu::{FINAL, Header, NO_TAG, Pdu, field, opcode, violation};
use crate::queue::Queue;
use crate::share::PACKET_COST;
use crate::text::{self, Answers};
use crate::wire::{Output, Wire};

/// Reasons for a Reject packet.
const DATA_DIGEST: u8 = 0x02;
const NOT_SUPPORTED: u8 = 0x05;
const TOO_MANY_IMMEDIATE: u8 = 0x06;

struct Session {
    queue: Queue,
    management: Management,
    parameters: Parameters,
    address: SocketAddr,
    seat: Arc<Seat>,
}

/// Returns once the socket is closed and all disk work has ended.
pub(crate) async fn run(mut wire: Wire, seat: Arc<Seat>, parameters: Parameters) -> io::Result<()> {
    let (queue, address) = (Queue::new(seat.clone(), parameters), wire.local_addr()?);
    let mut session = Session { queue, management: Management::default(), parameters, address, seat: seat.clone() };
    let outcome = seat.stop().run_until_cancelled(session.serve(&mut wire)).await;
    session.queue.release_reservations();
    if let Some(Ok(())) = outcome {
        seat.stop().run_until_cancelled(wire.say_farewell()).await;
    }
    seat.stop().cancel();
    drop(wire);
    session.queue.pool.drain().await;
    outcome.unwrap_or(Ok(()))
}

impl Session {
    /// Returns without an error when the last packet is queued.
    async fn serve(&mut self, wire: &mut Wire) -> io::Result<()> {
        let lane = self.seat.export().share.lane();
        loop {
            lane.turn().await;
            // The system calls of one round cost about as much as four packets.
            let mut cost = 4 * PACKET_COST;
            while let Some(pdu) = wire.input.next()? {
                cost += PACKET_COST + pdu.data.len();
                if pdu.is_damaged {
                    // At error recovery level 0 the initiator starts a new session, and sends the command again.
                    tracing::warn!(name = self.seat.export().target.name, "iSCSI data was damaged on its way here");
                    reject(&pdu.header, DATA_DIGEST, &mut wire.output);
                    return Ok(());
                }
                self.handle(&pdu, &mut wire.output)?;
            }
            if self.management.answer(&self.seat, &mut self.queue, &mut wire.output) {
                return Ok(());
            }
            let wants_room = self.queue.dispatch(&mut wire.output);
            lane.pay(cost + mem::take(&mut wire.output.queued));
            tokio::select! {
                biased;
                transferred = wire.transfer(wants_room) => transferred?,
                Some(finished) = self.queue.pool.next() => self.queue.complete(finished?, &mut wire.output),
            }
            while let Some(finished) = self.queue.pool.try_next() {
                self.queue.complete(finished?, &mut wire.output);
            }
        }
    }

    fn handle(&mut self, pdu: &Pdu, output: &mut Output) -> io::Result<()> {
        let header = &pdu.header;
        match header.opcode() {
            opcode::DATA_OUT => self.queue.accept_data(pdu)?,
            opcode::SNACK => reject(header, NOT_SUPPORTED, output),
            opcode::LOGIN | 0x07.. => return Err(violation("the opcode is not valid in a session")),
            _ if !output.admit(header) => {}
            opcode::NOP_OUT if header.task_tag() == NO_TAG => self.queue.accept_pong(header, output),
            opcode::NOP_OUT => self.answer_ping(pdu, output)?,
            opcode::TEXT => self.answer_text(pdu, output)?,
            opcode::SCSI_COMMAND | opcode::TASK_MANAGEMENT if self.seat.identity().discovery => {
                return Err(violation("a discovery session sent a command"));
            }
            opcode::SCSI_COMMAND if header.is_immediate() && self.queue.is_full() => {
                reject(header, TOO_MANY_IMMEDIATE, output)
            }
            opcode::SCSI_COMMAND => self.queue.accept_command(pdu, output)?,
            opcode::TASK_MANAGEMENT | opcode::LOGOUT => self.management.accept(header, &self.seat, &mut self.queue)?,
        }
        Ok(())
    }

    /// An idle initiator learns here that its disk has moved.
    fn answer_ping(&self, ping: &Pdu, output: &mut Output) -> io::Result<()> {
        if self.seat.export().is_fenced() {
            return Err(crate::device::fenced());
        }
        let header = Header::new(opcode::NOP_IN, FINAL, ping.header.task_tag()).with_word(field::TRANSFER_TAG, NO_TAG);
        let echo = &ping.data[..ping.data.len().min(self.parameters.peer_segment)];
        output.send(header.with(field::LUN, ping.header.lun()), echo);
        Ok(())
    }

    /// A session learns of no target but the one whose secret it proved.
    fn answer_text(&self, request: &Pdu, output: &mut Output) -> io::Result<()> {
        if request.data.len() > text::MAX_BYTES {
            return Err(violation("the text is too long"));
        }
        let name = &self.seat.export().target.name;
        let mut answers = Answers::default();
        for (key, value) in text::parse(request.data).ok_or_else(|| violation("the text is not key=value pairs"))? {
            if key != "SendTargets" {
                answers.push(key, "NotUnderstood");
            } else if ["All", "", name].contains(&value) {
                answers.push("TargetName", name);
                answers.push("TargetAddress", format_args!("{},1", self.address));
            }
        }
        let answers = answers.into_bytes();
        if request.header.is_final() && answers.len() <= self.parameters.peer_segment {
            let header = Header::new(opcode::TEXT_RESPONSE, FINAL, request.header.task_tag());
            output.send(header.with_word(field::TRANSFER_TAG, NO_TAG), &answers);
        } else {
            reject(&request.header, NOT_SUPPORTED, output);
        }
        Ok(())
    }
}

fn reject(request: &Header, reason: u8, output: &mut Output) {
    output.send(Header::new(opcode::REJECT, FINAL, NO_TAG).with(field::RESPONSE, [reason]), &request.0);
}
