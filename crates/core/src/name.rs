//! Checked text. None of these can hold a space, a quote or a leading dash, so they are safe in a device's commands.

use crate::refusal::{Result, quoted, refuse};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

macro_rules! text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text!(
    /// What people call a record.
    Name
);
text!(
    /// A switch's own name for a port.
    PortName
);
text!(
    /// Lower case, with colons.
    Mac
);

const LONGEST: usize = 100;

fn word(what: &str, text: &str, signs: &str) -> Result<Arc<str>> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    if !starts_well || text.len() > LONGEST || !text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c)) {
        refuse!(
            Invalid,
            "{} cannot be a {what}: use 1 to {LONGEST} ASCII letters, digits and `{signs}`, with a letter or digit first",
            quoted(text)
        );
    }
    Ok(text.into())
}

impl Name {
    pub fn parse(text: &str) -> Result<Self> {
        word("name", text, "._-@+").map(Self)
    }

    /// A name that we make up from checked ones, cut so that the suffix fits.
    pub(crate) fn joined(stem: &str, suffix: &str) -> Self {
        Self(format!("{}{suffix}", &stem[..stem.len().min(LONGEST - suffix.len())]).into())
    }
}

impl PortName {
    pub fn parse(text: &str) -> Result<Self> {
        word("port name", text, "._-/:").map(Self)
    }
}

impl Mac {
    /// Takes colons, dashes, Cisco's dots or nothing between the digits, in either case.
    pub fn parse(text: &str) -> Result<Self> {
        let digits: String = text.chars().filter(|c| !":-.".contains(*c)).collect();
        let value = match u64::from_str_radix(&digits, 16) {
            Ok(value) if digits.len() == 12 && !digits.starts_with('+') => value,
            _ => refuse!(Invalid, "{} is not a MAC address; write it like 52:54:00:12:34:56", quoted(text)),
        };
        let [_, _, octets @ ..] = value.to_be_bytes();
        if value == 0 || octets[0] & 1 == 1 {
            refuse!(Invalid, "{text} is a null or multicast address, which no NIC has");
        }
        Ok(Self(octets.map(|octet| format!("{octet:02x}")).join(":").into()))
    }
}
