use crate::{Memory, document, named, rules, whole};
use rackshare_checks::Rules;
use rackshare_findings::Severity;

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let rule = |id: &str, rest: &str| format!("\n[[rule]]\nid = '{id}'\nseverity = 'low'\nmessage = 'M'\n{rest}");
    let cases = [
        ("\n\n[[rule".to_owned(), 3, "expected"),
        ("[[rules]]".to_owned(), 1, "unknown field `rules`"),
        (rule("a", ""), 2, "missing field `when`"),
        (rule("a", "when.ssh = {}"), 6, "unknown variant `ssh`"),
        (rule("a", "when.sshd = { key = 'Port' }"), 2, "rule `a`: it needs `is`"),
        (rule("a", "when.sshd = { key = 'Port', is = [true] }"), 6, "a text in quotes"),
        (rule("a", "when.file = { paths = ['etc'] }"), 6, "`etc` must start with `/`"),
        (rule("a", "when.file = { paths = ['/a['] }"), 6, "is not a pattern"),
        (rule("a", "when.file = { paths = ['/a'], mode_has = '9' }"), 6, "is not a mode"),
        (rule("a", "when.line = { paths = ['/a'], matches = '(' }"), 6, "unclosed group"),
        (rule("rhosts", "when.missing = ['/a']"), 2, "another rule has this id"),
        (rule("user-added", "when.missing = ['/a']"), 2, "another rule has this id"),
        ("[severity]\nrhosts = 'grave'".to_owned(), 2, "unknown variant `grave`"),
        ("[severity]\nrhost = 'off'".to_owned(), 2, "there is no rule `rhost`"),
        ("[[allow]]\nrule = 'rhost'\npath = '/a'\nreason = 'r'".to_owned(), 1, "there is no rule `rhost`"),
        ("[[allow]]\nrule = '*'\npath = '/a'".to_owned(), 1, "missing field `reason`"),
        ("[[allow]]\nrule = '*'\nreason = 'r'".to_owned(), 1, "give `subject`"),
        ("[[allow]]\nrule = '*'\nsha256 = 'ab'\nreason = 'r'".to_owned(), 3, "64 hexadecimal digits"),
    ];
    for (text, line, cause) in cases {
        let error = Rules::compile(&document(&text)).and_then(|rules| rules.check_names(&[])).unwrap_err();
        assert!(error.starts_with(&format!("mine, line {line}: ")) && error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn the_manuals_examples_compile() {
    let examples: Vec<&str> = include_str!("../../../../docs/scan-rules.md").split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        rules(example.split("```").next().unwrap()).check_names(&["file-modified"]).unwrap();
    }
}

#[test]
fn severities_are_overridden_also_in_a_file_from_windows() {
    let system = Memory::stock().file("/etc/ssh/sshd_config", "PermitRootLogin yes");
    let rules =
        rules("\u{feff}[severity]\r\nsshd-passwords = 'off'\r\nsshd-root-login = 'low'\r\n'yara:x' = 'off'\r\n");
    rules.check_names(&[]).unwrap();
    let findings = whole(rules.configuration(&system));
    assert_eq!(named(&findings), ["sshd-root-login PermitRootLogin"]);
    assert_eq!(findings[0].severity, Severity::Low);
}

#[test]
fn allowances_cover_any_checks_findings() {
    let paths = ["/opt/a/one", "/opt/a/deep/two", "/opt/pinned", "/opt/swapped", "/opt/unreadable"];
    let system = paths.iter().fold(Memory::stock(), |system, path| system.with(path, 0o4755, "x"));
    let mut findings = whole(rackshare_checks::rootkits(&system));
    let rules = rules(&format!(
        "severity.unowned-setuid = 'low'
        allow = [
            {{ rule = 'unowned-*', path = '/opt/a/*', reason = 'ours' }},
            {{ rule = 'preload', subject = '*', reason = 'another rule' }},
            {{ rule = 'unowned-setuid', path = '/opt/*', sha256 = '{}', reason = 'this build' }},
        ]",
        "AB".repeat(32)
    ));
    let sha256 = |path: &str| match path {
        "/opt/pinned" => Some([0xab; 32]),
        "/opt/swapped" => Some([0; 32]),
        "/opt/unreadable" => None,
        _ => panic!("{path} needs no digest"),
    };
    assert_eq!(rules.filter(&mut findings, &sha256), 2);
    let left = ["unowned-setuid /opt/a/deep/two", "unowned-setuid /opt/swapped", "unowned-setuid /opt/unreadable"];
    assert_eq!(named(&findings), left);
    assert!(findings.iter().all(|finding| finding.severity == Severity::Low));
}
