use crate::{assert_mentions, names, properties, read, try_read};
use rackshare_inventory::{Known, ReadError};
use serde_json::json;
use std::io::Write;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, name, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn an_archive_is_read_like_a_folder() {
    let packed = gzip(&tar(&[
        ("site/a.csv", b"name\na1\n"),
        ("site/._a.csv", b"name\nhidden\n"),
        ("site/b.json.gz", &gzip(br#"{"nodes": [{"name": "b1"}]}"#)),
        ("site/site.json", br#"{"name": "Site", "type": "site"}"#),
        ("site/README.md", b"name\nreadme\n"),
    ]));
    let inventory = read("site.tgz", &packed);
    assert_eq!(names(&inventory), ["a1", "b1"]);
    assert_eq!(inventory.nodes[0].source.as_deref(), Some("site.tgz/site/a.csv line 2"));
    assert_mentions(&inventory.remarks, &["Skipped site.tgz/site/site.json", "Skipped site.tgz/site/README.md"]);
    let cut = try_read(&[("site.tgz", &packed[..packed.len() - 20])], Known::default());
    assert!(matches!(cut, Err(ReadError::Unreadable { .. })), "{cut:?}");
}

#[test]
fn expansion_is_limited() {
    let wide = gzip(&vec![b'\n'; 1 << 20]).repeat(257);
    let deep = (0..6).fold(b"name\nn1\n".to_vec(), |bytes, _| gzip(&bytes));
    for (bytes, limit) in [(wide, "256 MiB"), (deep, "4 layers")] {
        let error = try_read(&[("nodes.csv.gz", &bytes)], Known::default()).unwrap_err().to_string();
        assert!(error.contains(limit), "{error}");
    }
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    assert_mentions(&read("laughs.yaml", format!("a0: &a0 x\n{}", levels.collect::<String>())).problems, &["expands"]);
}

#[test]
fn a_broken_file_in_a_folder_is_a_problem_that_quotes_nothing() {
    let files: [(_, &[u8]); 4] = [
        ("a.csv", b"name\na1\n"),
        ("b.json", b"{\"nodes\": [\n{\"pm_password\": hunter2}]}"),
        ("c.yaml", b"a: 1\npassword: [hunter2\n"),
        ("d.json", br#"{"nodes": [{"name": "d1", "nics": "hunter2"}, {"name": "d2", "cpus": 4}]}"#),
    ];
    let problems = try_read(&files, Known::default()).unwrap().problems;
    assert_mentions(
        &problems,
        &["b.json line 2", "c.yaml line", "d.json node 1", "d.json node 2: unknown field `cpus`"],
    );
    assert!(!problems.concat().contains("hunter2"), "{problems:#?}");
}

#[test]
fn files_are_merged_only_where_they_agree() {
    let files: [(_, &[u8]); 2] =
        [("a.csv", b"name,cpus\nn1,4\nn2,4\n"), ("b.csv", b"name,cpus,rack\nn1,4,r1\nn2,8,r1\n")];
    let inventory = try_read(&files, Known::default()).unwrap();
    assert_eq!(names(&inventory), ["n1", "n2", "n2"]);
    assert_eq!(properties(&inventory.nodes[0]), json!({"cpus": 4, "rack": "r1"}));
}
