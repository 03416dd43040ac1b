//! Serves each host its own boot script, one request a connection.

use crate::server::pause_after;
use crate::{Hosts, Milestone};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub(crate) const PORT: u16 = 80;
pub(crate) const SCRIPT_PATH: &str = "/boot.ipxe";
pub(crate) const BACKLOG: i32 = 1024;

/// Further connections wait in the backlog.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn serve(listener: TcpListener, hosts: &Hosts) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, SocketAddr::V4(client))) if hosts.with_address(*client.ip()).is_some() => {
                    connections.spawn(tokio::time::timeout(DEADLINE, respond(stream, *client.ip(), hosts.clone())));
                }
                Ok(_) => {}
                Err(error) => pause_after("HTTP", error).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn respond(mut stream: TcpStream, client: Ipv4Addr, hosts: Hosts) -> io::Result<()> {
    let wants_script = asks_for_script(&mut stream).await?;
    // Looked up only now, so that a connection opened earlier does not outlive a change of mind.
    let host = hosts.with_address(client).filter(|_| wants_script);
    let (status, body) = match host.as_ref().and_then(|host| Some((host, host.script.as_deref()?))) {
        Some((host, script)) => {
            (host.on_milestone)(Milestone::FetchedScript);
            ("200 OK", script)
        }
        None => ("404 Not Found", ""),
    };
    let length = body.len();
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n");
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n{body}").as_bytes()).await
}

async fn asks_for_script(stream: &mut TcpStream) -> io::Result<bool> {
    let (mut bytes, mut length) = ([0; MAX_REQUEST_BYTES], 0);
    loop {
        match stream.read(&mut bytes[length..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => length += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method == Some("GET") && request.path == Some(SCRIPT_PATH));
            }
            Ok(httparse::Status::Partial) if length < MAX_REQUEST_BYTES => {}
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::tests::one_host;

    const GET: &str = "GET /boot.ipxe HTTP/1.1\r\nHost: server\r\n\r\n";

    async fn exchange(hosts: &Hosts, request: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = Vec::new();
        tokio::select! {
            never = serve(listener, hosts) => match never {},
            // A dropped connection may end in a reset.
            _ = stream.read_to_end(&mut response) => String::from_utf8(response).unwrap(),
        }
    }

    #[tokio::test]
    async fn a_host_gets_its_script() {
        let (hosts, milestones) = one_host(Ipv4Addr::LOCALHOST, Some("#!ipxe\n"));
        let response = exchange(&hosts, GET).await;
        assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("\r\n\r\n#!ipxe\n"), "{response}");
        assert!(response.contains("Content-Length: 7\r\n"));
        assert_eq!(milestones.try_recv(), Ok(Milestone::FetchedScript));
    }

    #[tokio::test]
    async fn nothing_else_is_served() {
        let (hosts, milestones) = one_host(Ipv4Addr::LOCALHOST, Some("#!ipxe\n"));
        assert!(exchange(&hosts, "GET /other HTTP/1.1\r\n\r\n").await.starts_with("HTTP/1.1 404"));
        assert_eq!(exchange(&hosts, "\x01\x02 nonsense\r\n\r\n").await, "");
        assert_eq!(exchange(&hosts, &format!("GET /{}", "a".repeat(MAX_REQUEST_BYTES))).await, "");
        assert!(milestones.try_recv().is_err());

        assert!(exchange(&one_host(Ipv4Addr::LOCALHOST, None).0, GET).await.starts_with("HTTP/1.1 404"));
        assert_eq!(exchange(&one_host(Ipv4Addr::new(192, 0, 2, 10), Some("#!ipxe\n")).0, GET).await, "");
    }
}
