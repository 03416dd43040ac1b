//! Serves each host its own script, kernel and initramfs, one request a connection.
//!
//! A host has one connection at a time, so the table of hosts bounds the memory, and no host can crowd out another.

use crate::boot::{PATIENCE, Start};
use crate::loaders::Platform;
use crate::server::pause_after;
use crate::{Boot, Host, Hosts, LinuxSource, Milestone, grub, ipxe};
use bytes::Bytes;
use rackshare_facts::Architecture;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const PORT: u16 = 80;
pub(crate) const BACKLOG: i32 = 1024;
pub(crate) const KERNEL_PATH: &str = "/kernel";
pub(crate) const INITRD_PATH: &str = "/initrd";
/// How long a loader waits after a failed start.
pub(crate) const RETRY_SECONDS: u32 = 5;

const MAX_REQUEST_BYTES: usize = 4096;
const MAX_HEADERS: usize = 32;
/// What x86 and arm64 kernels take, less room for the word that a loader adds.
const MAX_COMMAND_LINE_BYTES: usize = 2000;
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNK_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) fn ipxe_script_path(platform: Platform) -> &'static str {
    if platform == Platform::Uefi(Architecture::Aarch64) { "/arm64/boot.ipxe" } else { "/boot.ipxe" }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum File {
    IpxeScript(Architecture),
    GrubScript(Architecture),
    Kernel,
    Initrd,
}

impl File {
    fn at(path: &str) -> Option<Self> {
        Some(match path {
            "/boot.ipxe" => Self::IpxeScript(Architecture::X86_64),
            "/arm64/boot.ipxe" => Self::IpxeScript(Architecture::Aarch64),
            "/x86_64/grub.cfg" => Self::GrubScript(Architecture::X86_64),
            "/arm64/grub.cfg" => Self::GrubScript(Architecture::Aarch64),
            KERNEL_PATH => Self::Kernel,
            INITRD_PATH => Self::Initrd,
            _ => return None,
        })
    }
}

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
        Some(file) => timeout(PATIENCE, content(file, &host, &start)).await?,
        None => None,
    };
    let (status, body) = body.map_or(("404 Not Found", Bytes::new()), |body| ("200 OK", body));
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.set_nodelay(true)?;
    for chunk in std::iter::once(head.as_bytes()).chain(body.chunks(CHUNK_BYTES)) {
        // The address may have passed to another host meanwhile.
        if !hosts.with_address(client).is_some_and(|(_, current)| Arc::ptr_eq(&current, &start)) {
            return Ok(());
        }
        timeout(CHUNK_DEADLINE, stream.write_all(chunk)).await??;
    }
    if file == Some(File::Initrd) {
        start.end();
    }
    Ok(())
}

async fn content(file: File, host: &Host, start: &Start) -> Option<Bytes> {
    let script = match (file, &host.boot) {
        (File::IpxeScript(_), Boot::San(script)) => ipxe::retrying(script),
        (File::IpxeScript(architecture), Boot::Linux { source, .. }) => {
            let Some(line) = begin(host, start, source, architecture).await else {
                return Some(ipxe::retrying(ipxe::EMPTY_SCRIPT).into());
            };
            ipxe::retrying(&ipxe::linux_script(&line))
        }
        (File::GrubScript(architecture), Boot::Linux { source, .. }) => {
            grub::linux_script(&begin(host, start, source, architecture).await?)
        }
        (File::Kernel, Boot::Linux { .. }) => return Some(start.files()?.kernel.clone()),
        (File::Initrd, Boot::Linux { .. }) => return Some(start.files()?.initrd.clone()),
        _ => return None,
    };
    (host.on_milestone)(Milestone::FetchedScript);
    Some(script.into())
}

/// The new start's command line.
async fn begin(host: &Host, start: &Start, source: &LinuxSource, architecture: Architecture) -> Option<String> {
    let linux = start.begin(source, architecture).await?;
    let line = linux.command_line.trim().replace('\t', " ");
    if line.len() > MAX_COMMAND_LINE_BYTES || line.contains(char::is_control) || line.contains("${") {
        tracing::warn!(
            host = host.name,
            "cannot boot: a kernel's command line must be one line of at most {MAX_COMMAND_LINE_BYTES} bytes, without `${{`"
        );
        start.end();
        return None;
    }
    Some(line)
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
