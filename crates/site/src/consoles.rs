//! Serial consoles. Each leased node's output is recorded for that lease alone, and shared among those who watch.

use crate::engine::Engine;
use bytes::{Bytes, BytesMut};
use rackshare_core::model::Machine;
use rackshare_core::{LeaseId, NodeId, State};
use rackshare_hardware::{Console, DeviceError};
use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{broadcast, mpsc};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A log is two files of this size, so the last 512 KiB at least are kept.
const LOG_PART_BYTES: u64 = 512 << 10;
const LONGEST_RETRY: Duration = Duration::from_secs(15);

struct Session {
    output: broadcast::Sender<Bytes>,
    input: mpsc::Sender<Bytes>,
    task: AbortOnDropHandle<()>,
}

type Tenure = (LeaseId, NodeId);

fn tenure(machine: &Machine) -> Option<Tenure> {
    Some((machine.holder()?, machine.id))
}

pub(crate) struct Consoles {
    engine: Engine,
    folder: PathBuf,
    sessions: Mutex<BTreeMap<Tenure, Session>>,
}

impl Consoles {
    pub(crate) fn new(engine: Engine, folder: PathBuf) -> Self {
        Self { engine, folder, sessions: Mutex::default() }
    }

    fn sessions(&self) -> MutexGuard<'_, BTreeMap<Tenure, Session>> {
        self.sessions.lock().expect("nothing panics with the lock")
    }

    /// The older part, then the newer.
    fn log_files(&self, (lease, node): Tenure) -> [PathBuf; 2] {
        ["old", "log"].map(|part| self.folder.join(format!("{lease}_{node}.{part}")))
    }

    /// The node's output from now on, and its keyboard. None once the lease no longer has the node.
    pub(crate) fn attach(&self, held: Tenure) -> Option<(broadcast::Receiver<Bytes>, mpsc::Sender<Bytes>)> {
        let mut sessions = self.sessions();
        // Checked under the lock, so that no session starts after the end of its lease was dealt with.
        self.engine.snapshot().machines.get(held.1).filter(|machine| tenure(machine) == Some(held))?;
        if let Some(session) = sessions.get(&held) {
            return Some((session.output.subscribe(), session.input.clone()));
        }
        let ((output, watcher), (input, typed)) = (broadcast::channel(64), mpsc::channel(16));
        let recorder = Recorder { files: self.log_files(held), output: output.clone(), typed };
        let task = AbortOnDropHandle::new(tokio::spawn(recorder.run(self.engine.clone(), held.1)));
        sessions.insert(held, Session { output, input: input.clone(), task });
        Some((watcher, input))
    }

    pub(crate) async fn log(&self, held: Tenure) -> Vec<u8> {
        let mut log = Vec::new();
        for file in self.log_files(held) {
            // There is no file until the node has printed something.
            log.extend(tokio::fs::read(file).await.unwrap_or_default());
        }
        log
    }

    /// Records each leased node from its first power-on, and forgets its output when the lease ends.
    pub(crate) async fn run(self: Arc<Self>) {
        let mut snapshots = self.engine.watch();
        if let Err(error) = self.remove_stale_logs(&self.engine.snapshot()) {
            tracing::warn!("old console logs could not be removed: {error}");
        }
        let mut seen = Arc::new(State::default());
        while snapshots.changed().await.is_ok() {
            let state = snapshots.borrow_and_update().clone();
            for (old, new) in state.machines.changed_since(&seen.machines) {
                if let Some(ended) = old.and_then(tenure).filter(|held| new.and_then(tenure) != Some(*held)) {
                    self.close(ended);
                }
                if let Some(held) = new.filter(|machine| !machine.power.is_off()).and_then(tenure) {
                    self.attach(held);
                }
            }
            seen = state;
        }
    }

    fn close(&self, held: Tenure) {
        let (session, files) = (self.sessions().remove(&held), self.log_files(held));
        tokio::spawn(async move {
            if let Some(session) = session {
                session.task.abort();
                let _ = session.task.await;
            }
            for file in files {
                // What is left is removed at the next start.
                let _ = tokio::fs::remove_file(file).await;
            }
        });
    }

    fn remove_stale_logs(&self, state: &State) -> io::Result<()> {
        let held = state.machines.iter().filter_map(|machine| tenure(machine));
        let live: std::collections::BTreeSet<_> = held.flat_map(|held| self.log_files(held)).collect();
        for entry in std::fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if !live.contains(&path) {
                std::fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

struct Recorder {
    files: [PathBuf; 2],
    output: broadcast::Sender<Bytes>,
    typed: mpsc::Receiver<Bytes>,
}

impl Recorder {
    /// Connects again whenever the BMC drops the line. Those who watch stay connected meanwhile.
    async fn run(mut self, engine: Engine, node: NodeId) {
        let mut delay = Duration::ZERO;
        while let Some(node) = engine.snapshot().nodes.get(node).cloned() {
            let began = Instant::now();
            let connected = async {
                let bmc = engine.bmc_driver(&node)?;
                bmc.patience().limit(bmc.console()).await
            };
            let why = match connected.await {
                Ok(console) => {
                    self.relay(console).await.map_or_else(|error| error.to_string(), |()| "the BMC hung up".into())
                }
                Err(DeviceError::Unsupported(why)) => {
                    // Only an operator can change that, so there is no hurry.
                    tokio::time::sleep(engine.world.config.sweep.unsigned_abs()).await;
                    why.into()
                }
                Err(error) => error.to_string(),
            };
            delay = if began.elapsed() > 2 * LONGEST_RETRY { Duration::ZERO } else { delay };
            if delay.is_zero() {
                tracing::info!("the console of {} is connecting again: {why}", node.name);
            }
            delay = (delay * 2).clamp(Duration::from_millis(200), LONGEST_RETRY);
            tokio::time::sleep(delay).await;
        }
    }

    async fn relay(&mut self, console: Box<dyn Console>) -> io::Result<()> {
        let (mut screen, mut keyboard) = tokio::io::split(console);
        let Self { files, output, typed } = self;
        let show = async {
            let mut bytes = BytesMut::with_capacity(4096);
            while screen.read_buf(&mut bytes).await? > 0 {
                let chunk = Bytes::copy_from_slice(&bytes);
                // A full disk costs the log, not the live console.
                let _ = append(files, chunk.clone()).await;
                // Perhaps nobody is watching.
                let _ = output.send(chunk);
                bytes.clear();
            }
            Ok(())
        };
        let press = async {
            while let Some(keys) = typed.recv().await {
                keyboard.write_all(&keys).await?;
            }
            Ok(())
        };
        tokio::select! { ended = show => ended, ended = press => ended }
    }
}

/// The file is opened each time, so that thousands of quiet nodes do not hold one each.
async fn append(files: &[PathBuf; 2], bytes: Bytes) -> io::Result<()> {
    let [older, newer] = files.clone();
    let work = move || {
        let mut file = std::fs::File::options().create(true).append(true).open(&newer)?;
        std::io::Write::write_all(&mut file, &bytes)?;
        if file.metadata()?.len() >= LOG_PART_BYTES { std::fs::rename(newer, older) } else { Ok(()) }
    };
    tokio::task::spawn_blocking(work).await?
}
