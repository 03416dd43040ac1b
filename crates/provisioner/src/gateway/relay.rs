//! DNS and NTP at a leg's own address. Each question is passed on from the gateway's namespace, and nothing is cached,
//! so tenants share no state here.

use crate::GatewayConfig;
use crate::legs::Namespace;
use rackshare_api::provisioning::BOOT_SERVER;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const DNS_PORT: u16 = 53;
const NTP_PORT: u16 = 123;
const DNS_HEADER_BYTES: usize = 12;
const NTP_HEADER_BYTES: usize = 48;
const NTP_CLIENT_MODE: u8 = 3;
const MAX_DATAGRAM_BYTES: usize = 4096;
/// For each leg and service. More wait in the socket's queue.
const MAX_AT_ONCE: usize = 32;
/// How long a server has before the next is asked too.
const TURN: Duration = Duration::from_secs(1);
/// How long a question waits after its last turn, and how long a server has to accept a connection.
const PATIENCE: Duration = Duration::from_secs(4);
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
/// After a failed receive or accept, which may persist.
const PAUSE: Duration = Duration::from_millis(100);

/// Binds in the calling thread's namespace, and serves until the set is shut down.
pub(super) fn start(config: &GatewayConfig, gateway: &Namespace) -> io::Result<JoinSet<()>> {
    let upstream = |addresses: &[Ipv4Addr], port| {
        let servers = addresses.iter().map(|address| SocketAddr::from((*address, port))).collect();
        Arc::new(Upstream { gateway: gateway.clone(), servers, preferred: AtomicUsize::new(0) })
    };
    let mut tasks = JoinSet::new();
    if !config.dns.is_empty() {
        let (dns, socket) = (upstream(&config.dns, DNS_PORT), TcpSocket::new_v4()?);
        socket.set_reuseaddr(true)?;
        socket.bind((BOOT_SERVER, DNS_PORT).into())?;
        tasks.spawn(serve_tcp(socket.listen(128)?, dns.clone()));
        tasks.spawn(serve_udp(bind_udp(BOOT_SERVER, DNS_PORT)?, dns, is_dns_query));
    }
    if !config.ntp.is_empty() {
        tasks.spawn(serve_udp(bind_udp(BOOT_SERVER, NTP_PORT)?, upstream(&config.ntp, NTP_PORT), asks_the_time));
    }
    Ok(tasks)
}

fn bind_udp(address: Ipv4Addr, port: u16) -> io::Result<UdpSocket> {
    let socket = std::net::UdpSocket::bind((address, port))?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

/// Servers may trust the gateway's address, so updates and notifications, which have other opcodes, are not relayed.
fn is_dns_query(message: &[u8]) -> bool {
    message.len() >= DNS_HEADER_BYTES && message[2] & 0xf8 == 0
}

/// Nor are NTP's control messages.
fn asks_the_time(message: &[u8]) -> bool {
    message.len() >= NTP_HEADER_BYTES && message[0] & 7 == NTP_CLIENT_MODE
}

async fn serve_udp(socket: UdpSocket, upstream: Arc<Upstream>, is_question: fn(&[u8]) -> bool) {
    let (mut asked, mut buffer) = (JoinSet::new(), [0; MAX_DATAGRAM_BYTES]);
    loop {
        tokio::select! {
            received = socket.recv_from(&mut buffer), if asked.len() < MAX_AT_ONCE => match received {
                Ok((length, node)) if is_question(&buffer[..length]) => {
                    let (upstream, question) = (upstream.clone(), buffer[..length].to_vec());
                    asked.spawn(async move { (upstream.ask(&question).await, node) });
                }
                Ok(_) => {}
                Err(_) => sleep(PAUSE).await,
            },
            Some(done) = asked.join_next() => {
                // A lost answer is asked for again.
                if let Ok((Ok(answer), node)) = done {
                    _ = socket.send_to(&answer, node).await;
                }
            }
        }
    }
}

async fn serve_tcp(listener: TcpListener, upstream: Arc<Upstream>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_AT_ONCE => match accepted {
                Ok((node, _)) => _ = connections.spawn(timeout(CONNECTION_LIFE, relay_stream(node, upstream.clone()))),
                Err(_) => sleep(PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn relay_stream(mut node: TcpStream, upstream: Arc<Upstream>) -> io::Result<()> {
    let mut server = upstream.connect().await?;
    let ((mut from_node, mut to_node), (mut from_server, mut to_server)) = (node.split(), server.split());
    let questions = async {
        while let Ok(length) = from_node.read_u16().await {
            let mut question = vec![0; length.into()];
            from_node.read_exact(&mut question).await?;
            if !is_dns_query(&question) {
                break;
            }
            to_server.write_all(&[&length.to_be_bytes()[..], &question].concat()).await?;
        }
        to_server.shutdown().await
    };
    let answers = async {
        tokio::io::copy(&mut from_server, &mut to_node).await?;
        to_node.shutdown().await
    };
    tokio::try_join!(questions, answers).map(drop)
}

struct Upstream {
    gateway: Namespace,
    servers: Vec<SocketAddr>,
    /// The server that answered last.
    preferred: AtomicUsize,
}

impl Upstream {
    fn in_turn(&self) -> impl Iterator<Item = (usize, SocketAddr)> {
        self.servers.iter().copied().enumerate().cycle().skip(self.preferred.load(Relaxed)).take(self.servers.len())
    }

    /// From a socket of its own, so that the port is unpredictable and the answer can only be this node's.
    async fn ask(&self, question: &[u8]) -> io::Result<Vec<u8>> {
        let socket = self.gateway.enter(|| bind_udp(Ipv4Addr::UNSPECIFIED, 0)).await??;
        let ask = async {
            for (_, server) in self.in_turn() {
                if socket.send_to(question, server).await.is_ok() {
                    sleep(TURN).await;
                }
            }
            sleep(PATIENCE).await;
        };
        let listen = async {
            let mut answer = vec![0; MAX_DATAGRAM_BYTES];
            loop {
                let (length, from) = socket.recv_from(&mut answer).await?;
                if let Some(index) = self.servers.iter().position(|server| *server == from) {
                    self.preferred.store(index, Relaxed);
                    answer.truncate(length);
                    return Ok(answer);
                }
            }
        };
        tokio::select! {
            answer = listen => answer,
            () = ask => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        for (index, server) in self.in_turn() {
            let socket = self.gateway.enter(TcpSocket::new_v4).await??;
            // A socket that lingered after a crash would keep the namespace, and its forwarding, alive.
            socket.set_zero_linger()?;
            if let Ok(Ok(stream)) = timeout(PATIENCE, socket.connect(server)).await {
                self.preferred.store(index, Relaxed);
                return Ok(stream);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}
