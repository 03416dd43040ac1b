//! QEMU's monitor: the power button, and why a machine stopped.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};

/// It hangs up when QEMU exits.
pub(crate) struct Monitor(UnixStream);

impl Monitor {
    /// `qemu` holds the other end until it is dropped.
    pub(crate) fn attach(qemu: &mut Command) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.write_all(br#"{"execute": "qmp_capabilities"}"#)?;
        qemu.args(["-chardev", &format!("socket,id=qmp,fd={}", theirs.as_raw_fd()), "-mon", "qmp,mode=control"]);
        // SAFETY: fcntl may be called between fork and exec.
        unsafe { qemu.pre_exec(move || Ok(fcntl_setfd(&theirs, FdFlags::empty())?)) };
        Ok(Self(ours))
    }

    pub(crate) fn press_power_button(&mut self) -> io::Result<()> {
        self.0.write_all(br#"{"execute": "system_powerdown"}"#)
    }

    /// Waits for the hang-up.
    pub(crate) fn guest_asked_for_reset(&mut self) -> bool {
        let mut events = String::new();
        let _ = self.0.read_to_string(&mut events); // What came before an error is kept.
        events.contains(r#""guest-reset""#)
    }
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
