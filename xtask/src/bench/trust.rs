//! What each safeguard adds to a warm lab machine's start, and to its work.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Site, eventually, output_of};
use super::warm::until_ssh;

const PLAIN: &str = "--image debian";
/// Each reads or writes 64 MiB past the guest's cache, or starts programs that have been measured before.
const JOBS: [(&str, &str); 3] = [
    ("reading", "dd if=/root/file of=/dev/null bs=1M iflag=direct"),
    ("writing", "dd if=/dev/zero of=/root/file bs=1M count=64 oflag=direct conv=notrunc,fsync"),
    ("200 programs", "for n in $(seq 200); do /bin/true; done"),
];

pub(super) fn tenth_more(row: &Row) -> Goal {
    Goal::Under((row.median() * 110.0).round() / 100.0)
}

pub(super) fn start(setup: &Setup, flags: &str) -> anyhow::Result<Site> {
    let lab = Site::start(setup, &format!("lab up --nodes 1 --firmware uefi{flags}"))?;
    lab.make_key()?;
    Ok(lab)
}

fn lease(lab: &Site, flags: &str) -> anyhow::Result<f64> {
    let (taken, _) = until_ssh(lab, &format!("lease create run --nodes 1 --for 1h --ssh-key key.pub {flags}"))?;
    eprintln!("trust, {flags}: {taken:.2} s");
    Ok(taken)
}

fn give_back(lab: &Site) -> anyhow::Result<()> {
    lab.run("node power node1 off")?;
    lab.run("lease end run --wait")?;
    eventually("it is warm", || Ok((lab.json("node show node1")?["warm"] == true).then_some(())))
}

fn work(setup: &Setup, lab: &Site, case: &str) -> anyhow::Result<Vec<Row>> {
    let run = |script: &str| output_of(lab.command("ssh node1 -i key --").arg(script));
    run(&format!("systemctl is-system-running --wait; {}", JOBS[1].1))?;
    let row = |(job, script)| {
        let timed = format!(
            "TIMEFORMAT=%R; for round in $(seq {}); do time {{ ({script}) 2> /dev/null; }}; done",
            setup.rounds
        );
        let times = String::from_utf8(run(&format!("{{ {timed}; }} 2>&1"))?)?;
        let times = times.lines().map(str::parse).collect::<Result<_, _>>()?;
        Ok(Row::new(format!("{case}: {job}"), Unit::Seconds, times, Goal::None))
    };
    JOBS.into_iter().map(row).collect()
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    rackshare_lab::check_requirements()?;
    // The machines wait, and take next to no processor time.
    let (without, with) = (start(setup, " --warm 1")?, start(setup, " --warm 1 --tpm")?);
    let [mut none, mut airlock, mut sealed] = [const { Vec::new() }; 3];
    for _ in 0..setup.rounds {
        for (lab, flags, times) in [
            (&without, PLAIN, &mut none),
            (&with, PLAIN, &mut airlock),
            (&with, "--image debian --attest", &mut sealed),
        ] {
            times.push(lease(lab, flags)?);
            give_back(lab)?;
        }
    }
    drop(without);
    let row = |case: &str, times, goal| Row::new(format!("{case}: request to `ssh`"), Unit::Seconds, times, goal);
    let none = row("Warm, no TPM", none, Goal::None);
    let goal = tenth_more(&none);
    let mut rows = vec![none, row("Warm, by default", airlock, goal), row("Warm, `--attest`", sealed, goal)];

    let image = rackshare_lab::debian_image()?;
    with.run(&format!("image encrypt {} debian.luks --key-file disk.key", image.display()))?;
    with.run("image import sealed debian.luks")?;
    for (case, flags) in [
        ("`--attest`", "--image debian --attest"),
        ("`--disk-key`", "--image sealed --disk-key disk.key"),
        ("`--wireguard`", "--image debian --wireguard"),
        ("`--watch`", "--image debian --watch"),
    ] {
        rows.push(row(case, vec![lease(&with, flags)?], Goal::None));
        rows.extend(work(setup, &with, case)?);
        give_back(&with)?;
    }
    Ok(rows)
}
