//! A machine's power and boot device, as its BMC controls them.
//!
//! One thread owns the state and answers one request at a time, so a status is true as soon as a command returns.
//! Requests and answers are single lines in the words of `ipmi_sim`'s `chassis_control` program.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};

use crate::error::{During, LabError};
use crate::monitor::Monitor;
use crate::process::{Daemon, PATIENCE, append_to};
use crate::qemu::Qemu;
use crate::serial::{Output, SerialCable};
use crate::tpm;

const MAX_REQUEST_BYTES: u64 = 64;

enum Power {
    Off,
    SelfTest { since: Instant },
    // In this order: the output ends only once QEMU has.
    Running { monitor: Monitor, _qemu: Daemon, _tpm: Option<Daemon>, _output: Output },
}

pub(crate) struct Chassis {
    qemu: Qemu,
    cable: SerialCable,
    log: PathBuf,
    power: Power,
    boot_device: String,
}

/// Dropping this cuts the power.
pub(crate) struct RunningChassis {
    requests: TcpListener,
    thread: Option<JoinHandle<()>>,
}

impl Chassis {
    pub(crate) fn new(qemu: Qemu, cable: SerialCable, log: PathBuf) -> Self {
        Self { qemu, cable, log, power: Power::Off, boot_device: "none".to_owned() }
    }

    pub(crate) fn start(self, requests: TcpListener) -> io::Result<RunningChassis> {
        let listener = requests.try_clone()?;
        let thread = thread::Builder::new().name("lab-chassis".into()).spawn(move || self.serve(&listener))?;
        Ok(RunningChassis { requests, thread: Some(thread) })
    }

    fn serve(mut self, listener: &TcpListener) {
        loop {
            let timeout = self.self_test_left().and_then(|left| Timespec::try_from(left).ok());
            let mut ready = vec![PollFd::new(listener, PollFlags::IN)];
            if let Power::Running { monitor, .. } = &self.power {
                ready.push(PollFd::new(monitor, PollFlags::HUP));
            }
            let _ = poll(&mut ready, timeout.as_ref()); // Interrupted, it is only early.
            let (request, has_stopped) = (ready[0].revents(), ready.get(1).is_some_and(|it| !it.revents().is_empty()));
            if request.contains(PollFlags::HUP) {
                return;
            }
            if has_stopped && let Power::Running { monitor, .. } = &mut self.power {
                let restarts = monitor.guest_asked_for_reset();
                self.power = if restarts { Power::SelfTest { since: Instant::now() } } else { Power::Off };
            }
            let mut outcome = self.finish_self_test();
            if request.contains(PollFlags::IN) {
                outcome = outcome.and(listener.accept().and_then(|(bmc, _)| self.answer(&bmc)).during("serve the BMC"));
            }
            if let Err(error) = outcome {
                self.note(&error);
            }
        }
    }

    fn answer(&mut self, mut bmc: &TcpStream) -> io::Result<()> {
        bmc.set_read_timeout(Some(PATIENCE))?;
        let mut request = String::new();
        BufReader::new(bmc.take(MAX_REQUEST_BYTES)).read_line(&mut request)?;
        // Hanging up without an answer makes the BMC report a failure.
        let answer = self.apply(&request).map_err(io::Error::other)?;
        bmc.write_all(format!("{answer}\n").as_bytes())
    }

    fn apply(&mut self, request: &str) -> Result<String, LabError> {
        let on = !matches!(self.power, Power::Off);
        match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["get", "power"] => return Ok(format!("power:{}", u8::from(on))),
            ["get", "boot"] => return Ok(format!("boot:{}", self.boot_device)),
            ["set", "boot", device] => device.clone_into(&mut self.boot_device),
            ["set", "power", "0"] => self.power = Power::Off,
            ["set", "power", "1"] if !on => self.start_afresh()?,
            ["set", "reset", "1"] if on => self.start_afresh()?,
            ["set", "shutdown", "1"] => match &mut self.power {
                Power::Running { monitor, .. } => _ = monitor.press_power_button(), // Fails only if it has just stopped.
                // Before the firmware runs, the button simply cuts the power.
                _ => self.power = Power::Off,
            },
            ["set", "power" | "reset", "1"] => {}
            _ => return Err(io::Error::from(io::ErrorKind::Unsupported)).during(request.trim()),
        }
        Ok(String::new())
    }

    fn start_afresh(&mut self) -> Result<(), LabError> {
        self.power = Power::SelfTest { since: Instant::now() };
        self.finish_self_test()
    }

    fn self_test_left(&self) -> Option<Duration> {
        match self.power {
            Power::SelfTest { since } => Some(self.qemu.spec.self_test.saturating_sub(since.elapsed())),
            _ => None,
        }
    }

    /// Starts the firmware if that is due. A machine that cannot start is off.
    fn finish_self_test(&mut self) -> Result<(), LabError> {
        if self.self_test_left() == Some(Duration::ZERO) {
            self.power = Power::Off;
            let mut command = self.qemu.command(matches!(self.boot_device.as_str(), "pxe" | "none"))?;
            let monitor = Monitor::attach(&mut command).during("attach the monitor")?;
            let tpm = self.qemu.spec.tpm.then(|| tpm::start(&self.qemu.run)).transpose()?;
            let (reads, writes, output) = self.cable.plug_in().during("plug in the serial cable")?;
            let qemu = Daemon::start_wired(&mut command, reads.into(), writes.into(), &self.log);
            drop(command); // It holds the machine's end of the cable, which `output` waits for.
            self.power = Power::Running { monitor, _qemu: qemu?, _tpm: tpm, _output: output };
        }
        Ok(())
    }

    fn note(&self, error: &LabError) {
        if let Ok(mut log) = append_to(&self.log) {
            let _ = writeln!(log, "chassis: {error}");
        }
    }
}

impl Drop for RunningChassis {
    fn drop(&mut self) {
        let _ = shutdown(&self.requests, Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
