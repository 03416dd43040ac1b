use crate::{Memory, gaps, judged, messages, named, rules, when};

#[test]
fn a_sound_system_has_no_findings() {
    assert_eq!(judged(&Memory::stock()), [""; 0]);
}

#[test]
fn faults_of_accounts() {
    let system = Memory::stock()
        .append("/etc/passwd", "toor:x:0:0::/root:/bin/sh\nopen:x:1:1::/:\nold:x:2:2::/:\nlocked:x:3:3::/:\n+@nis")
        .append("/etc/passwd", "bare:ab01FAX.bQRSU:4:4::/:\nalice:x:5:5::/:\ntwin:x:1000:1000::/:")
        .append("/etc/shadow", "open::1::::::\nold:$1$salt$secret:1::::::\nlocked:!$1$salt$secret:1::::::")
        .append("/etc/group", "other:x:27:");
    let expected = [
        "account-duplicate-group other",
        "account-duplicate-name alice",
        "account-duplicate-uid twin",
        "account-empty-password open",
        "account-hash-in-passwd bare",
        "account-second-root toor",
        "account-weak-hash bare",
        "account-weak-hash old",
    ];
    assert_eq!(judged(&system), expected);
    assert!(!format!("{:?}", rules("").configuration(&system)).contains("secret"));
}

#[test]
fn permissions_and_owners() {
    let system = Memory::stock()
        .edit("/etc/shadow", |node| node.mode = 0o644)
        .edit("/etc/sudoers", |node| (node.uid, node.mode) = (1000, 0o660))
        .file("/etc/ssh/ssh_host_rsa_key", "")
        .file("/etc/ssh/ssh_host_rsa_key.pub", "")
        .with("/home/alice/.ssh/authorized_keys", 0o666, "")
        .file("/home/alice/.ssh/id_rsa", "")
        .file("/home/alice/.ssh/id_rsa.pub", "")
        .with("/usr/bin/tool", 0o777, "")
        .link("/usr/bin/alias", "tool")
        .with("/var/log/open", 0o666, "")
        .file("/opt/open/a", "")
        .edit("/opt/open", |node| node.mode = 0o777)
        .file("/tmp/a", "")
        .edit("/tmp", |node| node.mode = 0o1777);
    let expected = [
        "access-file-owner /etc/sudoers",
        "access-file-writable /etc/sudoers",
        "authorized-keys-writable /home/alice/.ssh/authorized_keys",
        "host-key-exposed /etc/ssh/ssh_host_rsa_key",
        "private-key-exposed /home/alice/.ssh/id_rsa",
        "shadow-exposed /etc/shadow",
        "world-writable-directory /opt/open",
        "world-writable-file /usr/bin/tool",
    ];
    assert_eq!(judged(&system), expected);
}

#[test]
fn sysctl_files_are_applied_by_name_and_etc_hides_usr() {
    let off = Memory::stock().file("/usr/lib/sysctl.d/50-a.conf", "-kernel/randomize_va_space = 0\r\n");
    assert_eq!(judged(&off), ["sysctl-no-aslr kernel.randomize_va_space"]);
    assert_eq!(judged(&off.clone().file("/etc/sysctl.d/10-b.conf", "kernel.randomize_va_space=2")).len(), 1);
    assert!(judged(&off.clone().file("/etc/sysctl.d/60-b.conf", "kernel.randomize_va_space=2")).is_empty());
    assert!(judged(&off.link("/etc/sysctl.d/50-a.conf", "/dev/null")).is_empty());
}

#[test]
fn settings_are_compared_and_never_quoted() {
    let system = Memory::stock().file("/etc/app.conf", "days 10\ndays = \"99\" # long\nword=secret\n");
    let found = |test: &str| when(&format!("setting = {{ paths = ['/etc/*.conf'], {test} }}"), &system);
    assert_eq!(messages(&found("key = 'days', above = 90")), ["M: days is set so (/etc/app.conf, line 2)."]);
    assert_eq!(found("key = 'days', above = 99, below = 99"), []);
    assert_eq!(found("key = 'word', below = 5").len(), 1);
    assert_eq!(messages(&found("key = 'other', is_not = [1]")), ["M: other is not set."]);
    assert_eq!(found("key = 'other', is_not = [1], default = 1"), []);
    assert_eq!(found("key = 'other', is = [1]"), []);
}

#[test]
fn lines_and_existence() {
    let system = Memory::stock().file("/etc/a", "x\r\ntoken 1\r\n").file("/etc/b", "").file("/home/alice/.netrc", "");
    let line = "{ paths = ['/etc/?'], matches = '^token \\d$' }";
    assert_eq!(messages(&when(&format!("line = {line}"), &system)), ["M: see /etc/a, line 2."]);
    assert_eq!(named(&when(&format!("no_line = {line}"), &system)), ["mine /etc/b"]);
    assert_eq!(named(&when("missing = ['/etc/a', '/etc/c*', '/**/b']", &system)), ["mine /etc/c*"]);
    assert_eq!(named(&when("file.paths = ['~/.netrc']", &system)), ["mine /home/alice/.netrc"]);
    let pam = Memory::stock().file("/etc/pam.d/sshd", "auth required pam_permit.so\n");
    assert!(judged(&pam).is_empty());
    assert_eq!(
        judged(&pam.append("/etc/pam.d/sshd", "auth\tsufficient pam_permit.so")),
        ["pam-permits-all /etc/pam.d/sshd"]
    );
}

#[test]
fn what_is_not_read_or_understood_is_a_gap() {
    let system = Memory::stock()
        .edit("/etc/shadow", |node| node.content = None)
        .append("/etc/passwd", "odd:x:zero:0::/:")
        .file("/etc/sysctl.conf", &"#".repeat(9 << 20));
    let expected = [
        "/etc/passwd, line 3 was not understood: a field is missing or is not a number",
        "/etc/shadow was not read: a block is damaged",
        "/etc/sysctl.conf was not read: it is larger than 8 MiB",
    ];
    assert_eq!(gaps(&rules("").configuration(&system)), expected);
}

#[test]
fn a_flood_of_findings_is_cut_short_and_says_so() {
    let system = (0..1100).fold(Memory::stock(), |system, n| system.with(&format!("/opt/{n}\n\x1b"), 0o666, ""));
    let outcome = rules("").configuration(&system);
    assert_eq!(outcome.findings.len(), 1000);
    assert_eq!(gaps(&outcome), ["the rule world-writable-file was stopped after 1000 findings"]);
    assert!(!outcome.findings[0].message.contains(char::is_control));
}
