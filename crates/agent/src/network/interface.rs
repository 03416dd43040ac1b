//! Setting a network interface up.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;

/// It takes all multicast, as LLDP is.
pub(crate) fn bring_up(name: &str) -> io::Result<()> {
    #[expect(clippy::cast_possible_truncation, reason = "these flags are in the lower half")]
    let flags = (libc::IFF_UP | libc::IFF_MULTICAST | libc::IFF_ALLMULTI) as i16;
    set(name, libc::SIOCSIFFLAGS, &flags.to_ne_bytes())
}

pub(crate) fn set_address(name: &str, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    set(name, libc::SIOCSIFADDR, &socket_address(address))?;
    set(name, libc::SIOCSIFNETMASK, &socket_address(mask))
}

/// With its last address, the kernel forgets an interface's routes and neighbours.
pub(crate) fn clear_address(name: &str) -> io::Result<()> {
    set(name, libc::SIOCSIFADDR, &socket_address(Ipv4Addr::UNSPECIFIED))
}

pub(crate) fn add_default_route(router: Ipv4Addr) -> io::Result<()> {
    // SAFETY: zeros are a valid `rtentry`, a `sockaddr` has room for each address, and the call only reads the entry.
    unsafe {
        let mut route: libc::rtentry = std::mem::zeroed();
        for (field, address) in [(&raw mut route.rt_dst, Ipv4Addr::UNSPECIFIED), (&raw mut route.rt_gateway, router)] {
            let bytes = socket_address(address);
            field.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
        }
        route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        match libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &raw const route) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn socket_address(address: Ipv4Addr) -> Vec<u8> {
    // On a little-endian machine these four bytes are the family and a port of zero.
    [libc::AF_INET.to_le_bytes(), address.octets()].concat()
}

fn set(name: &str, request: libc::Ioctl, value: &[u8]) -> io::Result<()> {
    let mut ifreq = [0; size_of::<libc::ifreq>()];
    ifreq[..name.len()].copy_from_slice(name.as_bytes());
    ifreq[libc::IFNAMSIZ..][..value.len()].copy_from_slice(value);
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    // SAFETY: these requests read one `ifreq`, with no pointer in it.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, ifreq.as_mut_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
