//! All that an enclave says to the site, and what it takes from the answers.

use crate::Config;
use crate::machine::{Answer, Call, Lease, Sighting};
use crate::run::Enclave;
use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{Stream, StreamExt};
use rackshare_api::request::{Attach, NewNetwork};
use rackshare_api::{Client, ClientError, Follower, LeaseState, NodeState, PowerState, view};
use rackshare_core::{Mac, Name};
use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio::time::{sleep, sleep_until};

/// Before the site is asked the same again.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_MESSAGE_CHARS: usize = 1000;

pub(crate) struct Site<'a> {
    pub(crate) client: Client,
    pub(crate) enclave: &'a Enclave,
    pub(crate) config: &'a Config,
}

/// The site's words, made fit for a line of the log.
fn tame(words: impl ToString) -> String {
    words.to_string().chars().take(MAX_MESSAGE_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn status_of(error: &ClientError) -> Option<u16> {
    if let ClientError::Refused(problem) = error { Some(problem.status) } else { None }
}

/// For undoing what may never have been done, or on a node that is no longer ours.
fn unless_gone<T>(outcome: Result<T, ClientError>) -> Result<(), ClientError> {
    outcome.map(drop).or_else(|error| if matches!(status_of(&error), Some(403 | 404)) { Ok(()) } else { Err(error) })
}

/// Logs an error unless it is the one that was `said` last, and waits.
async fn pause_after(error: ClientError, doing: &str, said: &mut String) {
    let error = tame(error);
    if error != *said {
        tracing::warn!("cannot {doing}, and will keep trying: {error}");
        *said = error;
    }
    sleep(PAUSE).await;
}

async fn persist<T>(doing: &str, attempt: impl AsyncFn() -> Result<T, ClientError>) -> T {
    let mut said = String::new();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => pause_after(error, doing, &mut said).await,
        }
    }
}

/// Each version of a lease, until it has ended or is gone.
async fn next_version(follower: &mut Follower<view::Lease>) -> Option<view::Lease> {
    let mut said = String::new();
    loop {
        match follower.next().await {
            Ok(lease) => return (lease.state != LeaseState::Ended).then_some(lease),
            Err(error) if status_of(&error) == Some(404) => return None,
            Err(error) => pause_after(error, "follow the lease", &mut said).await,
        }
    }
}

/// An outage is not logged here, since it would be once for each node.
fn sightings(follower: Follower<view::Node>) -> impl Stream<Item = Sighting> {
    stream::unfold(follower, async |mut follower| {
        loop {
            let outcome = follower.next().await;
            if outcome.is_err() {
                sleep(PAUSE).await;
            }
            match outcome {
                Ok(node) => return Some((sighting(node), follower)),
                Err(error) if status_of(&error) == Some(404) => return Some((Sighting::default(), follower)),
                Err(_) => {}
            }
        }
    })
}

fn sighting(node: view::Node) -> Sighting {
    let is_free = matches!(node.state, NodeState::Free | NodeState::Home);
    let Some(status) = node.status.filter(|_| node.state == NodeState::Leased) else {
        return Sighting { is_free, ..Sighting::default() };
    };
    let mac = |nic: view::Nic| Some((nic.name, Mac::parse(&nic.mac?).ok()?));
    Sighting {
        lease: status.lease,
        is_free,
        tpm: node.attestation.as_ref().and_then(|published| published.tpm.parse().ok()),
        model: node.attestation.map(|published| tame(published.model)).unwrap_or_default(),
        macs: node.nics.into_iter().filter_map(mac).collect(),
        links: status.networks,
        is_wired: !status.networks_pending,
        is_off: status.power == Some(PowerState::Off) && !status.power_pending,
        problem: status.networks_problem.or(status.power_problem).map(tame),
    }
}

impl Site<'_> {
    /// Returns once the lease has ended, and nothing of its nodes is left.
    pub(crate) async fn follow_lease(&self) -> Result<()> {
        let (Enclave { state, terms, .. }, id) = (self.enclave, self.find_lease().await?);
        let (mut follower, mut joined) = (self.client.follow_lease(id), None);
        while let Some(seen) = next_version(&mut follower).await {
            if seen.started {
                let network =
                    seen.networks.first().context("the lease's network is gone; end the lease, and make another")?;
                if joined.as_ref() != Some(network) {
                    persist("join the lease's network", async || self.join(network).await).await;
                    joined = Some(network.clone());
                }
                let lease = Lease { id, name: seen.name, network: network.clone() };
                self.enclave.change(|state| state.follow(lease, &seen.nodes, terms));
            }
        }
        tracing::info!("the lease has ended");
        let lease = state.borrow().lease.clone();
        if let Some(lease) = lease {
            self.enclave.change(|state| state.follow(lease.clone(), &[], terms));
            _ = state.subscribe().wait_for(|state| state.nodes.values().all(|node| node.is_gone())).await;
            persist("leave the lease's network", async || self.part(&lease.network).await).await;
        }
        Ok(())
    }

    /// Nodes that run keep their disks, whatever the site answers.
    async fn find_lease(&self) -> Result<uuid::Uuid> {
        let has_nodes = self.enclave.state.borrow().nodes.values().any(|node| !node.is_gone());
        let find = async || match self.client.lease(&self.config.lease).await {
            Err(error) if status_of(&error).is_some_and(|status| status < 500) && !has_nodes => Ok(Err(error)),
            outcome => outcome.map(Ok),
        };
        let lease = match persist("read the lease", find).await {
            Ok(lease) => lease,
            Err(refusal) => bail!("cannot read the lease {}: {}", self.config.lease, tame(refusal)),
        };
        ensure!(
            lease.no_boot_service,
            "the site boots the nodes of {}; make the lease with `--no-boot-service --network NETWORK`",
            self.config.lease
        );
        tracing::info!("serving the lease {}", self.config.lease);
        Ok(lease.id)
    }

    /// Tends each node by itself, so that none waits for another.
    pub(crate) async fn tend_nodes(&self) -> Infallible {
        let (mut changes, mut tended, mut tasks) =
            (self.enclave.state.subscribe(), HashSet::new(), FuturesUnordered::new());
        loop {
            for (name, _) in changes.borrow_and_update().nodes.iter().filter(|(_, node)| !node.is_gone()) {
                if tended.insert(name.clone()) {
                    tasks.push(self.tend(name.clone()));
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(name) = tasks.next() => drop(tended.remove(&name)),
            }
        }
    }

    async fn tend(&self, name: Name) -> Name {
        let mut last = None;
        while let Some(call) = self.next_call(&name).await {
            let answer = match self.make(name.as_str(), &call).await {
                Ok(()) => Answer::Done,
                Err(error) if status_of(&error).is_some_and(|status| status < 500) => Answer::Refused(tame(error)),
                Err(error) => Answer::Lost(tame(error)),
            };
            self.enclave.change(|state| state.answered(&name, &call, answer, Instant::now()));
            if last.replace(call.clone()) == Some(call) {
                sleep(PAUSE).await;
            }
        }
        name
    }

    /// None once the node is gone.
    async fn next_call(&self, name: &Name) -> Option<Call> {
        let Enclave { state, terms, .. } = self.enclave;
        let (mut sightings, mut changes) = (pin!(sightings(self.client.follow_node(name.as_str()))), state.subscribe());
        let mut seen = None;
        loop {
            let mut call = None;
            state.send_if_modified(|state| {
                let before = state.nodes[name].clone();
                call = state.advance(name, seen.as_ref(), Instant::now(), terms);
                state.nodes[name] != before
            });
            let node = state.borrow().nodes[name].clone();
            if call.is_some() || node.is_gone() {
                return call;
            }
            tokio::select! {
                next = sightings.next() => seen = next,
                () = async { drop(changes.wait_for(|state| state.nodes[name] != node).await) } => {}
                Some(()) = OptionFuture::from(node.deadline.map(|deadline| sleep_until(deadline.into()))) => {}
            }
        }
    }

    async fn make(&self, node: &str, call: &Call) -> Result<(), ClientError> {
        let client = &self.client;
        match call {
            Call::MakeAirlock(name) => {
                match client.network(name).await {
                    Err(error) if status_of(&error) == Some(404) => {
                        client.create_network(&NewNetwork { name: name.clone(), ..NewNetwork::default() }).await
                    }
                    found => found,
                }?;
                self.join(name).await
            }
            Call::DeleteAirlock(name) => {
                self.part(name).await?;
                unless_gone(client.delete_network(name).await)
            }
            Call::Attach { network, nic, tagged } => {
                client.attach(network, node, &Attach { tagged: *tagged, nic: nic.clone() }).await.map(drop)
            }
            Call::Detach(network) => client.detach(network, node).await.map(drop),
            Call::Power(action) => client.set_power(node, *action).await.map(drop),
            Call::TurnDown { reason } => client.turn_down_node(&self.config.lease, node, reason).await.map(drop),
        }
    }

    /// Brings a network to the trunk of the node that the enclave runs on.
    async fn join(&self, network: &str) -> Result<(), ClientError> {
        let Some(own) = &self.config.provisioner.node else { return Ok(()) };
        let tagged = Attach { tagged: true, nic: self.config.provisioner.nic.clone() };
        self.client.attach(network, own.as_str(), &tagged).await?;
        let mut follower = self.client.follow_node(own.as_str());
        while follower.next().await?.status.is_some_and(|it| it.networks_pending && it.networks_problem.is_none()) {}
        Ok(())
    }

    async fn part(&self, network: &str) -> Result<(), ClientError> {
        let Some(own) = &self.config.provisioner.node else { return Ok(()) };
        unless_gone(self.client.detach(network, own.as_str()).await)
    }
}
