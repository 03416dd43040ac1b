//! The cable between a machine's serial port and its BMC.
//!
//! The BMC's end stays connected for the life of the lab. Were it connected straight to QEMU, `ipmi_sim` would
//! retry only every ten seconds, and lose what the firmware prints meanwhile.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::ioctl_fionbio;
use rustix::pipe::fcntl_setpipe_size;

/// 115200 baud. QEMU's port has no speed limit, and its bursts would overflow the 16 KiB that `ipmi_sim` buffers.
const BYTE_TIME: Duration = Duration::from_micros(87);
/// How far the machine may run ahead of the cable: a third of a second.
const BACKLOG_BYTES: usize = 4096;

type Keyboard = Arc<Mutex<Option<PipeWriter>>>;

pub(crate) struct SerialCable {
    bmc: TcpStream,
    log: File,
    keyboard: Keyboard,
}

/// Carries a machine's output until its end is closed. Dropping this waits for the last byte.
pub(crate) struct Output(Option<JoinHandle<()>>);

impl SerialCable {
    pub(crate) fn new(bmc: TcpStream, log: File) -> io::Result<Self> {
        bmc.set_nodelay(true)?;
        let keyboard = Keyboard::default();
        let (from, to) = (bmc.try_clone()?, keyboard.clone());
        thread::Builder::new().name("lab-keyboard".into()).spawn(move || carry_input(from, &to))?;
        Ok(Self { bmc, log, keyboard })
    }

    /// Returns the ends from which a machine reads and to which it writes.
    pub(crate) fn plug_in(&self) -> io::Result<(PipeReader, PipeWriter, Output)> {
        let (machine_reads, typed) = io::pipe()?;
        ioctl_fionbio(&typed, true)?;
        *self.keyboard.lock().unwrap_or_else(PoisonError::into_inner) = Some(typed);

        let (printed, machine_writes) = io::pipe()?;
        fcntl_setpipe_size(&printed, BACKLOG_BYTES)?;
        let (bmc, log) = (self.bmc.try_clone()?, self.log.try_clone()?);
        let thread = thread::Builder::new().name("lab-console".into()).spawn(|| carry_output(printed, bmc, log))?;
        Ok((machine_reads, machine_writes, Output(Some(thread))))
    }
}

impl Drop for SerialCable {
    fn drop(&mut self) {
        let _ = self.bmc.shutdown(Shutdown::Both);
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

fn carry_input(mut bmc: TcpStream, keyboard: &Keyboard) {
    let mut buffer = [0; 256];
    while let Ok(length @ 1..) = bmc.read(&mut buffer) {
        if let Some(machine) = keyboard.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
            // As on a real cable, what is typed at a machine that is off or not reading is lost.
            let _ = machine.write(&buffer[..length]);
        }
    }
}

fn carry_output(mut machine: PipeReader, mut bmc: TcpStream, mut log: File) {
    let mut buffer = [0; 128];
    while let Ok(length @ 1..) = machine.read(&mut buffer) {
        // Neither a full disk nor a dead BMC stops the machine.
        let _ = log.write_all(&buffer[..length]);
        let _ = bmc.write_all(&buffer[..length]);
        thread::sleep(BYTE_TIME * u32::try_from(length).expect("the buffer is small"));
    }
}
