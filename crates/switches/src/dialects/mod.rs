//! What differs between kinds of switch.

mod brocade;
mod cumulus;
mod dell_os10;
mod dell_os9;
mod eos;
mod junos;
mod nxos;
mod sonic;
mod stanzas;

use crate::Result;
use crate::config::{Config, Link, Mode, Step, Vlans};
use crate::neighbours::Heard;
use crate::session::Terminal;
use rackshare_core::model::Dialect;

/// The commands that are always the same.
pub(crate) struct Manner {
    pub terminal: Terminal,
    pub read: &'static [&'static str],
    /// None where a commit saves.
    pub save: Option<&'static str>,
    pub lldp: &'static str,
    pub macs: &'static str,
}

/// Each with the job that it is for, if it is for just one.
pub(crate) type Commands = Vec<(Option<usize>, String)>;

pub(crate) trait Speech: Sync {
    fn dialect(&self) -> Dialect;

    fn manner(&self) -> Manner;

    /// From the replies to the manner's `read`.
    fn parse(&self, replies: &[&str]) -> Result<Config>;

    fn lldp(&self, reply: &str) -> Heard;

    /// The commands must not depend on those of another step having been accepted.
    fn spell(&self, step: &Step, config: &Config) -> Vec<String>;

    /// Makes a transaction of a round's commands, where the switch has such a thing.
    fn wrap(&self, commands: Commands) -> Commands {
        commands
    }

    /// Whether the link stays within its old and new VLANs, whichever of the commands for the change run.
    fn changes_safely(&self, _config: &Config, link: &Link, _wanted: &Vlans) -> bool {
        link.mode == Mode::Trunk
    }

    fn can_pair(&self, _config: &Config) -> bool {
        true
    }

    fn sets_mtu(&self) -> bool {
        true
    }

    /// That of a bond that has just been made.
    fn new_bond_mtu(&self) -> u16 {
        1500
    }

    fn sets_bond_mtu(&self) -> bool {
        true
    }

    /// What the reply to a save must say, where a failure need not look like an error.
    fn confirms_save(&self) -> Option<&'static str> {
        None
    }

    fn keeps_empty_bonds(&self) -> bool {
        true
    }
}

pub(crate) fn speech(dialect: Dialect) -> &'static dyn Speech {
    match dialect {
        Dialect::DellOs9 => &dell_os9::Os9,
        Dialect::DellOs10 => &dell_os10::Os10,
        Dialect::Nxos => &nxos::Nxos,
        Dialect::Eos => &eos::Eos,
        Dialect::Junos => &junos::Junos,
        Dialect::Cumulus => &cumulus::Cumulus,
        Dialect::Sonic => &sonic::Sonic,
        Dialect::Brocade => &brocade::Brocade,
    }
}
