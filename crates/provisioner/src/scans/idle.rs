//! Work that gets only the processor time and disk time that nothing else of this provisioner wants.
//!
//! A thread cannot get its priority back without privileges, so each job has its own, whose child processes inherit
//! it. They stay in this session: the kernel's autogroups would give a new one as much time as all of the iSCSI target.
//! Such a thread can be kept waiting for long, so it must take no lock that a node's I/O needs.

use rackshare_scan::Source;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread;

const IOPRIO_WHO_PROCESS: libc::c_int = 1;
const IOPRIO_IDLE: libc::c_int = 3 << 13;

fn lower_priority() -> io::Result<()> {
    // SAFETY: 0 names the calling thread, and the parameter, for which all zeros are valid, outlives the call.
    let has_failed = unsafe {
        libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) != 0
            || libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_IDLE) != 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub(super) fn run<T: Send>(job: impl FnOnce() -> T + Send) -> T {
    let lowered = || (lower_priority(), job());
    let outcome = thread::scope(|scope| scope.spawn(lowered).join());
    let (lowered, value) = outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    if let Err(error) = lowered {
        tracing::warn!("scans may slow nodes down, since their priority cannot be lowered: {error}");
    }
    value
}

/// For a source that takes such locks, as Ceph's library and the cache do. It is read at the usual priority.
pub(super) fn run_apart_from<T: Send>(source: &dyn Source, job: impl FnOnce(&dyn Source) -> T + Send) -> T {
    let (sender, requests) = mpsc::channel::<Request>();
    let relay = Relay { size: source.size(), requests: sender };
    thread::scope(|scope| {
        scope.spawn(move || {
            for (mut buffer, offset, reply) in requests {
                _ = reply.send(source.read_at(&mut buffer, offset).map(|()| buffer));
            }
        });
        run(move || job(&relay))
    })
}

type Request = (Vec<u8>, u64, Sender<io::Result<Vec<u8>>>);

struct Relay {
    size: u64,
    requests: Sender<Request>,
}

impl Source for Relay {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (reply, answer) = mpsc::channel();
        self.requests.send((vec![0; buffer.len()], offset, reply)).map_err(io::Error::other)?;
        buffer.copy_from_slice(&answer.recv().map_err(io::Error::other)??);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn priorities_of_a_child() -> String {
        let shown = std::process::Command::new("sh").args(["-c", "chrt -p $$; ionice -p $$"]).output().unwrap();
        String::from_utf8(shown.stdout).unwrap()
    }

    /// Each byte tells whether the thread that read it was idle.
    struct Telltale;

    impl Source for Telltale {
        fn size(&self) -> u64 {
            2
        }

        fn read_at(&self, buffer: &mut [u8], _: u64) -> io::Result<()> {
            buffer.fill(if priorities_of_a_child().contains("SCHED_IDLE") { b'y' } else { b'n' });
            Ok(())
        }
    }

    #[test]
    fn a_job_and_its_children_are_idle_but_not_its_source() {
        let mut read = [0; 2];
        let shown = run_apart_from(&Telltale, |source| source.read_at(&mut read, 0).map(|()| priorities_of_a_child()));
        let shown = shown.unwrap();
        assert!(shown.contains("SCHED_IDLE") && shown.ends_with("idle\n"), "{shown}");
        assert_eq!(&read, b"nn");
    }
}
