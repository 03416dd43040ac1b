//! Answers IPv6 router solicitations with "I am no router" (RFC 4861). Unanswered, iPXE waits 15 s before it boots.

use crate::server::{pause_after, send, socket_on};
use socket2::{Domain, Protocol, Socket, Type};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv6Addr, SocketAddrV6};
use std::time::Duration;
use tokio::net::UdpSocket;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2);
const SOLICITATION: u8 = 133;
const SOLICITATION_BYTES: usize = 8;
/// No flags, so no DHCPv6; lifetime 0, so no route; no prefix, so no address. The kernel fills in the checksum.
const ADVERTISEMENT: [u8; 16] = [134, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
/// Neighbour discovery ignores packets with any other hop limit.
const HOP_LIMIT: u32 = 255;
const LEAST_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Advertiser {
    /// A raw ICMPv6 socket, which sends and receives as a UDP one does.
    socket: UdpSocket,
    interface_index: u32,
}

impl Advertiser {
    /// `None` on a kernel without IPv6, where machines still boot, only later.
    pub(crate) fn bind(interface: &str) -> io::Result<Option<Self>> {
        if let Err(error) = Socket::new(Domain::IPV6, Type::DGRAM, None) {
            tracing::warn!(%error, "IPv6 is unavailable, so iPXE will wait 15 s for a router advertisement");
            return Ok(None);
        }
        let socket = socket_on(interface, Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
        let interface_index = socket.device_index_v6()?.ok_or(io::ErrorKind::NotFound)?.get();
        socket.join_multicast_v6(&ALL_ROUTERS, interface_index)?;
        socket.set_multicast_hops_v6(HOP_LIMIT)?;
        socket.set_multicast_loop_v6(false)?;
        Ok(Some(Self { socket: UdpSocket::from_std(socket.into())?, interface_index }))
    }

    pub(crate) async fn serve(self) -> Infallible {
        let mut header = [0; SOLICITATION_BYTES];
        loop {
            match self.socket.recv(&mut header).await {
                Ok(SOLICITATION_BYTES) if header[..2] == [SOLICITATION, 0] => {
                    // Multicast needs no neighbour look-up first, and serves every machine that is waiting.
                    send(&self.socket, &ADVERTISEMENT, SocketAddrV6::new(ALL_NODES, 0, 0, self.interface_index)).await;
                    tokio::time::sleep(LEAST_INTERVAL).await;
                }
                Ok(_) => {}
                Err(error) => pause_after("router advertisements", error).await,
            }
        }
    }
}
