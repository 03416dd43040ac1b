//! One switch: its kept session, and the rounds that carry out a batch.

use crate::config::Config;
use crate::dialects::{Speech, speech};
use crate::plan::Planner;
use crate::rounds::{Progress, Round, blame, jobs, next_round};
use crate::session::{Reply, Session};
use crate::{Applied, Batch, Error, Login, Ports, Result, neighbours};
use rackshare_core::PortName;
use rackshare_core::model::{Dialect, Interface, Neighbours};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Shut, change and open, with room for a switch that takes only part of each.
const MOST_ROUNDS: usize = 6;

/// Calls take turns, on one session.
pub struct Driver {
    speech: &'static dyn Speech,
    login: Login,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    session: Option<Session>,
    /// False at first, since an earlier run may have been cut off between a change and its save.
    is_saved: bool,
}

impl Driver {
    /// Commands that were typed ahead may still run for this long after the line is lost.
    pub const DEADLINE: Duration = Duration::from_secs(60);

    /// Contacts nothing yet.
    pub fn new(dialect: Dialect, login: Login) -> Self {
        Self { speech: speech(dialect), login, line: Mutex::default() }
    }

    /// The session is kept only if the exchange ran to its end.
    async fn exchange(&self, line: &mut Line, commands: &[&str]) -> Result<Vec<Reply>> {
        let mut session = match line.session.take() {
            Some(session) => session,
            None => Session::open(&self.login, self.speech.manner().terminal).await?,
        };
        let replies = session.exchange(commands).await?;
        line.session = Some(session);
        Ok(replies)
    }

    /// For commands that change nothing. Switches close idle sessions, which shows only now.
    async fn ask(&self, line: &mut Line, commands: &[&str]) -> Result<Vec<Reply>> {
        let was_kept = line.session.is_some();
        match self.exchange(line, commands).await {
            Err(Error::Dropped) if was_kept => self.exchange(line, commands).await,
            other => other,
        }
    }

    /// A session that gives no configuration may be stuck in some mode, and is ended.
    fn config(&self, line: &mut Line, replies: &[Reply]) -> Result<Config> {
        self.parse(replies).inspect_err(|_| line.session = None)
    }

    async fn read_config(&self, line: &mut Line) -> Result<Config> {
        let replies = self.ask(line, self.speech.manner().read).await?;
        self.config(line, &replies)
    }

    fn parse(&self, replies: &[Reply]) -> Result<Config> {
        for (command, reply) in self.speech.manner().read.iter().zip(replies) {
            if let Some(complaint) = reply.complaint(true) {
                return Err(Error::Refused { command: (*command).into(), complaint });
            }
        }
        let config = self.speech.parse(&replies.iter().map(|reply| &*reply.text).collect::<Vec<_>>())?;
        if config.links.is_empty() { Err(Error::Garbled("it lists no port")) } else { Ok(config) }
    }

    fn interface(&self, name: &PortName) -> Option<Interface> {
        self.speech.dialect().recognise(name.as_str())
    }

    fn states<'a>(&self, config: &Config, names: impl IntoIterator<Item = &'a PortName>) -> Ports {
        names.into_iter().filter_map(|name| Some((name.clone(), config.state(&self.interface(name)?)?))).collect()
    }

    /// Ports that the switch lacks are left out.
    pub async fn read(&self, ports: &[PortName]) -> Result<Ports> {
        Ok(self.states(&self.read_config(&mut *self.line.lock().await).await?, ports))
    }

    pub async fn neighbours(&self, ports: &[PortName]) -> Result<BTreeMap<PortName, Neighbours>> {
        let manner = self.speech.manner();
        let commands = [&[manner.lldp, manner.macs], manner.read].concat();
        let mut line = self.line.lock().await;
        let replies = self.ask(&mut line, &commands).await?;
        let config = self.config(&mut line, &replies[2..])?;
        // A switch may have LLDP turned off, but it has a MAC table.
        if let Some(complaint) = replies[1].complaint(true) {
            return Err(Error::Refused { command: manner.macs.into(), complaint });
        }
        let (lldp, macs) =
            (self.speech.lldp(&replies[0].text), neighbours::macs(self.speech.dialect(), &replies[1].text));
        let heard = |name: &PortName| {
            let port = self.interface(name)?;
            let carrier = config.links.get(&port)?.bond.as_ref();
            let macs = macs.iter().filter(|(at, _)| *at == port || Some(at) == carrier).map(|(_, mac)| mac.clone());
            let lldp = lldp.iter().filter(|(at, _)| *at == port).map(|(_, id)| id.clone());
            Some((name.clone(), Neighbours { lldp: lldp.collect(), macs: macs.collect() }))
        };
        Ok(ports.iter().filter_map(heard).collect())
    }

    /// Writes what differs, reads it back and saves it.
    pub async fn apply(&self, batch: &Batch) -> Applied<Error> {
        let mut applied = Applied::default();
        let config = self.converge(&mut *self.line.lock().await, batch, &mut applied).await;
        applied.seen = config.map(|config| self.states(&config, batch.ports.keys().chain(&batch.uplinks)));
        applied
    }

    async fn converge(&self, line: &mut Line, batch: &Batch, applied: &mut Applied<Error>) -> Result<Config> {
        let manner = self.speech.manner();
        applied.read_at = Instant::now();
        applied.transcript.extend(manner.read.iter().map(|command| format!("> {command}")));
        let mut config = self.read_config(line).await?;
        let mut jobs = jobs(self.speech.dialect(), batch, &mut applied.failures);
        let mut given_up = false;
        for number in 1..=MOST_ROUNDS + 1 {
            let planner = Planner { speech: self.speech, batch, config: &config };
            let round = next_round(&planner, &mut jobs, number >= MOST_ROUNDS);
            let only_shuts = jobs.iter().all(|progress| progress.failure.is_some() || progress.last.is_empty());
            let must_save = manner.save.is_some() && !line.is_saved && !(batch.ports.is_empty() && number == 1);
            if (round.commands.is_empty() || (given_up && only_shuts)) && !must_save {
                break;
            }
            given_up = only_shuts;
            for (name, port) in jobs.iter().filter(|progress| !progress.last.is_empty()).flat_map(|p| p.job.ports()) {
                applied.written.entry(name.clone()).or_insert_with(|| config.state(port).unwrap_or_default());
            }
            config = self.send(line, &round, &mut jobs, applied).await?;
        }
        for progress in jobs {
            let names = progress.job.ports().into_iter().map(|(name, _)| name.clone());
            applied.failures.extend(names.filter_map(|name| Some((name, progress.failure.clone()?))));
        }
        Ok(config)
    }

    /// The changes, a reading, and after the last changes the save, all in one round trip.
    async fn send(
        &self,
        line: &mut Line,
        round: &Round,
        jobs: &mut [Progress],
        applied: &mut Applied<Error>,
    ) -> Result<Config> {
        let manner = self.speech.manner();
        let save = manner.save.filter(|_| round.is_last);
        let changes = round.commands.iter().map(|(_, command)| &**command);
        let commands: Vec<_> = changes.chain(manner.read.iter().copied()).chain(save).collect();
        line.is_saved = false;
        applied.read_at = Instant::now();
        let replies = self.exchange(line, &commands).await.inspect_err(|_| {
            applied.settles = Some(Instant::now() + Self::DEADLINE);
            applied.transcript.extend(commands.iter().map(|command| format!("> {command}")));
        })?;
        let reading = round.commands.len()..round.commands.len() + manner.read.len();
        for (position, (command, reply)) in commands.iter().zip(&replies).enumerate() {
            applied.transcript.push(format!("> {command}"));
            let shown = reply.text.lines().filter(|line| !reading.contains(&position) && !line.trim().is_empty());
            applied.transcript.extend(shown.map(Into::into));
        }
        for ((job, command), reply) in round.commands.iter().zip(&replies) {
            let Some(complaint) = reply.complaint(false) else { continue };
            match job {
                Some(job) => jobs[*job].complaint = Some(format!("the switch answered `{command}` with: {complaint}")),
                None => blame(self.speech.dialect(), jobs, &complaint),
            }
        }
        let config = self.config(line, &replies[reading])?;
        if let Some((command, reply)) = save.zip(replies.last()) {
            let unconfirmed = self.speech.confirms_save().filter(|words| !reply.text.contains(words));
            let unconfirmed = unconfirmed.map(|words| format!("no `{words}`, but `{}`", reply.summary(20)));
            if let Some(complaint) = reply.complaint(false).or(unconfirmed) {
                return Err(Error::Refused { command: command.into(), complaint });
            }
            line.is_saved = true;
        }
        Ok(config)
    }
}
