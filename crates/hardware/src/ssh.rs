//! The switches that are driven over SSH.

use crate::{Applied, Batch, DeviceError, Patience, Ports, Result, Switch};
use async_trait::async_trait;
use rackshare_core::PortName;
use rackshare_core::model::Neighbours;
use rackshare_switches::Driver;
use std::collections::BTreeMap;
use std::time::Duration;

#[async_trait]
impl Switch for Driver {
    fn patience(&self) -> Patience {
        Patience { timeout: Duration::from_secs(45), deadline: Driver::DEADLINE }
    }

    async fn read(&self, ports: &[PortName]) -> Result<Ports> {
        Ok(Driver::read(self, ports).await?)
    }

    async fn write(&self, ports: &Ports) -> Result<()> {
        let applied = Driver::apply(self, &Batch { ports: ports.clone(), ..Batch::default() }).await;
        applied.seen?;
        let failure = applied.failures.into_iter().next();
        failure.map_or(Ok(()), |(port, why)| {
            Err(DeviceError::Failed { program: "ssh", message: format!("{port}: {why}") })
        })
    }

    async fn neighbours(&self, ports: &[PortName]) -> Result<BTreeMap<PortName, Neighbours>> {
        Ok(Driver::neighbours(self, ports).await?)
    }

    async fn apply(&self, batch: &Batch) -> Applied {
        Driver::apply(self, batch).await.map_err(DeviceError::Switch)
    }
}
