//! One leg in each boot network that has a node to serve, and one in each berth.
//!
//! A leg is a network namespace with its own services, joined to nothing but its VLAN and the gateway, if there is
//! one. So what a caller may have follows from the socket that it reached.

mod mesh;
mod namespace;
pub(crate) mod tools;
pub(crate) mod wiring;

pub(crate) use mesh::{Circle, MESH_SERVER, Mesh};
pub(crate) use namespace::Namespace;

use crate::agent::Switchboard;
use crate::retry::{LOCAL_DELAY, Retry};
use crate::{GatewayConfig, LegConfig, Locked};
use ipnet::Ipv4Net;
use rackshare_api::provisioning::{BOOT_PREFIX_LEN, BOOT_SERVER};
use rackshare_iscsi::Portal;
use rackshare_netboot::{BindError, Hosts, Link, Loaders, Offers, Server};
use rackshare_tpm::Digest;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use tokio::sync::{OnceCell, OwnedMutexGuard, Semaphore};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;
use wiring::Wiring;

pub(crate) const BOOT_NETWORK: Ipv4Net = Ipv4Net::new_assert(BOOT_SERVER, BOOT_PREFIX_LEN);
pub(crate) const VLAN_IDS: RangeInclusive<u16> = 1..=4094;
const ISCSI_PORT: u16 = 3260;
/// Legs being made or removed at once.
const MAX_CHANGES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LegError {
    #[error("{0} is not a VLAN id; use one from 1 to 4094")]
    Vlan(u16),
    #[error("VLAN {0} is the gateway's uplink; the operator must take it out of the VLANs that the site hands out")]
    Uplink(u16),
    #[error("VLAN {0} is still in other use, and a berth shares it with nothing")]
    Taken(u16),
    #[error("cannot use a network namespace: {0}; run the provisioner as root")]
    Namespace(io::Error),
    #[error("cannot run {program}: {cause}; install the {package} package")]
    Start { program: &'static str, package: &'static str, cause: io::Error },
    #[error("{program} failed ({message}); check `leg` in the [provisioner] table of the configuration")]
    Failed { program: &'static str, message: String },
    #[error("cannot set net/{name}: {cause}; the provisioner needs a writable /proc/sys/net")]
    Sysctl { name: String, cause: io::Error },
    #[error(transparent)]
    Netboot(#[from] BindError),
    #[error("cannot serve iSCSI in the boot network: {0}")]
    Portal(io::Error),
    #[error("cannot listen for agents in the boot network: {0}")]
    Agents(io::Error),
    #[error("cannot serve WireGuard in the boot network: {0}; the provisioner needs /dev/net/tun")]
    Mesh(io::Error),
}

impl LegError {
    /// What the host's programs and kernel say of its interfaces and switches is for the log alone.
    pub(crate) fn for_tenants(&self) -> String {
        match self {
            Self::Vlan(_) | Self::Uplink(_) | Self::Taken(_) => self.to_string(),
            _ => "the provisioner cannot join the node's boot network, and keeps trying; an operator can see why in its log"
                .into(),
        }
    }
}

/// All that a berth's leg has. Dropping it closes its sockets.
pub(crate) struct Services {
    pub(crate) hosts: Hosts,
    pub(crate) agents: Switchboard,
    _netboot: AbortOnDropHandle<Infallible>,
}

pub(crate) struct Leg {
    pub(crate) namespace: Namespace,
    pub(crate) services: Services,
    pub(crate) offers: Offers,
    pub(crate) portal: Arc<Portal>,
    mesh: OnceCell<Arc<Mesh>>,
    _herald: AbortOnDropHandle<()>,
}

impl Leg {
    /// It is opened for the first node that needs it.
    pub(crate) async fn mesh(&self, key: Digest) -> Result<Arc<Mesh>, LegError> {
        self.mesh.get_or_try_init(async || Mesh::open(&self.namespace, key).await.map(Arc::new)).await.cloned()
    }
}

pub(crate) struct Legs {
    pub(crate) wiring: Wiring,
    loaders: Loaders,
    offers: Offers,
    uplink: Option<u16>,
    swept: OnceCell<()>,
    vlans: Mutex<HashMap<u16, Arc<tokio::sync::Mutex<Vlan>>>>,
    changes: Semaphore,
}

#[derive(Default)]
struct Vlan {
    /// Its exports, or its one berth.
    users: HashSet<Uuid>,
    is_berth: bool,
    /// Set from the start of wiring to the end of unwiring, so that a half-made leg is removed too.
    namespace: Option<Namespace>,
    leg: Option<Arc<Leg>>,
}

impl Legs {
    pub(crate) fn new(config: LegConfig, provisioner: Uuid, loaders: Loaders, gateway: Option<&GatewayConfig>) -> Self {
        let offers = |gateway: &GatewayConfig| Offers {
            router: true,
            dns: !gateway.dns.is_empty(),
            ntp: !gateway.ntp.is_empty(),
        };
        let (offers, uplink) = (gateway.map(offers).unwrap_or_default(), gateway.and_then(GatewayConfig::vlan));
        let (swept, vlans) = Default::default();
        Self {
            wiring: Wiring { config, provisioner },
            loaders,
            offers,
            uplink,
            swept,
            vlans,
            changes: Semaphore::new(MAX_CHANGES),
        }
    }

    /// Removes the legs of an earlier run, the first time that it succeeds.
    pub(crate) async fn sweep(&self) -> Result<(), LegError> {
        self.swept.get_or_try_init(|| self.wiring.sweep()).await.copied()
    }

    pub(crate) async fn sweep_until_done(&self) {
        Retry::new("remove the legs of an earlier run", LOCAL_DELAY).until_done(|| self.sweep()).await;
    }

    /// Makes the VLAN's leg if there is none. Even after a failure, the export must [`leave`](Self::leave).
    pub(crate) async fn join(&self, vlan: u16, export: Uuid) -> Result<Arc<Leg>, LegError> {
        let mut state = self.claim(vlan, export, false).await?;
        if let Some(leg) = &state.leg {
            return Ok(leg.clone());
        }
        let namespace = self.plug(vlan, &mut state).await?;
        let bind = || TcpListener::bind((BOOT_SERVER, ISCSI_PORT)).and_then(Portal::new);
        let portal = namespace.enter(bind).await.map_err(LegError::Namespace)?.map_err(LegError::Portal)?;
        let (services, offers) = (self.start_services(&namespace, self.offers).await?, self.offers);
        let herald = AbortOnDropHandle::new(tokio::spawn(announce(namespace.clone())));
        tracing::info!(vlan, "joined a boot network");
        Ok(state
            .leg
            .insert(Arc::new(Leg {
                namespace,
                services,
                offers,
                portal: portal.into(),
                mesh: OnceCell::new(),
                _herald: herald,
            }))
            .clone())
    }

    /// Makes a leg that leads nowhere and serves no disk. Even after a failure, the berth must [`leave`](Self::leave).
    pub(crate) async fn open_berth(&self, vlan: u16, berth: Uuid) -> Result<Services, LegError> {
        let mut state = self.claim(vlan, berth, true).await?;
        let namespace = self.plug(vlan, &mut state).await?;
        self.start_services(&namespace, Offers::default()).await
    }

    /// Removes the leg if this was its last user. Harmless to repeat.
    pub(crate) async fn leave(&self, vlan: u16, user: Uuid) -> Result<(), LegError> {
        let mut state = self.vlan(vlan).lock_owned().await;
        state.users.remove(&user);
        if state.users.is_empty() {
            let _permit = self.changes.acquire().await;
            self.remove(vlan, &mut state).await?;
        }
        Ok(())
    }

    async fn claim(&self, vlan: u16, user: Uuid, is_berth: bool) -> Result<OwnedMutexGuard<Vlan>, LegError> {
        if !VLAN_IDS.contains(&vlan) {
            return Err(LegError::Vlan(vlan));
        }
        if self.uplink == Some(vlan) {
            return Err(LegError::Uplink(vlan));
        }
        self.sweep().await?;
        let mut state = self.vlan(vlan).lock_owned().await;
        if (is_berth || state.is_berth) && state.users.iter().any(|other| *other != user) {
            return Err(LegError::Taken(vlan));
        }
        state.users.insert(user);
        state.is_berth = is_berth;
        Ok(state)
    }

    async fn plug(&self, vlan: u16, state: &mut Vlan) -> Result<Namespace, LegError> {
        let _permit = self.changes.acquire().await;
        self.remove(vlan, state).await?;
        let namespace = state.namespace.insert(Namespace::new().await.map_err(LegError::Namespace)?).clone();
        self.wiring.plug(&namespace, vlan, BOOT_NETWORK).await?;
        Ok(namespace)
    }

    async fn remove(&self, vlan: u16, state: &mut Vlan) -> Result<(), LegError> {
        if let Some(leg) = state.leg.take() {
            leg.portal.close().await;
            if let Some(mesh) = leg.mesh.get() {
                mesh.portal.close().await;
            }
        }
        if let Some(namespace) = &state.namespace {
            self.wiring.unplug(namespace, vlan).await?;
        }
        state.namespace = None;
        Ok(())
    }

    async fn start_services(&self, namespace: &Namespace, offers: Offers) -> Result<Services, LegError> {
        let bind = move || {
            let link =
                Link { interface: wiring::INTERFACE.into(), address: BOOT_SERVER, prefix_len: BOOT_PREFIX_LEN, offers };
            Ok::<_, LegError>((
                Server::bind(link)?,
                TcpListener::bind((BOOT_SERVER, rackshare_stage::PORT))
                    .and_then(Switchboard::on)
                    .map_err(LegError::Agents)?,
            ))
        };
        let (server, agents) = namespace.enter(bind).await.map_err(LegError::Namespace)??;
        let hosts = Hosts::default();
        let netboot = AbortOnDropHandle::new(tokio::spawn(server.run(hosts.clone(), self.loaders.clone())));
        Ok(Services { hosts, agents, _netboot: netboot })
    }

    fn vlan(&self, vlan: u16) -> Arc<tokio::sync::Mutex<Vlan>> {
        self.vlans.locked().entry(vlan).or_default().clone()
    }
}

/// Tells running guests where the boot server is, since it may have been another provisioner. A switch can take a while
/// to forward on a new port, so it is said several times.
async fn announce(namespace: Namespace) {
    for pause_s in [0, 1, 2, 4, 8, 16] {
        tokio::time::sleep(std::time::Duration::from_secs(pause_s)).await;
        let said = namespace.enter(|| tools::IP.run_script(&["-batch", "-"], &wiring::announcement()?)).await;
        if let Err(error) = said.map_err(LegError::Namespace).flatten() {
            tracing::debug!("cannot announce a leg: {error}");
        }
    }
}
