//! A lab guest's own work on a volume, beside the same on a local disk of the same machine.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, output_of};
use std::collections::BTreeMap;
use std::fs::File;

const MOUNT: &str = "iscsiadm -m session --rescan > /dev/null; until test -e /dev/disk/by-path/*-lun-2; do sleep 1; done; \
    set -e; use() { mkfs.ext4 -q -E lazy_itable_init=0,lazy_journal_init=0 $1; mkdir $2; mount $1 $2; }; \
    use /dev/vda /local; use /dev/disk/by-path/*-lun-2 /volume";

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let lab = Site::start(setup, "lab up --nodes 1 --local-disk 1")?;
    lab.make_key()?;
    lab.run("volume create data --size 1G")?;
    lab.run("lease create run --node node1 --for 1h --image debian --ssh-key key.pub --wait")?;
    lab.run("volume attach data node1")?;
    output_of(lab.command("ssh node1 -i key --").arg(MOUNT))?;

    let mut workload =
        lab.command(&format!("ssh node1 -i key -- python3 - {} local=/local volume=/volume", setup.rounds));
    let printed = output_of(workload.stdin(File::open(setup.repository.join("xtask/peers/guest_workload.py"))?))?;
    let times: BTreeMap<String, BTreeMap<String, Vec<f64>>> = serde_json::from_slice(&printed)?;
    let rows = times.into_iter().flat_map(|(job, times)| {
        let row =
            |place, goal| Row::new(format!("A guest's {job} run, {place}"), Unit::Seconds, times[place].clone(), goal);
        let local = row("local", Goal::None);
        let volume = row("volume", Goal::Under((local.median() * 105.0).round() / 100.0));
        [local, volume]
    });
    Ok(rows.collect())
}
