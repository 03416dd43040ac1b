//! `image encrypt`, which needs no site. cryptsetup decrypts what it writes.

use crate::common::RACKSHARE;
use crate::content;
use std::process::Command;
use tempfile::TempDir;

/// `recover CONTAINER KEY` leaves the disk in `recovered`, and `kdf CONTAINER` names its keyslot's kind.
const FUNCTIONS: &str = r#"
recover() {
    cp "$1" recovered
    cryptsetup reencrypt -q --disable-locks --force-offline-reencrypt --decrypt --header header --key-file "$2" recovered
    truncate -s -16M recovered; rm -f header
}
kdf() { cryptsetup luksDump "$1" | sed -n 's/^\s*PBKDF:\s*//p'; }
encrypt() { "$0" image encrypt "$1" "$2" --key-file "$3"; }
"#;

struct Folder(TempDir);

impl Folder {
    /// `disk` has data, a hole, and a part of a sector.
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        std::fs::write(folder.0.path().join("disk"), content(1, 1_500_000)).unwrap();
        folder.ok("truncate -s 20M disk; printf end >> disk; cp disk padded; truncate -s %512 padded");
        folder
    }

    fn run(&self, script: &str) -> Result<String, String> {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{FUNCTIONS}{script}"), RACKSHARE]).current_dir(self.0.path());
        let output = shell.env_clear().env("PATH", "/usr/bin:/usr/sbin").output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        self.run(script).unwrap()
    }
}

#[test]
fn cryptsetup_recovers_the_disk_with_a_key_that_was_made_or_given() {
    let folder = Folder::new();
    assert!(folder.ok("encrypt disk first key").ends_with("Its new key is key: keep a copy."));
    assert_eq!(folder.ok("stat -c '%a %s' key; stat -c %s disk; kdf first"), "600 64\n20971523\npbkdf2");
    folder.ok("recover first key; cmp recovered padded");

    folder.ok("qemu-img convert -O qcow2 padded qcow2; gzip qcow2; echo >> key; cp key before");
    assert_eq!(folder.ok("encrypt qcow2.gz second key; kdf second"), "Wrote second (36.00 MiB).\npbkdf2");
    folder.ok("recover second before; cmp recovered padded; cmp key before");
    assert!(!folder.ok("ls -A").contains(".rackshare"));
}

#[test]
#[ignore = "argon2id takes seconds and 1 GiB of memory"]
fn a_passphrase_that_could_be_guessed_gets_a_slow_derivation() {
    let folder = Folder::new();
    assert!(folder.ok("printf '%064d' 7 > key; encrypt disk out key; kdf out").ends_with("argon2id"));
    folder.ok("recover out key; cmp recovered padded");
}

#[test]
fn a_refusal_leaves_everything_as_it_was() {
    let folder = Folder::new();
    folder.ok("encrypt disk locked key; : > empty; printf '\\377' > binary; gzip < disk | head -c 999 > short");
    let before = folder.ok("ls -A; cksum *");
    for (arguments, words) in [
        ("disk padded new", "padded exists"),
        ("disk new new", "different names"),
        ("missing out new", "cannot read missing"),
        (". out new", "not a plain file"),
        ("empty out new", "the image is empty"),
        ("short out new", "damaged or cut short"),
        ("locked out new", "a LUKS container already"),
        ("disk missing/out new", "cannot write missing/out"),
        ("disk out missing/new", "cannot write missing/new"),
        ("disk out empty", "the key file empty is empty"),
        ("disk out binary", "binary is not UTF-8"),
        ("disk out padded", "is over 64 KiB"),
    ] {
        let refusal = folder.run(&format!("encrypt {arguments}")).unwrap_err();
        assert!(refusal.contains(words), "{arguments}: {refusal}");
    }
    assert_eq!(folder.ok("ls -A; cksum *"), before);
}
