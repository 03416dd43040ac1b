use crate::{Shop, listed, reasons};
use base64::prelude::{BASE64_STANDARD, Engine};
use rackshare_findings::Check;
use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256, digest};

fn file(name: &str, algorithm: &'static Algorithm, content: &str) -> String {
    format!("R:{name}\nZ:Q1{}\n", BASE64_STANDARD.encode(&digest(algorithm, content.as_bytes()).as_ref()[..20]))
}

#[test]
fn files_and_links_are_verified_in_either_place() {
    let database = [
        "P:box\nV:1.36.0-r9\nA:x86_64\no:boxes\nF:bin\n",
        &file("box", &SHA1, "box"),
        &file("sh", &SHA1, "/bin/box"),
        "F:etc\n",
        &file("motd", &SHA1, "hello"),
        "\nP:new\nV:2-r0\nA:noarch\nf:S\nF:usr/bin\n",
        &file("new", &SHA256, "new"),
    ];
    for (place, unmerge) in [("usr/lib", "rm tree/lib"), ("lib", "rm tree/lib"), ("usr/lib", "")] {
        let shop = Shop::system();
        shop.run(&format!("ln -s /bin/box tree/bin/sh; {unmerge}"));
        shop.write(&format!("tree/{place}/apk/db/installed"), database.concat());
        shop.write("tree/bin/box", "box").write("tree/bin/new", "new").write("tree/etc/motd", "edited");
        assert_eq!(shop.packages(), ["box 1.36.0-r9 x86_64", "new 2-r0 noarch"]);
        assert_eq!(shop.observe(&[Check::Packages]).inventory.packages[0].source, "boxes");
        assert!(shop.tampering().is_empty());
        shop.write("tree/bin/new", "other").run("ln -sf /tmp/x tree/bin/sh; rm tree/bin/box");
        let expected = ["file-missing /usr/bin/box", "file-modified /usr/bin/new", "file-modified /usr/bin/sh"];
        assert_eq!(shop.tampering(), expected);
    }
}

#[test]
fn a_damaged_entry_is_a_gap_and_the_others_are_listed() {
    let shop = Shop::system();
    shop.write("tree/lib/apk/db/installed", "Z:Q1\nV:1\n\nP:good\nV:1\nA:x86\nZ:Q\nR:\nZ:X1é\nZ:Q1====\n");
    let observed = shop.observe(&Check::ALL);
    assert_eq!(listed(&observed), ["good 1 x86"]);
    assert!(reasons(&observed).contains("entry 1 has no name or no version"), "{observed:?}");
}
