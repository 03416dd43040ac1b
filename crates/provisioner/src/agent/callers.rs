//! The agents' port of a leg, and the connections that come to it from each address.

use super::{Agent, AgentError};
use crate::Locked;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// Connections from one address that wait to be greeted. Further ones are dropped.
const MAX_WAITING: usize = 2;
/// Between connections from one address, since each can cost the site a report.
const CALL_INTERVAL: Duration = Duration::from_millis(200);
/// How long an agent that lost its connection has to make another.
const AWAY: Duration = Duration::from_secs(30);
const MAX_TRIES: usize = 3;
/// How long a leg outlasts a hang-up that the agent has not confirmed, for the packet to leave it.
const FAREWELL: Duration = Duration::from_millis(250);

/// An entry whose [`Callers`] is gone is a few bytes, and there is one at most for each address.
type Lines = Arc<Mutex<HashMap<IpAddr, mpsc::Sender<TcpStream>>>>;

pub(crate) struct Switchboard {
    lines: Lines,
    _listening: AbortOnDropHandle<()>,
}

impl Switchboard {
    pub(crate) fn on(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let lines = Lines::default();
        let listening = tokio::spawn(listen(TcpListener::from_std(listener)?, lines.clone()));
        Ok(Self { lines, _listening: AbortOnDropHandle::new(listening) })
    }

    /// Takes the address over from whoever had it.
    pub(crate) fn line(&self, address: Ipv4Addr) -> mpsc::Receiver<TcpStream> {
        let (line, streams) = mpsc::channel(MAX_WAITING);
        self.lines.locked().insert(address.into(), line);
        streams
    }

    /// The same, for a stage.
    pub(crate) fn expect(&self, address: Ipv4Addr) -> Callers {
        let (streams, (greeted, arrivals)) = (self.line(address), mpsc::channel(1));
        Callers { arrivals, agent: None, greeting: AbortOnDropHandle::new(tokio::spawn(greet(streams, greeted))) }
    }
}

async fn listen(listener: TcpListener, lines: Lines) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => _ = lines.locked().get(&peer.ip()).map(|line| line.try_send(stream)),
            Err(error) => {
                tracing::debug!(%error, "cannot accept an agent");
                sleep(CALL_INTERVAL).await;
            }
        }
    }
}

async fn greet(mut streams: mpsc::Receiver<TcpStream>, greeted: mpsc::Sender<Agent>) {
    let mut has_complained = false;
    while let Some(stream) = streams.recv().await {
        match Agent::greet(stream).await {
            Ok(agent) => _ = greeted.send(agent).await,
            Err(error) if !std::mem::replace(&mut has_complained, true) => tracing::info!("turned away: {error}"),
            Err(_) => {}
        }
        sleep(CALL_INTERVAL).await;
    }
}

/// Work that can be begun again on another connection.
pub(crate) trait Job: Sync {
    type Outcome;

    fn run(&self, agent: &mut Agent) -> impl Future<Output = Result<Self::Outcome, AgentError>> + Send;
}

/// The agents that connect from one address. The newest counts: a machine that restarts does not hang up first.
pub(crate) struct Callers {
    arrivals: mpsc::Receiver<Agent>,
    agent: Option<Agent>,
    greeting: AbortOnDropHandle<()>,
}

async fn arrival(arrivals: &mut mpsc::Receiver<Agent>) -> Agent {
    match arrivals.recv().await {
        Some(agent) => agent,
        None => std::future::pending().await,
    }
}

impl Callers {
    pub(crate) async fn next(&mut self) -> &mut Agent {
        let agent = arrival(&mut self.arrivals).await;
        self.agent.insert(agent)
    }

    pub(crate) fn present(&mut self) -> Option<&mut Agent> {
        self.agent.as_mut()
    }

    /// None once no agent has been connected for half a minute.
    pub(crate) async fn next_unless_away(&mut self) -> Option<&mut Agent> {
        let away = async {
            if let Some(agent) = &mut self.agent {
                agent.idle().await;
            }
            self.agent = None;
            sleep(AWAY).await;
        };
        let agent = tokio::select! {
            agent = arrival(&mut self.arrivals) => agent,
            () = away => return None,
        };
        Some(self.agent.insert(agent))
    }

    /// Waits for an agent and runs the job on it, from the start again if it connects anew.
    pub(crate) async fn see_through<J: Job>(&mut self, job: &J) -> Result<J::Outcome, AgentError> {
        let mut agent = arrival(&mut self.arrivals).await;
        for tries_left in (0..MAX_TRIES).rev() {
            let newer = tokio::select! {
                outcome = job.run(self.agent.insert(agent)) => match outcome {
                    Err(AgentError::Lost) if tries_left > 0 => None,
                    outcome => return outcome,
                },
                newer = arrival(&mut self.arrivals) => Some(newer),
            };
            self.dismiss();
            agent = match newer {
                Some(newer) => newer,
                None => timeout(AWAY, arrival(&mut self.arrivals)).await.map_err(|_| AgentError::Lost)?,
            };
        }
        Err(AgentError::Lost)
    }

    /// Drops the connection, upon which an agent makes another.
    pub(crate) fn dismiss(&mut self) {
        self.agent = None;
    }

    /// Keeps each agent waiting without an order, so that it does not call again and again.
    pub(crate) async fn hold(&mut self) -> std::convert::Infallible {
        loop {
            self.next().await;
        }
    }

    /// Hangs up at once, and returns when the leg can go.
    pub(crate) async fn hang_up(self) {
        drop((self.greeting, self.arrivals));
        let Some(mut agent) = self.agent else { return };
        _ = agent.orders.0.shutdown().await;
        _ = timeout(FAREWELL, agent.idle()).await;
    }
}
