//! A leg's end of WireGuard, and the services that are reached only through it.

use super::{ISCSI_PORT, LegError, Namespace};
use crate::Shared;
use crate::agent::Switchboard;
use rackshare_api::provisioning::{BOOT_SERVER, mesh_address};
use rackshare_iscsi::Portal;
use rackshare_mesh::Tunnel;
use rackshare_stage::guard::{MESH_PREFIX_LEN, PORT, Peer, WIREGUARD_PORT};
use rackshare_tpm::Digest;
use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use uuid::Uuid;

pub(crate) const MESH_SERVER: Ipv4Addr = mesh_address(BOOT_SERVER);
const BACKLOG: u32 = 1024;

/// The nodes that may reach each other now, by their addresses.
pub(crate) type Circle = watch::Sender<BTreeMap<Ipv4Addr, Peer>>;

pub(crate) struct Mesh {
    pub(crate) provisioner: Peer,
    pub(crate) portal: Arc<Portal>,
    pub(crate) agents: Switchboard,
    pub(crate) circles: Shared<Uuid, Circle>,
    pub(crate) tunnel: Tunnel,
}

impl Mesh {
    pub(super) async fn open(namespace: &Namespace, key: Digest) -> Result<Self, LegError> {
        let open = move || {
            let outer = SocketAddrV4::new(BOOT_SERVER, WIREGUARD_PORT);
            let tunnel = Tunnel::open(key.0, outer, MESH_SERVER, MESH_PREFIX_LEN)?;
            let public_key = Digest(rackshare_mesh::public_key(key.0));
            Ok(Self {
                provisioner: Peer {
                    name: "provisioner".into(),
                    public_key,
                    endpoint: BOOT_SERVER,
                    address: MESH_SERVER,
                },
                portal: Portal::new(listen_inside(ISCSI_PORT)?)?.into(),
                agents: Switchboard::on(listen_inside(PORT)?)?,
                circles: Shared::default(),
                tunnel,
            })
        };
        namespace.enter(open).await.map_err(LegError::Namespace)?.map_err(LegError::Mesh)
    }
}

/// Linux would otherwise take packets for this address from the boot network too.
fn listen_inside(port: u16) -> io::Result<std::net::TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind_device(Some(rackshare_mesh::INTERFACE.as_bytes()))?;
    socket.bind((MESH_SERVER, port).into())?;
    socket.listen(BACKLOG)?.into_std()
}
