//! tgt with its defaults, on loopback.

use super::rig::{Running, eventually, output_of};
use anyhow::{Context, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

/// Gives the URL of a target for each backing store. `kind` is `rdwr` for files, or `rbd` with a ceph.conf in `folder`.
pub(super) fn start(folder: &Path, kind: &str, stores: &[impl AsRef<OsStr>]) -> anyhow::Result<(Running, Vec<String>)> {
    let targets = stores.len();
    let command = |program, line: &str| {
        let mut command = Command::new(program);
        // A control socket of its own, so that the system's tgtd is never touched.
        command.args(line.split(' ')).current_dir(folder).env("TGT_IPC_SOCKET", format!("control{targets}"));
        command.env("CEPH_CONF", folder.join("ceph.conf"));
        command
    };
    let portal = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut tgtd = command("tgtd", &format!("--foreground --iscsi portal={portal}"));
    // Left alone, glibc hands each command's buffer back to the kernel, which halves tgt's large reads.
    tgtd.env("MALLOC_MMAP_THRESHOLD_", (64 << 20).to_string()).env("MALLOC_TRIM_THRESHOLD_", (256 << 20).to_string());
    let log = folder.join(format!("tgtd{targets}.log"));
    let mut process = Running::start(tgtd.stderr(File::create(&log)?)).context("cannot run tgtd; install tgt")?;
    eventually("tgtd answers", || {
        ensure!(process.0.try_wait()?.is_none(), "tgtd did not start: {}", std::fs::read_to_string(&log)?);
        Ok(output_of(&mut command("tgtadm", "--mode system --op show")).ok())
    })?;

    let mut urls = Vec::new();
    for (id, store) in (1..).zip(stores) {
        let name = format!("iqn.2000-01.test.peer:tgt{id}");
        let admin = |line: &str| command("tgtadm", &format!("--lld iscsi --tid {id} {line}"));
        output_of(&mut admin(&format!("--mode target --op new --targetname {name}")))?;
        output_of(admin(&format!("--mode logicalunit --op new --lun 1 --bstype {kind} --backing-store")).arg(store))?;
        output_of(&mut admin("--mode target --op bind --initiator-address 127.0.0.1"))?;
        urls.push(format!("iscsi://{portal}/{name}/1"));
    }
    Ok((process, urls))
}
