//! A recorded boot, replayed over iSCSI by many clones at once, on one Ceph cluster: ours beside tgt on RBD.

mod cluster;

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, output_of};
use anyhow::Context;
use cluster::{Cluster, Tgt};
use std::path::{Path, PathBuf};
use std::process::Command;

const CLONES: usize = 24;

/// In seconds: the time of each replay, and the processor time of the target and of the OSD.
#[derive(Default)]
struct Samples([Vec<f64>; 3]);

struct Replayer {
    program: PathBuf,
    trace: PathBuf,
    osd: u32,
}

fn processor_seconds(pid: u32) -> anyhow::Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(") ").context("the process has no name")?.1.split(' ');
    // User and system time, in hundredths.
    Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
}

impl Replayer {
    fn build(setup: &Setup, cluster: &Cluster) -> anyhow::Result<Self> {
        let (here, program) = (setup.repository.join("xtask/src/bench/ceph"), cluster.folder().join("replay"));
        output_of(Command::new("cc").args(["-O2", "-o"]).arg(&program).arg(here.join("replay.c")).arg("-liscsi"))?;
        Ok(Self { program, trace: here.join("boot.trace"), osd: cluster.osd()? })
    }

    fn run(&self, urls: &[String], target: u32, samples: &mut Samples) -> anyhow::Result<()> {
        let before = [processor_seconds(target)?, processor_seconds(self.osd)?];
        let printed = output_of(Command::new(&self.program).arg(&self.trace).args(urls))?;
        let [time, of_target, of_osd] = &mut samples.0;
        time.push(String::from_utf8(printed)?.trim().parse()?);
        of_target.push(processor_seconds(target)? - before[0]);
        of_osd.push(processor_seconds(self.osd)? - before[1]);
        Ok(())
    }
}

/// New clones of a new import, so nothing is cached; then more new clones of it.
fn ours(site: &Site, image: &Path, round: u32, replayer: &Replayer, samples: [&mut Samples; 2]) -> anyhow::Result<()> {
    output_of(site.command(&format!("image import debian{round}")).arg(image))?;
    for (pass, samples) in samples.into_iter().enumerate() {
        let volumes: Vec<_> = (0..CLONES).map(|clone| format!("boot{round}-{pass}-{clone}")).collect();
        let export = |volume| {
            site.run(&format!("volume create {volume} --image debian{round}"))?;
            Ok(String::from_utf8(site.run(&format!("volume export {volume}"))?)?.trim().to_owned())
        };
        replayer.run(&volumes.iter().map(export).collect::<anyhow::Result<Vec<_>>>()?, site.pid(), samples)?;
        for volume in volumes {
            site.run(&format!("volume release {volume}"))?;
        }
    }
    Ok(())
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let image = rackshare_lab::debian_image()?;
    let cluster = Cluster::start(setup)?;
    let replayer = Replayer::build(setup, &cluster)?;
    let site = cluster.site(setup)?;
    cluster.import(&image)?;
    let [mut tgt, mut cold, mut warm] = <[Samples; 3]>::default();
    for round in 0..setup.rounds {
        // They take turns at going first.
        for is_tgt in [round % 2 == 0, round % 2 == 1] {
            if is_tgt {
                let target = Tgt::start(&cluster, CLONES)?;
                replayer.run(&target.urls, target.pid(), &mut tgt)?;
            } else {
                ours(&site, &image, round, &replayer, [&mut cold, &mut warm])?;
            }
        }
        let [tgt, cold, warm] = [&tgt, &cold, &warm].map(|samples| samples.0[0][round as usize]);
        eprintln!("ceph, round {} of {}: cold {cold:.2} s, warm {warm:.2} s, tgt {tgt:.2} s", round + 1, setup.rounds);
    }

    let (mut rows, theirs) = (Vec::new(), tgt.0[0].clone());
    for (who, samples, is_ours) in [("tgt on RBD", tgt, false), ("Cold cache", cold, true), ("Warm cache", warm, true)]
    {
        let ratios = theirs.iter().zip(&samples.0[0]).map(|(theirs, ours)| theirs / ours).collect();
        for (what, samples) in [&format!("{CLONES} boots"), "target's CPU", "OSD's CPU"].into_iter().zip(samples.0) {
            rows.push(Row::new(format!("{who}: {what}"), Unit::Seconds, samples, Goal::None));
        }
        rows.extend(
            is_ours.then(|| Row::new(format!("{who}: tgt ÷ Rackshare"), Unit::Times, ratios, Goal::AtLeast(2.0))),
        );
    }
    Ok(rows)
}
