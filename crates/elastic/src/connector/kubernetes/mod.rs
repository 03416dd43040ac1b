//! Kubernetes, through `kubectl`, which knows every kind of kubeconfig and login.

mod objects;

use super::packing::{Size, nodes_for_running, nodes_for_waiting};
use super::{AWAY, Connector, LEAVING, Member, Survey};
use crate::count;
use crate::program::Program;
use anyhow::{Context, Result};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use objects::{List, MARK, Metadata, Node, Pod};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::collections::BTreeMap;

const UNFINISHED: &str = "--field-selector=status.phase!=Succeeded,status.phase!=Failed";
/// Pods are still called unschedulable while the scheduler fills a node that is no older than this.
const FILLING: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    #[serde(default = "kubectl")]
    command: Program,
    /// The default is the largest node's.
    node_size: Option<Size>,
}

fn kubectl() -> Program {
    Program::named("kubectl", &[])
}

impl Kubernetes {
    async fn list<T: DeserializeOwned>(&self, what: &[&str]) -> Result<Vec<T>> {
        let printed = self.command.run(&[&["get", "--output=json"], what].concat()).await?;
        Ok(serde_json::from_str::<List<T>>(&printed).context("kubectl did not print a list")?.items)
    }

    async fn work_on(&self, node: &str) -> Result<impl Iterator<Item = Pod> + use<>> {
        let pods = self.list(&["pods", "--all-namespaces", &format!("{UNFINISHED},spec.nodeName={node}")]).await?;
        Ok(pods.into_iter().filter(|pod: &Pod| pod.is_work() && pod.metadata.deletion_timestamp.is_none()))
    }

    /// The cordon and the mark change together.
    async fn mark(&self, node: &str, reason: Option<&str>) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {MARK: reason}}, "spec": {"unschedulable": reason.is_some()}});
        self.command.run(&["patch", "node", "--type=merge", &format!("--patch={patch}"), "--", node]).await.map(drop)
    }

    /// A disruption budget's refusal is no error: the next try may pass.
    async fn evict(&self, Metadata { name, namespace, .. }: &Metadata) -> Result<()> {
        let path = format!("--raw=/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let metadata = json!({"name": name, "namespace": namespace});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}).to_string();
        let is_harmless = |said: String| ["(TooManyRequests)", "(NotFound)"].iter().any(|word| said.contains(word));
        match self.command.run_with(&["create", &path, "--filename=-"], &eviction, None).await {
            Err(error) if !is_harmless(format!("{error:#}")) => Err(error),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Connector for Kubernetes {
    async fn survey(&self) -> Result<Survey> {
        // The nodes come first, so that one that is cordoned here has no pod that the list below lacks.
        let listed: Vec<Node> = self.list(&["nodes"]).await?;
        let pods: Vec<Pod> = self.list(&["pods", "--all-namespaces", UNFINISHED]).await?;
        let size = self.node_size.or(listed.iter().map(Node::size).reduce(Size::max));
        let mut nodes: BTreeMap<_, _> = listed.iter().map(|node| (node.metadata.name.clone(), node.member())).collect();
        let (mut running, mut waiting) = (Vec::new(), Vec::new());
        let is_new = |node: &&Node| Timestamp::now() - FILLING < node.metadata.creation_timestamp;
        let new = listed.iter().filter(is_new).filter(|node| node.member() == Member::default());
        let mut filling: BTreeMap<_, _> = new.map(|node| (Some(node.metadata.name.clone()), None)).collect();
        for pod in pods.iter().filter(|pod| pod.is_work()) {
            if let Some(load) = filling.get_mut(&pod.spec.node_name) {
                *load = Some(pod.size().plus(load.unwrap_or_default()));
            }
            if let Some(member) = pod.spec.node_name.as_ref().and_then(|node| nodes.get_mut(node)) {
                member.work += 1;
                member.pinned |= !pod.can_move();
                running.push(pod.size());
            } else if pod.is_unschedulable() {
                waiting.push(pod.size());
            }
        }
        let loads: Vec<_> = filling.into_values().flatten().collect();
        let waiting = nodes_for_waiting([&loads[..], &waiting].concat(), size).saturating_sub(count(loads.len()));
        Ok(Survey { used: nodes_for_running(running, size, &nodes), waiting, nodes })
    }

    async fn admit(&self, node: &str) -> Result<()> {
        self.mark(node, None).await
    }

    async fn drain(&self, node: &str) -> Result<()> {
        self.mark(node, Some(LEAVING)).await?;
        for pod in self.work_on(node).await?.filter(Pod::can_move) {
            self.evict(&pod.metadata).await?;
        }
        Ok(())
    }

    /// The node is about to go whatever a budget says, and a pod that is deleted is at least told.
    async fn preempt(&self, node: &str) -> Result<()> {
        for Pod { metadata, .. } in self.work_on(node).await? {
            let namespace = format!("--namespace={}", metadata.namespace);
            let delete = ["delete", "pod", &namespace, "--wait=false", "--ignore-not-found", "--", &metadata.name];
            self.command.run(&delete).await?;
        }
        Ok(())
    }

    async fn park(&self, node: &str) -> Result<()> {
        self.mark(node, Some(AWAY)).await
    }

    /// A kubelet registers its node again when it starts.
    async fn remove(&self, node: &str) -> Result<()> {
        self.command.run(&["delete", "node", "--wait=false", "--ignore-not-found", "--", node]).await.map(drop)
    }
}
