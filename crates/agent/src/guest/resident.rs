//! The process that stays. While the connection is down the root disk is too, so it must need nothing from there.

use super::encrypted::Encrypted;
use super::nic::Nic;
use super::session::Session;
use super::wireguard::WireGuard;
use super::{disks, ima, mount_kernel_file_systems, notices, persist};
use crate::init::say;
use anyhow::{Context, Result, ensure};
use rackshare_stage::Login;
use rackshare_stage::guard::Guard;
use rustix::mount::{MountFlags, mount, mount_move};
use rustix::process::DumpableBehavior;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::convert::Infallible;
use std::io::{self, PipeWriter, Write};
use std::{env, fs, thread};

const HOME: &str = "/rackshare/home";
const PR_SET_IO_FLUSHER: libc::c_int = 57;

/// Writes a byte to `ready` once the kernel has found the disks.
pub(super) fn run(login: &Login, guard: Guard, nic: &Nic, mut ready: PipeWriter) -> Result<Infallible> {
    move_out().context("cannot leave the initramfs")?;
    become_lasting().context("cannot protect the process that keeps the disks")?;
    let wireguard: Option<&WireGuard> = guard.mesh.map(|mesh| &*Box::leak(Box::new(WireGuard::new(mesh))));
    if let Some(WireGuard { mesh, .. }) = wireguard {
        super::wireguard::hide_address(mesh.address).context("cannot add a routing rule with this kernel")?;
    }
    let is_measured = wireguard.is_some_and(|wireguard| wireguard.mesh.watched)
        && ima::load_policy().inspect_err(|error| say(format_args!("this node cannot report: {error:#}"))).is_ok();
    let mut session = Session::create(login, wireguard.is_some())
        .context("cannot make an iSCSI session with this kernel's iscsi_tcp")?;
    let log_in = |session: &mut Session| {
        persist(|| {
            nic.configure(login).context("cannot set up the NIC")?;
            if let Some(wireguard) = wireguard {
                wireguard.configure().context("cannot set up the mesh")?;
                // WireGuard would repeat a lost handshake only after five seconds.
                ensure!(nic.has_carrier(), "the NIC has no link");
            }
            session.log_in().with_context(|| format!("cannot log in to {}", login.portal))
        });
    };
    log_in(&mut session);
    if let Some(wireguard) = wireguard {
        notices::follow(wireguard, is_measured)?;
    }

    // A scan waits while the connection is down, so the thread that mends the connection never starts one.
    let (host, key) = (session.host, guard.disk);
    spawn(move || {
        persist(|| disks::scan(host));
        match key.map(|key| Encrypted::open(key, persist(|| disks::first(host)))).transpose() {
            Ok(mut encrypted) => {
                _ = ready.write_all(&[1]);
                persist(|| disks::watch(host, encrypted.as_mut()));
            }
            Err(error) => say(format_args!("cannot open the encrypted volume: {error:#}")),
        }
    })?;
    loop {
        say(format_args!("lost the disks' connection ({}), and I/O waits", session.await_failure()));
        log_in(&mut session);
        say("the disks are back");
    }
}

/// With a small stack, since all of it is locked.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(128 << 10).spawn(job).map(drop)
}

/// Into an empty root of its own: the image's `/init` deletes the initramfs, and moves its mounts.
fn move_out() -> Result<()> {
    // SAFETY: only unsharing the file descriptor table is unsafe, and this flag does not.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    fs::create_dir_all(HOME)?;
    mount("tmpfs", HOME, "tmpfs", MountFlags::empty(), c"mode=700")?;
    env::set_current_dir(HOME)?;
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")?;
    mount_kernel_file_systems()
}

fn become_lasting() -> Result<()> {
    unsafe extern "C" {
        /// The C library's pointer to `argv[0]`.
        static program_invocation_name: *mut u8;
    }
    rustix::process::setsid()?;
    rustix::thread::set_name(c"rackshare-agent")?;
    fs::write("/proc/self/oom_score_adj", "-1000")?;
    // A core dump would put its keys on a disk.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Not real time: the kernel's WireGuard, which carries what it says, is not either.
    rustix::process::setpriority_process(None, -20)?;
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: `argv[0]` is writable and not empty, and no other thread exists. The calls take no pointers.
    unsafe {
        // systemd spares such a process when it switches root and when it shuts down.
        program_invocation_name.write(b'@');
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_IGN);
        }
        for standard in 0..3 {
            libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), standard);
        }
        // So that the kernel never finds memory for it by writing to a disk. Linux has this since 5.6.
        libc::prctl(PR_SET_IO_FLUSHER, 1_usize, 0_usize, 0_usize, 0_usize);
        if libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) != 0 {
            return Err(io::Error::last_os_error().into());
        }
    }
    Ok(())
}
