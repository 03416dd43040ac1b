//! The site's connections to its provisioners: their feeds, their signs of life, and the streams that they dial.

use crate::Failure;
use crate::engine::{Engine, to_json};
use crate::provisioning::{Addressee, Stream, devices, pending_disk_orders, work_since};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use rackshare_api::provisioning::{HEARTBEAT, Space, StreamJob, StreamOrder, Work};
use rackshare_core::{ProjectId, ProvisionerId, State};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::BufReader;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use uuid::Uuid;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// A provisioner that was silent for longer vouches for no node.
const VERDICT_LIFETIME: Duration = Duration::from_secs(10);
const TRANSFERS_PER_PROJECT: usize = 8;

type Feeds = BTreeMap<ProvisionerId, mpsc::Sender<StreamOrder>>;

#[derive(Clone, Copy)]
struct Pulse {
    /// The start of its present run of signs of life.
    since: Instant,
    last: Instant,
    /// Whether `last` was one, or only the opening of its feed.
    is_heard: bool,
    space: Option<Space>,
}

#[derive(Default)]
pub(crate) struct Link {
    /// The queue of each provisioner's newest feed. Replacing it ends the feed before.
    feeds: watch::Sender<Feeds>,
    pulses: Mutex<BTreeMap<ProvisionerId, Pulse>>,
    /// Has a holder for each of a project's uploads and downloads.
    transfers: Mutex<BTreeMap<Option<ProjectId>, Arc<()>>>,
    awaited: Mutex<BTreeMap<Uuid, oneshot::Sender<OnUpgrade>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics with the lock")
}

/// The one that does what no other has to. It seldom changes, so that an upload resumes where its first part is.
fn foreman(feeds: &Feeds, state: &State) -> Option<ProvisionerId> {
    feeds.keys().copied().find(|id| state.provisioners.get(*id).is_some_and(|provisioner| !provisioner.lost))
}

/// Takes a feed off the list when it ends, in whatever way.
struct Listed<'a>(&'a Link);

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.feeds.send_modify(|feeds| feeds.retain(|_, feed| !feed.is_closed()));
    }
}

impl Link {
    pub(crate) fn is_connected(&self) -> bool {
        !self.feeds.borrow().is_empty()
    }

    pub(crate) fn has(&self, provisioner: ProvisionerId) -> bool {
        self.feeds.borrow().contains_key(&provisioner)
    }

    pub(crate) async fn connected(&self) {
        let _ = self.feeds.subscribe().wait_for(|feeds| !feeds.is_empty()).await;
    }

    /// As last told. It is kept here too, since a full disk may be the database's as well.
    pub(crate) fn space(&self, provisioner: ProvisionerId) -> Option<Space> {
        locked(&self.pulses).get(&provisioner)?.space
    }

    pub(crate) fn is_heard(&self, provisioner: ProvisionerId) -> bool {
        locked(&self.pulses).get(&provisioner).is_some_and(|it| it.is_heard && it.last.elapsed() < VERDICT_LIFETIME)
    }

    /// Called before it is admitted, so that a newcomer has its full time to be heard.
    pub(crate) fn expect(&self, provisioner: ProvisionerId) {
        let (now, space) = (Instant::now(), self.space(provisioner));
        locked(&self.pulses).insert(provisioner, Pulse { since: now, last: now, is_heard: false, space });
    }

    /// Notes a sign of life, and returns the provisioners that were silent for `patience` while this one was heard.
    /// So nobody is taken for lost because the site itself was down or cut off, or with nobody to take over.
    pub(crate) fn hear(
        &self,
        state: &State,
        from: ProvisionerId,
        space: Space,
        patience: Duration,
    ) -> Vec<ProvisionerId> {
        if !self.has(from) {
            return Vec::new();
        }
        let (now, mut pulses) = (Instant::now(), locked(&self.pulses));
        let since = pulses.get(&from).filter(|pulse| now - pulse.last < patience / 2).map_or(now, |pulse| pulse.since);
        pulses.insert(from, Pulse { since, last: now, is_heard: true, space: Some(space) });
        let is_silent = |id| now - pulses.get(&id).map_or(since, |pulse| pulse.last.max(since)) >= patience;
        state.provisioners.iter().filter(|other| !other.lost && is_silent(other.id)).map(|other| other.id).collect()
    }

    /// Sends lines of work until the provisioner hangs up, opens another feed or is forgotten.
    pub(crate) async fn feed(&self, engine: &Engine, id: ProvisionerId, lines: mpsc::Sender<String>) {
        let _listed = Listed(self);
        let (orders, mut streams) = mpsc::channel(256);
        self.feeds.send_modify(|feeds| drop(feeds.insert(id, orders)));
        let (mut snapshots, mut feeds) = (engine.watch(), self.feeds.subscribe());
        let mut seen = snapshots.borrow_and_update().clone();
        let mut to = Addressee { id, is_foreman: foreman(&feeds.borrow_and_update(), &seen) == Some(id) };
        let mut work = Work {
            complete: true,
            scans: Some(crate::scans::calls(&seen, &engine.world.keys, id)),
            devices: Some(devices(&seen)),
            trust: Some(crate::verifiers::trust(&seen, &engine.world.keys)),
            ..work_since(&State::default(), &seen, &engine.world.keys, to)
        };
        while lines.send(to_json(&work) + "\n").await.is_ok() {
            let heartbeat = Instant::now() + HEARTBEAT;
            work = loop {
                if seen.provisioners.get(id).is_none() {
                    return;
                }
                let (mut stream, mut reshuffled) = (None, false);
                tokio::select! {
                    () = lines.closed() => return,
                    order = streams.recv() => if order.is_some() { stream = order } else { return },
                    changed = snapshots.changed() => if changed.is_err() { return },
                    _ = feeds.changed() => reshuffled = true,
                    () = tokio::time::sleep_until(heartbeat) => break Work::default(),
                };
                let state = snapshots.borrow_and_update().clone();
                to.is_foreman = foreman(&self.feeds.borrow(), &state) == Some(id);
                let mut work = work_since(&seen, &state, &engine.world.keys, to);
                work.streams.extend(stream);
                // Whoever was given an order may be gone.
                if reshuffled || state.provisioners.changed_since(&seen.provisioners).next().is_some() {
                    work.disks = pending_disk_orders(&State::default(), &state, to);
                }
                seen = state;
                if work.disks.len() + work.exports.len() + work.berths.len() + work.streams.len() > 0
                    || work.devices.is_some()
                    || work.trust.is_some()
                    || work.scans.is_some()
                {
                    break work;
                }
            };
        }
    }

    /// To be kept for as long as the transfer lasts. A provisioner takes only so many, and they are for everybody.
    pub(crate) fn begin_transfer(&self, project: Option<ProjectId>) -> Result<Arc<()>, Failure> {
        let mut transfers = locked(&self.transfers);
        transfers.retain(|_, holders| Arc::strong_count(holders) > 1);
        match transfers.entry(project).or_default() {
            holders if Arc::strong_count(holders) <= TRANSFERS_PER_PROJECT => Ok(holders.clone()),
            _ => {
                Err(Failure::Later(format!("the project has {TRANSFERS_PER_PROJECT} uploads and downloads under way")))
            }
        }
    }

    /// Has a provisioner dial back with a stream for a job that any of them can do.
    pub(crate) async fn open(&self, state: &State, job: StreamJob) -> Result<Stream, Failure> {
        let foreman = foreman(&self.feeds.borrow(), state);
        self.open_at(foreman, job).await
    }

    pub(crate) async fn open_at(&self, provisioner: Option<ProvisionerId>, job: StreamJob) -> Result<Stream, Failure> {
        let (id, (sender, dialled)) = (Uuid::new_v4(), oneshot::channel());
        {
            let mut awaited = locked(&self.awaited);
            awaited.retain(|_, waiter| !waiter.is_closed());
            awaited.insert(id, sender);
        }
        let feed = provisioner.and_then(|provisioner| self.feeds.borrow().get(&provisioner).cloned());
        let ordered = feed.is_some_and(|feed| feed.try_send(StreamOrder { id, job }).is_ok());
        let stream = async { dialled.await.ok()?.await.ok() };
        match tokio::time::timeout(if ordered { DIAL_TIMEOUT } else { Duration::ZERO }, stream).await {
            Ok(Some(stream)) => Ok(BufReader::with_capacity(64 << 10, TokioIo::new(stream))),
            _ => Err(Failure::NoProvisioner),
        }
    }

    /// False if nobody waits for that stream.
    pub(crate) fn dialled(&self, id: Uuid, stream: OnUpgrade) -> bool {
        locked(&self.awaited).remove(&id).is_some_and(|waiter| waiter.send(stream).is_ok())
    }
}
