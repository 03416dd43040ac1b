//! What only an attested system is given, and what its agent and its verifier say to each other afterwards.
//!
//! The agent of a watched or meshed system connects to [`PORT`] of the provisioner, through WireGuard, and sends its
//! [`Mesh::ticket`] as a line. It then reads [`Notice`]s, and writes a [`rackshare_tpm::Report`] for each poll. When the
//! connection ends it makes another.

use rackshare_tpm::{Blob, Channel, Digest, Poll};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use std::time::Duration;

pub const PORT: u16 = 7442;
/// At both ends, on their addresses in the boot network.
pub const WIREGUARD_PORT: u16 = 51820;
/// Of the WireGuard addresses, which all lie in one subnet.
pub const MESH_PREFIX_LEN: u8 = 16;
/// An agent answers a poll as soon as IMA has measured something, and after this long if it has not. The verifier sends
/// a notice at least as often.
pub const QUIET: Duration = Duration::from_secs(2);
/// A watched node that has proved nothing for this long loses its peers. One that has heard nothing drops them itself,
/// since somebody may be keeping a revocation from it.
pub const SILENCE: Duration = Duration::from_secs(10);

/// It travels sealed, and lives in memory only.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub disk: Option<DiskKey>,
    pub mesh: Option<Mesh>,
    /// The tenant's own secret, which becomes [`crate::guest::PAYLOAD`].
    pub payload: Option<String>,
}

/// Opens a volume that is one LUKS2 container, in which lies a whole disk. The cipher is `aes-xts-plain64`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskKey {
    pub volume_key: Blob,
    /// Where the data begins.
    pub offset_bytes: u64,
    /// LUKS2's, which counts initialisation vectors in units of 512 bytes whatever this is.
    pub sector_bytes: u32,
}

/// A node's end of WireGuard. [`crate::Login::portal`] is then the provisioner's address inside it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mesh {
    pub private_key: Digest,
    pub address: Ipv4Addr,
    /// It is never dropped.
    pub provisioner: Peer,
    /// Tells the agent from other programs on its node.
    pub ticket: Digest,
    /// IMA measures what the system runs, and the verifier polls it.
    pub watched: bool,
}

impl Mesh {
    /// What a report's quote is bound to. Only the attested start has the ticket, or the tunnel that it goes through.
    pub fn channel(ticket: Digest) -> Channel {
        Channel(Blob(ticket.to_vec()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Its host name.
    pub name: String,
    pub public_key: Digest,
    /// In the boot network.
    pub endpoint: Ipv4Addr,
    /// The only one that it may use inside.
    pub address: Ipv4Addr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// The other nodes, all of them. It takes effect at once, also while a poll waits.
    Peers(Vec<Peer>),
    /// The next comes only after its report.
    Poll(Poll),
    /// Nothing has changed.
    Pulse,
}
