//! All of a site's BMCs. Drivers for one address take turns, and share their session.

use crate::ipmi::Ipmi;
use crate::redfish::{Login, Redfish, Service};
use crate::{Bmc, DeviceError, Result, Simulator};
use futures_util::future::join_all;
use rackshare_core::Secret;
use rackshare_core::model::{BmcAddress, Node};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// Held for each exchange with a BMC, since many fail or answer wrongly when they get two at once. It is fair, so a
/// long inspection does not keep a power order waiting.
pub(crate) type Turn = Arc<tokio::sync::Mutex<()>>;

#[derive(Default)]
struct Line {
    turn: Turn,
    /// More than one only where nodes have different logins, or a password was just changed.
    services: Vec<Arc<Service>>,
}

#[derive(Default)]
pub struct Bmcs(Mutex<BTreeMap<(String, u16), Line>>);

impl Bmcs {
    fn lines(&self) -> MutexGuard<'_, BTreeMap<(String, u16), Line>> {
        self.0.lock().expect("nothing panics with the lock")
    }

    /// Contacts nothing yet.
    pub fn driver(&self, node: &Node, password: Option<Secret>, simulator: &Simulator) -> Result<Box<dyn Bmc>> {
        match (node.bmc_address(), node.bmc_user.clone(), password) {
            (Some(BmcAddress::Sim), _, _) => Ok(Box::new(simulator.bmc(node.id))),
            (Some(BmcAddress::Ipmi { host, port, cipher }), Some(user), Some(password)) => {
                let turn = self.lines().entry((host.to_lowercase(), port)).or_default().turn.clone();
                let ciphers = Ipmi::suites(cipher);
                Ok(Box::new(Ipmi { host, port, user, password, mode: node.boot_mode, ciphers, turn }))
            }
            (Some(BmcAddress::Redfish(mut address)), Some(user), Some(password)) => {
                let system = address.system.take();
                let mut lines = self.lines();
                let line = lines.entry((address.host().into(), address.port())).or_default();
                let login = Login { address, user, password };
                let service = match line.services.iter().find(|service| service.login == login) {
                    Some(service) => service.clone(),
                    None => {
                        let service = Arc::new(Service::new(login, line.turn.clone())?);
                        line.services.push(service.clone());
                        service
                    }
                };
                Ok(Box::new(Redfish::new(service, system, node.boot_mode)))
            }
            _ => Err(DeviceError::NoDriver),
        }
    }

    /// Logs out of every BMC that has not been called for so long. It gives up on those that take over five seconds.
    pub async fn close_sessions(&self, idle: Duration) {
        let services: Vec<_> = self.lines().values().flat_map(|line| line.services.clone()).collect();
        let closed = join_all(services.iter().map(|service| service.close(idle)));
        let _ = tokio::time::timeout(Duration::from_secs(5), closed).await;
        drop(services);
        for line in self.lines().values_mut() {
            line.services.retain(|service| Arc::strong_count(service) > 1 || service.is_worth_keeping());
        }
    }
}
