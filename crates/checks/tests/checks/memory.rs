//! A system's files, in memory.

use rackshare_checks::{Entry, FileChange, Kind, Origin, System};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) origin: Origin,
    /// Or a link's target. None if it cannot be read.
    pub(crate) content: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Memory(pub(crate) BTreeMap<String, Node>);

impl Memory {
    /// Sound, and laid out as Debian is.
    pub(crate) fn stock() -> Self {
        let mut system = Self::default()
            .link("/bin", "usr/bin")
            .link("/lib", "usr/lib")
            .file("/etc/passwd", "root:x:0:0:root:/root:/bin/bash\nalice:x:1000:1000::/home/alice:/bin/bash\n")
            .file("/etc/group", "root:x:0:\nsudo:x:27:\nalice:x:1000:\n")
            .with("/etc/shadow", 0o640, "root:*:20000::::::\nalice:$y$j9T$salt$first:20000::::::\n")
            .file("/etc/ssh/sshd_config", "Include /etc/ssh/sshd_config.d/*.conf\nPasswordAuthentication no\n")
            .with(
                "/etc/sudoers",
                0o440,
                "Defaults\tenv_reset\nroot ALL=(ALL:ALL) ALL\n%sudo ALL=(ALL:ALL) ALL\n@includedir /etc/sudoers.d\n",
            )
            .file("/usr/lib/systemd/system/ssh.service", "[Service]\nExecStart=/usr/sbin/sshd -D\n")
            .file("/usr/lib/modules/6.1/kernel/fs/xfs.ko", "")
            .with("/usr/bin/ls", 0o755, "ls")
            .with("/usr/bin/su", 0o4755, "su");
        system.0.values_mut().for_each(|node| node.origin = Origin::Package);
        system
    }

    pub(crate) fn file(self, path: &str, content: &str) -> Self {
        self.with(path, 0o644, content)
    }

    pub(crate) fn link(self, path: &str, target: &str) -> Self {
        self.with(path, 0o777, target).edit(path, |node| node.kind = Kind::Link)
    }

    pub(crate) fn with(mut self, path: &str, mode: u32, content: &str) -> Self {
        let node = Node { kind: Kind::File, mode, uid: 0, origin: Origin::Unowned, content: Some(content.to_owned()) };
        for (at, _) in path.match_indices('/') {
            let directory = || Node { kind: Kind::Directory, mode: 0o755, content: None, ..node };
            self.0.entry(path[..at.max(1)].to_owned()).or_insert_with(directory);
        }
        self.0.insert(path.to_owned(), node);
        self
    }

    pub(crate) fn append(self, path: &str, line: &str) -> Self {
        self.edit(path, |node| {
            node.content.as_mut().unwrap().extend([line, "\n"]);
            node.origin = Origin::Modified;
        })
    }

    pub(crate) fn packaged(self, path: &str) -> Self {
        self.edit(path, |node| node.origin = Origin::Package)
    }

    pub(crate) fn edit(mut self, path: &str, change: impl FnOnce(&mut Node)) -> Self {
        change(self.0.get_mut(path).unwrap());
        self
    }

    pub(crate) fn differences<'a>(&'a self, later: &'a Self) -> Vec<FileChange<'a>> {
        let paths: BTreeSet<&String> = self.0.keys().chain(later.0.keys()).collect();
        let differing = paths.into_iter().filter(|path| self.0.get(*path) != later.0.get(*path));
        differing.map(|path| FileChange { before: self.exact(path), after: later.exact(path) }).collect()
    }

    fn exact(&self, path: &str) -> Option<Entry<'_>> {
        self.0.get_key_value(if path.is_empty() { "/" } else { path }).map(entry)
    }
}

fn entry<'a>((path, node): (&'a String, &'a Node)) -> Entry<'a> {
    let Node { kind, mode, uid, origin, .. } = *node;
    let content = node.content.as_deref();
    let (size, link) = (content.map_or(0, str::len) as u64, content.filter(|_| kind == Kind::Link));
    Entry {
        path,
        kind,
        mode,
        uid,
        gid: uid,
        size,
        link,
        has_capabilities: false,
        digest: content.map(str::as_bytes),
        origin,
    }
}

impl System for Memory {
    fn find(&self, path: &str) -> Option<Entry<'_>> {
        let (mut real, mut pending, mut links) = (String::new(), Vec::from_iter(path.rsplit('/')), 0..40);
        while let Some(name) = pending.pop() {
            match name {
                "" | "." => {}
                ".." => real.truncate(real.rfind('/').unwrap_or(0)),
                _ => match self.exact(&format!("{real}/{name}"))?.link {
                    None => real.extend(["/", name]),
                    Some(target) => {
                        links.next()?;
                        pending.extend(target.rsplit('/'));
                        if target.starts_with('/') {
                            real.clear();
                        }
                    }
                },
            }
        }
        self.exact(&real)
    }

    fn list(&self, directory: &str) -> Vec<Entry<'_>> {
        let Some(directory) = self.find(directory) else { return Vec::new() };
        let top = directory.path.trim_end_matches('/');
        let beneath = self.0.range(format!("{top}/\0")..format!("{top}0"));
        // Backwards, since no order is promised.
        beneath.rev().filter(|(path, _)| !path[top.len() + 1..].contains('/')).map(entry).collect()
    }

    fn each<'a>(&'a self, visit: &mut dyn FnMut(Entry<'a>)) {
        self.0.iter().map(entry).for_each(visit);
    }

    fn read(&self, path: &str, _limit: u64) -> Result<Vec<u8>, String> {
        self.0[path].content.clone().map(String::into_bytes).ok_or_else(|| "a block is damaged".to_owned())
    }
}
