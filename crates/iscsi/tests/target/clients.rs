//! Real initiators, from the packages libiscsi-bin, qemu-utils and qemu-block-extra.

use std::process::{Command, Stdio};
use std::sync::Mutex;

use crate::fixture::{DISK_BYTES, Fixture, NAME, SECRET, USER, pattern};

pub(crate) static SPAWNING: Mutex<()> = Mutex::new(());

/// Returns the output, as an error if the program failed.
pub(crate) fn run(secret: &str, program: &str, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("timeout");
    command.args(["100", program]).args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("LIBISCSI_CHAP_USERNAME", USER).env("LIBISCSI_CHAP_PASSWORD", secret);
    let child = SPAWNING.lock().map(|_guard| command.spawn().unwrap()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

pub(crate) fn url(fixture: &Fixture, lun: u8) -> String {
    format!("iscsi://{}/{NAME}/{lun}", fixture.address)
}

#[test]
fn libiscsi_identifies_the_disks() {
    let fixture = Fixture::new();
    let (disk, seed, portal) = (url(&fixture, 0), url(&fixture, 1), format!("iscsi://{}", fixture.address));
    for (program, arguments, expected) in [
        ("iscsi-inq", &[&*disk][..], "Rackshare disk"),
        ("iscsi-inq", &["-e", "1", "-c", "128", &disk], "0000000000000000000000000000d15c"),
        ("iscsi-inq", &["-e", "1", "-c", "131", &seed], "RACKSHAR00000000000000000000000000005eed"),
        ("iscsi-readcapacity16", &[&disk], "Total size:16777216"),
        ("iscsi-ls", &["-s", &portal], "Lun:1"),
    ] {
        let output = run(SECRET, program, arguments).unwrap();
        assert!(output.contains(expected), "{program} said {output}");
    }
    assert!(run("another-long-key", "iscsi-inq", &[&disk]).unwrap_err().contains("Authentication failure"));
}

#[test]
fn qemu_writes_a_disk_and_reads_it_back() {
    let fixture = Fixture::new();
    let (file, data) = (tempfile::NamedTempFile::new().unwrap(), pattern(DISK_BYTES));
    std::fs::write(&file, &data).unwrap();
    let (path, disk) = (file.path().to_str().unwrap(), url(&fixture, 0));
    run(SECRET, "qemu-img", &["convert", "-n", "-W", "-f", "raw", "-O", "raw", path, &disk]).unwrap();
    assert!(fixture.disk.state().bytes == data);
    run(SECRET, "qemu-img", &["compare", "-f", "raw", "-F", "raw", path, &disk]).unwrap();
}
