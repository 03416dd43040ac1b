use crate::making::noise;
use crate::{Shop, listed, reasons, sorted};
use rackshare_findings::Check;
use std::fs;

const HOME: &str = "tree/var/lib/rpm";

const SPEC: &str = "Name: suite
Epoch: 4
Version: 5.16.3
Release: 299.el7_9
Summary: x
License: x
BuildArch: noarch
AutoReqProv: no
ModularityLabel: perl:5.16:820:abcd
%description
%package -n part
Epoch: 0
Version: 1.04
Summary: x
%description -n part
%install
cd %{buildroot}; mkdir -p usr/bin etc usr/share/suite
for path in usr/bin/suite etc/suite.conf usr/share/suite/{ghost,optional,unverified,manual,data} usr/share/suite/n{1..99}
do echo $path > $path; done
ln -s suite usr/bin/alias
%files
/usr/bin/*
%config /etc/suite.conf
%ghost /usr/share/suite/ghost
%missingok /usr/share/suite/optional
%verify(not md5 size mtime) /usr/share/suite/unverified
%doc /usr/share/suite/manual
/usr/share/suite/n*
%files -n part
/usr/share/suite/data
";

const QUERY: &str = r"-qa --qf '%{NAME} %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE} %{ARCH}\n'";

impl Shop {
    /// With the two packages of [`SPEC`] in `RPMS/`.
    pub(crate) fn with_rpms(algorithm: u8) -> Self {
        let shop = Self::system();
        shop.write("suite.spec", SPEC).run(&format!(
            "rpmbuild --quiet -bb -D \"_topdir $PWD\" -D '_buildshell /bin/bash' -D '__os_install_post %nil' \
                -D '_binary_filedigest_algorithm {algorithm}' suite.spec"
        ));
        shop
    }

    fn red_hat(algorithm: u8) -> Self {
        let shop = Self::with_rpms(algorithm);
        shop.rpm("rpm", "-i --nodeps --excludedocs RPMS/*/*");
        shop
    }

    pub(crate) fn rpm(&self, program: &str, arguments: &str) -> String {
        self.run(&format!("unshare -r {program} --root $PWD/tree --dbpath /var/lib/rpm {arguments}"))
    }

    pub(crate) fn rpm_query(&self, program: &str) -> Vec<String> {
        sorted(&self.rpm(program, QUERY)).into_iter().filter(|line| !line.starts_with("gpg-pubkey ")).collect()
    }

    /// Has Berkeley DB's own library write the headers of `rpmdb.sqlite`, which is then removed.
    pub(crate) fn convert_to_berkeley(&self) {
        self.run(&format!(
            r#"cd {HOME}; {{
                printf 'VERSION=3\nformat=bytevalue\ntype=hash\ndb_pagesize=4096\nHEADER=END\n 00000000\n ff000000\n'
                sqlite3 rpmdb.sqlite "SELECT printf(' %02x%02x0000' || char(10) || ' %s', hnum % 256, hnum / 256,
                    lower(hex(blob))) FROM Packages"
                echo DATA=END
            }} | db_load Packages; rm rpmdb.sqlite*"#
        ));
    }
}

const BOTH: [&str; 2] = ["part 0:1.04-299.el7_9 noarch", "suite 4:5.16.3-299.el7_9 noarch"];

#[test]
fn the_list_is_rpms_in_each_place_and_format() {
    let shop = Shop::red_hat(8);
    assert_eq!(shop.rpm_query("rpm"), BOTH);
    assert_eq!(shop.packages(), BOTH);
    let [part, suite] = shop.observe(&[Check::Packages]).inventory.packages.try_into().unwrap();
    assert_eq!([part.source, part.source_version], ["suite", "5.16.3-299.el7_9"]);
    assert_eq!(suite.module.as_deref(), Some("perl:5.16"));

    shop.run(&format!("mkdir tree/usr/lib/sysimage; cp -a {HOME} tree/usr/lib/sysimage; mv {HOME} kept"));
    assert_eq!(shop.packages(), BOTH);
    shop.run(&format!("rm -r tree/usr/lib/sysimage; mv kept {HOME}"));
    shop.convert_to_berkeley();
    assert_eq!(shop.packages(), BOTH);
    assert!(shop.tampering().is_empty());
}

#[test]
fn a_signing_key_is_no_package() {
    let shop = Shop::system();
    let spec = "Name: gpg-pubkey\nVersion: 1\nRelease: 1\nSummary: x\nLicense: x\n%description\n%files\n";
    shop.write("key.spec", spec).run("rpmbuild --quiet -bb -D \"_topdir $PWD\" key.spec");
    shop.rpm("rpm", "-i --nodeps RPMS/*/*");
    assert!(shop.rpm("rpm", "-qa").starts_with("gpg-pubkey"));
    assert!(shop.packages().is_empty());
}

#[test]
fn a_write_ahead_log_counts_up_to_its_last_whole_transaction() {
    let shop = Shop::red_hat(8);
    shop.run(&format!(
        "cd {HOME}; cp rpmdb.sqlite both; sqlite3 rpmdb.sqlite 'DELETE FROM Packages'
        sqlite3 rpmdb.sqlite '.dbconfig no_ckpt_on_close on' 'ATTACH \"both\" AS both' \
            'INSERT INTO main.Packages SELECT * FROM both.Packages WHERE length(blob) < 8000' \
            'INSERT INTO main.Packages SELECT * FROM both.Packages WHERE length(blob) >= 8000'"
    ));
    assert_eq!(shop.packages(), BOTH);
    let path = format!("{HOME}/rpmdb.sqlite-wal");
    let mut log = fs::read(shop.path(&path)).unwrap();
    *log.last_mut().unwrap() ^= 1;
    assert_eq!(shop.write(&path, log).packages(), BOTH[..1]);
    assert!(shop.write(&path, "").packages().is_empty());
}

#[test]
fn files_are_verified_as_rpm_does_with_each_algorithm() {
    for algorithm in [1, 2, 8, 9, 10] {
        let shop = Shop::red_hat(algorithm);
        shop.run(
            "cd tree; echo edited > etc/suite.conf; cd usr/share/suite
            for name in ghost unverified manual; do echo other > $name; done; rm optional",
        );
        assert!(shop.tampering().is_empty());
        shop.run("cd tree/usr; echo evil > bin/suite; ln -sf /tmp/x bin/alias; rm share/suite/data");
        let expected =
            ["file-missing /usr/share/suite/data", "file-modified /usr/bin/alias", "file-modified /usr/bin/suite"];
        assert_eq!(shop.tampering(), expected);
    }
}

#[test]
fn a_damaged_database_is_a_gap_and_never_stops_the_reader() {
    let shop = Shop::red_hat(8);
    for name in ["rpmdb.sqlite", "Packages", "Packages.db"] {
        let path = format!("{HOME}/{name}");
        match name {
            "Packages" => shop.convert_to_berkeley(),
            // Its one slot points beyond the file.
            "Packages.db" => {
                shop.write(&path, [&b"RpmP\0\0\0\0\0\0\0\0\x01\0\0\0"[..], &b"Slot".repeat(2000)].concat());
            }
            _ => {}
        }
        let whole = fs::read(shop.path(&path)).unwrap();
        for damaged in [&whole[..4200], &noise(9000, 1), &[]] {
            let observed = shop.write(&path, damaged).observe(&[Check::Packages]);
            assert!(reasons(&observed).contains(&format!("{name} is damaged")), "{observed:?}");
        }
        // Small numbers at the starts of pages make loops, and wrong counts.
        for round in 0..25 {
            let mut damaged = whole.clone();
            for (page, random) in damaged.chunks_exact_mut(4096).zip(noise(whole.len(), round).chunks(8)) {
                page[usize::from(random[7] % 32)] = random[6] % 16;
                page[usize::from(random[5]) * 16 + usize::from(random[4] % 16)] = random[3];
            }
            let observed = shop.write(&path, damaged).observe(&[Check::Packages, Check::Integrity]);
            assert!(!reasons(&observed).contains("the disk is damaged"), "{name}, {round}: {observed:?}");
            assert!(listed(&observed).len() <= 2);
        }
        shop.write(&path, whole);
    }
}
