//! The sockets of one interface, and the services on them.

use crate::advertise::Advertiser;
use crate::{Hosts, Loaders, dhcp, http, tftp};
use socket2::{Domain, Socket, Type};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;
use tokio::net::{TcpListener, UdpSocket};

/// An interface that is up and has this address.
#[derive(Clone, Debug)]
pub struct Link {
    pub interface: String,
    pub address: Ipv4Addr,
    pub prefix_len: u8,
    pub offers: Offers,
}

/// What else DHCP says that the link's address is. Providing it is up to the caller.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offers {
    pub router: bool,
    pub dns: bool,
    pub ntp: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {service} on {interface}: {cause}")]
pub struct BindError {
    service: &'static str,
    interface: String,
    cause: io::Error,
}

pub struct Server {
    link: Link,
    dhcp: UdpSocket,
    tftp_requests: UdpSocket,
    tftp_transfers: UdpSocket,
    http: TcpListener,
    advertiser: Option<Advertiser>,
}

impl Server {
    /// Makes every socket that the server will ever need, in the calling thread's network namespace and tied to the
    /// link's interface. The thread must have entered a tokio runtime.
    pub fn bind(link: Link) -> Result<Self, BindError> {
        let failed = |service| {
            let interface = link.interface.clone();
            move |cause| BindError { service, interface, cause }
        };
        let bound = |kind, address, port| {
            let socket = socket_on(&link.interface, Domain::IPV4, kind, None)?;
            socket.bind(&SocketAddrV4::new(address, port).into())?;
            io::Result::Ok(socket)
        };
        let udp = |address, port| UdpSocket::from_std(bound(Type::DGRAM, address, port)?.into());
        Ok(Self {
            // Only the wildcard address receives broadcasts.
            dhcp: udp(Ipv4Addr::UNSPECIFIED, dhcproto::v4::SERVER_PORT)
                .and_then(|socket| socket.set_broadcast(true).map(|()| socket))
                .map_err(failed("DHCP"))?,
            tftp_requests: udp(link.address, tftp::PORT).map_err(failed("TFTP"))?,
            tftp_transfers: udp(link.address, 0).map_err(failed("TFTP"))?,
            http: bound(Type::STREAM, link.address, http::PORT)
                .and_then(|socket| socket.listen(http::BACKLOG).and_then(|()| TcpListener::from_std(socket.into())))
                .map_err(failed("HTTP"))?,
            advertiser: Advertiser::bind(&link.interface).map_err(failed("router advertisements"))?,
            link,
        })
    }

    /// Serves until the future is dropped, which closes every socket and connection.
    pub async fn run(self, hosts: Hosts, loaders: Loaders) -> Infallible {
        let advertise = async {
            match self.advertiser {
                Some(advertiser) => advertiser.serve().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            never = dhcp::serve(self.dhcp, &self.link, &hosts, &loaders) => never,
            never = tftp::serve(self.tftp_requests, self.tftp_transfers, &hosts, &loaders) => never,
            never = http::serve(self.http, &hosts) => never,
            never = advertise => never,
        }
    }
}

pub(crate) fn socket_on(
    interface: &str,
    domain: Domain,
    kind: Type,
    protocol: Option<socket2::Protocol>,
) -> io::Result<Socket> {
    // The kernel takes an empty name to mean every interface.
    if interface.is_empty() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "the interface has no name"));
    }
    let socket = Socket::new(domain, kind, protocol)?;
    socket.bind_device(Some(interface.as_bytes()))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// A service outlives a failed receive or accept, and must not spin on one that persists.
pub(crate) async fn pause_after(service: &str, error: io::Error) {
    tracing::debug!(service, %error, "cannot receive");
    tokio::time::sleep(Duration::from_millis(100)).await;
}

/// A datagram that cannot be sent is a lost one: the peer asks again.
pub(crate) async fn send(socket: &UdpSocket, packet: &[u8], to: impl Into<std::net::SocketAddr>) {
    let to = to.into();
    if let Err(error) = socket.send_to(packet, to).await {
        tracing::debug!(%to, %error, "cannot send");
    }
}
