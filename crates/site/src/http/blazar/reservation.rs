//! Blazar's reservations, and the parts of a lease that they stand for.

use super::notes::stem;
use super::{filter, invalid};
use rackshare_core::model::{ADDRESS, Extra, Group, Lease, Pool};
use rackshare_core::request::{NewLease, NodeGroup, ResourcePart, VlanPart};
use rackshare_core::{Result, State, Vlan};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

/// What we call the one network that all public addresses are in.
pub(super) const PUBLIC_NETWORK: &str = "public";
const TYPES: [&str; 3] = ["physical:host", "network", "virtual:floatingip"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "resource_type", deny_unknown_fields)]
pub(super) enum Reservation {
    #[serde(rename = "physical:host")]
    Hosts {
        #[serde(deserialize_with = "count")]
        min: u32,
        #[serde(deserialize_with = "count")]
        max: u32,
        #[serde(default, deserialize_with = "text")]
        hypervisor_properties: String,
        #[serde(default, deserialize_with = "text")]
        resource_properties: String,
        #[serde(default, deserialize_with = "text")]
        before_end: String,
    },
    #[serde(rename = "network")]
    Network {
        #[serde(deserialize_with = "text")]
        network_name: String,
        #[serde(default, deserialize_with = "text")]
        network_description: String,
        #[serde(default, deserialize_with = "text")]
        network_properties: String,
        #[serde(default, deserialize_with = "text")]
        resource_properties: String,
    },
    #[serde(rename = "virtual:floatingip")]
    Addresses {
        #[serde(default, deserialize_with = "text")]
        network_id: String,
        #[serde(deserialize_with = "count")]
        amount: u32,
        #[serde(default)]
        required_floatingips: Vec<String>,
    },
}

/// Clients send numbers as text, and text that looks like a number as one.
fn text<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<String, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    })
}

fn count<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<u32, D::Error> {
    let count = text(from)?.parse().ok().filter(|count| *count > 0);
    count.ok_or_else(|| D::Error::custom("min, max and amount are whole numbers, from 1"))
}

fn size<T>(units: &[T]) -> u32 {
    units.len().try_into().unwrap_or(u32::MAX)
}

/// A site has one fabric of VLANs, which goes by the name of Chameleon's usual one.
fn segment(filters: [&str; 2]) -> Result<Option<u16>> {
    let mut vlan = None;
    for condition in filter::conditions(filters)? {
        match (condition.key.as_str(), condition.operator, condition.value.as_str(), condition.value.parse()) {
            ("physical_network", "=", "physnet1", _) | ("network_type", "=", "vlan", _) => {}
            ("segment_id", "=", _, Ok(id)) if vlan.is_none_or(|earlier| earlier == id) => vlan = Some(id),
            (key, operator, value, _) => {
                return Err(invalid(format!(
                    "no network can be chosen by {key:.100} {operator} {value:.100}; ask for one VLAN with \
                     [\"==\", \"$segment_id\", \"NUMBER\"], or for any with no filter"
                )));
            }
        }
    }
    Ok(vlan)
}

impl Reservation {
    pub(super) fn parse(fields: Map<String, Value>) -> Result<Self> {
        let kind = fields.get("resource_type").unwrap_or(&Value::Null).clone();
        if !TYPES.iter().any(|known| kind == *known) {
            return Err(invalid(format!(
                "Rackshare does not support the resource_type {:.100}; it has {}",
                kind.to_string(),
                TYPES.join(", ")
            )));
        }
        match serde_json::from_value(fields.into()) {
            Ok(Self::Hosts { min, max, .. }) if max < min => Err(invalid(format!("min, {min}, is above max, {max}"))),
            Ok(reservation) => Ok(reservation),
            Err(error) => Err(invalid(format!("a reservation of {kind} is not valid: {:.300}", error.to_string()))),
        }
    }

    fn fields(&self) -> Map<String, Value> {
        serde_json::from_value(json!(self)).unwrap_or_default()
    }

    /// The core can change a group's size, and nothing else of a part.
    pub(super) fn changed(&self, change: Map<String, Value>) -> Result<Self> {
        let changed = Self::parse(self.fields().into_iter().chain(change).collect())?;
        let (before, after) = (self.fields(), changed.fields());
        match after
            .iter()
            .find(|(key, value)| !["min", "max"].contains(&key.as_str()) && before.get(*key) != Some(value))
        {
            Some((key, _)) => {
                Err(invalid(format!("a reservation's {key} cannot change, only min and max; create another lease")))
            }
            None => Ok(changed),
        }
    }

    pub(super) fn add_to(&self, lease: &mut NewLease, state: &State) -> Result<()> {
        match self {
            Self::Hosts { min, max, hypervisor_properties, resource_properties, before_end } => {
                if !["", "default", "email", "snapshot"].contains(&before_end.as_str()) {
                    return Err(invalid("before_end is default, email or snapshot"));
                }
                lease.snapshot |= before_end == "snapshot";
                let filter = filter::for_nodes(state, [hypervisor_properties, resource_properties])?;
                lease.nodes.push(NodeGroup { count: Some(*min), max: Some(*max), filter, ..NodeGroup::default() });
            }
            Self::Network { network_name, .. } if network_name.is_empty() => {
                return Err(invalid("a network reservation needs a network_name"));
            }
            Self::Network { network_name, network_properties, resource_properties, .. } => {
                let vlan = segment([network_properties, resource_properties])?;
                lease.vlans.push(VlanPart { network: stem(network_name), vlan });
            }
            Self::Addresses { amount, required_floatingips: names, .. } => {
                let Some(others) = amount.checked_sub(size(names)) else {
                    return Err(invalid(format!("required_floatingips has more addresses than the amount, {amount}")));
                };
                let part = |count, names| ResourcePart { kind: ADDRESS.into(), count, max: None, names };
                lease.resources.extend((!names.is_empty()).then(|| part(None, names.clone())));
                lease.resources.extend((others > 0).then(|| part(Some(others), Vec::new())));
            }
        }
        Ok(())
    }
}

/// A reservation, with what it has been granted.
pub(super) struct Granted<'a> {
    pub id: Uuid,
    pub asked: Reservation,
    /// With its place among the lease's groups, from 1.
    pub group: Option<(u32, &'a Group)>,
    extras: Vec<&'a Extra>,
}

fn is_addresses(extra: &Extra) -> bool {
    matches!(&extra.pool, Pool::Resources { kind } if kind.as_str() == ADDRESS)
}

fn unit_names<'a>(extras: impl IntoIterator<Item = &'a Extra>) -> Vec<String> {
    extras.into_iter().flat_map(|extra| &extra.units).map(|unit| unit.name.to_string()).collect()
}

/// For a lease that was not made through this API.
fn inferred(lease: &Lease) -> Vec<Reservation> {
    let hosts = lease.groups.iter().map(|group| Reservation::Hosts {
        min: size(&group.nodes),
        max: size(&group.nodes),
        hypervisor_properties: String::new(),
        resource_properties: String::new(),
        before_end: if lease.snapshot { "snapshot" } else { "default" }.into(),
    });
    let networks =
        lease.extras.iter().filter_map(|extra| extra.network.as_ref()).map(|(_, name)| Reservation::Network {
            network_name: name.to_string(),
            network_description: String::new(),
            network_properties: String::new(),
            resource_properties: String::new(),
        });
    let addresses = lease.extras.iter().filter(|extra| is_addresses(extra)).map(|extra| Reservation::Addresses {
        network_id: PUBLIC_NETWORK.into(),
        amount: size(&extra.units),
        required_floatingips: unit_names(extra.named.then_some(extra)),
    });
    hosts.chain(networks).chain(addresses).collect()
}

/// Deals out the lease's parts in the order that [`Reservation::add_to`] made them. None unless it comes out even.
fn dealt(lease: &Lease, reservations: Vec<Reservation>) -> Option<Vec<Granted<'_>>> {
    let mut groups = (1..).zip(&lease.groups);
    let mut vlans = lease.extras.iter().filter(|extra| extra.network.is_some());
    let mut addresses = lease.extras.iter().filter(|extra| is_addresses(extra));
    let mut all = Vec::new();
    for (place, mut asked) in (1..).zip(reservations) {
        let (group, extras) = match &mut asked {
            Reservation::Hosts { min, max, .. } => {
                let (place, group) = groups.next()?;
                // It may have been resized through our own API.
                (*min, *max) = (size(&group.nodes).min(*min), size(&group.nodes).max(*max));
                (Some((place, group)), Vec::new())
            }
            Reservation::Network { .. } => (None, vec![vlans.next()?]),
            Reservation::Addresses { amount, required_floatingips: names, .. } => {
                let second = !names.is_empty() && size(names) < *amount;
                (None, (0..=usize::from(second)).map(|_| addresses.next()).collect::<Option<_>>()?)
            }
        };
        all.push(Granted { id: Uuid::from_u128(lease.id.0.as_u128() ^ place), asked, group, extras });
    }
    (groups.next().is_none() && vlans.next().is_none() && addresses.next().is_none()).then_some(all)
}

/// The holder can edit what was `noted`, so it counts only while it describes the lease.
pub(super) fn granted(lease: &Lease, noted: Vec<Reservation>) -> Vec<Granted<'_>> {
    dealt(lease, noted).or_else(|| dealt(lease, inferred(lease))).unwrap_or_default()
}

impl Granted<'_> {
    /// Blazar's users ask Nova and Neutron what they were given. Here it stands beside what they asked for.
    pub(super) fn fields(&self) -> Value {
        let mut fields = json!(self.asked);
        if let Some((_, group)) = self.group {
            fields["hosts"] = group.nodes.iter().map(|node| node.name.as_str()).collect();
        } else if let [Extra { network: Some((network, _)), units, .. }] = self.extras[..] {
            fields["network_id"] = json!(network);
            fields["segment_id"] = json!(units.first().map(|unit| Vlan::of_unit(unit.id).0));
        } else {
            fields["floatingips"] = unit_names(self.extras.iter().copied()).into();
        }
        fields
    }
}
