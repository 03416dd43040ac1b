//! Serves each host its own script, kernel and initramfs, one request a connection.
//!
//! A host has one connection at a time, so the table of hosts bounds the memory, and no host can crowd out another.

use crate::Hosts;
use crate::boot::PATIENCE;
use crate::files::File;
use crate::server::pause_after;
use bytes::Bytes;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const PORT: u16 = 80;
pub(crate) const BACKLOG: i32 = 1024;

const MAX_REQUEST_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) async fn serve(listener: TcpListener, hosts: &Hosts) -> Infallible {
    let mut connections = HashMap::new();
    let mut sweep = tokio::time::interval(PATIENCE / 10);
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, SocketAddr::V4(client))) if hosts.with_address(*client.ip()).is_some() => {
                    let task = tokio::spawn(respond(stream, *client.ip(), hosts.clone()));
                    connections.insert(*client.ip(), AbortOnDropHandle::new(task));
                }
                Ok(_) => {}
                Err(error) => pause_after("HTTP", error).await,
            },
            _ = sweep.tick() => {
                connections.retain(|_, task| !task.is_finished());
                hosts.end_starts_given_up();
            }
        }
    }
}

async fn respond(mut stream: TcpStream, client: Ipv4Addr, hosts: Hosts) -> io::Result<()> {
    let file = timeout(REQUEST_DEADLINE, requested_file(&mut stream)).await??;
    // Looked up only now, so that a connection opened earlier does not outlive a change of mind.
    let (host, start) = hosts.with_address(client).ok_or(io::ErrorKind::NotFound)?;
    let body = match file {
        Some(file) => file.content(&host, &start).await,
        None => None,
    };
    let (status, body) = body.map_or(("404 Not Found", Bytes::new()), |body| ("200 OK", body));
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.set_nodelay(true)?;
    for chunk in std::iter::once(head.as_bytes()).chain(body.chunks(CHUNK_BYTES)) {
        if !hosts.still_has(client, &start) {
            return Ok(());
        }
        timeout(CHUNK_DEADLINE, stream.write_all(chunk)).await??;
    }
    if file == Some(File::Initrd) {
        start.end();
    }
    Ok(())
}

async fn requested_file(stream: &mut TcpStream) -> io::Result<Option<File>> {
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
                return Ok(request.path.filter(|_| request.method == Some("GET")).and_then(File::at));
            }
            Ok(httparse::Status::Partial) if length < MAX_REQUEST_BYTES => {}
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

#[cfg(test)]
mod tests;
