//! Which nodes are scarce, worked out from the inventory, so that they are spent last.

use crate::model::Node;
use crate::{ProjectId, State};
use serde_json::Value;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// Words in the names of properties that say where or which a node is, not what it is.
const NOT_HARDWARE: [&str; 14] = [
    "rack", "row", "room", "site", "location", "position", "slot", "serial", "asset", "id", "uid", "uuid", "hostname",
    "ip",
];
const ACCELERATORS: [&str; 4] = ["gpu", "gpus", "fpga", "accelerator"];
/// A property with more values than this tells nodes apart, not kinds of them.
const MOST_KINDS: usize = 64;

pub(crate) struct Fleet {
    /// For each node in order of id: its tier, where 0 is spent first, and its place in order of tier and name.
    pub ranks: Vec<(usize, usize)>,
    /// The inverse of those places.
    pub by_rank: Arc<[usize]>,
    pub owners: BTreeSet<ProjectId>,
    /// Any project may lease any node, so none need be looked at for that.
    pub is_all_open: bool,
    pub homes: Vec<crate::NodeId>,
    /// Of the NICs that nodes boot through.
    pub boot_drivers: BTreeSet<String>,
    /// Those whose cleaning was measured, the slowest first.
    pub slow_to_clean: Vec<crate::NodeId>,
    columns: Mutex<BTreeMap<String, Arc<Column>>>,
}

/// One property of all nodes.
pub(super) struct Column {
    /// As JSON, each once, and in order.
    pub values: Vec<String>,
    places: Vec<usize>,
}

impl Column {
    fn of(state: &State, property: &str) -> Self {
        let value = |node: &Arc<Node>| crate::filter::lookup(node, property).map(ToString::to_string);
        let all: Vec<_> = state.nodes.iter().map(value).collect();
        let values: Vec<_> = all.iter().flatten().collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let place = |value: &Option<String>| values.binary_search(value.as_ref()?).ok();
        Self { places: all.iter().map(|value| place(value).unwrap_or(values.len())).collect(), values }
    }

    /// Which of the values the node at this place in order of id has, or one past the last if it has none.
    pub(super) fn place(&self, node: usize) -> usize {
        self.places[node]
    }
}

pub(crate) fn is_set(value: &Value) -> bool {
    match value {
        Value::String(text) => !["", "no", "none", "false", "0"].contains(&text.to_lowercase().as_str()),
        Value::Object(fields) => fields
            .iter()
            .find(|(key, _)| ACCELERATORS.contains(&key.as_str()))
            .map_or(!fields.is_empty(), |(_, inner)| is_set(inner)),
        Value::Array(items) => !items.is_empty(),
        other => crate::filter::holds(other),
    }
}

fn describing(node: &Node) -> impl Iterator<Item = (&str, String)> {
    let plain = node.properties.iter().filter(|(_, value)| !value.is_object() && !value.is_array() && is_set(value));
    plain.map(|(key, value)| (key.as_str(), value.to_string()))
}

impl Fleet {
    fn of(state: &State) -> Self {
        let described: Vec<Vec<_>> = state.nodes.iter().map(|node| describing(node).collect()).collect();
        let mut values = BTreeMap::<&str, BTreeSet<&str>>::new();
        described.iter().flatten().for_each(|(key, value)| _ = values.entry(key).or_default().insert(value));
        values.retain(|key, values| {
            let unique = values.len() > 2 && values.len() == described.len();
            !unique
                && values.len() <= MOST_KINDS
                && !key.split(['_', '-', '.']).any(|word| NOT_HARDWARE.contains(&word))
        });
        let kinds: Vec<Vec<_>> =
            described.iter().map(|pairs| pairs.iter().filter(|(key, _)| values.contains_key(key)).collect()).collect();
        let mut counts = BTreeMap::<_, usize>::new();
        kinds.iter().for_each(|kind| *counts.entry(kind).or_default() += 1);

        let scarcity = |(index, node): (usize, &Arc<Node>)| {
            let stated = node.properties.get("scarcity").and_then(Value::as_i64).unwrap_or(0);
            let accelerated = ACCELERATORS.iter().any(|key| node.properties.get(*key).is_some_and(is_set));
            let size = |key| node.properties.get(key).and_then(Value::as_u64);
            let tier = (
                // Leasing it stops whatever its owner runs on it.
                node.home.is_some(),
                stated,
                accelerated,
                Reverse(counts[&kinds[index]]),
                kinds[index].len(),
                size("memory_gb"),
                size("cpus"),
            );
            // Shorter names first, so that n2 comes before n10.
            (tier, node.name.as_str().len(), node.name.clone(), index)
        };
        let mut order: Vec<_> = state.nodes.iter().enumerate().map(scarcity).collect();
        order.sort_unstable();
        let mut ranks = vec![(0, 0); order.len()];
        let tiered = order
            .chunk_by(|a, b| a.0 == b.0)
            .enumerate()
            .flat_map(|(tier, nodes)| nodes.iter().map(move |node| (tier, node.3)));
        tiered.enumerate().for_each(|(rank, (tier, index))| ranks[index] = (tier, rank));
        let mut measured: Vec<_> = state.nodes.iter().filter(|node| node.cleaning_s > 0).collect();
        measured.sort_by_key(|node| Reverse(node.cleaning_s));
        Self {
            slow_to_clean: measured.iter().map(|node| node.id).collect(),
            boot_drivers: state.nodes.iter().filter_map(|node| Some(node.boot_nic()?.driver.clone())).collect(),
            ranks,
            by_rank: order.iter().map(|node| node.3).collect(),
            owners: state.nodes.iter().filter_map(|node| node.owner).collect(),
            homes: state.nodes.iter().filter(|node| node.home.is_some()).map(|node| node.id).collect(),
            is_all_open: state.nodes.iter().all(|node| node.owner.is_none() && node.links.is_empty()),
            columns: Mutex::default(),
        }
    }
}

/// Worked out when it is first needed, and shared by every state that has the same nodes.
#[derive(Clone, Default)]
pub(crate) struct FleetCache(Arc<OnceLock<Fleet>>);

impl State {
    pub(crate) fn fleet(&self) -> &Fleet {
        self.index.fleet.0.get_or_init(|| Fleet::of(self))
    }

    pub(super) fn column(&self, property: &str) -> Arc<Column> {
        let mut columns = self.fleet().columns.lock().unwrap_or_else(PoisonError::into_inner);
        columns.entry(property.into()).or_insert_with(|| Column::of(self, property).into()).clone()
    }
}

impl PartialEq for FleetCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for FleetCache {}

impl std::fmt::Debug for FleetCache {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FleetCache")
    }
}
