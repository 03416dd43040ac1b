use crate::{Memory, gaps, rules};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rackshare_checks::{Summary, changes, rootkits};

const PIECES: &[&str] = &[
    " ",
    "\t",
    "\n",
    "\\",
    "\"",
    "'",
    "#",
    "=",
    ":",
    ",",
    "(",
    ")",
    "!",
    "*",
    "[",
    "/",
    "%",
    "|",
    "@",
    "$",
    "0",
    "é",
    "\0",
    "a",
    "ALL",
    "NOPASSWD",
    "Defaults",
    "User_Alias",
    "@include",
    "Include",
    "Match",
    "LoginGraceTime",
    "AuthorizedKeysFile",
    "sha256:",
    "LD_PRELOAD",
    "Exec",
    "a:x:0:0::",
    "a ALL=",
];

const FILES: &[&str] = &[
    "/etc/passwd",
    "/etc/shadow",
    "/etc/group",
    "/etc/sudoers",
    "/etc/ssh/sshd_config",
    "/etc/sysctl.conf",
    "/etc/crontab",
    "/etc/profile",
    "/etc/systemd/system/a.service",
    "/etc/udev/rules.d/a",
    "/root/.ssh/authorized_keys",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(100) })]

    #[test]
    fn any_text_gives_plain_messages(texts in prop::collection::vec(prop::collection::vec(prop::sample::select(PIECES), 0..80), FILES.len())) {
        let stock = Memory::stock();
        let system = FILES.iter().zip(texts).fold(stock.clone(), |system, (path, pieces)| system.file(path, &pieces.concat()));
        let (rules, before, after) = (rules(""), Summary::of(&stock).0, Summary::of(&system).0);
        let changed = changes(&before, &after, &stock.differences(&system), &rules);
        for finding in [rules.configuration(&system).findings, rootkits(&system).findings, changed].concat() {
            prop_assert!(!finding.message.contains(char::is_control));
        }
        prop_assert_eq!(changes(&after, &after, &[], &rules), []);
    }
}

#[test]
fn a_pattern_over_links_that_loop_ends_in_a_gap() {
    let system = (0..20).fold(Memory::stock(), |system, n| system.link(&format!("/a/{n}"), "."));
    let outcome = rules("").configuration(&system.file("/etc/ssh/sshd_config", "Include /a/*/*/*/*/*/*/*"));
    assert_eq!(gaps(&outcome), ["/a/*/*/*/*/*/*/* was not looked at: it takes more than 100000 names"]);
}
