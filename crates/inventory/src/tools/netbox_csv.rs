//! The table of devices as NetBox exports it, or takes it for import.

use crate::findings::{Findings, Place};
use crate::table::Column;
use rackshare_api::request::NodeSpec;

/// False if the table lacks one of NetBox's usual columns, or has one that only we would write.
pub(crate) fn is_device_table(columns: &[Column]) -> bool {
    let has = |keys: &[&str]| keys.iter().any(|key| columns.contains(&Column::Property((*key).into())));
    let is_ours =
        |column: &Column| !matches!(column, Column::Name | Column::BmcHost | Column::Property(_) | Column::Unnamed);
    has(&["site"])
        && has(&["manufacturer"])
        && has(&["role", "device_role"])
        && has(&["type", "device_type"])
        && !columns.iter().any(is_ours)
}

pub(crate) fn gather(place: Place, mut node: NodeSpec, findings: &mut Findings) {
    // Few devices have an out-of-band address there, and the others keep the BMC that they were given here.
    node.bmc.take_if(|bmc| bmc.is_empty());
    findings.unlinked.netbox.devices.push((place, node));
}
