use crate::{Memory, gaps, judged, messages, rules, when};
use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::Command;

const MAIN: &str = "/etc/ssh/sshd_config";

/// By `Match` criteria, which are empty for the value that holds elsewhere.
fn values(system: &Memory, key: &str) -> BTreeMap<String, String> {
    let findings = when(&format!("sshd = {{ key = '{key}', is_not = [] }}"), system).into_iter();
    let pairs = findings.map(|finding| {
        let value = finding.message.split_once(" is ").unwrap().1;
        let value = value.split(" (").next().unwrap().trim_end_matches(" by default.");
        (finding.subject.split_once("Match ").unwrap_or_default().1.to_owned(), value.to_owned())
    });
    pairs.collect()
}

#[test]
fn the_first_value_wins_through_relative_includes() {
    let system = Memory::stock()
        .file(MAIN, "Include missing d/*.conf\nPermitRootLogin no\nPasswordAuthentication no\n")
        .file("/etc/ssh/d/.hidden.conf", "PermitRootLogin no")
        .file("/etc/ssh/d/10.conf", "\n  permitROOTlogin = \"Yes\" # for now\r\n")
        .file("/etc/ssh/d/20.conf", "PermitRootLogin no");
    let expected = "sshd does not keep root to keys: PermitRootLogin is Yes (/etc/ssh/d/10.conf, line 2).";
    assert_eq!(messages(&rules("").configuration(&system).findings), [expected]);
}

#[test]
fn match_blocks_and_defaults_are_judged() {
    let system = Memory::stock().file(MAIN, "PermitRootLogin no\nMatch Address 10.0.0.0/8\nPermitRootLogin yes\n");
    let expected =
        ["sshd-passwords PasswordAuthentication", "sshd-root-login PermitRootLogin under Match Address 10.0.0.0/8"];
    assert_eq!(judged(&system), expected);
    assert!(judged(&Memory::default()).is_empty());
}

#[test]
fn removing_a_weak_cipher_is_not_offering_it() {
    let with = |list: &str| judged(&Memory::stock().append(MAIN, &format!("Ciphers {list}")));
    assert_eq!(with("+aes128-cbc"), ["sshd-weak-ciphers Ciphers"]);
    assert_eq!(with("aes256-ctr,3des-cbc").len(), 1);
    assert!(with("-aes128-cbc,3des-cbc").is_empty());
}

#[test]
fn loops_and_open_quotes_are_gaps() {
    let system = Memory::stock().file(MAIN, "Include sshd_*\nBanner \"open\nPort\n");
    let outcome = rules("").configuration(&system);
    let gaps = gaps(&outcome);
    assert!(
        gaps.len() == 3 && gaps[0].contains("line 1 was not followed") && gaps[1].contains("line 2 was not"),
        "{gaps:?}"
    );
}

#[test]
#[ignore = "needs openssh-server"]
fn values_are_those_of_sshd() {
    const KEYS: &str = "AllowAgentForwarding AllowTcpForwarding AuthorizedKeysFile ClientAliveCountMax ClientAliveInterval \
        GatewayPorts GSSAPIAuthentication HostbasedAuthentication IgnoreRhosts KbdInteractiveAuthentication LoginGraceTime \
        LogLevel MaxAuthTries MaxSessions PasswordAuthentication PermitEmptyPasswords PermitRootLogin PermitTunnel \
        PermitUserEnvironment Port PubkeyAuthentication StrictModes UsePAM X11Forwarding";
    // The main file, and the two that `INCLUDE` stands for.
    let cases = [
        ["", "", ""],
        ["permitrootlogin=YES\r\nPermitRootLogin no\n\tMaxAuthTries\t = 3 # few\n\"X11Forwarding\" 'yes'", "", ""],
        ["LoginGraceTime 1h30m5\nChallengeResponseAuthentication no\nPermitRootLogin without-password", "", ""],
        ["AuthorizedKeysFile \"/a b/%u\" c\\ d e#f\n=MaxSessions 4", "", ""],
        ["INCLUDE\nMaxAuthTries 1\nMaxSessions 1", "MaxAuthTries 2", "MaxAuthTries 3\nMaxSessions 3"],
        ["INCLUDE\nMaxSessions 1", "Match User alice\nMaxAuthTries 2", "MaxAuthTries 3"],
        ["MaxSessions 1\nMatch User alice\nINCLUDE\nMaxAuthTries 9", "MaxSessions 2", "Match all\nMaxAuthTries 3"],
        ["MaxSessions 1\nMatch User alice\nMaxSessions 2\nMaxSessions 3\nMatch User bob\nX11Forwarding yes", "", ""],
        ["PermitRootLogin no\nMatch All\nPermitRootLogin yes\nMatch User alice\nPermitRootLogin no", "", ""],
        ["Match User alice\nMaxSessions 2\nMatch all\nMaxSessions 3", "", ""],
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let top = folder.path().to_str().unwrap();
    // As root, sshd wants a directory under /run even to print its settings.
    let owner = folder.path().metadata().unwrap().uid();
    let user = if owner == 0 { 65534 } else { owner };
    std::os::unix::fs::chown(top, Some(user), None).unwrap();
    let run = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).current_dir(top).uid(user).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("ssh-keygen", &["-qt", "ed25519", "-N", "", "-f", "key"]);
    for case in cases {
        let mut system = Memory::default().link(MAIN, &format!("{top}/main"));
        for (name, text) in ["main", "1.conf", "2.conf"].into_iter().zip(case) {
            let (path, text) =
                (format!("{top}/{name}"), text.replace("INCLUDE", &format!("Include {top}/*.conf")) + "\n");
            std::fs::write(&path, &text).unwrap();
            system = system.file(&path, &text);
        }
        for name in ["alice", "bob", "carol"] {
            let connection = format!("user={name},host=localhost,addr=127.0.0.1");
            let printed = run("/usr/sbin/sshd", &["-T", "-f", "main", "-h", "key", "-C", &connection]);
            let printed = printed.to_lowercase().replace("without-password", "prohibit-password");
            for key in KEYS.split_whitespace() {
                let values = values(&system, key);
                let line =
                    format!("{key} {}", values.get(&format!("User {name}")).unwrap_or(&values[""])).to_lowercase();
                assert!(
                    printed.lines().any(|it| it == line),
                    "{case:?} for {name}: we read `{line}`, and sshd:\n{printed}"
                );
            }
        }
    }
}
