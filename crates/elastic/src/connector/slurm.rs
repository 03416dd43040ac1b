//! Slurm, through `sinfo`, `squeue` and `scontrol`.

use super::packing::{Size, nodes_for_waiting};
use super::{AWAY, Connector, LEAVING, Mark, Member, Survey};
use crate::count;
use crate::program::Program;
use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

const NODE_FIELDS: &str = "--Format=NodeList:|,StateComplete:|,CPUsState:|,Memory:|,Reason:";
const JOB_FIELDS: &str = "--Format=NumNodes:|,tres-alloc:|,OverSubscribe:|,Reason:";
/// The reasons for waiting that another node can end, unlike a hold, a dependency or a limit.
const WANTS_NODES: [&str; 8] = [
    "None",
    "Resources",
    "Priority",
    "ReqNodeNotAvail",
    "NodeDown",
    "Nodes required",
    "PartitionConfig",
    "PartitionNodeLimit",
];
const BROKEN: [&str; 6] = ["down", "fail", "future", "invalid_reg", "not_responding", "unknown"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slurm {
    /// Only its queue counts, and only its nodes can serve that.
    partition: Option<String>,
    /// Put before each command, like `sudo`.
    #[serde(default)]
    wrapper: Vec<String>,
}

fn node(line: &str) -> Option<(String, Member, Size)> {
    let [name, states, cpus, memory_mb, reason] = line.splitn(5, '|').collect::<Vec<_>>().try_into().ok()?;
    let is = |wanted: &str| states.split('+').any(|state| state == wanted);
    let [allocated, _, _, cpus] = cpus.split('/').collect::<Vec<_>>().try_into().ok()?;
    let work = allocated.parse::<u32>().ok()?.max(["allocated", "mixed", "completing"].into_iter().any(is).into());
    let mark = Mark::of(reason.trim()).filter(|_| is("drain"));
    let down = BROKEN.into_iter().any(is) || (is("drain") && mark.is_none());
    let size = Size { cpus: cpus.parse().ok()?, memory_gb: memory_mb.parse::<f64>().ok()? / 1024.0 };
    Some((name.into(), Member { work, mark, down, pinned: work > 0, outside: false }, size))
}

fn gigabytes(text: &str) -> Option<f64> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    Some(number.parse::<f64>().ok()? * 1024_f64.powi(i32::try_from("KMGTP".find(unit)?).ok()? - 2))
}

/// What a job asks of each of its nodes. Those that it takes whole count as `whole`.
fn pieces(line: &str, whole: Size) -> Option<Vec<Size>> {
    let [nodes, wanted, sharing, reason] = line.splitn(4, '|').collect::<Vec<_>>().try_into().ok()?;
    if !WANTS_NODES.iter().any(|start| reason.starts_with(start)) {
        return Some(Vec::new());
    }
    let nodes: u16 = nodes.split('-').next()?.parse().ok()?;
    let amount = |name| wanted.split(',').find_map(|pair| pair.strip_prefix(name));
    let size = Size {
        cpus: amount("cpu=")?.parse::<f64>().ok()? / f64::from(nodes),
        memory_gb: amount("mem=").map_or(Some(0.0), gigabytes)? / f64::from(nodes),
    };
    Some(vec![if sharing == "NO" { size.max(whole) } else { size }; nodes.into()])
}

fn parse<T>(output: &str, what: &str, each: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
    output.lines().map(|line| each(line).with_context(|| format!("{line:?} is not Slurm's line for {what}"))).collect()
}

impl Slurm {
    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        Program::named(program, &self.wrapper).run(arguments).await
    }

    async fn update(&self, node: &str, state: &str, reason: Option<&str>) -> Result<()> {
        let (node, state) = (format!("nodename={node}"), format!("state={state}"));
        let reason = reason.map(|reason| format!("reason={reason}"));
        let arguments = [&["update", &node, &state], reason.as_deref().as_slice()].concat();
        self.run("scontrol", &arguments).await.map(drop)
    }

    /// Slurm shows the node of a suspended job as idle.
    async fn suspended(&self) -> Result<String> {
        let lists = self.run("squeue", &["--noheader", "--all", "--states=suspended,stopped", "--format=%N"]).await?;
        match Vec::from_iter(BTreeSet::from_iter(lists.lines())).join(",").as_str() {
            "" => Ok(String::new()),
            lists => self.run("scontrol", &["show", "hostnames", lists]).await,
        }
    }

    async fn reservations(&self, prefix: &str) -> Result<BTreeSet<String>> {
        let all = self.run("scontrol", &["--oneliner", "show", "reservation"]).await?;
        let names = all.lines().filter_map(|line| line.strip_prefix("ReservationName=")?.split(' ').next());
        Ok(names.filter(|name| name.starts_with(prefix)).map(Into::into).collect())
    }
}

#[async_trait]
impl Connector for Slurm {
    async fn survey(&self) -> Result<Survey> {
        let partition = self.partition.as_ref().map_or("--all".into(), |name| format!("--partition={name}"));
        let queue = self
            .run("squeue", &["--noheader", "--noconvert", "--array", "--states=pending", &partition, JOB_FIELDS])
            .await?;
        let mut listed =
            parse(&self.run("sinfo", &["--noheader", "--Node", "--all", NODE_FIELDS]).await?, "a node", node)?;
        if self.partition.is_some() {
            let inside = self.run("sinfo", &["--noheader", "--Node", &partition, "--format=%N"]).await?;
            let inside = BTreeSet::from_iter(inside.lines());
            for (name, member, _) in &mut listed {
                member.outside = !inside.contains(name.as_str());
                member.down |= member.outside;
            }
        }
        let largest = listed.iter().map(|(_, _, size)| *size).reduce(Size::max);
        let mut nodes: BTreeMap<_, _> = listed.into_iter().map(|(name, member, _)| (name, member)).collect();
        for name in self.suspended().await?.lines() {
            nodes.entry(name.into()).and_modify(|member| (member.work, member.pinned) = (member.work + 1, true));
        }
        let jobs = parse(&queue, "a job", |line| pieces(line, largest.unwrap_or_default()))?;
        let widest = jobs.iter().filter(|job| job.first().zip(largest).is_some_and(|(piece, node)| piece.fits(node)));
        let widest = count(widest.map(Vec::len).max().unwrap_or(0));
        Ok(Survey {
            used: count(nodes.values().filter(|member| member.work > 0).count()),
            waiting: nodes_for_waiting(jobs.concat(), largest).max(widest),
            nodes,
        })
    }

    async fn admit(&self, node: &str) -> Result<()> {
        self.update(node, "resume", None).await
    }

    async fn drain(&self, node: &str) -> Result<()> {
        self.update(node, "drain", Some(LEAVING)).await
    }

    /// Slurm puts the jobs of a node that is down back in the queue.
    async fn preempt(&self, node: &str) -> Result<()> {
        self.update(node, "down", Some(LEAVING)).await
    }

    async fn park(&self, node: &str) -> Result<()> {
        self.update(node, "drain", Some(AWAY)).await
    }

    /// A dynamic node may come back with another address, which Slurm takes only from one that it does not know.
    async fn remove(&self, node: &str) -> Result<()> {
        if !self.run("scontrol", &["--oneliner", "show", "node", node]).await?.contains("DYNAMIC_NORM") {
            return self.park(node).await;
        }
        self.run("scontrol", &["delete", &format!("nodename={node}")]).await.map(drop)
    }

    /// A reservation's name holds its start, so that Slurm's times, which are local, need not be read.
    async fn reserve(&self, cluster: &str, from: &BTreeMap<String, Timestamp>) -> Result<()> {
        // No cluster's name has a dot, so no prefix begins another.
        let prefix = format!("rackshare-{cluster}.");
        let mut stale = self.reservations(&prefix).await?;
        let named = from.iter().map(|(node, start)| (format!("{prefix}{node}-{}", start.as_second()), node, start));
        let missing: Vec<_> = named.filter(|(name, ..)| !stale.remove(name)).collect();
        for name in stale {
            self.run("scontrol", &["delete", &format!("reservationname={name}")]).await?;
        }
        for (name, node, start) in missing {
            let (name, node) = (format!("reservationname={name}"), format!("nodes={node}"));
            let start = format!("starttime=now+{}", Timestamp::now().duration_until(*start).as_secs().max(0));
            let terms = ["duration=infinite", "users=root", "flags=maint,ignore_jobs"];
            self.run("scontrol", &[&["create", "reservation", &name, &node, &start], &terms[..]].concat()).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_somebody_else_drained_is_down_and_a_completing_one_has_work() {
        let member = |line| node(line).unwrap().1;
        assert_eq!(member("n1|idle+drain|0/0/2/2|100|bad | DIMM"), Member { down: true, ..Member::default() });
        let completing = Member { work: 1, mark: Some(Mark::Leaving), pinned: true, ..Member::default() };
        assert_eq!(member("n1|idle+completing+drain|0/0/2/2|100|rackshare: leaving"), completing);
        assert!(parse("slurm_load_node error", "a node", node).is_err());
    }

    #[test]
    fn only_jobs_that_wait_for_nodes_count() {
        let (whole, half) = (Size { cpus: 8.0, memory_gb: 4.0 }, Size { cpus: 4.0, memory_gb: 0.5 });
        assert_eq!(pieces("2|cpu=8,mem=1024M,node=2|OK|Priority", whole).unwrap(), [half; 2]);
        assert_eq!(pieces("1|cpu=1,node=1|NO|ReqNodeNotAvail, UnavailableNodes:n1", whole).unwrap(), [whole]);
        assert_eq!(pieces("1|cpu=1,node=1|OK|Dependency", whole).unwrap(), []);
    }
}
