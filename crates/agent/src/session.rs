//! One connection to a provisioner.

use crate::init::say;
use crate::network::Link;
use crate::orders::Node;
use crate::{discover, kexec, sysfs};
use rackshare_stage::{Answer, Hello, Order, PULSE, VERSION, line};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use std::io::{self, BufReader, ErrorKind, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// How long a silent provisioner is waited for. An idle node may have been moved to another VLAN, and must notice soon.
const IDLE_PATIENCE: Duration = Duration::from_secs(2);
const WORKING_PATIENCE: Duration = Duration::from_secs(20);
/// For the last answer to leave before the NIC is stopped.
const FAREWELL: Duration = Duration::from_millis(50);
const BUFFER_BYTES: usize = 256 << 10;

type Reader = BufReader<TcpStream>;

/// Until the connection ends.
pub(crate) fn obey(node: &'static Node, link: &Link) -> io::Result<()> {
    let result = converse(node, link);
    // An order that is still reading from it ends too.
    let _ = link.stream.shutdown(Shutdown::Both);
    result
}

fn converse(node: &'static Node, link: &Link) -> io::Result<()> {
    let mut stream = &link.stream;
    let boot_id = sysfs::text("/proc/sys/kernel/random/boot_id");
    line::write(stream, &Hello { version: VERSION, boot_id, architecture: discover::ARCHITECTURE })?;
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, stream.try_clone()?);
    loop {
        SockRef::from(stream).set_tcp_user_timeout(Some(IDLE_PATIENCE))?;
        let order: Order = line::read(&mut reader).inspect_err(|error| {
            if error.kind() == ErrorKind::InvalidData {
                let reason = format!("the stage does not know this order ({error}); build it again");
                let _ = line::write(stream, &Answer::Failed { reason });
            }
        })?;
        SockRef::from(stream).set_tcp_user_timeout(Some(WORKING_PATIENCE))?;
        let is_boot = matches!(order, Order::Boot { .. } | Order::Sealed);
        let answer;
        (answer, reader) = work(node, link, order, reader)?;
        line::write(stream, &answer)?;
        if is_boot && !matches!(answer, Answer::Failed { .. }) {
            stream.shutdown(Shutdown::Write)?;
            stream.set_read_timeout(Some(FAREWELL))?;
            let _ = stream.read(&mut [0]);
            let error = kexec::start();
            say(format_args!("cannot start the kernel: {error}"));
            return Err(error);
        }
    }
}

/// The order runs on a thread, which outlives the connection if it must: a drive cannot be stopped while it erases.
fn work(node: &'static Node, link: &Link, order: Order, mut reader: Reader) -> io::Result<(Answer, Reader)> {
    let (ended, running) = io::pipe()?;
    let nic = link.nic.clone();
    let awaited = Arc::new(());
    let is_awaited = Arc::downgrade(&awaited);
    let worker = thread::Builder::new().spawn(move || {
        let _running = running;
        let answer =
            node.carry_out(order, &mut reader, &nic, || is_awaited.strong_count() > 0).unwrap_or_else(|error| {
                say(format_args!("failed: {error:#}"));
                Answer::Failed { reason: format!("{error:#}") }
            });
        (answer, reader)
    })?;
    let pause = Timespec::try_from(PULSE / 2).map_err(io::Error::other)?;
    loop {
        let mut events = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&link.stream, PollFlags::RDHUP)];
        poll(&mut events, Some(&pause))?;
        match events.map(|event| !event.revents().is_empty()) {
            [_, true] => return Err(ErrorKind::ConnectionAborted.into()),
            [true, _] => break,
            _ => line::write(&link.stream, &Answer::Working)?,
        }
    }
    worker.join().map_err(|_| {
        let reason = "the agent has a fault; see the node's console";
        let _ = line::write(&link.stream, &Answer::Failed { reason: reason.into() });
        io::Error::other(reason)
    })
}
