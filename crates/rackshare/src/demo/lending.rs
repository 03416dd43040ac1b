//! The demo's exchange: an owner lends a machine by auction, and takes it back.

use super::NOTE;
use super::stage::{Shown, Stage, heading, say};
use anyhow::ensure;
use std::time::Instant;

async fn auction(stage: &mut Stage) -> anyhow::Result<()> {
    heading("7. Physics owns node1, and has no use for it tonight. Biology and chemistry place sealed bids.")?;
    stage.play("physics", "lease end rerun --wait", Shown::Nothing).await?;
    stage.add_project("chemistry").await?;
    stage.play("operator", "node update node1 --owner physics", Shown::Nothing).await?;
    stage.play("operator", "market create spare --rule auction --starting-grant 100", Shown::Nothing).await?;
    let offer = "offer create tonight --market spare --node node1 --end +12h --price 2 --recall-notice 10s";
    stage.play("physics", &format!("{offer} --erase-disks"), Shown::Nothing).await?;
    let bid = |name, price| format!("bid create {name} --market spare --nodes 1 --for 1h --price {price} --recallable");
    stage.play("biology", &(bid("fold", 10) + " --image debian --ssh-key key.pub"), Shown::Nothing).await?;
    stage.play("chemistry", &bid("dock", 7), Shown::Nothing).await?;
    stage.play("operator", "market clear spare", Shown::Nothing).await?;
    say("Biology wins, and pays the second price: 7 credits an hour.")?;
    let lease = stage.play("biology", "lease wait fold", Shown::Progress).await?;
    ensure!(lease.contains("node1 from physics at 7;"), "the auction went otherwise\n{lease}");
    stage.play("biology", "ssh node1 -i key -- 'echo folded > result'", Shown::All).await.map(drop)
}

async fn recall(stage: &Stage) -> anyhow::Result<()> {
    heading("8. Physics needs its machine after all. It is cleaned, and boots physics' volume. Biology is moved.")?;
    let recalled = Instant::now();
    stage.play("physics", "offer recall tonight", Shown::Table).await?;
    let home = "lease create home --node node1 --start earliest --for 1h --volume run-node1 --wait";
    stage.play("physics", home, Shown::Progress).await?;
    ensure!(stage.play("physics", "ssh node1 -i key -- cat result", Shown::All).await? == NOTE, "the file has changed");
    say(format_args!("That took {} s: the notice, the cleaning and one boot.", recalled.elapsed().as_secs()))?;
    stage.play("biology", "lease wait fold", Shown::Nothing).await?;
    let kept = stage.play("biology", "ssh node2 -i key -- cat result", Shown::All).await?;
    ensure!(kept == "folded", "biology's file has changed");
    Ok(())
}

/// The amounts of rent on a project's statement.
async fn rents(stage: &Stage, project: &str) -> anyhow::Result<Vec<f64>> {
    stage.play(project, "credit statement", Shown::All).await?;
    let statement = stage.ask(project, "credit statement --csv").await?;
    let amounts = statement.lines().filter_map(|line| line.split_once(",rent,")?.1.split(',').next());
    Ok(amounts.map(str::parse).collect::<Result<_, _>>()?)
}

pub(super) async fn lend_and_recall(stage: &mut Stage) -> anyhow::Result<()> {
    auction(stage).await?;
    recall(stage).await?;
    heading("9. Biology has paid for the seconds that it had the machine, and physics has earned the same.")?;
    let (earned, spent) = (rents(stage, "physics").await?, rents(stage, "biology").await?);
    let agree = earned.iter().copied().eq(spent.iter().map(|amount| -amount));
    ensure!(agree && earned.iter().sum::<f64>() > 0.0, "the statements disagree");
    Ok(())
}
