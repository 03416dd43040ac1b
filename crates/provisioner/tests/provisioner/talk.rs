//! Conversations between guests, in which the server says whom it hears.

use crate::in_time;
use crate::network::Guest;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::time::timeout;

/// How long nothing must arrive. A slow machine can only make such a check pass, so each has a control.
const QUIET: Duration = Duration::from_millis(400);

pub(crate) fn serve_tcp(guest: &Guest, port: u16) {
    let listener = guest.listen(port);
    tokio::spawn(async move {
        while let Ok((mut client, from)) = listener.accept().await {
            tokio::spawn(async move {
                while let Ok(1..) = client.read(&mut [0; 512]).await {
                    _ = client.write_all(from.ip().to_string().as_bytes()).await;
                }
            });
        }
    });
}

pub(crate) fn serve_udp(guest: &Guest, address: &str) {
    let socket = udp(guest, address);
    tokio::spawn(async move {
        while let Ok((_, from)) = socket.recv_from(&mut [0; 512]).await {
            _ = socket.send_to(from.ip().to_string().as_bytes(), from).await;
        }
    });
}

pub(crate) fn udp(guest: &Guest, address: &str) -> UdpSocket {
    let socket = guest.enter(|| std::net::UdpSocket::bind(address).unwrap());
    socket.set_nonblocking(true).unwrap();
    UdpSocket::from_std(socket).unwrap()
}

/// The next datagram and its sender.
pub(crate) async fn receive(socket: &UdpSocket) -> (String, SocketAddr) {
    let mut buffer = [0; 8192];
    let (length, from) = in_time("a datagram", socket.recv_from(&mut buffer)).await.unwrap();
    (String::from_utf8_lossy(&buffer[..length]).into_owned(), from)
}

pub(crate) async fn hears_nothing(socket: &UdpSocket) -> bool {
    timeout(QUIET, receive(socket)).await.is_err()
}

pub(crate) struct Call(TcpStream);

impl Call {
    async fn dial(from: &Guest, to: &str) -> io::Result<Self> {
        from.enter(TcpSocket::new_v4)?.connect(to.parse().unwrap()).await.map(Self)
    }

    pub(crate) async fn open(from: &Guest, to: &str) -> Self {
        in_time(to, Self::dial(from, to)).await.expect(to)
    }

    async fn exchange(&mut self, message: &[u8]) -> Option<String> {
        let mut answer = [0; 64];
        self.0.write_all(message).await.ok()?;
        let length = self.0.read(&mut answer).await.ok().filter(|length| *length > 0)?;
        Some(String::from_utf8_lossy(&answer[..length]).into_owned())
    }

    /// `None` if the other end hung up.
    pub(crate) async fn ask(&mut self, message: &[u8]) -> Option<String> {
        in_time("an answer", self.exchange(message)).await
    }

    pub(crate) async fn is_alive(&mut self) -> bool {
        self.ask(b"?").await.is_some()
    }

    pub(crate) async fn is_cut(&mut self) -> bool {
        !matches!(timeout(QUIET, self.exchange(b"?")).await, Ok(Some(_)))
    }
}

/// The address that the server sees.
pub(crate) async fn seen_as(from: &Guest, to: &str) -> String {
    Call::open(from, to).await.ask(b"?").await.unwrap()
}

pub(crate) async fn is_blocked(from: &Guest, to: &str) -> bool {
    !matches!(timeout(QUIET, Call::dial(from, to)).await, Ok(Ok(_)))
}
