//! Read-only TFTP (RFC 1350) with the blksize, tsize and windowsize options (RFC 2347, 2348, 2349, 7440).
//!
//! A host has one request or transfer at a time, so the table of hosts bounds the memory. All transfers share one socket.

pub(crate) mod transfer;

use crate::boot::Start;
use crate::files::File;
use crate::server::{pause_after, send};
use crate::{Boot, Host, Hosts, Loaders};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};
use transfer::{Refusal, Request, Step, Transfer};

pub(crate) const PORT: u16 = 69;

const MAX_REQUEST_BYTES: usize = 512;

struct Asked {
    client: SocketAddrV4,
    request: Request,
    start: Arc<Start>,
}

pub(crate) async fn serve(requests: UdpSocket, data: UdpSocket, hosts: &Hosts, loaders: &Loaders) -> Infallible {
    let mut waiting: HashMap<Ipv4Addr, AbortHandle> = HashMap::new();
    let mut transfers: HashMap<Ipv4Addr, (Asked, Transfer)> = HashMap::new();
    let mut look_ups = FuturesUnordered::new();
    let (mut packet, mut reply) = ([0; MAX_REQUEST_BYTES], [0; 4]);
    loop {
        let next_resend = transfers.values().map(|(_, transfer)| transfer.resend_at).min();
        tokio::select! {
            Some(outcome) = look_ups.next() => {
                let Ok((asked, file)): Result<(Asked, Option<Bytes>), _> = outcome else { continue };
                let address = *asked.client.ip();
                waiting.remove(&address);
                match file.filter(|_| hosts.still_has(address, &asked.start)) {
                    Some(file) => {
                        let mut transfer = Transfer::new(&asked.request, file, is_for_grub(&asked.request));
                        send_more(&data, &mut transfer, asked.client).await;
                        transfers.insert(address, (asked, transfer));
                    }
                    None => send(&data, &Refusal::NotFound.packet(), asked.client).await,
                }
            }
            () = sleep_until(next_resend.unwrap_or_else(Instant::now)), if next_resend.is_some() => {
                let now = Instant::now();
                transfers.retain(|address, (asked, transfer)| {
                    hosts.still_has(*address, &asked.start) && (transfer.resend_at > now || transfer.go_back())
                });
                for (asked, transfer) in transfers.values_mut().filter(|(_, transfer)| transfer.resend_at <= now) {
                    send_more(&data, transfer, asked.client).await;
                }
            }
            received = requests.recv_from(&mut packet) => match received {
                Ok((length, SocketAddr::V4(client))) => {
                    let address = *client.ip();
                    let Some((host, start)) = hosts.with_address(address) else { continue };
                    match Request::parse(&packet[..length]) {
                        Some(Ok(request)) => {
                            // A repeated request must not begin a second start.
                            let is_repeat = |(asked, transfer): &(Asked, Transfer)| {
                                asked.client == client && asked.request == request && transfer.is_unanswered()
                            };
                            if transfers.get(&address).is_some_and(is_repeat) {
                                continue;
                            }
                            transfers.remove(&address);
                            let (look_up, handle) = abortable(async move {
                                let file = look_up(&request.name, &host, &start, loaders).await;
                                (Asked { client, request, start }, file)
                            });
                            look_ups.push(look_up);
                            waiting.insert(address, handle).inspect(AbortHandle::abort);
                        }
                        Some(Err(refusal)) => send(&data, &refusal.packet(), client).await,
                        None => {}
                    }
                }
                Ok(_) => {}
                Err(error) => pause_after("TFTP", error).await,
            },
            received = data.recv_from(&mut reply) => match received {
                Ok((length, SocketAddr::V4(client))) => {
                    let current = transfers.get_mut(client.ip());
                    let Some((asked, transfer)) = current.filter(|(asked, _)| asked.client == client) else { continue };
                    match transfer.receive(&reply[..length]) {
                        Step::Send if hosts.still_has(*client.ip(), &asked.start) => {
                            send_more(&data, transfer, client).await;
                        }
                        Step::Wait => {}
                        Step::Send | Step::End => {
                            if transfer.is_all_sent() && File::at(&asked.request.name) == Some(File::Initrd) {
                                asked.start.end();
                            }
                            transfers.remove(client.ip());
                        }
                    }
                }
                Ok(_) => {}
                Err(error) => pause_after("TFTP", error).await,
            },
        }
    }
}

async fn look_up(name: &str, host: &Host, start: &Start, loaders: &Loaders) -> Option<Bytes> {
    match (File::at(name), &host.boot) {
        (_, Boot::Nothing) => None,
        (Some(file), _) => file.content(host, start).await,
        (None, _) => loaders.named(name),
    }
}

/// Only GRUB's script names these.
fn is_for_grub(request: &Request) -> bool {
    matches!(File::at(&request.name), Some(File::Kernel | File::Initrd))
}

async fn send_more(socket: &UdpSocket, transfer: &mut Transfer, client: SocketAddrV4) {
    for packet in transfer.next_packets() {
        send(socket, &packet, client).await;
    }
}

#[cfg(test)]
mod tests;
