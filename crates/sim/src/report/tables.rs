//! The tables that the text and the page have in common.

use super::words::{change, grouped, percent, time};
use crate::sweep::Grid;
use crate::{ClusterResult, Results, Scenario, rounded};
use rackshare_core::Credits;
use rackshare_strategy::{Kind, Seconds};

pub(super) struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns at the left that are words. The others are figures.
    pub labels: usize,
}

impl Table {
    /// A column with nothing in it is left out.
    fn new(labels: usize, head: &[&str], mut rows: Vec<Vec<String>>) -> Self {
        let mut head: Vec<_> = head.iter().map(|heading| (*heading).to_owned()).collect();
        for column in (labels..head.len()).rev() {
            if rows.iter().all(|row| row[column].is_empty()) {
                rows.iter_mut().chain([&mut head]).for_each(|row| drop(row.remove(column)));
            }
        }
        Self { head, rows, labels }
    }
}

pub(super) fn policies(results: &Results) -> Table {
    let head = ["Policy", "Utilisation", "Mean wait", "Jobs done", "Preempted", "Refused", "Moves", "Servers in silos"];
    let rows = results.policies.iter().map(|(policy, it)| {
        vec![
            policy.name().into(),
            percent(it.utilisation),
            time(it.mean_wait_s),
            grouped(it.jobs_completed),
            grouped(it.jobs_preempted),
            percent(it.refused_share),
            grouped(it.moves),
            it.servers_for_equal_service.map(grouped).unwrap_or_default(),
        ]
    });
    Table::new(1, &head, rows.collect())
}

fn figures(it: &ClusterResult) -> [String; 9] {
    let only = |kind: Kind, text: String| if it.kind == kind { text } else { String::new() };
    let credits = rounded((it.credits_earned - it.credits_spent).0 as f64 / Credits::whole(1).0 as f64);
    [
        grouped(rounded(it.node_hours)),
        only(Kind::Batch, time(it.mean_wait_s)),
        only(Kind::Batch, time(it.p95_wait_s.into())),
        only(Kind::Batch, grouped(it.jobs_completed)),
        only(Kind::OnDemand, format!("{} of {}", grouped(it.requests_refused), grouped(it.requests))),
        grouped(it.moves),
        if credits == 0 {
            String::new()
        } else {
            format!("{}{}", if credits > 0 { "+" } else { "" }, grouped(credits))
        },
        it.servers_for_equal_service.map(grouped).unwrap_or_default(),
        if it.worse_off == Some(true) { "yes".into() } else { String::new() },
    ]
}

pub(super) fn clusters(results: &Results) -> Table {
    let head =
        "Cluster,Policy,Node-hours,Mean wait,95% within,Jobs done,Refused,Moves in,Credits,Servers in a silo,Worse off";
    let mut rows = Vec::new();
    for index in 0..results.traces.len() {
        for (place, (policy, result)) in results.policies.iter().enumerate() {
            let cluster = &result.clusters[index];
            let name = if place == 0 { cluster.name.clone() } else { String::new() };
            rows.push([name, policy.name().into()].into_iter().chain(figures(cluster)).collect());
        }
    }
    Table::new(2, &Vec::from_iter(head.split(',')), rows)
}

pub(super) fn traces(scenario: &Scenario, results: &Results) -> Table {
    let rows = scenario.clusters.iter().map(|cluster| {
        let tally = &results.traces[&cluster.name];
        let first = tally.first_unreadable.as_ref().map(|first| format!(" (the first unreadable is {first})"));
        let skipped =
            if tally.skipped.is_empty() { "none".into() } else { tally.reasons() + &first.unwrap_or_default() };
        vec![cluster.name.clone(), tally.format.clone(), skipped, grouped(tally.records), grouped(cluster.nodes)]
    });
    Table::new(3, &["Cluster", "Read as", "Skipped", "Records", "Nodes"], rows.collect())
}

pub(super) fn move_time(seconds: u32) -> String {
    if seconds.is_multiple_of(60) { format!("{}m", seconds / 60) } else { Seconds(seconds).to_string() }
}

pub(super) fn waits_of_sweep(grid: &Grid) -> Table {
    let times = grid.move_time_s.iter().copied().map(move_time);
    let head = [format!("Mean wait, by {} and move time", grid.setting)].into_iter().chain(times).collect();
    let rows = grid.rows.iter().map(|line| {
        let changes = line.cells.iter().map(|cell| change(cell.mean_wait_s, line.alone.mean_wait_s));
        [line.value.clone()].into_iter().chain(changes).collect()
    });
    Table { head, rows: rows.collect(), labels: 1 }
}
