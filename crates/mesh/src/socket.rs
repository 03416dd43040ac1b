//! A UDP socket that moves a train of equally long datagrams in one call. It never waits: what finds no room is lost.

use rustix::net::sockopt;
use socket2::{Domain, MsgHdr, Type};
use std::io::{self, ErrorKind, IoSlice};
use std::mem::zeroed;
use std::net::{SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

const BUFFER_BYTES: usize = 16 << 20;
/// A train is one datagram to the kernel, and has at most `UDP_MAX_SEGMENTS`.
pub(crate) const TRAIN_BYTES: usize = 65_507;
pub(crate) const TRAIN_DATAGRAMS: usize = 64;

pub(crate) struct Socket(UdpSocket);

/// A control message with one number.
#[repr(C)]
struct Control<T> {
    header: libc::cmsghdr,
    value: T,
}

impl Socket {
    /// Sockets with the same address share the senders between them.
    pub(crate) fn bind(address: SocketAddrV4) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_reuse_port(true)?;
        // Only the host's root may pass the system's limits.
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES))?;
        sockopt::set_socket_send_buffer_size_force(&socket, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_send_buffer_size(&socket, BUFFER_BYTES))?;
        // SAFETY: the option is an `int`. A kernel without it delivers datagrams one by one.
        unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_UDP, libc::UDP_GRO, std::ptr::from_ref(&1i32).cast(), 4)
        };
        socket.bind(&address.into())?;
        Ok(Self(socket.into()))
    }

    pub(crate) fn send(&self, datagram: &[u8], to: SocketAddrV4) {
        _ = self.0.send_to(datagram, to);
    }

    /// Each datagram but the last is `stride` long.
    pub(crate) fn send_train(&self, train: &[u8], stride: usize, to: SocketAddrV4) {
        if train.len() > stride {
            const LENGTH: usize = size_of::<libc::cmsghdr>() + size_of::<u16>();
            let mut control = [0; size_of::<Control<u16>>()];
            control[..8].copy_from_slice(&(LENGTH as u64).to_ne_bytes());
            control[8..12].copy_from_slice(&libc::SOL_UDP.to_ne_bytes());
            control[12..16].copy_from_slice(&libc::UDP_SEGMENT.to_ne_bytes());
            control[16..LENGTH].copy_from_slice(&u16::try_from(stride).unwrap_or(u16::MAX).to_ne_bytes());
            let (address, buffers) = (to.into(), [IoSlice::new(train)]);
            let message = MsgHdr::new().with_addr(&address).with_buffers(&buffers).with_control(&control);
            // The kernel refuses a train for a NIC that makes no checksums, and for a path that needs fragments.
            if !socket2::SockRef::from(&self.0)
                .sendmsg(&message, 0)
                .is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
            {
                return;
            }
        }
        train.chunks(stride).for_each(|datagram| self.send(datagram, to));
    }

    /// The next sender, and its datagrams.
    pub(crate) fn receive<'a>(
        &self,
        buffer: &'a mut [u8],
    ) -> Option<(SocketAddrV4, impl Iterator<Item = &'a [u8]> + use<'a>)> {
        let mut room = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: zeros are valid for all three.
        let (mut message, mut sender, mut control): (libc::msghdr, libc::sockaddr_in, Control<u32>) =
            unsafe { zeroed() };
        (message.msg_name, message.msg_namelen) = ((&raw mut sender).cast(), 16);
        (message.msg_iov, message.msg_iovlen) = (&raw mut room, 1);
        (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of_val(&control) as _);
        // SAFETY: each pointer is to as many bytes as the length beside it says, and they outlive the call.
        let length = usize::try_from(unsafe { libc::recvmsg(self.0.as_raw_fd(), &raw mut message, 0) }).ok()?;
        let stride = if control.header.cmsg_type == libc::UDP_GRO { control.value as usize } else { length };
        let sender = SocketAddrV4::new(u32::from_be(sender.sin_addr.s_addr).into(), u16::from_be(sender.sin_port));
        Some((sender, buffer[..length].chunks(stride.max(1))))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
