//! What offers add to the core's time for a booking: the same requests on a pool, and on nodes that are lent.

use super::report::{Goal, Row, Unit};
use jiff::{SignedDuration, Timestamp};
use rackshare_sim::Core;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use std::time::Instant;

const NODES: usize = 5000;
const OWNERS: usize = 50;
const REQUESTS: usize = 1000;
const NOW: Timestamp = Timestamp::UNIX_EPOCH;

macro_rules! body {
    ($fields:expr) => {
        serde_json::from_value($fields).expect("the benchmark's requests are well formed")
    };
}

fn hour(hours: i64) -> Timestamp {
    NOW + SignedDuration::from_hours(hours)
}

/// With `offers` offers in a market of that rule, at 20 prices. With none, the nodes are the pool.
fn site(rule: &str, offers: usize) -> anyhow::Result<Core> {
    let (mut core, owner) = (Core::default(), |n: usize| format!("p{}", n * OWNERS / NODES));
    let node = |n| {
        let (nics, owner) = (json!([{"switch": "s", "port": format!("p{n}")}]), (offers > 0).then(|| owner(n)));
        body!(
            json!({"name": format!("n{n}"), "owner": owner, "bmc": "sim://", "nics": nics, "properties": {"model": n % 6}})
        )
    };
    core.run(NOW, |txn, actor| {
        for name in (0..OWNERS).map(|n| format!("p{n}")).chain(["buyer".into()]) {
            txn.create_project(actor, &body!(json!({"name": name})))?;
        }
        txn.grant_credits(actor, "buyer", &body!(json!({"amount": "1000000000"})))?;
        txn.add_switch(actor, &body!(json!({"name": "s", "url": "sim://"})))?;
        txn.import_nodes(actor, &(0..NODES).map(node).collect::<Vec<_>>())?;
        txn.create_market(actor, &body!(json!({"name": "m", "rule": rule})))?;
        (0..offers).try_for_each(|offer| {
            let nodes: Vec<_> =
                (offer * NODES / offers..(offer + 1) * NODES / offers).map(|n| format!("n{n}")).collect();
            let (name, price) = (format!("o{offer}"), (1 + offer % 20).to_string());
            let offer = json!({"name": name, "market": "m", "nodes": nodes, "end": hour(1000), "price": price});
            txn.create_offer(actor, &body!(offer)).map(drop)
        })
    })?;
    Ok(core)
}

pub(super) fn measure() -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (what, rule, offers) in [
        ("No offers", "posted", 0),
        ("50 posted offers", "posted", OWNERS),
        ("50 dynamic offers", "dynamic", OWNERS),
        ("5,000 posted offers", "posted", NODES),
    ] {
        let (mut core, mut random) = (site(rule, offers)?, StdRng::seed_from_u64(1));
        let (mut grants, mut refusals) = (Vec::new(), Vec::new());
        for number in 0..REQUESTS {
            let filter = random.random_bool(0.5).then(|| format!("model = {}", random.random_range(0..6)));
            let request = body!(json!({
                "name": format!("l{number}"), "project": "buyer", "start": hour(random.random_range(1..48)),
                "duration_s": 3600 * random.random_range(1..24), "max_price": "40",
                "nodes": [{"count": 1 << random.random_range(0..7), "filter": filter}],
            }));
            let began = Instant::now();
            let is_granted = core.run(NOW, |txn, actor| txn.create_lease(actor, &request)).is_ok();
            if is_granted { &mut grants } else { &mut refusals }.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        for (outcome, times, limit) in [("grant", grants, 10.0), ("refusal", refusals, 50.0)] {
            let row = |times| Row::new(format!("{what}: {outcome}"), Unit::Milliseconds, times, Goal::Under(limit));
            rows.extend(Some(times).filter(|times| !times.is_empty()).map(row));
        }
    }
    Ok(rows)
}
