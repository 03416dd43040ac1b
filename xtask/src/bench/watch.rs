//! From an unlisted program on a watched lab machine to the verdict, and to the end of its key at its peer.

use super::Setup;
use super::report::{Goal, Row, Unit};
use super::rig::{Running, Site, every};
use anyhow::{Context, ensure};
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};
use std::time::{Duration, Instant};

/// The agent writes that file once the kernel has taken the change.
const PEER: &str =
    "until grep -q node2 /run/rackshare/peers; do sleep 1; done; address=$(cut -d' ' -f1 /run/rackshare/peers)
    until ping -c 1 $address > /dev/null; do sleep 1; done; systemctl is-system-running --wait > /dev/null; echo ready
    while [ -s /run/rackshare/peers ]; do read -rt 0.02; done; echo cut
    ping -c 1 -W 1 $address > /dev/null 2>&1 || echo unreachable";
const INTRUDER: &str = "cp /bin/true /tmp/intruder; echo >> /tmp/intruder
    systemctl is-system-running --wait > /dev/null; echo ready; read -r; /tmp/intruder";

struct Shell(Running, Lines<BufReader<ChildStdout>>);

impl Shell {
    fn start(lab: &Site, node: &str, script: &str) -> anyhow::Result<Self> {
        let mut command = lab.command(&format!("ssh {node} -i key --"));
        let mut ssh = Running::start(command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let lines = BufReader::new(ssh.0.stdout.take().context("it is piped")?).lines();
        Ok(Self(ssh, lines))
    }

    fn hear(&mut self, word: &str) -> anyhow::Result<()> {
        ensure!(self.1.next().transpose()?.as_deref() == Some(word), "the machine did not say {word}");
        Ok(())
    }
}

fn round(lab: &Site) -> anyhow::Result<[f64; 2]> {
    let (mut peer, mut intruder) = (Shell::start(lab, "node1", PEER)?, Shell::start(lab, "node2", INTRUDER)?);
    peer.hear("ready").and(intruder.hear("ready"))?;
    let began = Instant::now();
    writeln!(intruder.0.0.stdin.as_ref().context("it is piped")?)?;
    let elapsed = || began.elapsed().as_secs_f64();
    let times = std::thread::scope(|scope| {
        let cut = scope.spawn(|| peer.hear("cut").map(|()| elapsed()));
        let has_failed = || Ok((lab.json("attest status node2")?[0]["verdict"] == "failed").then(elapsed));
        let verdict = every(Duration::from_millis(10), "it has failed", has_failed);
        anyhow::Ok([verdict?, cut.join().expect("it does not panic")?])
    })?;
    peer.hear("unreachable").map(|()| times)
}

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    rackshare_lab::check_requirements()?;
    let lab = Site::start(setup, "lab up --tpm --warm 2")?;
    lab.make_key()?;
    lab.run("lease create run --nodes 2 --for 2h --image debian --ssh-key key.pub --watch")?;
    let (mut verdicts, mut cuts) = (Vec::new(), Vec::new());
    for number in 0..setup.rounds {
        if number > 0 {
            lab.run("node power node2 cycle")?;
        }
        lab.run("lease wait run")?;
        let [verdict, cut] = round(&lab)?;
        verdicts.push(verdict);
        cuts.push(cut);
    }
    Ok(vec![
        Row::new("Unlisted program to `failed` at the site", Unit::Seconds, verdicts, Goal::Under(1.0)),
        Row::new("Unlisted program to its key's removal at its peer", Unit::Seconds, cuts, Goal::Under(1.5)),
    ])
}
