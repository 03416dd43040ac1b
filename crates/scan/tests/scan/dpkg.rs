use crate::{Shop, job, listed, plan, reasons, sorted};
use rackshare_findings::Check;

impl Shop {
    /// What `dpkg-query` says has files on the system.
    pub(crate) fn dpkg_query(&self, fields: &str) -> Vec<String> {
        sorted(&self.run(&format!(
            r"dpkg-query --admindir tree/var/lib/dpkg -Wf '${{db:Status-Status}} {fields}\n' |
                grep -v '^config-files\|^not-installed' | cut -d' ' -f2-"
        )))
    }
}

const NAMES: &str = "${Package} ${Version} ${Architecture}";

#[test]
fn the_list_is_dpkg_querys() {
    let shop = Shop::debian();
    shop.dpkg(
        "deb libplain 2:1.2-3 'Source: plain'; deb rebuilt 1.2-3+b1 'Source: origin (1:1.2-3)'
        for ARCH in amd64 i386; do dpkg --add-architecture $ARCH; deb libboth 5 'Multi-Arch: same'; done; ARCH=all
        add /etc/gone.conf x; deb gone 1; dpkg -r gone
        deb unwanted 1; echo unwanted deinstall | dpkg --set-selections
        deb held 1; echo held hold | dpkg --set-selections",
    );
    let observed = shop.observe(&[Check::Packages]);
    assert_eq!(listed(&observed), shop.dpkg_query(NAMES));
    assert_eq!(observed.inventory.packages.len(), 7);
    let sources = observed.inventory.packages.iter().map(|it| format!("{} {}\n", it.source, it.source_version));
    assert_eq!(sorted(&sources.collect::<String>()), shop.dpkg_query("${source:Package} ${source:Version}"));
    let distribution = observed.inventory.distribution.unwrap();
    assert_eq!([distribution.id, distribution.version, distribution.name], ["example", "3", "Example 3"]);
}

#[test]
fn the_journal_of_a_running_dpkg_counts() {
    let shop = Shop::debian();
    shop.dpkg("deb doomed 1");
    let entry = |name, status, version, architecture| {
        format!("Package: {name}\nStatus: {status}\nVersion: {version}\nArchitecture: {architecture}\n")
    };
    shop.write("tree/var/lib/dpkg/updates/0000", entry("tool", "install ok half-installed", "1.0-1", "all"))
        .write("tree/var/lib/dpkg/updates/0001", entry("tool", "install ok unpacked", "2.0-1", "amd64"))
        .write("tree/var/lib/dpkg/updates/0002", entry("doomed", "purge ok not-installed", "1", "all"))
        .write("tree/var/lib/dpkg/updates/tmp.i", entry("unfinished", "install ok installed", "1", "all"));
    assert_eq!(shop.packages(), ["tool 2.0-1 amd64"]);
    assert_eq!(shop.packages(), shop.dpkg_query(NAMES));
}

#[test]
fn an_image_without_dpkg_has_a_file_for_each_package() {
    let shop = Shop::system();
    shop.write("tree/var/lib/dpkg/status.d/tool", "\u{feff}package: tool\r\nVERSION: 7\r\nArchitecture: all\r\n")
        .write("tree/usr/bin/tool", "a")
        .run("cd tree; md5sum usr/bin/tool > var/lib/dpkg/status.d/tool.md5sums");
    assert_eq!(shop.packages(), ["tool 7 all"]);
    assert!(shop.tampering().is_empty());
    shop.write("tree/usr/bin/tool", "b");
    assert_eq!(shop.tampering(), ["file-modified /usr/bin/tool"]);
}

#[test]
fn a_damaged_entry_is_a_gap_and_the_others_are_listed() {
    let shop = Shop::debian();
    shop.run(r"printf '\0\377 rubbish\n\nPackage: e\033[2Jvil\nVersion: 1\n' >> tree/var/lib/dpkg/status");
    let observed = shop.observe(&[Check::Packages]);
    assert_eq!(listed(&observed), ["e\u{fffd}[2jvil 1 ", "tool 1.0-1 all"]);
    assert!(reasons(&observed).contains("status is damaged (entry 2 names no package)"), "{observed:?}");
}

#[test]
fn a_scan_of_packages_walks_no_tree() {
    let shop = Shop::debian();
    shop.write("tree/usr/lib/large", crate::making::noise(8 << 20, 1));
    let scanned = shop.format("ext4").scan_disk(&job(&plan(&[Check::Packages])));
    assert_eq!(listed(&scanned.observed), ["tool 1.0-1 all"]);
    assert!(scanned.baseline.is_none() && scanned.observed.read_bytes < 1 << 20, "{:?}", scanned.observed);
}
