//! A made-up testbed, and what its users ask for.

use crate::bench::http::Api;
use crate::bench::rig::eventually;
use jiff::{SignedDuration, Timestamp};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use std::ops::Range;

pub(super) const NODES: usize = 5000;
const RACK: usize = 40;
/// In hours from now.
pub(super) const STARTS: Range<i64> = 48..48 + 5 * 168;

fn node(number: usize) -> Value {
    let (kind, model, cpus, memory_gb, gpu) = match number % NODES {
        0..1800 => ("compute", "r650", 64, 256, None),
        1800..3000 => ("compute", "r6525", 128, 256, None),
        3000..4000 => ("memory", "r840", 96, 1024, None),
        4000..4600 => ("storage", "r740xd", 32, 192, None),
        4600..4880 => ("gpu", "r750xa", 64, 512, Some("A100")),
        _ => ("gpu", "xe9680", 96, 2048, Some("H100")),
    };
    let rack = number / RACK;
    json!({
        "name": format!("n{number}"),
        "bmc": "sim://",
        "nics": [{"switch": format!("sw{rack}"), "port": format!("p{}", number % RACK)}],
        "properties": {"kind": kind, "model": model, "cpus": cpus, "memory_gb": memory_gb, "gpu": gpu, "rack": format!("r{rack}")},
    })
}

/// Adds the switches of one copy of the testbed, and gives the import of its nodes.
pub(super) fn cable(api: &Api, copy: usize) -> anyhow::Result<Value> {
    let numbers = copy * NODES..(copy + 1) * NODES;
    for rack in numbers.start / RACK..numbers.end / RACK {
        api.call("POST switches", &json!({"name": format!("sw{rack}"), "url": "sim://"}))?;
    }
    Ok(json!({"nodes": numbers.map(node).collect::<Vec<_>>()}))
}

pub(in crate::bench) fn wait_until_all_are_free(api: &Api) -> anyhow::Result<()> {
    let query = "GET nodes?limit=1&filter=state%20!%3D%20%22free%22";
    eventually("every node is free", || Ok(api.call(query, &Value::Null)?["items"][0].is_null().then_some(())))
}

pub(super) fn build(api: &Api, copies: usize) -> anyhow::Result<()> {
    for copy in 0..copies {
        api.call("POST inventory/import", &cable(api, copy)?)?;
    }
    wait_until_all_are_free(api)
}

pub(super) struct Users {
    pub random: Xoshiro256PlusPlus,
    origin: Timestamp,
    asked: usize,
}

impl Users {
    pub(super) fn new() -> Self {
        Self { random: Xoshiro256PlusPlus::seed_from_u64(1), origin: Timestamp::now(), asked: 0 }
    }

    pub(super) fn hour(&self, hour: i64) -> Timestamp {
        self.origin + SignedDuration::from_hours(hour)
    }

    fn group(&mut self) -> Value {
        let sizes = match self.random.random_range(0..100) {
            0..55 => 1..=1,
            55..80 => 2..=8,
            80..95 => 9..=32,
            95..99 => 33..=128,
            _ => 129..=400,
        };
        let count: usize = self.random.random_range(sizes);
        match self.random.random_range(0..100) {
            0..25 => json!({"count": count}),
            25..50 => json!({"count": count, "filter": r#"kind = "compute""#}),
            50..62 => json!({"count": count, "filter": "memory_gb >= 512 and cpus >= 64"}),
            62..70 => json!({"count": count, "filter": r#"kind = "storage""#}),
            70..80 => json!({"count": count.min(32), "filter": r#"gpu in ["A100", "H100"]"#}),
            80..92 => json!({"count": count, "same": "model"}),
            92..95 => json!({"count": count.min(16), "same": "rack"}),
            _ => {
                let first = self.random.random_range(0..NODES - 4);
                json!({"names": (first..first + count.min(4)).map(|n| format!("n{n}")).collect::<Vec<_>>()})
            }
        }
    }

    pub(super) fn request(&mut self) -> Value {
        self.asked += 1;
        let start = self.random.random_range(STARTS);
        let lengths = if self.random.random_bool(0.5) { 1..=24 } else { 25..=168 };
        let end = start + self.random.random_range(lengths);
        json!({"name": format!("l{}", self.asked), "start": self.hour(start), "end": self.hour(end), "nodes": [self.group()]})
    }
}
