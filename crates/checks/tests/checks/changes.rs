use crate::{Memory, messages, named, rules};
use rackshare_checks::{Summary, changes};
use rackshare_findings::{Finding, Severity};
use std::process::Command;

fn under(text: &str, before: &Memory, after: &Memory) -> Vec<Finding> {
    let stored = serde_json::to_string(&Summary::of(before).0).unwrap();
    changes(&serde_json::from_str(&stored).unwrap(), &Summary::of(after).0, &before.differences(after), &rules(text))
}

fn since_stock(after: &Memory) -> Vec<Finding> {
    under("", &Memory::stock(), after)
}

#[test]
fn a_first_boot_changes_nothing() {
    let noise = [
        "/etc/machine-id",
        "/etc/ssh/ssh_host_ed25519_key",
        "/etc/hostname",
        "/var/lib/cloud/instance/boot-finished",
        "/var/log/syslog",
        "/tmp/a",
        "/home/alice/notes",
        "/usr/lib/python3/__pycache__/a.pyc",
    ];
    assert_eq!(since_stock(&noise.iter().fold(Memory::stock(), |system, path| system.file(path, "x"))), []);
    let disguised = Memory::stock().with("/etc/ssh/ssh_host_x", 0o755, "x");
    assert_eq!(named(&since_stock(&disguised)), ["file-added /etc/ssh/ssh_host_x"]);
}

#[test]
fn accounts() {
    let after = Memory::stock()
        .file(
            "/etc/passwd",
            "root:x:0:0:root:/root:/bin/bash\nalice:x:0:1000::/home/alice:/bin/sh\neve:x:7:27::/:/bin/sh\n",
        )
        .with("/etc/shadow", 0o640, "root:$6$salt$secret:1::::::\nalice:!$y$j9T$salt$first:1::::::\n")
        .file("/etc/group", "root:x:0:\nsudo:x:27:alice\nalice:x:1000:\n");
    let expected = [
        "A user joined a group: alice in sudo.",
        "A user joined a group: eve in sudo.",
        "The password of alice was locked.",
        "The password of root was changed.",
        "The user eve was added, with uid 7 and the shell /bin/sh.",
        "The user alice changed: uid from 1000 to 0, shell from /bin/bash to /bin/sh.",
    ];
    let findings = since_stock(&after);
    assert_eq!(messages(&findings), expected);
    assert_eq!(findings[5].severity, Severity::Critical);
    assert!(named(&under("", &after, &Memory::stock())).contains(&"user-removed eve".to_owned()));
}

#[test]
fn a_summary_holds_no_secret() {
    let system = Memory::stock()
        .append("/etc/shadow", "root:$6$salt$secret:1::::::")
        .append("/etc/sudoers", "alice ALL=/bin/x secret")
        .file("/etc/cron.d/a", "TOKEN=secret\n* * * * * root A=secret job\n@daily root job secret");
    let stored = serde_json::to_string(&Summary::of(&system).0).unwrap();
    assert!(!stored.contains("secret") && !stored.contains("first"), "{stored}");
}

#[test]
fn what_could_not_be_read_is_not_called_removed() {
    let after = Memory::stock().edit("/etc/passwd", |node| node.content = None);
    assert_eq!(Summary::of(&after).1.len(), 1);
    assert!(since_stock(&after).iter().all(|finding| !finding.rule.ends_with("removed")));
}

#[test]
fn keys_have_ssh_keygens_fingerprints_wherever_sshd_looks() {
    let folder = tempfile::tempdir().unwrap();
    let keygen = |arguments: &[&str]| {
        String::from_utf8(Command::new("ssh-keygen").args(arguments).current_dir(&folder).output().unwrap().stdout)
            .unwrap()
    };
    let before = Memory::stock().append("/etc/ssh/sshd_config", "AuthorizedKeysFile /var/keys/%u .ssh/other");
    for (kind, path) in [("ed25519", "/var/keys/alice"), ("ecdsa", "/home/alice/.ssh/other")] {
        keygen(&["-qt", kind, "-N", "", "-C", "a label", "-f", kind]);
        let key = std::fs::read_to_string(folder.path().join(kind).with_extension("pub")).unwrap();
        let fingerprint = keygen(&["-lf", kind]).split(' ').nth(1).unwrap().to_owned();
        let open = before.clone().file(path, &key);
        assert_eq!(named(&under("", &before, &open)), [format!("ssh-key-added alice {fingerprint}")]);
        let restricted = before.clone().file(path, &format!("command=\"a \\\" b\",no-pty {key}"));
        let added = under("", &before, &restricted);
        assert!(added[0].message.ends_with(&format!("{fingerprint}, for alice, with options, labelled a label.")));
        assert_eq!(under("", &restricted, &open)[0].rule, "ssh-key-added");
        assert_eq!(under("", &before, &before.clone().file("/home/alice/.ssh/authorized_keys", &key)), []);
    }
}

#[test]
fn services_jobs_rules_and_modules() {
    let after = Memory::stock()
        .file("/etc/systemd/system/new.timer", "")
        .link("/etc/systemd/system/multi-user.target.wants/ssh.service", "/lib/systemd/system/ssh.service")
        .file("/home/alice/.config/systemd/user/ssh.service", "")
        .with("/etc/init.d/old", 0o755, "")
        .link("/etc/rc2.d/S01old", "../init.d/old")
        .with("/etc/init.d/open", 0o755, "")
        .link("/etc/runlevels/default/open", "/etc/init.d/open")
        .file("/var/spool/cron/crontabs/alice", "*/5 * * * * /bin/job --now")
        .file("/etc/sudoers.d/a", "alice ALL=(ALL) NOPASSWD: ALL")
        .file("/etc/modules-load.d/a.conf", "extra")
        .file("/usr/lib/modules/6.1/extra.ko.xz", "")
        .with("/home/alice/sh", 0o4755, "")
        .edit("/usr/bin/ls", |node| node.mode = 0o2755);
    let expected = [
        "A cron job was added: alice runs /bin/job at */5 * * * *.",
        "The kernel module /usr/lib/modules/6.1/extra.ko.xz was added.",
        "A kernel module is now loaded at boot: extra.",
        "A service was added: new.timer, by /etc/systemd/system/new.timer.",
        "A service was added: old, by /etc/init.d/old.",
        "A service was added: open, by /etc/init.d/open.",
        "A service was added: ssh.service in /home/alice/.config/systemd/user, by /home/alice/.config/systemd/user/ssh.service.",
        "A service was enabled: old, by /etc/rc2.d/S01old.",
        "A service was enabled: open, by /etc/runlevels/default/open.",
        "A service was enabled: ssh.service, by /etc/systemd/system/multi-user.target.wants/ssh.service.",
        "/home/alice/sh is newly setuid, with owner 0:0.",
        "/usr/bin/ls is newly setgid, with owner 0:0.",
        "A sudo rule was added: alice may run any command as ALL without a password.",
    ];
    assert_eq!(messages(&since_stock(&after)), expected);
}

#[test]
fn other_files() {
    let mut after = Memory::stock()
        .append("/usr/bin/ls", "more")
        .edit("/etc/shadow", |node| node.mode = 0o644)
        .link("/usr/bin/dir", "ls")
        .file("/usr/share/new", "")
        .packaged("/usr/share/new");
    after.0.remove("/usr/bin/su");
    let expected = [
        "/usr/bin/dir was added, as a link to ls.",
        "/etc/shadow changed: its mode from 0640 to 0644.",
        "/usr/bin/ls changed: its content.",
        "/usr/bin/su was removed.",
        "Packages added or replaced /usr/share/new.",
    ];
    assert_eq!(messages(&since_stock(&after)), expected);
}

#[test]
fn many_files_are_summed_up_apart_from_those_allowed() {
    let after = (0..30).fold(Memory::stock(), |system, n| system.file(&format!("/opt/app/lib/{}/{n}", n % 2), ""));
    let after = after.with("/opt/app/lib/run", 0o755, "");
    assert_eq!(messages(&since_stock(&after)), ["Files in /opt/app/lib: 31 added, such as /opt/app/lib/run."]);
    let allowing = "allow = [{ rule = 'file-*', path = '/opt/app/lib/[01]/*', reason = 'ours' }]";
    let mut findings = under(allowing, &Memory::stock(), &after);
    assert_eq!(rules(allowing).filter(&mut findings, &|_| None), 30);
    assert_eq!(named(&findings), ["file-added /opt/app/lib/run"]);
}
