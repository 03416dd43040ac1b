//! The parts of Kubernetes' nodes and pods that the connector reads.

use crate::connector::packing::Size;
use crate::connector::{Mark, Member};
use jiff::Timestamp;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The annotation that holds a node's mark.
pub(super) const MARK: &str = "rackshare/state";

#[derive(Deserialize)]
pub(super) struct List<T> {
    pub items: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: String,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
    allocatable: Amounts,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Amounts {
    cpu: Quantity,
    memory: Quantity,
}

impl Amounts {
    fn size(&self) -> Size {
        Size { cpus: self.cpu.0, memory_gb: self.memory.0 / f64::from(1 << 30) }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Quantity(f64);

impl TryFrom<String> for Quantity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let binary =
            ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, n)| (unit, 1024_f64.powi(n)));
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
        let mut units = binary.chain(decimal.map(|(unit, n)| (unit, 1000_f64.powi(n))));
        let value = units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor));
        value.map(Self).ok_or_else(|| format!("{text:?} is not a quantity"))
    }
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub metadata: Metadata,
    spec: NodeSpec,
    status: Status,
}

#[derive(Deserialize)]
struct NodeSpec {
    #[serde(default)]
    unschedulable: bool,
}

impl Node {
    pub(super) fn size(&self) -> Size {
        self.status.allocatable.size()
    }

    /// Without its work. One that somebody has uncordoned has no mark.
    pub(super) fn member(&self) -> Member {
        let cordoned = self.spec.unschedulable;
        let mark = self.metadata.annotations.get(MARK).and_then(|reason| Mark::of(reason)).filter(|_| cordoned);
        let ready = self.status.conditions.iter().any(|it| it.kind == "Ready" && it.status == "True");
        Member { mark, down: !ready || (cordoned && mark.is_none()), ..Member::default() }
    }
}

#[derive(Deserialize)]
pub(super) struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub node_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: Amounts,
}

/// By its fields, one of which says what kind it is.
type Volume = BTreeMap<String, serde::de::IgnoredAny>;

/// The kinds of volume whose files may be on the node. A pod does not say whether its claim is to a local disk.
const MAYBE_LOCAL: [&str; 4] = ["emptyDir", "ephemeral", "hostPath", "persistentVolumeClaim"];

impl Pod {
    fn is_owned_by(&self, kinds: &[&str]) -> bool {
        self.metadata.owner_references.iter().any(|owner| kinds.contains(&owner.kind.as_str()))
    }

    /// A daemon's pod and a static one belong to their node.
    pub(super) fn is_work(&self) -> bool {
        !self.is_owned_by(&["DaemonSet", "Node"])
    }

    /// Nothing is lost by evicting it: it is made again elsewhere, and has no progress or files to leave behind.
    pub(super) fn can_move(&self) -> bool {
        match self.metadata.annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict") {
            Some(safe) => safe == "true",
            None => {
                self.is_owned_by(&["ReplicaSet", "ReplicationController", "StatefulSet"])
                    && !self.spec.volumes.iter().any(|volume| MAYBE_LOCAL.iter().any(|kind| volume.contains_key(*kind)))
            }
        }
    }

    pub(super) fn is_unschedulable(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|it| it.kind == "PodScheduled" && it.reason.as_deref() == Some("Unschedulable"))
    }

    pub(super) fn size(&self) -> Size {
        let size = |container: &Container| container.resources.requests.size();
        let running = self.spec.containers.iter().map(size).fold(Size::default(), Size::plus);
        self.spec.init_containers.iter().map(size).fold(running, Size::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_whose_files_may_be_on_its_node_moves_only_if_it_says_so() {
        let can_move = |volume: &str, annotations| {
            let metadata =
                serde_json::json!({"ownerReferences": [{"kind": "StatefulSet"}], "annotations": annotations});
            let spec = serde_json::json!({"volumes": [{"name": "data", volume: {}}]});
            let pod = serde_json::json!({"metadata": metadata, "spec": spec, "status": {}});
            serde_json::from_value::<Pod>(pod).unwrap().can_move()
        };
        let kinds = ["configMap", "emptyDir", "hostPath", "persistentVolumeClaim"];
        assert_eq!(kinds.map(|kind| can_move(kind, BTreeMap::new())), [true, false, false, false]);
        let safe = [("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")];
        assert!(can_move("persistentVolumeClaim", BTreeMap::from(safe)));
    }

    #[test]
    fn quantities_are_read_in_every_notation() {
        let read = |text: &str| Quantity::try_from(text.to_owned()).map(|quantity| quantity.0).ok();
        let values = ["2", "500m", "1Ki", "1.5Gi", "2k", "12e3", "1E", "much"].map(read);
        assert_eq!(values[..7], [2.0, 0.5, 1024.0, 1_610_612_736.0, 2e3, 12e3, 1e18].map(Some));
        assert_eq!(values[7], None);
    }
}
