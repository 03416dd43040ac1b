//! What every switch driver does.

use crate::{Batch, DeviceError, Patience, Ports, Result, Simulator, ovs};
use async_trait::async_trait;
use rackshare_core::model::{self, Neighbours, PortState, SwitchAddress, SwitchSecret};
use rackshare_core::{PortName, Sealed, Secret, Vlan};
use rackshare_switches::{Credential, Driver, Login};
use std::collections::{BTreeMap, BTreeSet};
use tokio::time::Instant;

pub type Applied = rackshare_switches::Applied<DeviceError>;

#[async_trait]
pub trait Switch: Send + Sync {
    fn patience(&self) -> Patience;

    /// Ports that the switch lacks are left out.
    async fn read(&self, ports: &[PortName]) -> Result<Ports>;

    /// All ports but these, where the switch can list them.
    async fn read_others(&self, _ports: &[PortName]) -> Result<Vec<PortState>> {
        Ok(Vec::new())
    }

    /// Sets each port's whole state, whatever it had.
    async fn write(&self, ports: &Ports) -> Result<()>;

    /// What the switch has heard on each port. Ports that it lacks are left out.
    async fn neighbours(&self, ports: &[PortName]) -> Result<BTreeMap<PortName, Neighbours>>;

    /// Why no port of this switch can be like that.
    fn objection(&self, _wanted: &PortState) -> Option<&'static str> {
        None
    }

    /// Changes a trunk's tagged VLANs and nothing else.
    async fn write_uplink(&self, name: &PortName, seen: &PortState, tagged: &BTreeSet<Vlan>) -> Result<()> {
        self.write(&Ports::from([(name.clone(), PortState { tagged: tagged.clone(), ..seen.clone() })])).await
    }

    /// Reads, writes what differs, and reads that back. It keeps to its own time limits.
    async fn apply(&self, batch: &Batch) -> Applied {
        let mut applied = Applied::default();
        applied.seen = apply_by_writing(self, batch, &mut applied).await;
        applied
    }
}

async fn apply_by_writing(switch: &(impl Switch + ?Sized), batch: &Batch, applied: &mut Applied) -> Result<Ports> {
    let patience = switch.patience();
    let names: Vec<_> = batch.ports.keys().chain(&batch.uplinks).cloned().collect();
    let before = patience.limit(switch.read(&names)).await?;
    let (mut ports, mut uplinks) = (Ports::new(), Ports::new());
    for (name, seen) in &before {
        let mut wanted = batch.ports.get(name).cloned().unwrap_or_else(|| batch.wanted_uplink(seen));
        if !batch.ports.contains_key(name) && !seen.tagged.is_subset(&wanted.tagged) {
            let others = patience.limit(switch.read_others(&names)).await?;
            wanted.tagged.extend(&seen.tagged & &batch.vlans_of_ports(others));
        }
        // An MTU is only ever raised: a lower one would outlast the lease.
        wanted.mtu = wanted.mtu.filter(|mtu| seen.mtu < Some(*mtu));
        if seen.fulfils(&wanted) {
            continue;
        }
        if let Some(objection) = switch.objection(&wanted) {
            applied.failures.insert(name.clone(), objection.into());
            continue;
        }
        applied.transcript.push(format!("> set {name} to {wanted}"));
        applied.written.insert(name.clone(), seen.clone());
        if batch.ports.contains_key(name) { &mut ports } else { &mut uplinks }.insert(name.clone(), wanted);
    }
    if applied.written.is_empty() {
        return Ok(before);
    }
    applied.settles = Some(Instant::now() + patience.deadline);
    if !ports.is_empty() {
        patience.limit(switch.write(&ports)).await?;
    }
    for (name, wanted) in &uplinks {
        patience.limit(switch.write_uplink(name, &before[name], &wanted.tagged)).await?;
    }
    applied.read_at = Instant::now();
    patience.limit(switch.read(&names)).await
}

/// Contacts nothing yet. A driver may keep a session, so it should be kept too.
pub fn switch(
    switch: &model::Switch,
    unseal: impl Fn(&Sealed) -> Option<Secret>,
    simulator: &Simulator,
) -> Result<Box<dyn Switch>> {
    Ok(match SwitchAddress::parse(&switch.url).map_err(|_| DeviceError::NoDriver)? {
        SwitchAddress::Sim => Box::new(simulator.switch(switch.id)),
        SwitchAddress::Ovs { bridge, socket } => Box::new(ovs::Ovs { bridge, socket }),
        SwitchAddress::Ssh { dialect, host, port } => {
            let credential = switch.secret.as_ref().and_then(|secret| match secret {
                SwitchSecret::Password(sealed) => unseal(sealed).map(Credential::Password),
                SwitchSecret::PrivateKey(sealed) => unseal(sealed).map(Credential::PrivateKey),
            });
            let (Some(user), Some(credential), Some(host_key)) = (&switch.user, credential, switch.host_key.clone())
            else {
                return Err(DeviceError::Unsupported(
                    "its login cannot be read; give it again with `rackshare switch update`",
                ));
            };
            Box::new(Driver::new(dialect, Login { host, port, user: user.to_string(), credential, host_key }))
        }
    })
}
