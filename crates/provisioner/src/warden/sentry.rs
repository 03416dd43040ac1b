//! The conversation with a running node's agent: its peers one way, and proof of what it runs the other.

use super::post::Post;
use crate::agent::{AgentError, Answers, Orders, split};
use crate::blocking;
use crate::inspections::ImagePrograms;
use crate::progress::Attempt;
use crate::verifier::word;
use rackshare_api::provisioning::{Milestone, Standing};
use rackshare_attest::ima::{AllowList, MAX_REPORT_BYTES, Monitor, Verdict};
use rackshare_attest::{Reason, Refusal};
use rackshare_stage::MAX_LINE_BYTES;
use rackshare_stage::guard::{Mesh, Notice, QUIET, SILENCE};
use rackshare_tpm::{Digest, Poll, Report};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

/// For a system to boot, or an agent to find a verifier that has restarted.
const FIRST_PROOF: Duration = Duration::from_mins(2);
/// However fast a node answers.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_TICKET_BYTES: u64 = 128;
/// The log is in hexadecimal.
const MAX_LONG_REPORT_BYTES: u64 = 2 * MAX_REPORT_BYTES as u64 + MAX_LINE_BYTES;

pub(super) struct Sentry {
    pub(super) post: Arc<Post>,
    pub(super) ticket: Digest,
    pub(super) watch: Option<Watch>,
}

pub(super) struct Watch {
    pub(super) monitor: Arc<Mutex<Monitor>>,
    /// A tenant's nodes take turns with reports that are longer than a usual line, so that few are in memory.
    pub(super) long_reports: Arc<Mutex<()>>,
    pub(super) programs: ImagePrograms,
    pub(super) kit: Vec<Digest>,
    pub(super) additions: watch::Receiver<Arc<str>>,
    /// Of a system that has only just been started.
    pub(super) boot: Option<Attempt>,
}

fn failed(Refusal { reason, message }: Refusal) -> Standing {
    Standing::Failed { reason: word(reason), message }
}

fn unlisted(message: String) -> Standing {
    failed(Refusal { reason: Reason::NotCovered, message: format!("there is no allow-list: {message}") })
}

impl Sentry {
    pub(super) async fn stand(self, mut calls: mpsc::Receiver<TcpStream>) {
        let proofs = watch::Sender::new(());
        // The newest counts, as for a stage.
        let attend = async {
            let mut agent = self.next_agent(&mut calls).await;
            loop {
                let converse = async {
                    _ = self.converse(agent, &proofs).await;
                    // Whoever has ended the agent gains no time by that.
                    self.watch.iter().for_each(|_| self.post.set(Standing::Unproven));
                    pending().await
                };
                agent = tokio::select! { agent = self.next_agent(&mut calls) => agent, agent = converse => agent };
            }
        };
        let _: Infallible = tokio::select! { never = attend => never, never = self.await_silence(&proofs) => never };
    }

    async fn next_agent(&self, calls: &mut mpsc::Receiver<TcpStream>) -> (Answers, Orders) {
        while let Some(stream) = calls.recv().await {
            let Ok((mut answers, orders)) = split(stream) else { continue };
            let line = timeout(QUIET, answers.line(MAX_TICKET_BYTES)).await.ok().and_then(Result::ok);
            // Hashed, so that the time that this takes tells nothing.
            let shown = line.and_then(|line| serde_json::from_slice::<Digest>(&line).ok());
            if shown.is_some_and(|shown| Digest::of(&[&shown]) == Digest::of(&[&self.ticket])) {
                return (answers, orders);
            }
        }
        pending().await
    }

    async fn await_silence(&self, proofs: &watch::Sender<()>) -> Infallible {
        let Some(watch) = &self.watch else { return pending().await };
        let mut proofs = proofs.subscribe();
        if let Err(cause) = watch.programs.list().await {
            self.post.set(unlisted(cause));
        }
        let grace = Instant::now() + FIRST_PROOF;
        _ = timeout_at(grace, proofs.changed()).await;
        loop {
            if timeout(SILENCE, proofs.changed()).await.is_ok() {
                continue;
            }
            // A kernel can stall as it boots. That costs it its peers, and raises no alarm yet.
            if let Some(boot) = &watch.boot {
                self.post.set(Standing::Unproven);
                tokio::select! {
                    biased;
                    _ = proofs.changed() => continue,
                    _ = timeout_at(grace, boot.reached(Milestone::Ssh)) => {}
                }
            }
            self.post.set(Standing::Silent);
        }
    }

    async fn converse(
        &self,
        (mut answers, mut orders): (Answers, Orders),
        proofs: &watch::Sender<()>,
    ) -> Result<Infallible, AgentError> {
        let (polls, asked) = mpsc::channel(1);
        let listen = async {
            if let Some(watch) = &self.watch {
                self.judge(watch, &mut answers, &polls, proofs).await?;
            }
            // A poll that was open when it failed may still be answered.
            loop {
                answers.line(MAX_LINE_BYTES).await?;
                sleep(POLL_INTERVAL).await;
            }
        };
        tokio::select! { ended = self.notify(&mut orders, asked) => ended, ended = listen => ended }
    }

    async fn notify(&self, orders: &mut Orders, mut polls: mpsc::Receiver<Poll>) -> Result<Infallible, AgentError> {
        let (own, mut circle) = (self.post.node.address, self.post.circle.subscribe());
        circle.mark_changed();
        loop {
            let notice = tokio::select! {
                biased;
                _ = circle.changed() => {
                    let circle = circle.borrow_and_update();
                    let others = circle.values().filter(|peer| peer.address != own && circle.contains_key(&own));
                    Notice::Peers(others.cloned().collect())
                }
                Some(poll) = polls.recv() => Notice::Poll(poll),
                () = sleep(QUIET) => Notice::Pulse,
            };
            orders.line(&notice).await?;
        }
    }

    /// Returns once the node has failed.
    async fn judge(
        &self,
        watch: &Watch,
        answers: &mut Answers,
        polls: &mpsc::Sender<Poll>,
        proofs: &watch::Sender<()>,
    ) -> Result<(), AgentError> {
        let Ok(image) = watch.programs.list().await else { return Ok(()) };
        let (mut text, mut additions) = (watch.additions.clone(), Arc::default());
        text.mark_changed();
        while !self.post.has_failed() {
            // An earlier connection's report may still be being checked.
            let mut monitor = watch.monitor.clone().lock_owned().await;
            let (asked, poll) = (Instant::now(), monitor.poll(SystemTime::now()));
            _ = polls.send(poll).await;
            let (line, turn) = match answers.line(MAX_LINE_BYTES).await {
                Err(AgentError::Breach(_)) => {
                    let turn = watch.long_reports.clone().lock_owned().await;
                    let line = timeout(3 * SILENCE, answers.line(MAX_LONG_REPORT_BYTES)).await;
                    (line.map_err(|_| AgentError::Silent)??, Some(turn))
                }
                line => (line?, None),
            };
            let latest = Some(text.borrow_and_update()).filter(watch::Ref::has_changed).map(|text| Arc::clone(&text));
            if let Some(latest) = latest {
                match own_list(&latest, &watch.kit) {
                    Ok(list) => additions = Arc::new(list),
                    Err(cause) => self.post.set(unlisted(cause)),
                }
            }
            let (image, additions, channel) = (image.clone(), additions.clone(), Mesh::channel(self.ticket));
            let verdict = blocking(move || {
                let (report, _turn) = (serde_json::from_slice::<Report>(&line).ok()?, turn);
                let checked = monitor.check(&report, &channel, &image, &additions);
                match monitor.verdict(SystemTime::now(), SILENCE) {
                    verdict @ Verdict::Failed(_) => Some(verdict),
                    verdict => checked.ok().map(|_| verdict),
                }
            });
            match verdict.await.ok_or(AgentError::Breach("a report that is not its TPM's answer"))? {
                Verdict::Failed(refusal) => self.post.set(failed(refusal)),
                // It was held back for too long to say anything of the present.
                Verdict::Stale { .. } => {}
                Verdict::Passed { .. } => {
                    proofs.send_replace(());
                    self.post.set(Standing::Passed);
                }
            }
            sleep_until(asked + POLL_INTERVAL).await;
        }
        Ok(())
    }
}

fn own_list(additions: &str, kit: &[Digest]) -> Result<AllowList, String> {
    let mut list = AllowList::parse(additions)?;
    kit.iter().for_each(|digest| list.allow(rackshare_stage::guest::AGENT, &digest.0));
    Ok(list)
}
