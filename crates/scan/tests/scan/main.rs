//! Small systems that dpkg and rpm have installed, in folders and on real file systems, read through the confined child.

mod apk;
mod clamav;
mod dpkg;
mod gaps;
mod integrity;
#[path = "../../../filesystems/tests/formats/making.rs"]
#[allow(dead_code, reason = "these tests mount nothing")]
mod making;
mod public;
mod repeats;
mod rpm;

use making::Shop;
use rackshare_findings::{Check, Observed, Plan};
use rackshare_scan::{Job, Scanned, Scanner};
use std::fs::File;

/// For scripts: `deb NAME VERSION [FIELD...]` packs `new/` and installs it in `tree/`. `add PATH TEXT` adds to `new/`.
const DPKG: &str = r#"
dpkg() { command dpkg --root="$PWD/tree" --log=/dev/null --force-not-root,unsafe-io,depends,architecture "$@"; }
add() { mkdir -p "new$(dirname "$1")"; echo "$2" > "new$1"; }
deb() {
    mkdir -p new/DEBIAN
    printf '%s\n' "Package: $1" "Version: $2" "Architecture: ${ARCH:-all}" 'Maintainer: x' 'Description: x' "${@:3}" \
        > new/DEBIAN/control
    if [ -d new/etc ]; then (cd new; find etc -type f -printf '/%p\n') > new/DEBIAN/conffiles; fi
    dpkg-deb -Znone --root-owner-group -b new new.deb; rm -r new
    dpkg ${OPTIONS:-} -i new.deb
}
"#;

fn scanner() -> Scanner {
    Scanner::new(env!("CARGO_BIN_EXE_rackshare-scan").into(), None)
}

fn plan(checks: &[Check]) -> Plan {
    Plan { checks: checks.iter().copied().collect(), ..Plan::default() }
}

fn job(plan: &Plan) -> Job<'_> {
    Job { plan, passphrase: None, since: None, reuse: None }
}

/// Sorted lines of rule and subject.
fn found(observed: &Observed, check: Check) -> Vec<String> {
    let findings = observed.findings.iter().filter(|finding| finding.check == check);
    let mut lines: Vec<_> = findings.map(|finding| format!("{} {}", finding.rule, finding.subject)).collect();
    lines.sort();
    lines
}

fn reasons(observed: &Observed) -> String {
    observed.not_scanned.iter().map(|gap| format!("{}\n", gap.reason)).collect()
}

/// Sorted lines of name, version and architecture.
fn listed(observed: &Observed) -> Vec<String> {
    let packages = observed.inventory.packages.iter();
    sorted(&packages.map(|it| format!("{} {} {}\n", it.name, it.version, it.architecture)).collect::<String>())
}

fn sorted(text: &str) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

impl Shop {
    /// A system with a merged `/usr` and no package.
    fn system() -> Self {
        let shop = Self::new();
        shop.write("tree/usr/lib/os-release", "ID=example\nVERSION_ID=\"3\"\nPRETTY_NAME=\"Example 3\"\n")
            .write("tree/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
            .run("mkdir tree/usr/bin; ln -s usr/bin usr/lib tree; ln -s ../usr/lib/os-release tree/etc");
        shop
    }

    /// With the package `tool`, which names its program by the link `/bin`.
    fn debian() -> Self {
        let shop = Self::system();
        shop.dpkg(
            "mkdir -p tree/var/lib/dpkg
            add /bin/tool 'the first tool'; add /etc/tool.conf settings; add /usr/share/tool/data data
            add /usr/share/doc/tool/README words; deb tool 1.0-1",
        );
        shop
    }

    fn dpkg(&self, script: &str) -> String {
        self.run(&format!("{DPKG}{script}"))
    }

    fn format(&self, kind: &str) -> &Self {
        self.run(&format!("rm -f disk; mkfs {kind} disk tree"));
        self
    }

    fn scan_disk(&self, job: &Job) -> Scanned {
        scanner().disk(&File::open(self.path("disk")).unwrap(), job).unwrap()
    }

    fn scan_folder(&self, job: &Job) -> Scanned {
        scanner().folder(&self.path("tree"), job).unwrap()
    }

    fn observe(&self, checks: &[Check]) -> Observed {
        self.scan_folder(&job(&plan(checks))).observed
    }

    fn baseline(&self) -> Vec<u8> {
        self.scan_folder(&job(&Plan::default())).baseline.unwrap()
    }

    fn since(&self, baseline: &[u8]) -> Scanned {
        self.scan_folder(&Job { since: Some(baseline), ..job(&Plan::default()) })
    }

    /// Of a scan that must have no gap.
    #[track_caller]
    fn packages(&self) -> Vec<String> {
        let observed = self.observe(&[Check::Packages]);
        assert_eq!(reasons(&observed), "");
        listed(&observed)
    }

    /// Of a scan that must have no gap.
    #[track_caller]
    fn tampering(&self) -> Vec<String> {
        let observed = self.observe(&[Check::Integrity]);
        assert_eq!(reasons(&observed), "");
        found(&observed, Check::Integrity)
    }
}
