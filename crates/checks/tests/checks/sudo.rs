use crate::{Memory, gaps, judged, messages, named, rules, when};

fn with(text: &str) -> Memory {
    Memory::stock().with("/etc/sudoers.d/mine", 0o440, text)
}

#[test]
fn a_shell_without_a_password_is_found_however_it_is_written() {
    for text in [
        "alice ALL=(ALL) NOPASSWD: ALL",
        "alice ALL = ( ALL : ALL ) NOPASSWD:SETENV:ALL # why",
        "alice ALL=NOPASSWD : /bin/ls, \\\n  ALL",
        "alice, !bob ALL=(root) CWD=/ NOPASSWD: /usr/bin/bash",
        "alice one = /bin/ls : two = NOPASSWD: ALL",
        "User_Alias A = B : B = alice, A\nCmnd_Alias C = /bin/ls, ALL\nA ALL=NOPASSWD: C",
        "\"alice\" ALL=NOPASSWD: sha224:0GomF8mNN3wlDt1HD9XldjJ3SNgpFdbjO1+NsQ== /bin/sh",
        "# a comment does not go on \\\nalice ALL=NOPASSWD: /bin/echo a\\,b\\:c, ALL",
        "alice ALL=NOPASSWD: /bin/echo \"a, ALL, /bin/echo b\"",
    ] {
        assert_eq!(judged(&with(text)), ["sudo-no-password alice"], "{text}");
    }
    assert_eq!(judged(&with("#1000 ALL=NOPASSWD: ALL")), ["sudo-no-password #1000"]);
}

#[test]
fn narrow_rules_pass() {
    for text in [
        "alice ALL=NOPASSWD: /bin/ls, PASSWD: ALL",
        "alice one = NOPASSWD: /bin/ls : two = ALL",
        "alice ALL=NOPASSWD: !ALL",
        "#alice ALL=NOPASSWD: ALL",
        "Defaults secure_path=\"/usr/bin:/bin\", env_keep += \"LANG TZ\"\nDefaults:%sudo !lecture",
    ] {
        assert_eq!(judged(&with(text)), [""; 0], "{text}");
    }
}

#[test]
fn includes_are_followed_as_sudo_does() {
    let line = |name: &str| format!("{name} ALL=NOPASSWD: ALL");
    let system = with("#include ../more.%h\n@include \"/etc/with space\"")
        .file("/etc/hostname", "node1.example\n")
        .file("/etc/more.node1", &line("host"))
        .file("/etc/with space", &line("quoted"))
        .file("/etc/sudoers.d/old.bak", &line("dotted"))
        .file("/etc/sudoers.d/old~", &line("backup"))
        .file("/etc/sudoers.d/90-cloud-init-users", &line("debian"));
    assert_eq!(judged(&system), ["sudo-cloud-init debian", "sudo-no-password host", "sudo-no-password quoted"]);
}

#[test]
fn defaults_and_everyone() {
    let system = with("Defaults:alice, bob !authenticate\nDefaults env_keep += \"TZ LD_PRELOAD\"\nALL ALL=(ALL) ALL");
    let expected = [
        "sudo-environment Defaults env_keep",
        "sudo-everyone ALL",
        "sudo-no-authentication Defaults:alice, bob !authenticate",
    ];
    assert_eq!(judged(&system), expected);
}

#[test]
fn everyone_may_have_what_takes_the_targets_password_as_on_suse() {
    let suse = "Defaults targetpw\nALL ALL=(ALL) ALL\n";
    assert_eq!(judged(&with(suse)), [""; 0]);
    for more in ["Defaults:alice !targetpw", "ALL ALL=NOPASSWD: ALL"] {
        assert_eq!(judged(&with(&format!("{suse}{more}")))[0], "sudo-everyone ALL");
    }
}

#[test]
fn a_commands_arguments_are_not_told() {
    let findings = when("sudo.who = ['%o*']", &with("%ops ALL=(db) /bin/login --password secret"));
    assert_eq!(named(&findings), ["mine %ops"]);
    assert_eq!(messages(&findings), ["M: %ops may run /bin/login as db (/etc/sudoers.d/mine, line 1)."]);
}

#[test]
fn nonsense_loops_and_explosions_are_gaps() {
    let list = |lead: &str| Vec::from_iter((0..1000).map(|n| format!("{lead}{n}"))).join(",");
    for (text, cause) in [
        ("alice may do anything".to_owned(), "line 1 was not understood"),
        ("@include /etc/sudoers".to_owned(), "the includes loop"),
        (format!("{} ALL={}", list("u"), list("/c")), "there are too many"),
    ] {
        let outcome = rules("").configuration(&with(&text));
        assert!(matches!(gaps(&outcome)[..], [gap] if gap.contains(cause)), "{:?}", outcome.gaps);
    }
}
