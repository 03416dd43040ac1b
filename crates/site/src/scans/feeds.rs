//! The feeds that are in use, each read from the database once.

use super::off_thread;
use crate::Failure;
use crate::engine::Engine;
use rackshare_advisories::Feed;
use rackshare_core::FeedId;
use rackshare_store::Store;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::sync::Mutex;

/// A release's, if the site has one.
#[derive(Default)]
pub(super) struct Current {
    pub id: Option<FeedId>,
    /// None also for one that cannot be read.
    pub opened: Option<Arc<Feed>>,
}

pub(super) struct Feeds {
    engine: Engine,
    store: Arc<Store>,
    opened: Mutex<BTreeMap<FeedId, Option<Arc<Feed>>>>,
}

impl Feeds {
    pub(super) fn new(engine: Engine, store: Arc<Store>) -> Self {
        Self { engine, store, opened: Mutex::default() }
    }

    pub(super) async fn current(&self, release: Option<&str>) -> Result<Current, Failure> {
        let Some(release) = release else { return Ok(Current::default()) };
        let (mut kept, state) = (self.opened.lock().await, self.engine.snapshot());
        kept.retain(|id, _| state.feeds.get(*id).is_some());
        let Some(id) = state.feed_of(release).map(|feed| feed.id) else { return Ok(Current::default()) };
        if let Some(opened) = kept.get(&id) {
            return Ok(Current { id: Some(id), opened: opened.clone() });
        }
        let replaced = || Failure::Later(format!("the advisories of {release} are being replaced; try again"));
        let content = self.store.feed_content(id).await?.ok_or_else(replaced)?;
        let opened = off_thread(|| Feed::open(content)).await?;
        let opened = opened.inspect_err(|error| tracing::error!("the feed of {release} cannot be read: {error}"));
        Ok(Current { id: Some(id), opened: kept.entry(id).or_insert(opened.ok().map(Arc::new)).clone() })
    }
}
