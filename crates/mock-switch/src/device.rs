//! What a switch holds, and what its ports really pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) type Vlans = BTreeSet<u16>;
/// What a command prints, or its error message.
pub(crate) type Outcome = Result<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    DellOs9,
    DellOs10,
    Nxos,
    Eos,
    Junos,
    Cumulus,
    Sonic,
    Brocade,
}

impl Kind {
    pub const ALL: [Self; 8] =
        [Self::DellOs9, Self::DellOs10, Self::Nxos, Self::Eos, Self::Junos, Self::Cumulus, Self::Sonic, Self::Brocade];

    pub fn scheme(self) -> &'static str {
        ["dell-os9", "dell-os10", "nxos", "eos", "junos", "cumulus", "sonic", "brocade"][self as usize]
    }

    pub fn port(self, number: usize) -> String {
        let stems = [
            "TenGigabitEthernet1/",
            "ethernet1/1/",
            "Ethernet1/",
            "Ethernet",
            "xe-0/0/",
            "swp",
            "Ethernet",
            "Ethernet0/",
        ];
        format!("{}{number}", stems[self as usize])
    }

    pub fn bond(self, id: &str) -> String {
        let stems = [
            "Port-channel",
            "port-channel",
            "port-channel",
            "Port-Channel",
            "ae",
            "bond",
            "PortChannel",
            "Port-channel",
        ];
        format!("{}{id}", stems[self as usize])
    }

    pub(crate) fn bond_id(self, name: &str) -> Option<&str> {
        name.strip_prefix(&self.bond(""))
    }

    pub(crate) fn is_linux(self) -> bool {
        matches!(self, Self::Cumulus | Self::Sonic)
    }
}

/// A command is chosen by any part of its text.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub reject: Option<String>,
    /// Accept and do nothing.
    pub ignore: Option<String>,
    /// Counting from now, and only commands that could change something.
    pub reject_nth: Option<usize>,
    pub drop_at_nth: Option<usize>,
    pub most_sessions: Option<usize>,
    /// From the connection to the first prompt.
    pub login: Duration,
    /// From sending anything to its first effect and answer.
    pub round_trip: Duration,
    /// Take a password only as the answer to a prompt.
    pub interactive_login: bool,
}

/// The VLANs whose frames get through a port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Passing {
    pub untagged: Option<u16>,
    pub tagged: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Routed,
    Access,
    Trunk,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Port {
    pub up: bool,
    pub mode: Mode,
    pub access: Option<u16>,
    pub native: Option<u16>,
    /// None until a list is given.
    pub allowed: Option<Vlans>,
    pub mtu: Option<u16>,
    pub bond: Option<String>,
    /// Settings that are only kept and shown.
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    pub vlans: Vlans,
    pub ports: BTreeMap<String, Port>,
    pub notes: BTreeSet<String>,
}

pub(crate) struct Device {
    pub kind: Kind,
    pub running: Setup,
    pub saved: Setup,
    pub faults: Faults,
    /// The address of the server on each port.
    pub cables: BTreeMap<String, String>,
    /// For watched ports, every VLAN that they have passed at any moment.
    pub exposed: BTreeMap<String, Vlans>,
    pub commands: Vec<String>,
}

pub(crate) enum Verdict {
    Run,
    Ignore,
    Reject,
    Drop,
}

pub(crate) fn parse_list(text: &str) -> Result<Vlans, String> {
    let mut vlans = Vlans::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        vlans.extend(vlan(first)?..=vlan(last)?);
    }
    Ok(vlans)
}

pub(crate) fn vlan(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|id| (1..=4094).contains(id)).ok_or(format!("{text} is no VLAN"))
}

pub(crate) fn ranges(numbers: &Vlans) -> Vec<String> {
    let numbers: Vec<_> = numbers.iter().collect();
    let range =
        |run: &[&u16]| if run.len() == 1 { run[0].to_string() } else { format!("{}-{}", run[0], run[run.len() - 1]) };
    numbers.chunk_by(|a, b| **a + 1 == **b).map(range).collect()
}

impl Port {
    /// As it leaves the factory.
    pub(crate) fn new(kind: Kind) -> Self {
        match kind {
            Kind::DellOs9 | Kind::Brocade | Kind::Cumulus => Self::default(),
            Kind::Sonic => Self { up: true, ..Self::default() },
            _ => Self { up: true, mode: Mode::Access, ..Self::default() },
        }
    }

    pub(crate) fn list(&mut self) -> &mut Vlans {
        self.allowed.get_or_insert_default()
    }

    pub(crate) fn is_in_a_vlan(&self) -> bool {
        self.native.is_some() || self.allowed.as_ref().is_some_and(|list| !list.is_empty())
    }
}

impl Setup {
    pub(crate) fn port(&mut self, name: &str) -> Result<&mut Port, String> {
        self.ports.get_mut(name).ok_or(format!("no interface {name}"))
    }

    pub(crate) fn members<'a>(&'a self, bond: &'a str) -> impl Iterator<Item = &'a String> {
        self.ports.iter().filter(move |(_, port)| port.bond.as_deref() == Some(bond)).map(|(name, _)| name)
    }
}

impl Device {
    pub(crate) fn new(kind: Kind, ports: usize) -> Self {
        let ports = (1..=ports).map(|number| (kind.port(number), Port::new(kind))).collect();
        let running = Setup { vlans: [1].into(), ports, notes: BTreeSet::new() };
        let (faults, cables, exposed, commands) = Default::default();
        Self { kind, saved: running.clone(), running, faults, cables, exposed, commands }
    }

    pub(crate) fn passing(&self, name: &str) -> Passing {
        let own = &self.running.ports[name];
        let port = own.bond.as_ref().and_then(|bond| self.running.ports.get(bond)).unwrap_or(own);
        let listed = port.allowed.clone().unwrap_or_default();
        let or_all = port.allowed.clone().unwrap_or_else(|| self.running.vlans.clone());
        let if_in = |native: Option<u16>, list: Vlans| (native.filter(|native| list.contains(native)), list);
        let default = (!self.running.notes.contains("default-vlan disable")).then_some(1);
        let (untagged, mut tagged) = match (self.kind, port.mode) {
            _ if !own.up || !port.up => return Passing::default(),
            (Kind::Sonic, _) => (port.native, listed),
            (_, Mode::Routed) => return Passing::default(),
            (Kind::DellOs9, Mode::Access) if !listed.is_empty() => (None, listed),
            (Kind::DellOs9, _) => (port.native.or(default), listed),
            (Kind::Junos, Mode::Access) => (listed.first().copied().or(Some(1)), Vlans::new()),
            (_, Mode::Access) => (port.access.or(Some(1)), Vlans::new()),
            (Kind::DellOs10, _) => (port.access, listed),
            (Kind::Brocade, _) => (port.native, listed),
            (Kind::Junos, _) => if_in(port.native, listed),
            (Kind::Cumulus, _) => (Some(port.native.unwrap_or(1)).filter(|native| *native != 0), or_all),
            _ => if_in(port.native.or(Some(1)), or_all),
        };
        tagged.retain(|vlan| self.running.vlans.contains(vlan) && Some(*vlan) != untagged);
        Passing { untagged: untagged.filter(|vlan| self.running.vlans.contains(vlan)), tagged }
    }

    /// Called after each command.
    pub(crate) fn observe(&mut self) {
        for name in self.exposed.keys().cloned().collect::<Vec<_>>() {
            let Passing { untagged, tagged } = self.passing(&name);
            self.exposed.entry(name).or_default().extend(tagged.into_iter().chain(untagged));
        }
    }

    pub(crate) fn judge(&mut self, command: &str) -> Verdict {
        self.commands.push(command.into());
        let faults = &mut self.faults;
        let reads = ["show", "terminal", "set cli", "enable", "ls ", "sonic-cfggen", "nv config show", "!", "#"];
        let counts = !reads.iter().any(|start| command.starts_with(start));
        let due = |left: &mut Option<usize>| {
            let now = counts && *left == Some(0);
            *left = left.and_then(|left| left.checked_sub(counts.into()));
            now
        };
        let chosen = |part: &Option<String>| part.as_ref().is_some_and(|part| command.contains(part));
        match (due(&mut faults.drop_at_nth), due(&mut faults.reject_nth) || chosen(&faults.reject)) {
            (true, _) => Verdict::Drop,
            (_, true) => Verdict::Reject,
            _ if chosen(&faults.ignore) => Verdict::Ignore,
            _ => Verdict::Run,
        }
    }

    /// One line for each cabled port. Addresses are learned on its bond, if it is in one.
    pub(crate) fn table(&self, on_bond: bool, row: impl Fn(&str, &str) -> String) -> String {
        let line = |(name, mac): (&String, &String)| {
            row(self.running.ports[name].bond.as_ref().filter(|_| on_bond).unwrap_or(name), mac) + "\n"
        };
        self.cables.iter().map(line).collect()
    }
}
