//! VLAN ids, and the sets of them that switches are given.

use crate::refusal::{Result, quoted, refuse};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Vlan(pub u16);

impl Vlan {
    /// VLAN 1 is most switches' default, where every unconfigured port meets.
    pub fn usable(id: u16) -> Result<Self> {
        if !(2..=4094).contains(&id) {
            refuse!(Invalid, "VLAN {id} cannot be used; choose from 2 to 4094");
        }
        Ok(Self(id))
    }

    /// Its id on the calendar, which no record has.
    pub fn unit(self) -> uuid::Uuid {
        uuid::Uuid::from_u128(1 << 16 | u128::from(self.0))
    }

    pub fn of_unit(unit: uuid::Uuid) -> Self {
        let [.., high, low] = unit.into_bytes();
        Self(u16::from_be_bytes([high, low]))
    }
}

impl std::fmt::Display for Vlan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// Inclusive ranges, sorted and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VlanPool(Vec<(Vlan, Vlan)>);

impl VlanPool {
    /// For where no real switch is at stake.
    pub(crate) fn simulated() -> Self {
        Self(vec![(Vlan(100), Vlan(999))])
    }

    /// Reads `100-199,300`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut ranges = Vec::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => ranges.push((Vlan::usable(first)?, Vlan::usable(last)?)),
                _ => refuse!(Invalid, "{} is not a range of VLANs; write them like 100-199,300", quoted(part)),
            }
        }
        ranges.sort();
        ranges.dedup_by(|next, kept| {
            let touches = next.0.0 <= kept.1.0 + 1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Ok(Self(ranges))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, vlan: Vlan) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&vlan))
    }

    pub(crate) fn without(&self, Vlan(id): Vlan) -> Self {
        let split = |&(first, last): &(Vlan, Vlan)| [(first, last.min(Vlan(id - 1))), (first.max(Vlan(id + 1)), last)];
        Self(self.0.iter().flat_map(split).filter(|(first, last)| first <= last).collect())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Vlan> {
        self.0.iter().flat_map(|(first, last)| (first.0..=last.0).map(Vlan))
    }
}

impl std::fmt::Display for VlanPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let range =
            |(first, last): &(Vlan, Vlan)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        f.write_str(&self.0.iter().map(range).collect::<Vec<_>>().join(","))
    }
}
