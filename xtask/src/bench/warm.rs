//! From a request to a working `ssh` on a warm lab machine, beside the reference stack's login prompt.

use super::Setup;
use super::boot::{FIRMWARES, reference};
use super::report::{Goal, Row, Unit};
use super::rig::Site;
use anyhow::ensure;
use std::time::Instant;

/// The least that a real server's self-test takes.
const SELF_TEST_S: u32 = 80;

/// The time until a command has run on the lease's node, which must have started warm.
pub(super) fn until_ssh(lab: &Site, request: &str) -> anyhow::Result<(f64, String)> {
    let began = Instant::now();
    lab.run(request)?;
    let node = lab.json("lease wait run")?["nodes"][0].as_str().unwrap_or_default().to_owned();
    lab.run(&format!("ssh {node} -i key -- true"))?;
    let taken = began.elapsed().as_secs_f64();
    ensure!(lab.json(&format!("node show {node}"))?["status"]["boot"]["warm"] == true, "{node} booted cold");
    Ok((taken, node))
}

/// A new lease, and then its volume's move to the other machine after a power failure.
fn ours(setup: &Setup, firmware: &str, self_test_s: u32) -> anyhow::Result<[f64; 2]> {
    let lab = Site::start(setup, &format!("lab up --warm 2 --firmware {firmware} --self-test {self_test_s}s"))?;
    lab.make_key()?;
    let (lease, node) = until_ssh(&lab, "lease create run --nodes 1 --for 1h --image debian --ssh-key key.pub")?;
    // A real server's cleaning takes no processor time from its neighbour.
    lab.run(&format!("node power {node} off"))?;
    let (moved, _) = until_ssh(&lab, &format!("node maintain {node} --reason failed"))?;
    Ok([lease, moved])
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    rackshare_lab::check_requirements()?;
    let image = rackshare_lab::debian_image()?;
    let cases = FIRMWARES.map(|firmware| (firmware, 0, setup.rounds)).into_iter().chain([("bios", SELF_TEST_S, 1)]);
    let mut rows = Vec::new();
    for (firmware, self_test_s, rounds) in cases {
        let [mut classic, mut leases, mut moves] = Default::default();
        for round in 1..=rounds {
            let (before, [lease, moved]) =
                (reference(setup, &image, firmware, self_test_s)?, ours(setup, firmware, self_test_s)?);
            eprintln!(
                "warm, round {round} of {rounds}, {firmware}: {lease:.2} s, {moved:.2} s, reference {before:.2} s"
            );
            for (samples, time) in [(&mut classic, before), (&mut leases, lease), (&mut moves, moved)] {
                Vec::push(samples, time);
            }
        }
        let case = format!("{}, self-test {self_test_s} s", firmware.to_uppercase());
        let row = |what, times, goal| Row::new(format!("{case}: {what}"), Unit::Seconds, times, goal);
        let classic = row("reference, power-on to login prompt", classic, Goal::None);
        let goal = Goal::Under(classic.median() / if self_test_s > 0 { 2.0 } else { 1.0 });
        rows.extend([
            classic,
            row("request to `ssh`", leases, goal),
            row("failure to `ssh` on another node", moves, goal),
        ]);
    }
    Ok(rows)
}
