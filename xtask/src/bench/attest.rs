//! The verifier on one core, from crates/attest/benches, and Keylime's on the same IMA log.

use super::Setup;
use super::peers::{samples, script};
use super::report::{Goal, Row, Unit};
use super::rig::scratch;
use anyhow::Context;

pub(super) fn measure(setup: &Setup) -> anyhow::Result<Vec<Row>> {
    let (folder, rounds) = (scratch(setup)?, setup.rounds.to_string());
    let mut bench = super::cargo(setup.repository, "bench");
    bench.args(["--package", "rackshare-attest", "--bench", "verify", "--"]);
    let mut all = samples(bench.arg(folder.path()).arg(&rounds))?;
    all.append(&mut samples(script(setup, "keylime").arg(folder.path()).arg(&rounds))?);
    let mut row = |key: &str, what: &str, goal| {
        let samples = all.remove(key).with_context(|| format!("{key} was not measured"))?;
        anyhow::Ok(Row::new(what, Unit::PerSecond, samples, goal))
    };
    let goal = Goal::AtLeast(5000.0);
    let mut rows = vec![
        row("ecdsa", "Quotes, ECDSA P-256 (the default)", goal)?,
        row("rsassa", "Quotes, RSA-SSA 2048", goal)?,
        row("rsapss", "Quotes, RSA-PSS 2048", goal)?,
        row("boot", "Whole boots: quote, event log and policy", Goal::None)?,
    ];
    let theirs = row("keylime", "Keylime: IMA entries", Goal::None)?;
    let ours = row("ima", "Rackshare: IMA entries", Goal::None)?;
    let ratio = vec![ours.median() / theirs.median()];
    rows.extend([theirs, ours, Row::new("Rackshare ÷ Keylime", Unit::Times, ratio, Goal::AtLeast(5.0))]);
    Ok(rows)
}
