//! From the controller's decision to borrow until a job of a real Slurm has run, on a warm lab machine.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Running, Site, eventually, output_of};
use anyhow::ensure;
use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// It is taken down when dropped.
struct Slurm {
    script: PathBuf,
    folder: PathBuf,
}

impl Slurm {
    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(&self.script);
        command.arg(verb).arg(&self.folder);
        command
    }

    fn run(&self, line: &str) -> anyhow::Result<String> {
        Ok(String::from_utf8(output_of(Command::new(self.folder.join("run")).args(line.split(' ')))?)?.trim().into())
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        let _ = self.script("down").status();
    }
}

/// Everything that bears on the time is as by default.
fn configuration(lab: &Site, slurm: &Slurm) -> anyhow::Result<String> {
    let (script, folder, key) = (slurm.script.display(), slurm.folder.display(), lab.folder().join("key"));
    let public = std::fs::read_to_string(key.with_extension("pub"))?;
    Ok(format!(
        "move_time = '1s'
        [[cluster]]
        name = 'hpc'
        kind = 'batch'
        token_file = 'hpc.token'
        image = 'slurm'
        ssh_keys = ['{}']
        on_boot = ['{script}', 'link', '{folder}', '{}']
        connector = {{ kind = 'slurm', wrapper = ['{folder}/run'] }}
        strategy = {{ lend = false, max_price = 2, give_back_after = '1s' }}",
        public.trim(),
        key.display()
    ))
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let lab = Site::start(setup, "lab up --nodes 1 --warm 1")?;
    let slurm = Slurm { script: setup.repository.join("scripts/slurm-cluster"), folder: lab.folder().join("slurm") };
    output_of(&mut slurm.script("up"))?;
    output_of(slurm.script("image").arg(rackshare_lab::debian_image()?).arg("slurm.img"))?;
    lab.make_key()?;
    for line in [
        "project create cloud",
        "project create hpc",
        "node update node1 --owner cloud",
        "market create spare --rule posted --starting-grant 1000",
        "offer create idle --market spare --node node1 --end +90d --price 1 --recall-notice 5m --erase-disks",
        "image import slurm slurm/slurm.img --public",
    ] {
        lab.run(line)?;
    }
    std::fs::write(lab.folder().join("hpc.token"), lab.run("token create --project hpc")?)?;
    std::fs::write(lab.folder().join("hpc.toml"), configuration(&lab, &slurm)?)?;
    let (log, mut command) = (lab.folder().join("elastic.log"), lab.command("elastic hpc.toml"));
    command.env("RACKSHARE", &setup.rackshare).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let _controller = Running::start(command.stderr(File::create(&log)?))?;
    let decisions = || anyhow::Ok(std::fs::read_to_string(&log)?.matches("decided to borrow").count());

    let mut times = Vec::new();
    for round in 1..=setup.rounds {
        eventually("the machine is warm", || {
            std::thread::sleep(Duration::from_secs(1));
            Ok((lab.json("node show node1")?["warm"] == true).then_some(()))
        })?;
        let before = decisions()?;
        let job = slurm.run("sbatch --parsable --time 1 --output /dev/null --wrap true")?;
        let decided = eventually("it decides to borrow", || Ok((decisions()? > before).then(Instant::now)))?;
        let state = format!("squeue --noheader --states all --format %T --jobs {job}");
        let taken = eventually("the job has run", || {
            std::thread::sleep(Duration::from_millis(200));
            Ok((slurm.run(&state)? == "COMPLETED").then(|| decided.elapsed().as_secs_f64()))
        })?;
        ensure!(lab.json("node show node1")?["status"]["boot"]["warm"] == true, "the machine booted cold");
        eprintln!("elastic, round {round} of {}: {taken:.2} s", setup.rounds);
        times.push(taken);
    }
    Ok(vec![Row::new("Decision to borrow, to a Slurm job's end", Unit::Seconds, times, Goal::Under(60.0))])
}
