use super::{Bios, BootMode, Node, Port, PortBond, PortState, Survey, Upkeep};
use crate::{ExportId, LeaseId, Name, NetworkId, NodeId, Vlan};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

words! {
    NodeState {
        Unmanaged = "unmanaged",
        Free = "free",
        /// It runs as it did when it was adopted, until its owner leases it.
        Home = "home",
        Preparing = "preparing",
        Leased = "leased",
        Cleaning = "cleaning",
        Maintenance = "maintenance",
        Quarantined = "quarantined",
    }
}

words! {
    #[derive(Default)]
    BootDevice {
        #[default]
        Network = "network",
        Disk = "disk",
        Setup = "setup",
        /// No override: it boots as its firmware is set up.
        Normal = "normal",
    }
}

words! {
    PowerState { On = "on", Off = "off" }
}

words! {
    PowerAction {
        On = "on",
        Off = "off",
        Cycle = "cycle",
        /// Ask the system to stop, and cut the power after a grace.
        Shutdown = "shutdown",
        /// A shutdown, and then a start.
        Reboot = "reboot",
    }
}

words! {
    CleaningStep {
        PowerOff = "power-off",
        CloseDisks = "close-disks",
        CutNetworks = "cut-networks",
        RestoreBios = "restore-bios",
        /// For a berth in the boot stage.
        Queue = "queue",
        Stage = "stage",
        Wait = "wait",
        /// Clean, but under suspicion until an operator has seen to it.
        SetAside = "set-aside",
    }
}

words! {
    HomeStep { Returning = "returning", Starting = "starting", There = "there" }
}

words! {
    /// The last step that a boot reached.
    BootStep {
        /// The node has its volume but is not booting it: it is off, or told to boot from elsewhere.
        Idle = "idle",
        Connecting = "connecting",
        PoweringOn = "powering-on",
        Firmware = "firmware",
        /// In place of the last two, for a node that was warm.
        Warm = "warm",
        Dhcp = "dhcp",
        Script = "script",
        Installing = "installing",
        Disk = "disk",
        Ready = "ready",
    }
}

impl BootStep {
    pub fn describe(self, simulated: bool) -> &'static str {
        match self {
            Self::Ready if simulated => "powered on (simulated, so nothing runs on it)",
            Self::Idle => "not running from its volume",
            Self::Connecting => "preparing its volume and boot network",
            Self::PoweringOn => "powering on",
            Self::Firmware => "powered on, no DHCP request yet",
            Self::Warm => "warm, and being given its kernel",
            Self::Dhcp => "asked for its address, has not fetched what it boots",
            Self::Script => "fetched what it boots, has not reached its disk",
            Self::Installing => "copying its volume to a local disk",
            Self::Disk => "has its disk, SSH does not answer yet",
            Self::Ready => "SSH answers",
        }
    }

    /// Between the order to power on and SSH.
    pub(crate) fn is_under_way(self) -> bool {
        (Self::PoweringOn..Self::Ready).contains(&self)
    }
}

/// What a node is doing, and what its hardware should be doing. It has its [`Node`]'s id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: NodeId,
    pub phase: Phase,
    /// Its holder, or the lease that its BIOS is being set for, or that it is being cleaned after.
    pub lease: Option<LeaseId>,
    pub attachments: Vec<Attachment>,
    pub bond: Option<Bond>,
    pub wiring: Wiring,
    pub power: Power,
    pub boot_device: BootDevice,
    /// The boot device holds for one start only.
    #[serde(default)]
    pub boot_once: bool,
    /// What its holder asked for, in place of the inventory's.
    #[serde(default)]
    pub boot_mode: Option<BootMode>,
    #[serde(default)]
    pub bios: Bios,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub survey: Option<Arc<Survey>>,
    pub boot: Option<Boot>,
    pub boot_failure: Option<String>,
    /// Of the data volume that its holder attached last.
    #[serde(default)]
    pub last_lun: u8,
    /// When the present step has waited long enough.
    pub wake: Option<Timestamp>,
    /// One of its maintenance windows is open.
    #[serde(default)]
    pub maintenance: bool,
    /// Why it is thought to be broken. It does not return to the pool until it boots, or an operator says so.
    pub suspect: Option<String>,
    #[serde(default)]
    pub usage: MachineUsage,
    #[serde(default, skip_serializing_if = "Upkeep::is_blank")]
    pub upkeep: Upkeep,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_off: Option<super::CutOff>,
}
record!(Machine, NodeId, "node");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Phase {
    Unmanaged {
        /// By an operator, so not even a simulated node comes back by itself.
        disabled: bool,
    },
    Free,
    Home {
        step: HomeStep,
        failures: u32,
    },
    /// For its lease, which does not hold it yet. Its ports are still shut.
    SettingBios,
    Preparing,
    Leased,
    Cleaning(Cleaning),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineUsage {
    /// All the time that it has been leased, so that wear can be spread.
    pub lifetime_s: i64,
    pub held_since: Option<Timestamp>,
    /// Under its present holder, up to the last change of power.
    pub powered_s: i64,
    pub on_since: Option<Timestamp>,
    pub off_since: Option<Timestamp>,
}

impl MachineUsage {
    /// What its present holder has used.
    pub(crate) fn until(self, now: Timestamp) -> super::LeaseUsage {
        let since = |start: Option<Timestamp>| start.map_or(0, |start| (now.as_second() - start.as_second()).max(0));
        super::LeaseUsage { held_s: since(self.held_since), powered_s: self.powered_s + since(self.on_since) }
    }

    pub(crate) fn closed(self, used: super::LeaseUsage) -> Self {
        Self { lifetime_s: self.lifetime_s + used.held_s, ..Self::default() }
    }

    pub(crate) fn last_use(self, now: Timestamp) -> Timestamp {
        self.off_since.or(self.held_since).filter(|_| self.on_since.is_none()).unwrap_or(now)
    }

    pub(crate) fn note_power(&mut self, state: PowerState, now: Timestamp) {
        match (state, self.on_since) {
            (PowerState::On, None) if self.held_since.is_some() => self.on_since = Some(now),
            (PowerState::Off, Some(_)) => {
                (self.powered_s, self.on_since, self.off_since) = (self.until(now).powered_s, None, Some(now))
            }
            _ => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleaning {
    pub step: CleaningStep,
    /// Why cleaning has not succeeded. It is tried again until it does.
    pub quarantine: Option<String>,
    pub failed_rounds: u32,
    pub began: Option<Timestamp>,
    /// What it took until it could queue for the stage.
    #[serde(default)]
    pub teardown_s: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    pub nic: Name,
    pub network: NetworkId,
    pub vlan: Vlan,
    pub tagged: bool,
    pub mtu: Option<u16>,
}

/// NICs that all carry the first one's networks, as one LACP port-channel. The first works alone until the node's
/// system speaks LACP, so that it can boot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bond {
    pub nics: Vec<Name>,
    pub id: u16,
    pub across_pair: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wiring {
    /// Rises with each new intent. A report about an older one is dropped.
    pub generation: u64,
    /// The switches that have not yet been seen to carry out this generation.
    pub unconfirmed: BTreeSet<Name>,
    pub failure: Option<String>,
    /// Every VLAN that the ports may have, as far as we know. None of them is dealt out.
    pub carried: BTreeSet<Vlan>,
    /// The same, of port-channels.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub channels: BTreeSet<u16>,
    /// The ports are wanted as at the node's home. That lasts until its system has shut down for a lease.
    #[serde(default)]
    pub home: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Power {
    pub generation: u64,
    pub order: Option<PowerOrder>,
    /// None if the BMC was never asked, or the last order failed.
    pub seen: Option<PowerState>,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerOrder {
    /// Powering on sets the boot device first.
    Switch(PowerAction),
    SetBootDevice,
    /// Leaves the node off, with the wanted settings read back. The firmware is started if it must take any.
    SetBios,
    /// Reads its BIOS settings and BMC accounts, and changes nothing.
    Inspect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub export: ExportId,
    pub step: BootStep,
    /// It stalled once, and was power-cycled.
    pub retried: bool,
    /// It starts by a kexec from the boot stage.
    #[serde(default)]
    pub warm: bool,
}

impl Wiring {
    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }
}

impl Power {
    pub fn is_off(&self) -> bool {
        self.order.is_none() && self.seen == Some(PowerState::Off)
    }

    /// Whether carrying out the order starts the firmware afresh.
    pub(crate) fn is_starting(&self) -> bool {
        match self.order {
            Some(PowerOrder::Switch(PowerAction::Cycle | PowerAction::Reboot)) => true,
            Some(PowerOrder::Switch(PowerAction::On)) => self.seen != Some(PowerState::On),
            _ => false,
        }
    }

    pub(crate) fn command(&mut self, order: PowerOrder) {
        self.generation += 1;
        self.order = Some(order);
        self.failure = None;
    }
}

impl Machine {
    pub(crate) fn unmanaged(id: NodeId) -> Self {
        Self {
            id,
            phase: Phase::Unmanaged { disabled: false },
            lease: None,
            attachments: Vec::new(),
            bond: None,
            wiring: Wiring::default(),
            power: Power::default(),
            boot_device: BootDevice::default(),
            boot_once: false,
            boot_mode: None,
            bios: Bios::default(),
            survey: None,
            boot: None,
            boot_failure: None,
            last_lun: 0,
            wake: None,
            maintenance: false,
            suspect: None,
            usage: MachineUsage::default(),
            upkeep: Upkeep::default(),
            cut_off: None,
        }
    }

    pub fn state(&self) -> NodeState {
        match &self.phase {
            Phase::Unmanaged { .. } => NodeState::Unmanaged,
            _ if self.maintenance => NodeState::Maintenance,
            Phase::Free => NodeState::Free,
            Phase::Home { .. } => NodeState::Home,
            Phase::SettingBios | Phase::Preparing => NodeState::Preparing,
            Phase::Leased => NodeState::Leased,
            Phase::Cleaning(Cleaning { quarantine: None, .. }) => NodeState::Cleaning,
            Phase::Cleaning(_) => NodeState::Quarantined,
        }
    }

    pub fn is_managed(&self) -> bool {
        self.state() != NodeState::Unmanaged
    }

    /// Maintenance is on the calendar, so it does not count here.
    pub fn is_bookable(&self) -> bool {
        self.suspect.is_none()
            && !self.upkeep.leaving
            && !self.upkeep.uncabled
            && !matches!(self.phase, Phase::Unmanaged { .. } | Phase::Cleaning(Cleaning { quarantine: Some(_), .. }))
    }

    /// The lease whose project may use the node at this moment.
    pub fn holder(&self) -> Option<LeaseId> {
        self.lease.filter(|_| matches!(self.phase, Phase::Preparing | Phase::Leased))
    }

    /// Those that its ports should have, but for its home's.
    pub(crate) fn vlans(&self) -> impl Iterator<Item = Vlan> {
        self.attachments.iter().map(|link| link.vlan).chain(self.upkeep.mooring.as_ref().map(|mooring| mooring.vlan))
    }

    /// The NIC whose networks this one carries.
    pub fn leader_of<'a>(&'a self, nic: &'a Name) -> &'a Name {
        self.bond.as_ref().filter(|bond| bond.nics.contains(nic)).map_or(nic, |bond| &bond.nics[0])
    }

    /// What each of the node's ports should look like. A port without networks is shut, and so are all of a node that is
    /// cut off.
    pub fn wanted_ports<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Port, PortState)> {
        let home = node.home.as_ref().filter(|_| self.wiring.home);
        node.cabled().map(move |(nic, port)| {
            if let Some((_, at_home)) = home.and_then(|home| home.ports.iter().find(|(known, _)| known == port)) {
                return (port, at_home.clone());
            }
            if let Some(mooring) = self.upkeep.mooring.as_ref().filter(|mooring| mooring.nics.contains(&nic.name)) {
                return (port, PortState { enabled: true, native: Some(mooring.vlan), ..PortState::default() });
            }
            let (leader, mut wanted) = (self.leader_of(&nic.name), PortState::default());
            for link in self.attachments.iter().filter(|link| link.nic == *leader && self.cut_off.is_none()) {
                (wanted.enabled, wanted.mtu) = (true, wanted.mtu.max(link.mtu));
                if link.tagged {
                    wanted.tagged.insert(link.vlan);
                } else {
                    wanted.native = Some(link.vlan);
                }
            }
            let bond = self.bond.as_ref().filter(|bond| wanted.enabled && bond.nics.contains(&nic.name));
            wanted.bond =
                bond.map(|bond| PortBond { id: bond.id, across_pair: bond.across_pair, boots: *leader == nic.name });
            (port, wanted)
        })
    }

    /// The same, once any cleaning has come to its ports.
    pub fn coming_ports<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Port, PortState)> {
        let is_cleaning = matches!(self.phase, Phase::Cleaning(_)) && self.upkeep.mooring.is_none();
        self.wanted_ports(node)
            .map(move |(port, wanted)| (port, if is_cleaning { PortState::default() } else { wanted }))
    }
}
