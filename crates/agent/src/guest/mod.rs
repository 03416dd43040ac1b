//! The first process in a tenant's own initramfs, and the process that it leaves behind.
//!
//! It loads the image's modules, forks, waits until the child has the disks, and becomes the image's `/init`. The child
//! is the `resident`: it holds the `session`, and logs in again whenever the connection drops. `drop_ins` keep the
//! image's own services from undoing that.
//!
//! An attested system's `secrets` add to this: the session may go through `wireguard` and lead to an `encrypted` disk,
//! and the resident then follows the provisioner's `notices` and sends it `reports` of what `ima` has measured.

mod disks;
mod drop_ins;
mod encrypted;
mod ima;
mod local_disks;
mod login;
mod netlink;
mod nic;
mod notices;
mod reports;
mod resident;
mod secrets;
mod session;
mod transport;
mod wireguard;

use crate::init::say;
use crate::sysfs;
use anyhow::{Context, Result};
use rackshare_stage::{Login, guest};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use socket2::{Domain, Socket, Type};
use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Short, because TCP waits ever longer between its own tries.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) fn run() -> ! {
    // Called back by initramfs-tools, as `drop_ins` has arranged.
    if std::process::id() != 1 {
        let outcome = read_login().and_then(|login| drop_ins::write(&login, &env::args().nth(1).context("no NIC")?));
        std::process::exit(outcome.inspect_err(|error| eprintln!("rackshare: {error:#}")).is_err().into());
    }
    let Err(error) = start();
    eprintln!("rackshare: cannot start this system: {error:#}");
    // If this process ended, the kernel's panic would push the reason off the screen.
    loop {
        thread::park();
    }
}

fn start() -> Result<std::convert::Infallible> {
    let login = read_login()?;
    let is_attested = fs::exists(guest::GUARD)?;
    let guard = secrets::take_guard()?;
    mount_kernel_file_systems()?;
    for module in sysfs::children(guest::MODULES) {
        _ = rustix::system::finit_module(fs::File::open(module)?, c"", 0);
    }
    let nic = persist(|| nic::Nic::find(&login.mac));
    if is_attested {
        local_disks::hide(&nic.name)?;
    }

    let (mut ready, tell_ready) = io::pipe()?;
    // SAFETY: this is the only thread, so the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).context("cannot fork"),
        0 => {
            let Err(error) = resident::run(&login, guard, &nic, tell_ready);
            say(format_args!("{error:#}"));
            std::process::exit(1);
        }
        _ => drop(tell_ready),
    }
    ready.read_exact(&mut [0]).ok().context("it has no disk")?;
    drop_ins::arrange(&login, &nic.name)?;

    for (_, path) in KERNEL_FILE_SYSTEMS {
        unmount(path, UnmountFlags::DETACH)?;
    }
    Err(Command::new("/init").args(env::args_os().skip(1)).exec()).context("cannot run the image's /init")
}

fn read_login() -> Result<Login> {
    Ok(serde_json::from_slice(&fs::read(guest::LOGIN).context(guest::LOGIN)?)?)
}

const KERNEL_FILE_SYSTEMS: [(&str, &str); 3] = [("sysfs", "/sys"), ("proc", "/proc"), ("devtmpfs", "/dev")];

fn mount_kernel_file_systems() -> Result<()> {
    for (kind, path) in KERNEL_FILE_SYSTEMS {
        fs::create_dir_all(path)?;
        mount(kind, path, kind, MountFlags::NOSUID, None).with_context(|| format!("cannot mount {path}"))?;
    }
    Ok(())
}

/// A connection in the mesh is tied to its interface, so that it never takes the default route and nothing that came
/// unencrypted can enter it.
fn connect(to: SocketAddr, in_mesh: bool) -> io::Result<TcpStream> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    if in_mesh {
        socket.bind_device(Some(wireguard::INTERFACE.as_bytes()))?;
    }
    socket.connect_timeout(&to.into(), CONNECT_PATIENCE)?;
    socket.set_tcp_nodelay(true)?;
    Ok(socket.into())
}

/// Tries until it works, and meanwhile says now and then why it does not.
fn persist<T>(mut attempt: impl FnMut() -> Result<T>) -> T {
    let mut complain_at = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if Instant::now() >= complain_at => {
                say(format_args!("{error:#}; still trying"));
                complain_at = Instant::now() + COMPLAINT_INTERVAL;
            }
            Err(_) => {}
        }
        thread::sleep(RETRY_PAUSE);
    }
}
