//! A round through a real site, with one caller reading and one writing all the while.

use super::workload::{KINDS_OF_NODE, Workload};
use crate::bench::Setup;
use crate::bench::http::Api;
use crate::bench::report::{Goal, Row, Unit};
use crate::bench::rig::Site;
use crate::bench::scale::workload::wait_until_all_are_free;
use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use rackshare_core::Credits;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const BIDDERS: usize = 16;
const PAUSE: Duration = Duration::from_millis(10);

fn offer_nodes(api: &Api, workload: &Workload, at: impl Fn(i64) -> Timestamp) -> anyhow::Result<()> {
    let node = |(number, group): (usize, &usize)| {
        json!({
            "name": format!("n{number}"),
            "owner": "seller",
            "bmc": "sim://",
            "nics": [{"switch": "sw", "port": format!("p{number}")}],
            "properties": {"group": group, "kind": number % KINDS_OF_NODE as usize},
        })
    };
    api.call("POST switches", &json!({"name": "sw", "url": "sim://"}))?;
    api.call(
        "POST inventory/import",
        &json!({"nodes": workload.groups.iter().enumerate().map(node).collect::<Vec<_>>()}),
    )?;
    wait_until_all_are_free(api)?;
    let mut offers = BTreeMap::<_, Vec<_>>::new();
    for (node, stretches) in workload.round.nodes.iter().enumerate() {
        stretches
            .iter()
            .for_each(|it| offers.entry((it.start, it.end, it.least_price)).or_default().push(format!("n{node}")));
    }
    for (number, ((start, end, price), nodes)) in offers.into_iter().enumerate() {
        let offer = json!({
            "name": format!("o{number}"), "project": "seller", "market": "m",
            "nodes": nodes, "start": at(start), "end": at(end), "price": Credits(price),
        });
        api.call("POST offers", &offer)?;
    }
    Ok(())
}

fn place_bids(site: &Site, workload: &Workload, bidder: usize, at: impl Fn(i64) -> Timestamp) -> anyhow::Result<()> {
    site.run(&format!("project create p{bidder}"))?;
    site.run(&format!("credit grant p{bidder} 1000000000"))?;
    let api = Api::of(site)?;
    for (number, bid) in workload.round.bids.iter().enumerate().skip(bidder).step_by(BIDDERS) {
        let nodes = &workload.round.sets[bid.nodes];
        let kinds: Vec<_> =
            nodes.iter().map(|node| node % KINDS_OF_NODE).collect::<BTreeSet<_>>().into_iter().collect();
        let filter = |node: &u32| format!("group = {} and kind in {kinds:?}", workload.groups[*node as usize]);
        let request = json!({
            "name": format!("b{number}"), "project": format!("p{bidder}"), "market": "m",
            "count": bid.count, "filter": nodes.first().map_or("kind < 0".into(), filter),
            "start": at(bid.start), "end": at(bid.end), "duration_s": bid.duration,
            "price": Credits(workload.prices[number]),
        });
        api.call("POST bids", &request)?;
    }
    Ok(())
}

/// The milliseconds of each request, until `over`.
fn probe(site: &Site, line: &str, body: impl Fn(usize) -> Value, over: &AtomicBool) -> anyhow::Result<Vec<f64>> {
    let (api, mut times) = (Api::of(site)?, Vec::new());
    while times.is_empty() || !over.load(Ordering::Relaxed) {
        times.push(api.ask(line, &body(times.len()))?.milliseconds);
        std::thread::sleep(PAUSE);
    }
    Ok(times)
}

pub(super) fn through_a_site(setup: &Setup, workload: &Workload, label: &str, limit: f64) -> anyhow::Result<[Row; 3]> {
    eprintln!("auction, {label}, in a site");
    let site = &Site::start(setup, "serve")?;
    let (api, origin) = (Api::of(site)?, Timestamp::from_second((Timestamp::now().as_second() / 3600 + 24) * 3600)?);
    let at = move |seconds| origin + SignedDuration::from_secs(seconds);
    site.run("project create seller")?;
    site.run("market create m --rule auction")?;
    offer_nodes(&api, workload, at)?;
    std::thread::scope(|scope| {
        let bidders: Vec<_> = (0..BIDDERS).map(|n| scope.spawn(move || place_bids(site, workload, n, at))).collect();
        bidders.into_iter().try_for_each(|bidder| bidder.join().expect("a bidder panicked"))
    })?;
    let over = AtomicBool::new(false);
    let (round, [reads, writes]) = std::thread::scope(|scope| {
        let probes = [
            scope.spawn(|| probe(site, "GET nodes/n0", |_| Value::Null, &over)),
            scope.spawn(|| probe(site, "PATCH projects/seller", |n| json!({"description": n.to_string()}), &over)),
        ];
        let round = api.ask("POST markets/m/clear", &Value::Null);
        over.store(true, Ordering::Relaxed);
        (round, probes.map(|probe| probe.join().expect("a probe panicked")))
    });
    let round = round?;
    let decided = round.body["won"].as_u64().zip(round.body["lost"].as_u64()).map(|(won, lost)| won + lost);
    ensure!(decided == Some(workload.prices.len() as u64), "the round did not decide every bid: {}", round.body);
    Ok([
        Row::new(format!("{label}: `market clear`"), Unit::Seconds, vec![round.milliseconds / 1e3], Goal::Under(limit)),
        Row::new(format!("{label}: a read meanwhile"), Unit::Milliseconds, reads?, Goal::None),
        Row::new(format!("{label}: a write meanwhile"), Unit::Milliseconds, writes?, Goal::None),
    ])
}
