//! Every decision of an enclave, with no I/O and no clock.
//!
//! It is told what the site shows and what the provisioner reports. From the state alone follow the provisioner's
//! orders and each node's next call to the site, so a restart needs nothing but the state.

mod airlock;
mod calls;
mod orders;
mod seat;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use calls::{Answer, Call, Sighting};
pub(crate) use orders::Orders;
pub use status::{NodeStatus, Status};

use crate::terms::Terms;
use airlock::{Airlock, Trial};
use anyhow::{Context, Result, bail};
use rackshare_api::Secret;
use rackshare_api::provisioning::{Report, ScanDisk, Standing};
use rackshare_api::view::Link;
use rackshare_core::Name;
use rackshare_tpm::Digest;
use seat::{Seat, Volume};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;
use uuid::Uuid;

pub(crate) const FORMAT: u32 = 1;
/// Of all that an enclave has ever seen. Each may need an address in the boot network.
const MAX_NODES: usize = 20_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    format: u32,
    verifier_key: Secret,
    mesh: Uuid,
    /// What new volumes are cloned from.
    image: Option<Uuid>,
    pub(crate) lease: Option<Lease>,
    volumes: Vec<Volume>,
    /// Those that have left stay, for their TPMs and verdicts.
    pub(crate) nodes: BTreeMap<Name, Node>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) id: Uuid,
    pub(crate) name: String,
    pub(crate) network: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Node {
    is_leased: bool,
    /// As the site published it at first sight.
    tpm: Option<Digest>,
    step: Step,
    judgement: Option<Judgement>,
    /// It may outlast the trial, until it is deleted.
    airlock: Option<Airlock>,
    /// The networks that were taken from it, to be given back once it is admitted.
    set_aside: Vec<Link>,
    /// Why it does not get on, if that may pass.
    #[serde(skip)]
    problem: Option<String>,
    /// When the present step's wait ends.
    #[serde(skip)]
    pub(crate) deadline: Option<Instant>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    #[default]
    Waiting,
    Tried(Trial),
    Refused {
        is_turned_down: bool,
    },
    Seated(Box<Seat>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
enum Judgement {
    Passed { variant: String },
    Refused { reason: String, message: String },
}

/// What a report held that belongs in a file.
pub(crate) struct Evidence {
    pub(crate) node: Name,
    pub(crate) is_refused: bool,
    pub(crate) json: Arc<Value>,
}

impl Node {
    /// Nothing of it is left, here or at the site.
    pub(crate) fn is_gone(&self) -> bool {
        !self.is_leased && self.step == Step::Waiting && self.airlock.is_none()
    }

    fn seat(&self) -> Option<&Seat> {
        if let Step::Seated(seat) = &self.step { Some(seat) } else { None }
    }

    fn enter(&mut self, step: Step) {
        (self.step, self.problem, self.deadline) = (step, None, None);
    }

    fn leave(&mut self, name: &Name) {
        tracing::info!(node = %name, "it has left the lease");
        (self.is_leased, self.set_aside, self.deadline) = (false, Vec::new(), None);
        match &mut self.step {
            Step::Seated(seat) => seat.leave(),
            _ => self.enter(Step::Waiting),
        }
    }
}

impl State {
    pub(crate) fn new(verifier_key: Digest) -> Self {
        let (image, lease, volumes, nodes) = Default::default();
        let verifier_key = Secret(verifier_key.to_string());
        Self { format: FORMAT, verifier_key, mesh: Uuid::new_v4(), image, lease, volumes, nodes }
    }

    /// After a restart. What passed before must pass again, and what failed stays failed.
    pub(crate) fn resume(&mut self) {
        for node in self.nodes.values_mut() {
            if let Step::Seated(seat) = &mut node.step
                && !matches!(seat.standing, Standing::Failed { .. })
            {
                seat.standing = Standing::Unproven;
            }
        }
    }

    /// Returns the image before it, if no volume comes from that.
    pub(crate) fn set_image(&mut self, image: Uuid) -> Option<Uuid> {
        self.image.replace(image).filter(|old| *old != image && self.volumes.iter().all(|volume| volume.image != *old))
    }

    /// Takes the nodes that the site says the lease has.
    pub(crate) fn follow(&mut self, lease: Lease, names: &[String], terms: &Terms) {
        let parse =
            |name: &String| Name::parse(name).inspect_err(|error| tracing::warn!("a node is ignored: {error}")).ok();
        let names: BTreeSet<_> =
            names.iter().filter_map(parse).filter(|it| Some(it) != terms.own_node.as_ref()).collect();
        let is_another = self.lease.as_ref().is_some_and(|known| known.id != lease.id);
        for (name, node) in &mut self.nodes {
            if node.is_leased && (is_another || !names.contains(name)) {
                node.leave(name);
            }
        }
        for name in names {
            if self.nodes.len() < MAX_NODES || self.nodes.contains_key(&name) {
                self.nodes.entry(name).or_default().is_leased = true;
            } else {
                tracing::warn!(node = %name, "it is ignored, since an enclave knows at most {MAX_NODES} nodes");
            }
        }
        self.lease = Some(lease);
    }

    pub(crate) fn hear(&mut self, report: Report, terms: &Terms) -> Option<Evidence> {
        match report {
            Report::Berth { berth, news } => {
                let is_its = |node: &Node| node.airlock.as_ref().is_some_and(|airlock| airlock.berth == berth);
                let (name, node) = self.nodes.iter_mut().find(|(_, node)| is_its(node))?;
                let evidence = node.hear_of_berth(name, news);
                self.seat_those_that_passed();
                evidence
            }
            report => self.hear_of_volume(report, terms),
        }
    }

    /// The tenant's order to start a node anew.
    pub(crate) fn restart(&mut self, name: &str) -> Result<()> {
        let node = Name::parse(name).ok().and_then(|name| self.nodes.get_mut(&name)).filter(|node| node.is_leased);
        let Some(node) = node else { bail!("the enclave has no node {name:?}; `rackshare enclave status` lists them") };
        match &mut node.step {
            Step::Refused { is_turned_down: true } => bail!("{name} was turned down, and is leaving the lease"),
            Step::Seated(seat) => {
                seat.restart();
                (node.problem, node.deadline) = (None, None);
            }
            _ => node.enter(Step::Waiting),
        }
        tracing::info!(node = %name, "a new start is ordered");
        Ok(())
    }

    pub(crate) fn export_of(&self, name: &str) -> Result<Uuid> {
        Ok(self.seat_of(name)?.export)
    }

    /// A node's volume, or without a node the image.
    pub(crate) fn disk_of(&self, node: Option<&str>) -> Result<ScanDisk> {
        let Some(node) = node else {
            return Ok(ScanDisk::Image { image: self.image.context("the image is still being stored; try again")? });
        };
        let volume = &self.volumes[self.seat_of(node)?.volume];
        Ok(ScanDisk::Volume { volume: volume.id, image: Some(volume.image) })
    }

    fn seat_of(&self, name: &str) -> Result<&Seat> {
        match Name::parse(name).ok().and_then(|name| self.nodes.get(&name)).and_then(Node::seat) {
            Some(seat) => Ok(seat),
            None => bail!("{name:?} does not run in the enclave; `rackshare enclave status` says where each node is"),
        }
    }
}
