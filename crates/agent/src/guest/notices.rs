//! The connection to the provisioner, and what follows from its notices and from its silence.

use super::resident::spawn;
use super::wireguard::WireGuard;
use super::{RETRY_PAUSE, connect, persist, reports};
use crate::init::say;
use anyhow::{Context, Result};
use rackshare_stage::guard::{Mesh, Notice, PORT, Peer, QUIET, SILENCE};
use rackshare_stage::line;
use rustix::net::sockopt;
use std::io::{self, BufReader};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{fs, thread};

/// In the running system's `/run`, which is not this process's.
const PEERS_FILE: &str = "/proc/1/root/run/rackshare/peers";
/// Less than [`SILENCE`], so that peers which were dropped come back with a new connection.
const READ_PATIENCE: Duration = QUIET.saturating_mul(3);
/// A provisioner that has restarted answers a probe with a reset.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Each job has a thread, so that neither a slow TPM nor a waiting disk delays a revocation.
pub(super) fn follow(wireguard: &'static WireGuard, may_report: bool) -> io::Result<()> {
    let ((heard, hearings), (asked, polls), (listed, lists)) = (channel(), channel(), channel());
    let mesh = &wireguard.mesh;
    if may_report {
        spawn(move || reports::answer(&polls, &Mesh::channel(mesh.ticket)))?;
    }
    spawn(move || keep_peers(wireguard, &hearings, &listed))?;
    spawn(move || publish(&lists))?;
    spawn(move || {
        loop {
            let stream = Arc::new(persist(|| introduce(mesh).context("cannot reach the verifier")));
            let mut reader = BufReader::new(&*stream);
            while let Ok(notice) = line::read(&mut reader) {
                _ = heard.send(match notice {
                    Notice::Peers(peers) => Some(peers),
                    Notice::Poll(poll) => {
                        _ = asked.send((poll, stream.clone()));
                        None
                    }
                    Notice::Pulse => None,
                });
            }
            _ = stream.shutdown(Shutdown::Both);
            thread::sleep(RETRY_PAUSE);
        }
    })
}

fn introduce(mesh: &Mesh) -> Result<TcpStream> {
    let stream = connect((mesh.provisioner.address, PORT).into(), true)?;
    stream.set_read_timeout(Some(READ_PATIENCE))?;
    stream.set_write_timeout(Some(SILENCE))?;
    sockopt::set_tcp_keepidle(&stream, PROBE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(&stream, PROBE_INTERVAL)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    line::write(&stream, &mesh.ticket)?;
    Ok(stream)
}

/// `hearings` has an item for each notice, with the peers if it named them.
fn keep_peers(wireguard: &WireGuard, hearings: &Receiver<Option<Vec<Peer>>>, listed: &Sender<String>) {
    let mut has_peers = false;
    loop {
        let peers = match hearings.recv_timeout(SILENCE) {
            Ok(Some(peers)) => peers,
            Err(_) if wireguard.mesh.watched && has_peers => {
                say("the verifier is silent, so this node drops its peers");
                Vec::new()
            }
            _ => continue,
        };
        has_peers = !peers.is_empty();
        let list = hosts(&peers);
        wireguard.want(peers);
        persist(|| wireguard.configure());
        _ = listed.send(list);
    }
}

fn hosts(peers: &[Peer]) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ".-_".contains(letter);
    peers.iter().map(|peer| format!("{} {}\n", peer.address, peer.name.replace(|c| !is_plain(c), "-"))).collect()
}

fn publish(lists: &Receiver<String>) {
    let draft = format!("{PEERS_FILE}.new");
    while let Ok(mut list) = lists.recv() {
        // The directory is missing early in the boot, and while the system changes its root.
        while fs::write(&draft, &list).and_then(|()| fs::rename(&draft, PEERS_FILE)).is_err() {
            thread::sleep(RETRY_PAUSE);
            list = lists.try_iter().last().unwrap_or(list);
        }
    }
}
