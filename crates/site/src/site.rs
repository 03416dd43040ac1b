//! Opening a data directory and putting the site's parts together.

use crate::consoles::Consoles;
use crate::engine::{Engine, Surroundings};
use crate::files::{self, At, write_private};
use crate::link::Link;
use crate::notices::Notices;
use crate::scans::Scans;
use crate::{Config, Endpoint, Keys, StartError, hooks, http, listen};
use rackshare_core::{Credential, Secret};
use rackshare_hardware::Simulator;
use rackshare_store::Store;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::task::JoinSet;

/// What every request can reach.
pub(crate) struct Services {
    pub engine: Engine,
    pub store: Arc<Store>,
    pub link: Arc<Link>,
    pub consoles: Arc<Consoles>,
    pub notices: Arc<Notices>,
    pub scans: Arc<Scans>,
}

pub struct Site {
    services: Arc<Services>,
    router: axum::Router,
    folder: PathBuf,
    tasks: JoinSet<()>,
    _lock: std::fs::File,
}

fn load_key(path: &Path, database_exists: bool) -> Result<Keys, StartError> {
    if !path.try_exists().at(path)? {
        if database_exists {
            return Err(StartError::KeyLost(path.into()));
        }
        write_private(path, &rand::random::<[u8; 32]>()).at(path)?;
    }
    let key = std::fs::read(path).at(path)?.try_into().map_err(|_| StartError::KeyLost(path.into()))?;
    Ok(Keys::new(&key))
}

impl Site {
    /// Creates the folder if there is none. Leases start and end, and hardware moves, from here on.
    pub async fn open(folder: &Path, config: Config) -> Result<Self, StartError> {
        config.check()?;
        let folder = std::path::absolute(folder).at(folder)?;
        let [database, key, consoles, simulated] =
            ["site.db", "site.key", "consoles", "simulated.jsonl"].map(|name| folder.join(name));
        files::private_folder(&consoles)?;
        let lock = files::lock(&folder)?;
        let keys = Arc::new(load_key(&key, database.try_exists().at(&database)?)?);
        let store = Arc::new(Store::open_file(&database).await?);
        let world = Surroundings {
            journal: store.clone(),
            keys: keys.clone(),
            simulator: Simulator::open(&simulated).at(&simulated)?,
            config,
            clock: Box::new(jiff::Timestamp::now),
            entropy: Box::new(rand::random),
        };
        let mut tasks = JoinSet::new();
        let engine = Engine::start(world, &mut tasks).await?;
        let state = engine.snapshot();
        if state.tokens.iter().any(|token| token.local && token.digest != Keys::digest(&keys.local_token(token.id))) {
            return Err(StartError::KeyLost(key));
        }
        let consoles = Arc::new(Consoles::new(engine.clone(), consoles));
        // Opening a console takes it from whoever has it.
        if engine.require_active().is_ok() {
            tasks.spawn(consoles.clone().run());
        }
        let notices = Arc::new(Notices::new(engine.clone()));
        tasks.spawn(notices.clone().run());
        tasks.spawn(hooks::run(engine.clone()));
        let (link, scans) = (Arc::<Link>::default(), Arc::new(Scans::new(engine.clone(), store.clone())));
        tasks.spawn(scans.clone().follow_feeds());
        tasks.spawn(scans.clone().give_up_without_provisioner(link.clone()));
        let services = Arc::new(Services { engine, store, link, consoles, notices, scans });
        Ok(Self { router: http::router(services.clone()), services, folder, tasks, _lock: lock })
    }

    pub async fn operator_token(&self) -> Result<Secret, StartError> {
        self.local_token(Credential::Operator).await
    }

    pub async fn provisioner_token(&self) -> Result<Secret, StartError> {
        self.local_token(Credential::Provisioner).await
    }

    async fn local_token(&self, credential: Credential) -> Result<Secret, StartError> {
        let keys = self.services.engine.world.keys.clone();
        let token = self.services.engine.write(move |txn| {
            Ok(keys.local_token(txn.local_token(credential, |id| Keys::digest(&keys.local_token(id)))))
        });
        Ok(token.await?)
    }

    pub fn listen(&mut self, listener: std::net::TcpListener) -> Result<Endpoint, StartError> {
        let tls = &self.services.engine.world.config.tls;
        let (endpoint, task) = listen::listen(listener, self.router.clone(), tls, &self.folder)?;
        self.tasks.spawn(task);
        Ok(endpoint)
    }

    pub async fn provisioner_connected(&self) {
        self.services.link.connected().await;
    }

    /// Returns only if a part of the site has crashed, after which it must not go on.
    pub async fn crashed(&mut self) -> StartError {
        loop {
            match self.tasks.join_next().await {
                Some(Ok(())) => {}
                Some(Err(crash)) => return crash.into(),
                None => return crate::Failure::Stopping.into(),
            }
        }
    }

    /// Nodes keep running. Whatever is unfinished is taken up at the next start, as after a crash.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.services.engine.bmcs.close_sessions(std::time::Duration::ZERO).await;
        self.services.store.close().await;
    }
}
