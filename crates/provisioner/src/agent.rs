//! One connection from a node's agent. A tenant may be at the other end, so every line and every wait has a limit.

mod callers;
mod limits;

pub(crate) use callers::{Callers, Job, Switchboard};

use rackshare_stage::{Answer, Hello, MAX_LINE_BYTES, Order, PULSE, VERSION};
use rustix::net::sockopt;
use serde::Serialize;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::{Instant, sleep_until, timeout};

const SILENCE: Duration = PULSE.saturating_mul(6);
const MAX_HELLO_BYTES: u64 = 1024;
/// An agent that says more is read no faster.
const LINE_INTERVAL: Duration = Duration::from_millis(100);
/// The kernel probes an idle connection this often, and ends it when three in a row get no answer.
const KEEPALIVE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum AgentError {
    #[error("the connection to the node's agent broke")]
    Lost,
    #[error("the node's agent said nothing for {} s", SILENCE.as_secs())]
    Silent,
    #[error("the node's agent did not finish in {} minutes", .0.as_secs() / 60)]
    Slow(Duration),
    #[error("the node's agent sent {0}")]
    Breach(&'static str),
    /// In the agent's words, or ours.
    #[error("{0}")]
    Failed(String),
}

impl AgentError {
    pub(crate) const UNASKED: Self = Self::Breach("an answer that does not fit the order");
}

pub(crate) struct Agent {
    pub(crate) hello: Hello,
    pub(crate) answers: Answers,
    pub(crate) orders: Orders,
}

pub(crate) struct Answers {
    reader: BufReader<OwnedReadHalf>,
    /// What has come of the next line, so that a wait can be cancelled.
    line: Vec<u8>,
}

pub(crate) struct Orders(OwnedWriteHalf);

impl Agent {
    async fn greet(stream: TcpStream) -> Result<Self, AgentError> {
        let (mut answers, orders) = split(stream)?;
        let line = timeout(PULSE, answers.line(MAX_HELLO_BYTES)).await.map_err(|_| AgentError::Silent)??;
        let hello: Hello = serde_json::from_slice(&line).map_err(|_| AgentError::Breach("no greeting"))?;
        if hello.version != VERSION {
            return Err(AgentError::Breach("another version's greeting; build the stage again"));
        }
        if !limits::is_boot_id(&hello.boot_id) {
            return Err(AgentError::Breach("no boot id"));
        }
        Ok(Self { hello, answers, orders })
    }

    /// For an order that no bytes follow.
    pub(crate) async fn ask(&mut self, order: &Order, patience: Duration) -> Result<Answer, AgentError> {
        self.answers.during(self.orders.line(order), patience).await
    }

    /// Returns when an agent without an order has gone, or has spoken out of turn.
    async fn idle(&mut self) {
        // A last pulse may cross the end of an order.
        while matches!(self.answers.next().await, Ok(Answer::Working)) {
            tokio::time::sleep(LINE_INTERVAL).await;
        }
    }
}

pub(crate) fn split(stream: TcpStream) -> Result<(Answers, Orders), AgentError> {
    configure(&stream).map_err(|_| AgentError::Lost)?;
    let (reader, writer) = stream.into_split();
    Ok((Answers { reader: BufReader::new(reader), line: Vec::new() }, Orders(writer)))
}

fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE)?;
    Ok(sockopt::set_tcp_keepcnt(stream, 3)?)
}

impl Answers {
    /// The answer to the order that `sending` writes. It is listened for meanwhile, since the agent may give up early.
    pub(crate) async fn during(
        &mut self,
        sending: impl Future<Output = Result<(), AgentError>>,
        patience: Duration,
    ) -> Result<Answer, AgentError> {
        let exchange = async {
            let mut outcome = std::pin::pin!(self.outcome());
            tokio::select! {
                biased;
                sent = sending => match sent {
                    Ok(()) => outcome.await,
                    // It may have said why before it hung up.
                    Err(AgentError::Lost) => outcome.await.and(Err(AgentError::Lost)),
                    Err(error) => Err(error),
                },
                early = &mut outcome => early.and(Err(AgentError::UNASKED)),
            }
        };
        timeout(patience, exchange).await.map_err(|_| AgentError::Slow(patience))?
    }

    /// The next answer that is not a pulse.
    pub(crate) async fn outcome(&mut self) -> Result<Answer, AgentError> {
        let mut next_pulse = Instant::now();
        loop {
            match timeout(SILENCE, self.next()).await.map_err(|_| AgentError::Silent)?? {
                Answer::Working => sleep_until(next_pulse).await,
                Answer::Failed { reason } => return Err(AgentError::Failed(limits::reason(&reason))),
                answer => return Ok(answer),
            }
            next_pulse = Instant::now() + LINE_INTERVAL;
        }
    }

    async fn next(&mut self) -> Result<Answer, AgentError> {
        limits::answer(&self.line(MAX_LINE_BYTES).await?)
    }

    /// After a line that is too long, a call with a higher limit goes on with it.
    pub(crate) async fn line(&mut self, max_bytes: u64) -> Result<Vec<u8>, AgentError> {
        let mut rest = (&mut self.reader).take(max_bytes - self.line.len() as u64);
        rest.read_until(b'\n', &mut self.line).await.map_err(|_| AgentError::Lost)?;
        match (self.line.ends_with(b"\n"), rest.limit()) {
            (true, _) => Ok(std::mem::take(&mut self.line)),
            (false, 0) => Err(AgentError::Breach("a line that is too long")),
            (false, _) => Err(AgentError::Lost),
        }
    }
}

impl Orders {
    pub(crate) async fn line(&mut self, message: &(impl Serialize + Sync)) -> Result<(), AgentError> {
        let mut line = serde_json::to_vec(message).map_err(|error| AgentError::Failed(error.to_string()))?;
        line.push(b'\n');
        self.bytes(&line).await
    }

    pub(crate) async fn bytes(&mut self, bytes: &[u8]) -> Result<(), AgentError> {
        self.0.write_all(bytes).await.map_err(|_| AgentError::Lost)
    }
}
