//! `sshd_config` with its includes and `Match` blocks.

use super::words;
use crate::inquiry::{Inquiry, Place, Text};
use crate::paths;
use std::collections::BTreeSet;
use std::rc::Rc;

/// sshd's own.
const DEPTH_LIMIT: usize = 16;

/// What OpenSSH 9 is compiled with.
const DEFAULTS: &[(&str, &str)] = &[
    ("allowagentforwarding", "yes"),
    ("allowtcpforwarding", "yes"),
    ("authorizedkeysfile", ".ssh/authorized_keys .ssh/authorized_keys2"),
    ("clientalivecountmax", "3"),
    ("clientaliveinterval", "0"),
    ("gatewayports", "no"),
    ("gssapiauthentication", "no"),
    ("hostbasedauthentication", "no"),
    ("ignorerhosts", "yes"),
    ("kbdinteractiveauthentication", "yes"),
    ("logingracetime", "120"),
    ("loglevel", "INFO"),
    ("maxauthtries", "6"),
    ("maxsessions", "10"),
    ("passwordauthentication", "yes"),
    ("permitemptypasswords", "no"),
    ("permitrootlogin", "prohibit-password"),
    ("permittunnel", "no"),
    ("permituserenvironment", "no"),
    ("port", "22"),
    ("pubkeyauthentication", "yes"),
    ("strictmodes", "yes"),
    ("usepam", "no"),
    ("x11forwarding", "no"),
];

/// Each line of these adds to the earlier ones.
const CUMULATIVE: &[&str] = &[
    "acceptenv",
    "allowgroups",
    "allowusers",
    "denygroups",
    "denyusers",
    "hostkey",
    "listenaddress",
    "port",
    "subsystem",
];

/// These are settled before any connection, so `Match all` does not override them.
const GLOBAL: &[&str] = &[
    "ciphers",
    "hostkey",
    "hostkeyalgorithms",
    "kexalgorithms",
    "listenaddress",
    "logingracetime",
    "macs",
    "permituserenvironment",
    "port",
    "strictmodes",
    "usepam",
];

#[derive(Clone)]
pub(crate) struct Setting<'a> {
    keyword: String,
    pub(crate) arguments: Vec<String>,
    /// The criteria of the `Match` that it is under.
    pub(crate) scope: Option<Rc<str>>,
    /// None for a default.
    pub(crate) place: Option<Place<'a>>,
}

pub(crate) struct Sshd<'a> {
    /// None if the system has no sshd, or its file cannot be read.
    pub(crate) path: Option<&'a str>,
    settings: Vec<Setting<'a>>,
}

impl<'a> Sshd<'a> {
    pub(crate) fn read(inquiry: &mut Inquiry<'a>) -> Self {
        let file =
            ["/etc/ssh/sshd_config", "/usr/etc/ssh/sshd_config"].iter().find_map(|path| inquiry.system.find(path));
        let text = file.and_then(|file| inquiry.read(file));
        let mut sshd = Self { path: text.as_ref().map(|text| text.path), settings: Vec::new() };
        if let Some(text) = text {
            sshd.take(inquiry, &text, None, &mut Vec::new());
        }
        sshd
    }

    fn take(&mut self, inquiry: &mut Inquiry<'a>, text: &Text<'a>, outer: Option<&Rc<str>>, open: &mut Vec<&'a str>) {
        open.push(text.path);
        // A `Match` ends with its file.
        let mut scope = outer.cloned();
        for (place, line) in text.lines() {
            let Some((keyword, arguments)) = split(line) else {
                inquiry
                    .gap(format!("{place} was not understood: it is not a keyword with a value, or a quote is open"));
                continue;
            };
            match keyword.as_str() {
                "match" => scope = Some(narrowed(outer, &arguments.join(" "))),
                "include" => {
                    for pattern in &arguments {
                        for file in inquiry.matching(&paths::from("/etc/ssh", pattern)) {
                            if open.len() > DEPTH_LIMIT || open.contains(&file.path) {
                                inquiry.gap(format!("{place} was not followed: the includes loop or nest too deeply"));
                            } else if let Some(included) = inquiry.read(file) {
                                self.take(inquiry, &included, scope.as_ref(), open);
                            }
                        }
                    }
                }
                _ => {
                    let scope = scope.clone().filter(|_| !GLOBAL.contains(&keyword.as_str()));
                    self.settings.push(Setting { keyword, arguments, scope, place: Some(place) });
                }
            }
        }
        open.pop();
    }

    /// The values that some connection can get. One without a scope holds where no other does.
    pub(crate) fn values(&self, keyword: &str) -> Vec<Setting<'a>> {
        let keyword = canonical(keyword);
        let cumulative = CUMULATIVE.contains(&keyword.as_str());
        let (mut general, mut matched, mut scopes) = (Vec::new(), Vec::new(), BTreeSet::new());
        for setting in self.settings.iter().filter(|setting| setting.keyword == keyword) {
            let first = scopes.insert(setting.scope.as_deref());
            match setting.scope.as_deref() {
                _ if !first && !cumulative => {}
                None => general.push(setting.clone()),
                Some("all") if !cumulative => {
                    general = vec![Setting { scope: None, ..setting.clone() }];
                    break;
                }
                Some(_) => matched.push(setting.clone()),
            }
        }
        if let (true, Some((_, value))) = (general.is_empty(), DEFAULTS.iter().find(|(name, _)| *name == keyword)) {
            let arguments = value.split(' ').map(str::to_owned).collect();
            general.push(Setting { keyword, arguments, scope: None, place: None });
        }
        general.extend(matched);
        general
    }
}

fn narrowed(outer: Option<&Rc<str>>, criteria: &str) -> Rc<str> {
    match (outer.filter(|outer| &***outer != "all"), criteria.eq_ignore_ascii_case("all")) {
        (None, true) => "all".into(),
        (None, false) => criteria.into(),
        (Some(outer), true) => outer.clone(),
        (Some(outer), false) => crate::inquiry::plain(&format!("{outer} {criteria}")).into(),
    }
}

fn canonical(keyword: &str) -> String {
    match keyword.to_ascii_lowercase().as_str() {
        "challengeresponseauthentication" | "skeyauthentication" => "kbdinteractiveauthentication",
        "pubkeyacceptedkeytypes" => "pubkeyacceptedalgorithms",
        "dsaauthentication" => "pubkeyauthentication",
        other => other,
    }
    .to_owned()
}

fn split(line: &str) -> Option<(String, Vec<String>)> {
    let line = line.strip_prefix('=').unwrap_or(line).trim_start();
    let (keyword, rest) = line.split_at(line.find([' ', '\t', '='])?);
    let keyword = canonical(&keyword.replace('"', ""));
    let rest = rest.trim_start();
    let mut arguments = words(rest.strip_prefix('=').unwrap_or(rest))?;
    let first = arguments.first_mut()?;
    match keyword.as_str() {
        "permitrootlogin" if first.eq_ignore_ascii_case("without-password") => *first = "prohibit-password".to_owned(),
        "logingracetime" | "clientaliveinterval" => *first = seconds(first)?.to_string(),
        _ => {}
    }
    (!keyword.is_empty() && keyword.bytes().all(|byte| byte.is_ascii_alphanumeric())).then_some((keyword, arguments))
}

/// Of a time such as `1h30m`.
fn seconds(time: &str) -> Option<u32> {
    time.to_ascii_lowercase().split_inclusive(char::is_alphabetic).try_fold(0u32, |sum, part| {
        let number = part.trim_end_matches(char::is_alphabetic);
        let units = [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("w", 604_800)];
        let (_, unit) = units.into_iter().find(|(unit, _)| *unit == &part[number.len()..])?;
        sum.checked_add(number.parse::<u32>().ok()?.checked_mul(unit)?)
    })
}
