//! Making the TUN device. It lasts as long as one of its queues is open.

use crate::{INTERFACE, MTU};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

pub(crate) fn create(queues: usize, address: Ipv4Addr, prefix_len: u8) -> io::Result<Vec<File>> {
    let host_bits = 32u32.checked_sub(prefix_len.into()).ok_or(io::ErrorKind::InvalidInput)?;
    let mask = Ipv4Addr::from(u32::MAX.checked_shl(host_bits).unwrap_or(0));
    let queues = (0..queues).map(|number| open_queue(number == 0)).collect::<io::Result<_>>()?;
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // On a little-endian machine the first four bytes are the family and a port of zero.
    let socket_address = |address: Ipv4Addr| [libc::AF_INET.to_le_bytes(), address.octets()].concat();
    set(&socket, libc::SIOCSIFMTU, &i32::from(MTU).to_ne_bytes())?;
    set(&socket, libc::SIOCSIFADDR, &socket_address(address))?;
    set(&socket, libc::SIOCSIFNETMASK, &socket_address(mask))?;
    set(&socket, libc::SIOCSIFFLAGS, &(libc::IFF_UP | libc::IFF_NOARP).to_le_bytes())?;
    Ok(queues)
}

fn open_queue(is_first: bool) -> io::Result<File> {
    let queue = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let exclusive = if is_first { libc::IFF_TUN_EXCL } else { 0 };
    let flags = libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_MULTI_QUEUE | exclusive;
    set(&queue, libc::TUNSETIFF, &flags.to_le_bytes())?;
    let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4);
    // SAFETY: this request takes a number.
    match unsafe { libc::ioctl(queue.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) } {
        0 => Ok(queue),
        _ => Err(io::Error::last_os_error()),
    }
}

fn set(through: &impl AsRawFd, request: libc::Ioctl, value: &[u8]) -> io::Result<()> {
    let mut ifreq = [0; size_of::<libc::ifreq>()];
    ifreq[..INTERFACE.len()].copy_from_slice(INTERFACE.as_bytes());
    ifreq[libc::IFNAMSIZ..][..value.len()].copy_from_slice(value);
    // SAFETY: these requests use one `ifreq`, with no pointer in it.
    match unsafe { libc::ioctl(through.as_raw_fd(), request, ifreq.as_mut_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
