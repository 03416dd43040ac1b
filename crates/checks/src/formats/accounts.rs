//! `/etc/passwd`, `/etc/shadow` and `/etc/group`.

use crate::inquiry::Inquiry;
use std::collections::{BTreeMap, BTreeSet};

pub(crate) const PASSWD: &str = "/etc/passwd";
pub(crate) const SHADOW: &str = "/etc/shadow";
pub(crate) const GROUP: &str = "/etc/group";

pub(crate) struct User {
    pub(crate) name: String,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) home: String,
    pub(crate) shell: String,
    /// The field that a login is checked against, and the file that has it.
    pub(crate) password: String,
    pub(crate) password_file: &'static str,
}

impl User {
    /// A locked one too, since it can still be cracked.
    pub(crate) fn hash(&self) -> Option<&str> {
        let hash = self.password.trim_start_matches('!');
        (hash.starts_with('$') || hash.len() >= 13 && !hash.starts_with('*')).then_some(hash)
    }

    /// The method's name, if the password is in use and its hash is quick to crack.
    pub(crate) fn weak_method(&self) -> Option<&'static str> {
        match self.hash().filter(|_| !self.password.starts_with('!'))?.strip_prefix('$') {
            None => Some("DES"),
            Some(rest) if rest.starts_with("1$") || rest.starts_with("md5") => Some("MD5"),
            Some(rest) if rest.starts_with("3$") => Some("NT"),
            Some(_) => None,
        }
    }
}

pub(crate) struct Group {
    pub(crate) name: String,
    pub(crate) gid: u32,
    pub(crate) members: Vec<String>,
}

pub(crate) struct Accounts {
    pub(crate) users: Vec<User>,
    pub(crate) groups: Vec<Group>,
}

impl Accounts {
    pub(crate) fn read(inquiry: &mut Inquiry) -> Self {
        let mut shadow = BTreeMap::new();
        records(inquiry, SHADOW, |fields| {
            shadow.entry(fields[0].to_owned()).or_insert((*fields.get(1)?).to_owned());
            Some(())
        });
        let users = records(inquiry, PASSWD, |fields| {
            let [name, password, uid, gid, rest @ ..] = fields else { return None };
            let shadowed = shadow.get(*name).filter(|_| *password == "x");
            let field = |index| rest.get(index).copied().unwrap_or("");
            Some(User {
                name: (*name).to_owned(),
                uid: uid.trim().parse().ok()?,
                gid: gid.trim().parse().ok()?,
                home: field(1).to_owned(),
                shell: field(2).to_owned(),
                password: shadowed.map_or(*password, String::as_str).to_owned(),
                password_file: if shadowed.is_some() { SHADOW } else { PASSWD },
            })
        });
        let groups = records(inquiry, GROUP, |fields| {
            let members = fields.get(3).unwrap_or(&"").split(',').map(str::trim).filter(|name| !name.is_empty());
            let gid = fields.get(2)?.trim().parse().ok()?;
            Some(Group { name: fields[0].to_owned(), gid, members: members.map(str::to_owned).collect() })
        });
        Self { users, groups }
    }

    /// The pattern itself, or one for each home if it starts with `~/`.
    pub(crate) fn in_homes(&self, pattern: &str) -> Vec<String> {
        let Some(rest) = pattern.strip_prefix("~/") else { return vec![pattern.to_owned()] };
        let homes: BTreeSet<&str> = self.users.iter().map(|user| user.home.trim_end_matches('/')).collect();
        let homes = homes.into_iter().filter(|home| home.starts_with('/'));
        homes.map(|home| format!("{}/{rest}", glob::Pattern::escape(home))).collect()
    }
}

fn records<T>(inquiry: &mut Inquiry, path: &str, mut parse: impl FnMut(&[&str]) -> Option<T>) -> Vec<T> {
    let Some(text) = inquiry.text(path) else { return Vec::new() };
    let mut records = Vec::new();
    for (place, line) in text.lines() {
        match parse(&line.split(':').collect::<Vec<_>>()) {
            Some(record) => records.push(record),
            // These refer to NIS.
            None if line.starts_with(['+', '-']) => {}
            None => inquiry.gap(format!("{place} was not understood: a field is missing or is not a number")),
        }
    }
    records
}
