//! Moving the program into namespaces of its own.
//!
//! ```text
//! the original process    forwards signals, and exits as the program does
//! └─ init                 PID 1 inside; the same, and it reaps orphans
//!    └─ the program       the only one in which `isolate` returns
//! ```
//!
//! The kernel kills init when its parent dies, and every process inside when init dies. The namespaces have no
//! names, so their mounts and interfaces go with the last process. No clean-up code has to run.

use std::io::{self, PipeReader};
use std::mem::MaybeUninit;
use std::process::{Command, exit};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, ptr};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::process::{Pid, Signal, WaitOptions, getegid, geteuid, set_parent_process_death_signal, wait};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::error::{During, LabError};
use crate::process;
use crate::requirements::search_path;

/// Covered with a private tmpfs. Sockets need a short path, and the site needs the same one at every start. Making
/// a new directory would take root and leave it behind; this one always exists, and hides nobody's data.
pub(crate) const PRIVATE_TMPFS: &str = "/run/lock";

static ISOLATED: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_isolated() -> bool {
    ISOLATED.load(Ordering::Relaxed)
}

/// Enters new network, PID and mount namespaces, and without root a user namespace in which this user is root.
///
/// It forks and returns only in a descendant, which has its own `/proc`, only a loopback interface, and
/// `/usr/sbin` on its `PATH`. Sockets opened before stay in the host's network. It fails if other threads exist.
pub fn isolate() -> Result<(), LabError> {
    if fs::read_dir("/proc/self/task").during("count this process's threads")?.count() != 1 {
        return Err(io::Error::other("other threads are running")).during("isolate the lab");
    }
    // SAFETY: no other thread exists to read the environment.
    unsafe { env::set_var("PATH", search_path()) };
    enter_namespaces().during("make the lab's namespaces, which needs root or user namespaces")?;

    // From before the forks, so that a signal waits for its supervisor and is never lost.
    let signals = BlockedSignals::block();
    let (parent_gone, parent_alive) = io::pipe().during("make a pipe")?;
    if let Some(init) = fork()? {
        signals.supervise(init);
    }
    drop(parent_alive);
    die_with_parent(&parent_gone).during("tie the lab to its parent")?;
    mount_private_file_systems().during("mount the lab's /proc and tmpfs")?;
    if let Some(program) = fork()? {
        signals.supervise(program);
    }
    signals.unblock();

    process::run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    ISOLATED.store(true, Ordering::Relaxed);
    Ok(())
}

fn enter_namespaces() -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    let mut flags = UnshareFlags::NEWNET | UnshareFlags::NEWPID | UnshareFlags::NEWNS;
    flags.set(UnshareFlags::NEWUSER, !user.is_root());
    // SAFETY: only unsharing the file descriptor table is unsafe, and these flags do not.
    unsafe { unshare_unsafe(flags) }?;
    if !user.is_root() {
        // Only root keeps its capabilities when it runs another program.
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("0 {} 1", group.as_raw()))?;
    }
    Ok(())
}

fn mount_private_file_systems() -> rustix::io::Result<()> {
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("proc", "/proc", "proc", flags, None)?;
    mount("lab", PRIVATE_TMPFS, "tmpfs", flags, c"mode=700")
}

/// The child's id in the parent, and `None` in the child.
fn fork() -> Result<Option<Pid>, LabError> {
    // SAFETY: `isolate` checked that this is the only thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).during("fork"),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn die_with_parent(parent_gone: &PipeReader) -> rustix::io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The parent may have died before that call. It is outside this PID namespace, so only the pipe can tell.
    if poll(&mut [PollFd::new(parent_gone, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
        exit(1);
    }
    Ok(())
}

/// The signals that a supervisor waits for.
struct BlockedSignals(libc::sigset_t);

impl BlockedSignals {
    fn block() -> Self {
        let mut set = MaybeUninit::uninit();
        // SAFETY: `sigemptyset` initialises the set, and with valid signal numbers none of these calls can fail.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGCHLD] {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), ptr::null_mut());
            // Were it inherited as ignored, children would vanish without a status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            Self(set.assume_init())
        }
    }

    fn unblock(self) {
        // SAFETY: the set is initialised.
        unsafe { libc::sigprocmask(libc::SIG_UNBLOCK, &self.0, ptr::null_mut()) };
    }

    fn next(&self) -> libc::siginfo_t {
        let mut info = MaybeUninit::uninit();
        // SAFETY: the set is initialised, and so is `info` once the call succeeds. It fails only when interrupted.
        unsafe {
            while libc::sigwaitinfo(&self.0, info.as_mut_ptr()) == -1 {}
            info.assume_init()
        }
    }

    fn supervise(&self, child: Pid) -> ! {
        loop {
            let signal = self.next();
            match signal.si_signo {
                libc::SIGCHLD => reap(child),
                // The terminal sends Ctrl-C to the program too, which must not take it for a second one.
                libc::SIGINT if signal.si_code == libc::SI_KERNEL => {}
                // SAFETY: the call takes no pointers, and an unreaped child's id cannot have been reused.
                other => _ = unsafe { libc::kill(child.as_raw_pid(), other) },
            }
        }
    }
}

/// Collects every process that has ended, and exits as `child` did if it is one of them.
fn reap(child: Pid) {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if pid == child {
            exit(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1));
        }
    }
}
