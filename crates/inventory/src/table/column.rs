//! What a column of a node list means.

use super::property::{self, Numbers};
use crate::tools::ipmi_url;
use rackshare_api::request::{NicSpec, NodeSpec};
use rackshare_api::{BootMode, Properties, Secret};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Column {
    Name,
    Owner,
    Bmc,
    /// The address of an IPMI BMC, without `ipmi://`.
    BmcHost,
    BmcUser,
    BmcPassword,
    BootMode,
    /// NICs count from 1.
    Nic(u8, NicField),
    Property(String),
    /// Further properties, as a JSON object.
    Properties,
    Unnamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NicField {
    Name,
    Mac,
    Switch,
    Port,
}

/// A cell that is not a number is never quoted: in a shifted row it could be a password.
#[derive(Debug, thiserror::Error)]
pub enum BadCell {
    #[error("boot_mode must be one of {}", BootMode::WORDS.join(", "))]
    BootMode,
    #[error("{key} is {text}, whose separator could mark thousands or decimals; write {whole} or {decimal}")]
    Ambiguous { key: String, text: String, whole: String, decimal: String },
    #[error("a value is in a column that has no heading; name the column")]
    Unnamed,
    #[error(
        "the column `properties` holds a JSON object, like {{\"rack\": \"r1\"}}; rename it if it means something else"
    )]
    Properties,
    #[error("the spreadsheet has made a date or time of column {0}; format the column as text, and type it again")]
    Date(String),
}

impl Column {
    pub fn named(heading: &str) -> Self {
        let key = heading.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase();
        let bare = key.replace(['_', '-'], "");
        let stem = bare.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = if stem == bare { Some(1) } else { bare[stem.len()..].parse().ok().filter(|number| *number > 0) };
        match (bare.as_str(), stem, number) {
            ("", ..) => Self::Unnamed,
            ("name", ..) => Self::Name,
            ("owner", ..) => Self::Owner,
            ("bmc", ..) => Self::Bmc,
            ("bmcip" | "oobip", ..) => Self::BmcHost,
            ("properties", ..) => Self::Properties,
            ("bmcuser" | "bmcusername", ..) => Self::BmcUser,
            ("bmcpassword", ..) => Self::BmcPassword,
            ("bootmode", ..) => Self::BootMode,
            (_, "nicname", Some(number)) => Self::Nic(number, NicField::Name),
            (_, "mac", Some(number)) => Self::Nic(number, NicField::Mac),
            (_, "switch", Some(number)) => Self::Nic(number, NicField::Switch),
            (_, "port", Some(number)) => Self::Nic(number, NicField::Port),
            _ => Self::Property(key),
        }
    }

    /// An empty cell clears its field, but leaves a password or a boot mode alone.
    pub fn fill(&self, node: &mut NodeSpec, cell: &str, numbers: Numbers) -> Result<(), BadCell> {
        match self {
            Self::BmcPassword | Self::BootMode | Self::Properties | Self::Unnamed if cell.is_empty() => {}
            Self::Name => node.name = property::text(cell),
            Self::Owner => node.owner = Some(property::text(cell)),
            Self::Bmc => node.bmc = Some(property::text(cell)),
            Self::BmcHost => node.bmc = Some(if cell.is_empty() { String::new() } else { ipmi_url(cell, None) }),
            Self::BmcUser => node.bmc_user = Some(cell.into()),
            Self::BmcPassword => node.bmc_password = Some(Secret(cell.into())),
            Self::BootMode => node.boot_mode = Some(cell.to_lowercase().parse().map_err(|_| BadCell::BootMode)?),
            Self::Nic(number, field) => {
                let nics = node.nics.get_or_insert_default();
                nics.resize(nics.len().max(usize::from(*number)), NicSpec::default());
                let nic = &mut nics[usize::from(*number) - 1];
                *match field {
                    NicField::Name => &mut nic.name,
                    NicField::Mac => &mut nic.mac,
                    NicField::Switch => &mut nic.switch,
                    NicField::Port => &mut nic.port,
                } = Some(property::text(cell));
            }
            Self::Property(key) => {
                let value = property::value(cell, numbers).ok_or_else(|| BadCell::Ambiguous {
                    key: key.clone(),
                    text: cell.into(),
                    whole: cell.replace([',', '.'], ""),
                    decimal: cell.replace(',', ".") + "0",
                })?;
                node.properties.insert(key.clone(), value);
            }
            Self::Properties => {
                node.properties.extend(serde_json::from_str::<Properties>(cell).map_err(|_| BadCell::Properties)?);
            }
            Self::Unnamed => return Err(BadCell::Unnamed),
        }
        Ok(())
    }
}
