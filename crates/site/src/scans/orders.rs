//! Calling a provisioner to a scan, and giving it the order.

use super::{Scans, off_thread};
use crate::{Failure, Keys};
use rackshare_api::provisioning::{ScanCall, ScanDisk, ScanOrder};
use rackshare_core::model::{DiskKind, Instructions, Scan};
use rackshare_core::{Ground, ProvisionerId, Refusal, ScanId, State};
use std::sync::Arc;

/// All that a provisioner is to do now.
pub(crate) fn calls(state: &State, keys: &Keys, to: ProvisionerId) -> Vec<ScanCall> {
    let theirs = state.running_scans().filter(|scan| scan.provisioner() == Some(to));
    theirs.map(|scan| ScanCall { id: scan.id.0, ticket: keys.scan_ticket(scan.id, to) }).collect()
}

pub(super) fn withdrawn() -> Failure {
    Refusal::new(Ground::NotFound, "that scan has ended, or is not yours").into()
}

impl Scans {
    /// The scan, and who has it, if that is the caller.
    pub(super) fn called(&self, call: &ScanCall) -> Result<(Arc<Scan>, ProvisionerId), Failure> {
        let scan = self.engine.snapshot().scans.get(ScanId(call.id)).cloned().ok_or_else(withdrawn)?;
        // Hashes are compared, so that the time taken tells nothing of the ticket.
        let has_ticket = |provisioner: &ProvisionerId| {
            Keys::digest(&self.engine.world.keys.scan_ticket(scan.id, *provisioner)) == Keys::digest(&call.ticket)
        };
        let provisioner = scan.provisioner().filter(has_ticket).ok_or_else(withdrawn)?;
        Ok((scan, provisioner))
    }

    pub(super) async fn instructions(&self, scan: &Scan) -> Result<Instructions, Failure> {
        let json = self.store.scan_plan(scan.plan).await?.ok_or_else(withdrawn)?;
        let damaged = || Failure::Database(format!("the scan plan {} is damaged", scan.plan));
        off_thread(move || serde_json::from_str(&json).ok()).await?.ok_or_else(damaged)
    }

    pub(crate) async fn order(&self, call: &ScanCall) -> Result<ScanOrder, Failure> {
        let (scan, _) = self.called(call)?;
        let Instructions { plan, since, key } = self.instructions(&scan).await?;
        let state = self.engine.snapshot();
        let disk = state.disks.get(scan.disk).ok_or_else(withdrawn)?;
        let of_lease =
            |export: &Arc<rackshare_core::model::Export>| export.seat()?.guard.as_ref()?.safeguards.disk_key.clone();
        let key = state.exports_of(disk.id).find_map(of_lease).or(key);
        Ok(ScanOrder {
            id: scan.id.0,
            tenant: scan.project.0,
            disk: match disk.kind {
                DiskKind::Volume => ScanDisk::Volume { volume: disk.id.0, image: disk.source.map(|image| image.0) },
                DiskKind::Image => ScanDisk::Image { image: disk.id.0 },
            },
            plan,
            since,
            key: key.and_then(|sealed| self.engine.world.keys.open(scan.project.0, &sealed)),
        })
    }
}
