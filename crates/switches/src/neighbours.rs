//! MAC and LLDP tables. They differ in their columns, but each row names a port.

use rackshare_core::Mac;
use rackshare_core::model::{Dialect, Interface};

/// Chassis and port ids, by the port that heard them.
pub(crate) type Heard = Vec<(Interface, String)>;

/// Twelve digits alone could be a serial number.
fn mac(word: &str) -> Option<Mac> {
    Mac::parse(word).ok().filter(|_| word.len() > 12)
}

pub(crate) fn id(text: &str) -> String {
    mac(text).map_or_else(|| text.chars().filter(|c| !c.is_control()).take(100).collect(), |mac| mac.to_string())
}

/// The port that the words start with, which may be one word or two, and the words after it.
fn port<'a>(dialect: Dialect, words: &'a [&'a str]) -> Option<(Interface, &'a [&'a str])> {
    (1..=words.len().min(2)).find_map(|length| {
        let name = words[..length].join(" ");
        Some((dialect.recognise(name.trim_end_matches(',').trim_end_matches(".0"))?, &words[length..]))
    })
}

pub(crate) fn macs(dialect: Dialect, table: &str) -> Vec<(Interface, Mac)> {
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let at = words.iter().position(|word| mac(word).is_some())?;
        let (port, _) = (at + 1..words.len()).find_map(|start| port(dialect, &words[start..]))?;
        Some((port, mac(words[at])?))
    };
    // Linux lists the switch's own addresses too.
    table.lines().filter(|line| !line.contains("permanent")).filter_map(row).collect()
}

/// Rows that start with the local port. Their ids are any MAC address, and the word at `column` after the port.
pub(crate) fn lldp_table(dialect: Dialect, table: &str, column: Option<usize>) -> Heard {
    let mut heard = Heard::new();
    for line in table.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let Some((port, rest)) = port(dialect, &words) else { continue };
        let ids = rest.iter().enumerate().filter(|(at, word)| Some(*at) == column || mac(word).is_some());
        heard.extend(ids.map(|(_, word)| (port.clone(), id(word))));
    }
    heard
}

/// Labelled lines, where the line with the local port comes before its ids or after them.
pub(crate) fn lldp_details(dialect: Dialect, text: &str, local: &str, ids: [&str; 2], local_first: bool) -> Heard {
    let mut lines: Vec<_> = text.lines().map(str::trim).collect();
    if !local_first {
        lines.reverse();
    }
    let (mut heard, mut at) = (Heard::new(), None);
    for line in lines {
        if let Some(name) = line.strip_prefix(local) {
            at = port(dialect, &name.split_whitespace().collect::<Vec<_>>()).map(|(port, _)| port);
        } else if let Some(value) = ids.iter().find_map(|label| line.strip_prefix(label)) {
            // lldpd puts the id's kind first.
            let value =
                ["mac ", "ifname ", "local "].iter().fold(value.trim(), |value, kind| value.trim_start_matches(kind));
            heard.extend(at.clone().map(|port| (port, id(value))));
        }
    }
    heard
}

pub(crate) fn lldpctl(dialect: Dialect, text: &str) -> Heard {
    lldp_details(dialect, text, "Interface:", ["ChassisID:", "PortID:"], true)
}
