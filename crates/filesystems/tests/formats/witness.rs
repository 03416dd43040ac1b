//! A tree and a folder of the host, each as lines that can be compared.

use rackshare_filesystems::{Fault, Found, Kind, Metadata, Tree, name_of};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Fills `tree/` with every kind of entry.
pub(crate) const ODD_TREE: &str = r#"
cd tree; mkdir -p bin many few deep/er; printf setuid > bin/su; seq 30000 > bin/ping; seq 9 > bin/arping; : > empty
if [ $UID = 0 ]; then
    chown 100001:70002 bin/su few; setcap cap_net_raw=p bin/ping
    python3 -c 'import os; [os.setxattr("bin/arping", f"user.{n}", bytes(50)) for n in range(8)]'
    setcap cap_net_raw=p bin/arping
fi
chmod 4755 bin/su; chmod 1777 deep; ln bin/su deep/er/hard; mkfifo fifo
ln -s /bin/su absolute; ln -s "$PWD/../outside" escapes; ln -s ../outside climbs; ln -s $(printf 'long/%.0s' {1..190}) long
for name in $'\xff' $'\xfe' '\xff' 'a\x2db' 'é'; do printf %s "$name" > "few/$name"; done
for n in {1..400}; do echo $n > many/a-rather-long-name-$n; done; touch deep/er/some-{1..40}
python3 -c 'f = open("pieces", "wb"); [(f.seek(n << 14), f.write(b"%d" % n * 900)) for n in range(300)]'
cd ..
"#;

fn line(path: &str, metadata: &Metadata, contents: &[u8]) -> String {
    let Metadata { kind, mode, uid, gid, target, has_capabilities, .. } = metadata;
    let (size, sum) = (contents.len(), crc32c::crc32c(contents));
    format!("{path} {kind:?} {mode:o} {uid}:{gid} {target:?} {has_capabilities} {size} {sum:x}")
}

fn is_compared(line: &str) -> bool {
    !line.starts_with("/ ") && !line.starts_with("/lost+found ")
}

/// What cannot be read is a line that starts with `!`.
pub(crate) fn walked(tree: &Tree) -> Vec<String> {
    let describe = |found: Found| -> Result<String, Fault> {
        let is_read = found.metadata.kind == Kind::File && found.metadata.size < 16 << 20;
        let contents = if is_read { found.open()?.into_bytes()? } else { Vec::new() };
        Ok(line(found.path, &found.metadata, &contents))
    };
    let mut lines = Vec::new();
    let Ok(()) = tree.walk(|found| {
        let described = found.map_err(|unread| unread.to_string());
        let described = described.and_then(|found| describe(found).map_err(|fault| fault.to_string()));
        lines.push(described.unwrap_or_else(|reason| format!("! {reason}")));
        Ok::<_, std::convert::Infallible>(())
    });
    lines.retain(|line| is_compared(line));
    lines.sort();
    lines
}

pub(crate) fn on_host(root: &Path) -> Vec<String> {
    let (mut lines, mut ahead) = (Vec::new(), vec![root.to_owned()]);
    let text = |path: &Path| name_of(path.as_os_str().as_bytes()).into_owned();
    while let Some(path) = ahead.pop() {
        let stat = fs::symlink_metadata(&path).unwrap();
        let kinds = [(stat.is_file(), Kind::File), (stat.is_dir(), Kind::Directory), (stat.is_symlink(), Kind::Link)];
        let metadata = Metadata {
            kind: kinds.iter().find(|(is, _)| *is).map_or(Kind::Special, |(_, kind)| *kind),
            mode: stat.mode() & 0o7777,
            uid: stat.uid(),
            gid: stat.gid(),
            size: stat.size(),
            target: fs::read_link(&path).ok().map(|target| text(&target)),
            has_capabilities: rustix::fs::lgetxattr(&path, "security.capability", &mut [0; 64]).is_ok(),
        };
        let contents = if stat.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
        lines.push(line(&format!("/{}", text(path.strip_prefix(root).unwrap())), &metadata, &contents));
        if stat.is_dir() {
            ahead.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
    }
    lines.retain(|line| is_compared(line));
    lines.sort();
    lines
}
