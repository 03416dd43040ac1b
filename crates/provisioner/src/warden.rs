//! A guarded node's keys: made for each start, given only to its attested stage, and taken from its peers if it fails.

mod post;
mod sentry;

use crate::Locked;
use crate::exports::Exports;
use crate::inspections::ImagePrograms;
use crate::launch::passphrase;
use crate::legs::{Leg, LegError, Mesh};
use crate::outbox::Outbox;
use crate::progress::Attempt;
use crate::verifier::{Standards, Verifier, json, word};
use post::Post;
use rackshare_api::provisioning::{Admission, Expected, Export, Host, Report, Standing, mesh_address};
use rackshare_attest::ima::Monitor;
use rackshare_attest::{Attested, Evidence, Refusal};
use rackshare_stage::guard::{self as stage, Peer, WIREGUARD_PORT};
use rackshare_tpm::{Digest, Handover};
use sentry::{Sentry, Watch};
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WardenError {
    #[error("the provisioner has not been told what to trust")]
    NoTrust,
    #[error("cannot open the image that the node is watched against: {0}")]
    Image(#[from] rackshare_disk::Error),
    #[error(transparent)]
    Leg(#[from] LegError),
}

/// One for as long as the node's export is open.
pub(crate) struct Warden {
    export: Uuid,
    epoch: u64,
    name: String,
    address: Ipv4Addr,
    pub(crate) expected: Expected,
    pub(crate) verifier: Verifier,
    /// Only for what is derived from them, which no change of policy affects.
    keys: Arc<Standards>,
    payload: Option<String>,
    /// With the node's circle in it.
    mesh: Option<(Arc<Mesh>, Uuid)>,
    /// Those of a watched node's image.
    pub(crate) programs: Option<ImagePrograms>,
    _listing: Option<AbortOnDropHandle<()>>,
    additions: watch::Sender<Arc<str>>,
    long_reports: Arc<tokio::sync::Mutex<()>>,
    outbox: Outbox,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    attempt: Option<u32>,
    is_admitted: bool,
    /// It outlasts its attempt, since a system that was told to restart still has to close its disks.
    tunnel: Option<rackshare_mesh::Peer>,
    post: Option<(Arc<Post>, AbortOnDropHandle<()>)>,
}

impl State {
    fn retire_post(&mut self) {
        self.post.take().into_iter().for_each(|(post, _)| post.retire());
    }
}

/// All that another provisioner needs to take a running node over.
#[derive(Serialize, Deserialize)]
struct Record {
    public_key: Option<Digest>,
    monitor: Monitor,
    /// The agent that it was given, which a later stage no longer has.
    kit: Vec<Digest>,
}

/// A stage that has passed, and what it was told to start.
pub(crate) struct Start {
    pub(crate) attested: Attested,
    pub(crate) evidence: Evidence,
    pub(crate) handover: Handover,
    pub(crate) ima_pcr: Digest,
    pub(crate) guard: stage::Guard,
    pub(crate) kit: Vec<Digest>,
}

impl Warden {
    /// None for a node without a guard.
    pub(crate) async fn open(
        export: &Export,
        host: &Host,
        leg: &Leg,
        exports: &Exports,
    ) -> Result<Option<Self>, WardenError> {
        let Some(guard) = &host.guard else { return Ok(None) };
        let keys = exports.verifier.standards().ok_or(WardenError::NoTrust)?;
        let mesh = match guard.mesh {
            Some(circle) => Some((leg.mesh(keys.derive("wireguard", &[])).await?, circle)),
            None => None,
        };
        let mut programs = None;
        if let Some(watch) = &guard.watch {
            let image = exports.disks.open(watch.image, |store, id| store.open_reader(id)).await?;
            programs = Some(exports.inspections.programs(export.tenant, watch.image, image, passphrase(host)));
        }
        // While the node boots.
        let listing = programs.clone().map(|programs| tokio::spawn(async move { drop(programs.list().await) }));
        Ok(Some(Self {
            export: export.id,
            epoch: export.epoch,
            name: host.name.clone(),
            address: host.address,
            expected: guard.expected.clone(),
            verifier: exports.verifier.clone(),
            keys,
            payload: guard.payload.as_ref().map(|payload| payload.0.clone()),
            mesh,
            programs,
            _listing: listing.map(AbortOnDropHandle::new),
            additions: watch::Sender::default(),
            long_reports: exports.long_reports.of(export.tenant),
            outbox: exports.outbox.clone(),
            state: Mutex::default(),
        }))
    }

    pub(crate) fn mesh(&self) -> Option<&Mesh> {
        self.mesh.as_ref().map(|(mesh, _)| &**mesh)
    }

    fn ticket(&self, public_key: Digest) -> Digest {
        self.keys.derive("ticket", &public_key)
    }

    /// Takes the latest order.
    pub(crate) fn follow(&self, &Host { attempt, ref guard, .. }: &Host) {
        let Some(guard) = guard else { return };
        let allowed = guard.watch.as_ref().map(|watch| watch.allowed.clone()).unwrap_or_default();
        self.additions.send_if_modified(|text| std::mem::replace(text, allowed) != *text);
        let mut state = self.state.locked();
        if state.attempt.replace(attempt) == Some(attempt) {
            return;
        }
        state.retire_post();
        state.is_admitted = guard.record.is_some();
        match guard.record.as_deref().map(serde_json::from_str) {
            Some(Ok(record)) => self.take_post(&mut state, attempt, record, guard.failure.clone(), None),
            Some(Err(error)) => tracing::warn!(node = self.name, "cannot take a running node over: {error}"),
            None => {}
        }
    }

    pub(crate) fn report_again(&self) {
        self.state.locked().post.iter().for_each(|(post, _)| post.report());
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.state.locked().is_admitted
    }

    /// Whether it has failed its watch in this attempt. What it ran then may have restarted it to get new keys.
    pub(crate) fn is_barred(&self) -> bool {
        self.state.locked().post.as_ref().is_some_and(|(post, _)| post.has_failed())
    }

    /// For one start. The disk's key is added by whoever opens the volume.
    pub(crate) fn fresh_keys(&self) -> stage::Guard {
        let mesh = self.mesh.as_ref().map(|(mesh, _)| {
            let private_key = Digest(rand::random());
            stage::Mesh {
                private_key,
                address: mesh_address(self.address),
                provisioner: mesh.provisioner.clone(),
                ticket: self.ticket(public_key(private_key)),
                watched: self.programs.is_some(),
            }
        });
        stage::Guard { disk: None, mesh, payload: self.payload.clone() }
    }

    pub(crate) fn admit(&self, boot: &Attempt, start: Start) {
        let (mut state, attempt) = (self.state.locked(), boot.number);
        if state.attempt != Some(attempt) {
            return;
        }
        let record = Record {
            public_key: start.guard.mesh.map(|mesh| public_key(mesh.private_key)),
            monitor: Monitor::new(&start.attested, &start.handover, start.ima_pcr),
            kit: start.kit,
        };
        let admission = Admission {
            variant: start.attested.variant,
            unexpected: std::mem::replace(&mut state.is_admitted, true),
            record: json(&record).to_string(),
            evidence: json(&start.evidence),
        };
        state.retire_post();
        self.outbox.push(Report::Admitted {
            export: self.export,
            epoch: self.epoch,
            attempt,
            admission: admission.into(),
        });
        self.take_post(&mut state, attempt, record, None, Some(boot.clone()));
    }

    pub(crate) fn refuse(&self, boot: &Attempt, Refusal { reason, message }: Refusal, evidence: &Evidence) {
        let (export, epoch, attempt, reason) = (self.export, self.epoch, boot.number, word(reason));
        self.outbox.push(Report::StartRefused { export, epoch, attempt, reason, message, evidence: json(evidence) });
    }

    fn take_post(
        &self,
        state: &mut State,
        attempt: u32,
        record: Record,
        failure: Option<Standing>,
        boot: Option<Attempt>,
    ) {
        let (Some((mesh, circle)), Some(public_key)) = (&self.mesh, record.public_key) else { return };
        let (endpoint, address) = (self.address, mesh_address(self.address));
        state.tunnel = Some(mesh.tunnel.add(public_key.0, SocketAddrV4::new(endpoint, WIREGUARD_PORT), address));
        let node = Peer { name: self.name.clone(), public_key, endpoint, address };
        let watch = self.programs.clone().map(|programs| Watch {
            monitor: tokio::sync::Mutex::new(record.monitor).into(),
            long_reports: self.long_reports.clone(),
            programs,
            kit: record.kit,
            additions: self.additions.subscribe(),
            boot,
        });
        let reports = watch.is_some().then(|| (self.outbox.clone(), self.export, self.epoch, attempt));
        let post = Arc::new(Post::new(node, mesh.circles.of(*circle), reports));
        match failure {
            Some(failure) => post.set(failure),
            None if watch.is_none() => post.set(Standing::Passed),
            None => post.report(),
        }
        let sentry = Sentry { post: post.clone(), ticket: self.ticket(public_key), watch };
        state.post = Some((post, AbortOnDropHandle::new(tokio::spawn(sentry.stand(mesh.agents.line(address))))));
    }

    /// Its peers drop it, and it can no longer reach the provisioner.
    pub(crate) fn close(&self) {
        let mut state = self.state.locked();
        state.retire_post();
        (state.attempt, state.tunnel) = (None, None);
    }
}

fn public_key(private_key: Digest) -> Digest {
    Digest(rackshare_mesh::public_key(private_key.0))
}
