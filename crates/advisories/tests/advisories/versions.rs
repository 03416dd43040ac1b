use crate::{public_data, skip};
use rackshare_advisories::version::compare;
use rackshare_findings::Manager;
use rand::prelude::*;
use std::cmp::Ordering;
use std::io::Read;
use std::process::Command;

#[test]
fn each_manager_has_its_own_order() {
    for (manager, rising) in [
        (Manager::Dpkg, "1.0~~ 1.0~rc1 1.0 1.0-1~bpo1 1.0-1 1.0-1+b1 1.0a 1.0+a 1.9 1.10 99999999999999999999999 1:0"),
        (Manager::Rpm, "1.0~rc1-1 1.0 1.0-1.el9 1.0-1.el9_1 1.0-1.1 1.0^git1-1 1.0a-1 1.0.1-1 1.10-1 1:0.1-1"),
        (Manager::Apk, "1.0_alpha 1.0_rc1 1.0 1.0-r2 1.0-r10 1.0~ab-r0 1.0_git1 1.0_p1 1.0a 1.0.1 1.09 1.1 1.10"),
    ] {
        let rising: Vec<&str> = rising.split(' ').collect();
        for (i, a) in rising.iter().enumerate() {
            for (j, b) in rising.iter().enumerate() {
                assert_eq!(compare(manager, a, b), i.cmp(&j), "{manager:?}: {a} and {b}");
            }
        }
    }
}

#[test]
fn the_public_vectors_pass() {
    let Some(folder) = public_data() else { return };
    let mut wrong = Vec::new();
    for (file, manager, count) in [
        ("debian-versions.txt", Manager::Dpkg, 30),
        ("debian-versions-generated.txt.gz", Manager::Dpkg, 14442),
        ("redhat-versions.txt", Manager::Rpm, 165),
        ("alpine-versions.txt", Manager::Apk, 778),
        ("alpine-versions-generated.txt.gz", Manager::Apk, 13979),
    ] {
        let bytes = std::fs::read(folder.join("versions").join(file)).unwrap();
        let mut text = String::new();
        if file.ends_with(".gz") {
            flate2::read::GzDecoder::new(&*bytes).read_to_string(&mut text).unwrap();
        } else {
            text = String::from_utf8(bytes).unwrap();
        }
        let vectors: Vec<&str> = text.lines().filter(|it| !it.is_empty() && !it.starts_with(['#', '/'])).collect();
        assert_eq!(vectors.len(), count, "{file}");
        for line in vectors {
            let &[a, sign, b, ..] = &line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let order = sign.cmp("=");
            if compare(manager, a, b) != order || compare(manager, b, a) != order.reverse() {
                wrong.push(format!("{file}: {line}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

fn debian_version(random: &mut StdRng) -> String {
    let mut pick = |choices: &[&'static str], most| -> String {
        (0..random.random_range(0..=most)).map(|_| *choices.choose(random).unwrap()).collect()
    };
    let pieces = ["0", "00", "1", "2", "10", "99999999999999999999", ".", "~", "+", "a", "Z", "rc"];
    let (epoch, upstream, revision) = (pick(&["", "", "0:", "1:"], 1), pick(&pieces, 3), pick(&pieces, 2));
    if revision.is_empty() {
        format!("{epoch}1{upstream}")
    } else {
        format!("{epoch}1{upstream}{}-{revision}", pick(&["", "-1"], 1))
    }
}

#[test]
fn generated_versions_are_in_the_order_that_dpkg_gives() {
    if Command::new("dpkg").arg("--version").output().is_err() {
        return skip("dpkg");
    }
    let mut random = StdRng::seed_from_u64(10);
    let mut versions: Vec<String> = (0..1000).map(|_| debian_version(&mut random)).collect();
    versions.sort_by(|a, b| compare(Manager::Dpkg, a, b));
    // If dpkg agrees on all neighbours, it agrees on every pair.
    for pair in versions.windows(2) {
        let relation = if compare(Manager::Dpkg, &pair[0], &pair[1]) == Ordering::Equal { "eq" } else { "lt" };
        let status = Command::new("dpkg").args(["--compare-versions", &pair[0], relation, &pair[1]]).status();
        assert!(status.unwrap().success(), "{} {relation} {}", pair[0], pair[1]);
    }
}

#[test]
fn any_texts_are_in_a_total_order() {
    let mut random = StdRng::seed_from_u64(11);
    let pieces = ["0", "1", "01", ".", "-", "-r", "_", "_p", "_rc", "~", "^", ":", "a", "é"];
    for manager in [Manager::Dpkg, Manager::Rpm, Manager::Apk] {
        let text = |_| (0..random.random_range(0..6)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let mut texts: Vec<String> = (0..300).map(text).collect();
        texts.sort_by(|a, b| compare(manager, a, b));
        for (index, a) in texts.iter().enumerate() {
            assert!(texts[index..].iter().all(|b| compare(manager, a, b).is_le()), "{manager:?}: {a}");
        }
    }
}
