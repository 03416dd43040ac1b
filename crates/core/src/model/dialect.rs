//! The kinds of switch that are driven over SSH, and how each names its ports.

use crate::PortName;
use crate::refusal::{Result, refuse};

words! {
    Dialect {
        DellOs9 = "dell-os9",
        DellOs10 = "dell-os10",
        Nxos = "nxos",
        Eos = "eos",
        Junos = "junos",
        Cumulus = "cumulus",
        Sonic = "sonic",
        Brocade = "brocade",
    }
}

/// A port or a bond, rebuilt from a dialect's own word and from numbers. Commands are made of these, never of text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interface {
    word: &'static str,
    number: String,
    bond: bool,
}

impl Interface {
    /// Like `Ethernet`.
    pub fn word(&self) -> &'static str {
        self.word
    }

    /// Like `1/1`.
    pub fn number(&self) -> &str {
        &self.number
    }

    pub fn is_bond(&self) -> bool {
        self.bond
    }

    pub fn bond_id(&self) -> Option<u16> {
        self.number.parse().ok().filter(|_| self.bond)
    }

    pub fn name(&self) -> PortName {
        PortName::parse(&self.to_string()).expect("it is made of a port name's characters")
    }
}

impl std::fmt::Display for Interface {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", self.word, self.number)
    }
}

struct Grammar {
    ports: &'static [&'static str],
    /// A `#` is a number.
    shapes: &'static [&'static str],
    bond: &'static str,
    example: &'static str,
}

/// The text without leading zeros, and with a `#` for each number.
fn numbers(mut text: &str) -> Option<(String, String)> {
    let (mut plain, mut shape) = (String::new(), String::new());
    while !text.is_empty() {
        let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let (sign, rest) = rest.split_at_checked(rest.len().min(1))?;
        plain += &format!("{}{sign}", digits.parse::<u16>().ok()?);
        shape += &format!("#{sign}");
        text = rest;
    }
    Some((plain, shape))
}

impl Dialect {
    fn grammar(self) -> Grammar {
        const OS9: &[&str] =
            &["GigabitEthernet", "TenGigabitEthernet", "twentyFiveGigE", "fortyGigE", "fiftyGigE", "hundredGigE"];
        const BROCADE: &[&str] =
            &["Ethernet", "GigabitEthernet", "TenGigabitEthernet", "FortyGigabitEthernet", "HundredGigabitEthernet"];
        let (ports, shapes, bond, example): (&[_], &[_], _, _) = match self {
            Self::DellOs9 => (OS9, &["#/#", "#/#/#", "#/#/#/#"], "Port-channel", "Te1/1"),
            Self::DellOs10 => (&["ethernet"], &["#/#/#", "#/#/#:#"], "port-channel", "ethernet1/1/1"),
            Self::Nxos => (&["Ethernet"], &["#/#", "#/#/#"], "port-channel", "Ethernet1/1"),
            Self::Eos => (&["Ethernet"], &["#", "#/#", "#/#/#"], "Port-Channel", "Ethernet1"),
            Self::Junos => (&["ge-", "xe-", "et-", "mge-"], &["#/#/#", "#/#/#:#"], "ae", "xe-0/0/1"),
            Self::Cumulus => (&["swp"], &["#", "#s#"], "bond", "swp1"),
            Self::Sonic => (&["Ethernet"], &["#"], "PortChannel", "Ethernet0"),
            Self::Brocade => (BROCADE, &["#/#", "#/#:#", "#/#/#", "#/#/#:#"], "Port-channel", "Ethernet0/1 or Te1/0/1"),
        };
        Grammar { ports, shapes, bond, example }
    }

    pub fn bond(self, id: u16) -> Interface {
        Interface { word: self.grammar().bond, number: id.to_string(), bond: true }
    }

    /// Takes any case, and the abbreviations that switches print.
    pub fn recognise(self, text: &str) -> Option<Interface> {
        let Grammar { ports, shapes, bond, .. } = self.grammar();
        let (word, written) = text.split_at(text.find(|c: char| c.is_ascii_digit()).unwrap_or(text.len()));
        let word = word.trim_end_matches([' ', '-', '_']).to_lowercase();
        let word = if word == "tf" { "twentyfive" } else { &word };
        let abbreviates = |full: &str| word.len() >= 2 && full.to_lowercase().starts_with(word);
        match numbers(written) {
            Some((number, shape)) if shape == "#" && abbreviates(bond) => {
                // Where a bond is a Linux interface, its zeros are part of its name.
                let number = if matches!(self, Self::Sonic | Self::Cumulus) { written.into() } else { number };
                Some(Interface { word: bond, number, bond: true })
            }
            Some((number, shape)) if shapes.contains(&&*shape) => {
                Some(Interface { word: ports.iter().find(|full| abbreviates(full))?, number, bond: false })
            }
            _ => {
                let word = ["peerlink", "uplink"].into_iter().find(|name| self == Self::Cumulus && *name == text)?;
                Some(Interface { word, number: String::new(), bond: true })
            }
        }
    }

    pub fn interface(self, name: &PortName) -> Result<Interface> {
        match self.recognise(name.as_str()) {
            Some(interface) => Ok(interface),
            None => {
                refuse!(Invalid, "{name} is not a port of a {self}:// switch; write it like {}", self.grammar().example)
            }
        }
    }
}
