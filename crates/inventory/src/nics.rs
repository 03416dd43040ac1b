//! The site replaces all of a node's NICs at once, whereas a file may know of only some NICs, or some of their fields.

use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::view::Nic;

/// The site's default name for the NIC at a position from 0.
pub(crate) fn nic_name(position: usize) -> String {
    format!("nic{}", position + 1)
}

pub(crate) fn stated(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Takes what `node` leaves unsaid from the NICs that it has at present, and drops NICs that end up empty.
pub fn complete_nics(node: &mut NodeSpec, present: &[Nic]) {
    let Some(mentioned) = node.nics.take() else { return };
    let named: Vec<String> = mentioned.iter().filter_map(|nic| stated(&nic.name)).map(Into::into).collect();
    let mut unmentioned: Vec<&Nic> = present.iter().collect();
    let mut nics = Vec::<NicSpec>::new();
    for (position, mut nic) in mentioned.into_iter().enumerate() {
        nic.name.take_if(|name| name.is_empty());
        let is_free = |old: &&Nic| !named.contains(&old.name) && unmentioned.contains(old);
        let old = (present.iter().find(|old| Some(&old.name) == nic.name.as_ref()))
            .or(present.iter().filter(is_free).find(|old| old.name == nic_name(position)))
            .or(present.get(position).filter(is_free).filter(|old| !old.name.starts_with("nic")));
        let is_named = nic.name.is_some();
        if let Some(old) = old {
            nic = over(old, nic);
            unmentioned.retain(|other| other.name != old.name);
        }
        if nic.name.is_none() {
            let in_use = |name: &String| named.contains(name) || nics.iter().any(|nic| nic.name.as_ref() == Some(name));
            nic.name = (position..).map(nic_name).find(|name| !in_use(name));
        }
        if is_named || [&nic.mac, &nic.switch, &nic.port].into_iter().any(|field| stated(field).is_some()) {
            nics.push(nic);
        }
    }
    nics.extend(unmentioned.into_iter().map(|old| over(old, NicSpec::default())));
    node.nics = Some(nics);
}

pub(crate) fn over(old: &Nic, new: NicSpec) -> NicSpec {
    let old = old.clone();
    NicSpec {
        name: new.name.or(Some(old.name)),
        mac: new.mac.or(old.mac),
        switch: new.switch.or(old.switch),
        port: new.port.or(old.port),
    }
}
