//! A switch's configuration in terms that all dialects share, and the steps that change it.

use rackshare_core::Vlan;
use rackshare_core::model::{Interface, PortBond, PortState};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) type VlanSet = BTreeSet<Vlan>;

pub(crate) const ROUTED: &str = "a routed port";
pub(crate) const STATIC_BOND: &str = "a member of a bond without LACP";
pub(crate) const OTHER_MODE: &str = "neither an access port nor a plain trunk";

pub(crate) fn all_vlans() -> VlanSet {
    (1..=4094).map(Vlan).collect()
}

/// Reads `1,5-7`, `all` or `none`.
pub(crate) fn parse_vlans(text: &str) -> Option<VlanSet> {
    match text {
        "all" => return Some(all_vlans()),
        "none" => return Some(VlanSet::new()),
        _ => {}
    }
    let mut vlans = VlanSet::new();
    for part in text.split(',').filter(|part| !part.is_empty()) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        vlans.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(Vlan));
    }
    Some(vlans)
}

/// Lists like `1,5-7`, each short enough for one command.
pub(crate) fn vlan_lists(vlans: &VlanSet) -> Vec<String> {
    let ids: Vec<_> = vlans.iter().map(|vlan| vlan.0).collect();
    let range = |run: &[u16]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let ranges: Vec<_> = ids.chunk_by(|one, next| one + 1 == *next).map(range).collect();
    ranges.chunks(16).map(|ranges| ranges.join(",")).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vlans {
    pub native: Option<Vlan>,
    pub tagged: VlanSet,
}

impl Vlans {
    pub(crate) fn of(port: &PortState) -> Self {
        Self { native: port.native, tagged: port.tagged.clone() }
    }

    pub(crate) fn access(vlan: Option<Vlan>) -> Self {
        Self { native: vlan, tagged: VlanSet::new() }
    }

    /// For trunks whose native VLAN passes only if it is also allowed.
    pub(crate) fn allowed(mut allowed: VlanSet, native: Option<Vlan>) -> Self {
        Self { native: native.filter(|native| allowed.remove(native)), tagged: allowed }
    }

    pub(crate) fn all(&self) -> VlanSet {
        self.tagged.iter().copied().chain(self.native).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.native.is_none() && self.tagged.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    /// It does not switch.
    #[default]
    Off,
    Access,
    /// The kind of trunk that the dialect makes.
    Trunk,
    OtherTrunk,
}

/// The settings of a port or a bond.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub enabled: bool,
    pub mode: Mode,
    pub vlans: Vlans,
    /// A trunk's native VLAN as configured. It is not among `vlans` until it is also allowed.
    pub untagged: Option<Vlan>,
    /// It is shut and in no VLAN, but would be in the default one if it were opened as it is.
    pub parked: bool,
    /// Spanning tree's configuration names it, so it cannot stop switching.
    pub in_spanning_tree: bool,
    /// VLANs that it has by a name or a range, and that cannot be taken out singly.
    pub fixed: VlanSet,
    pub mtu: Option<u16>,
    pub oddity: Option<&'static str>,
    /// Of a member: its bond.
    pub bond: Option<Interface>,
    /// Of a member: it is the bond's choice when there is no LACP.
    pub preferred: bool,
    /// Of a bond: it forwards without LACP. Of a member: that link does.
    pub fallback: bool,
    pub paired: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    /// Those that exist.
    pub vlans: VlanSet,
    pub links: BTreeMap<Interface, Link>,
    /// Where a port falls when it is taken out of its native VLAN, on switches that have such a place.
    pub default_vlan: Option<Vlan>,
    /// The id of the switch's MLAG domain, where commands need it.
    pub pair_domain: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Create(VlanSet),
    Enable(Interface, bool),
    /// Exactly these, whatever it had.
    Carry(Interface, Vlans),
    /// Makes a parked link stop switching, so that it can be open without a VLAN.
    Unpark(Interface),
    Mtu(Interface, u16),
    /// Makes it if need be. It has no members then, and no VLANs.
    Bond {
        bond: Interface,
        paired: bool,
        fallback: bool,
    },
    Join {
        port: Interface,
        bond: Interface,
        boots: bool,
    },
    Leave {
        port: Interface,
        bond: Interface,
    },
    /// Only where a bond cannot be without members.
    Dissolve(Interface),
    Trunk {
        uplink: Interface,
        add: VlanSet,
        remove: VlanSet,
    },
}

impl Config {
    /// A bond that is not there yet has the default.
    pub(crate) fn link(&self, interface: &Interface) -> Link {
        self.links.get(interface).cloned().unwrap_or_default()
    }

    pub(crate) fn edit(&mut self, interface: &Interface) -> &mut Link {
        self.links.entry(interface.clone()).or_default()
    }

    pub(crate) fn members<'a>(&'a self, bond: &'a Interface) -> impl Iterator<Item = (&'a Interface, &'a Link)> {
        self.links.iter().filter(move |(_, link)| link.bond.as_ref() == Some(bond))
    }

    pub(crate) fn state(&self, interface: &Interface) -> Option<PortState> {
        let own = self.links.get(interface)?;
        let carrier = own.bond.as_ref().map_or_else(|| own.clone(), |bond| self.link(bond));
        let bond = own.bond.as_ref().map(|bond| {
            let chosen = own.preferred || !self.members(bond).any(|(_, member)| member.preferred);
            let boots = own.fallback || (carrier.fallback && chosen);
            Some(PortBond { id: bond.bond_id()?, across_pair: carrier.paired, boots })
        });
        let unnumbered = (bond == Some(None)).then_some("a member of a bond without a number");
        Some(PortState {
            enabled: own.enabled && carrier.enabled,
            native: carrier.vlans.native,
            tagged: carrier.vlans.tagged,
            mtu: carrier.mtu,
            bond: bond.flatten(),
            oddity: own.oddity.or(carrier.oddity).or(unnumbered).map(Into::into),
        })
    }

    /// Where there is a default VLAN to fall to, the usual trunk will do only with a native VLAN.
    pub(crate) fn mode_for(&self, vlans: &Vlans) -> Mode {
        match self.default_vlan {
            Some(_) if vlans.is_empty() => Mode::Off,
            Some(_) if vlans.native.is_none() => Mode::OtherTrunk,
            _ => Mode::Trunk,
        }
    }

    /// What the step should do, so that the next one can be spelled before the switch has answered.
    pub(crate) fn expect(&mut self, step: &Step) {
        match step {
            Step::Create(vlans) => self.vlans.extend(vlans),
            Step::Enable(interface, enabled) => self.edit(interface).enabled = *enabled,
            Step::Carry(interface, vlans) => {
                let mode = self.mode_for(vlans);
                let link = self.edit(interface);
                (link.mode, link.vlans, link.parked) = (mode, vlans.clone(), false);
            }
            Step::Unpark(interface) => self.edit(interface).parked = false,
            Step::Mtu(interface, mtu) => self.edit(interface).mtu = Some(*mtu),
            Step::Bond { bond, paired, fallback } => {
                let link = self.edit(bond);
                (link.paired, link.fallback) = (*paired, *fallback);
            }
            Step::Join { port, bond, boots } => {
                let link = self.edit(port);
                (link.bond, link.fallback) = (Some(bond.clone()), *boots);
            }
            Step::Leave { port, .. } => {
                let link = self.edit(port);
                (link.bond, link.fallback, link.preferred) = (None, false, false);
            }
            Step::Dissolve(bond) => drop(self.links.remove(bond)),
            Step::Trunk { uplink, add, remove } => {
                let tagged = &mut self.edit(uplink).vlans.tagged;
                *tagged = &(&*tagged | add) - remove;
            }
        }
    }
}
