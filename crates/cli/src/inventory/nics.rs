//! The site replaces all of a node's NICs at once, whereas a file may have columns for only some of their fields.

use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::view::Nic;

/// The site's default name for the NIC at a position from 0.
pub(super) fn nic_name(position: usize) -> String {
    format!("nic{}", position + 1)
}

/// Takes what `node` leaves unsaid from the NICs that it has at present, and drops NICs that end up empty.
pub(crate) fn complete_nics(node: &mut NodeSpec, present: &[Nic]) {
    let Some(nics) = &mut node.nics else { return };
    let mut unmentioned: Vec<&Nic> = present.iter().collect();
    for (position, nic) in nics.iter_mut().enumerate() {
        let by_name = present.iter().find(|old| old.name == nic_name(position));
        let by_position = present.get(position).filter(|old| !old.name.starts_with("nic"));
        if let Some(old) = by_name.or(by_position) {
            *nic = over(old, std::mem::take(nic));
            unmentioned.retain(|other| other.name != old.name);
        }
    }
    nics.extend(unmentioned.into_iter().map(|old| over(old, NicSpec::default())));
    nics.retain(|nic| [&nic.mac, &nic.switch, &nic.port].into_iter().flatten().any(|field| !field.is_empty()));
}

fn over(old: &Nic, new: NicSpec) -> NicSpec {
    let old = old.clone();
    NicSpec {
        name: Some(old.name),
        mac: new.mac.or(old.mac),
        switch: new.switch.or(old.switch),
        port: new.port.or(old.port),
    }
}
