//! What the child gives up before it reads a byte of the disk. It has one thread.

use super::Limits;
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::error::Error;

const NOBODY: u32 = 65_534;

/// Its socket, its memory, and what Rust's runtime needs. Any other call kills it.
const ALLOWED_CALLS: &[libc::c_long] = &[
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_write,
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_sigaltstack,
];

pub(super) fn enter(limits: &Limits) -> Result<(), Box<dyn Error>> {
    // SAFETY: this early in `main`, nothing owns a descriptor beyond the standard three.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        return Err(std::io::Error::last_os_error().into());
    }
    for (resource, most) in [(Resource::As, limits.memory_bytes), (Resource::Core, 0), (Resource::Fsize, 0)] {
        process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    // The lower limit's signal tells the parent why the child ended.
    let cpu = Rlimit { current: Some(limits.cpu_seconds), maximum: Some(limits.cpu_seconds + 1) };
    process::setrlimit(Resource::Cpu, cpu)?;
    if process::geteuid().is_root() {
        become_nobody()?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // Other processes of the same user must not see a tenant's files in its memory.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let rules = ALLOWED_CALLS.iter().map(|&call| (call, Vec::new())).collect();
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::KillProcess, SeccompAction::Allow, architecture)?;
    // This also sets `no_new_privs`.
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn become_nobody() -> Result<(), Errno> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    match thread::set_thread_res_gid(group, group, group) {
        // The root of a user namespace that has no other user.
        Err(Errno::INVAL) => return Ok(()),
        changed => changed?,
    }
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_uid(user, user, user)
}
