//! A provisioner on the orders of a site.

use crate::retry::{Retry, SITE_DELAY, SITE_PATIENCE};
use crate::scans::Calls;
use crate::streams::Streams;
use crate::{Error, Provisioner, Running};
use rackshare_api::{Client, ClientError};
use std::convert::Infallible;
use std::sync::Arc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
enum FeedError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("it took the connection, but did not answer")]
    Silent,
}

impl Provisioner {
    /// Follows the site's orders, reconnecting for ever, until `stop`. Then flushes every volume and removes every leg.
    pub async fn run(self, client: Client, stop: CancellationToken) -> Result<(), Error> {
        let running = self.start(stop.clone())?;
        let (disks, uploads, doors) = (running.disks.clone(), running.uploads.clone(), running.exports.doors.clone());
        let streams = Arc::new(Streams::new(client.clone(), disks, uploads, doors, stop.clone()));
        let calls = Calls::new(client.clone(), running.scans.clone(), stop.clone());
        let feed = Feed { running: &running, client: &client, streams, calls };
        tokio::select! {
            // Nothing is reported after the stop: what is closed then is still wanted.
            biased;
            () = stop.cancelled() => {}
            never = running.outbox.deliver(&client) => match never {},
            never = running.disks.pulse(running.hello.id) => match never {},
            never = feed.follow() => match never {},
        }
        running.stopped().await;
        Ok(())
    }
}

struct Feed<'a> {
    running: &'a Running,
    client: &'a Client,
    streams: Arc<Streams>,
    calls: Calls,
}

impl Feed<'_> {
    async fn follow(&self) -> Infallible {
        let mut retry = Retry::new("get work from the site", SITE_DELAY);
        loop {
            let Err(error) = self.read(&mut retry).await;
            retry.failed(&error);
            retry.pause().await;
        }
    }

    async fn read(&self, retry: &mut Retry) -> Result<Infallible, FeedError> {
        let Running { hello, outbox, tasks, .. } = self.running;
        outbox.room().await;
        let mut lines = timeout(SITE_PATIENCE, self.client.work(hello)).await.map_err(|_| FeedError::Silent)??;
        loop {
            let mut work = lines.next().await?;
            for order in work.streams.drain(..) {
                tasks.spawn(self.streams.take(order));
            }
            let calls = work.scans.take();
            self.running.take(work);
            calls.into_iter().for_each(|calls| self.calls.take(calls, tasks));
            retry.succeeded();
            outbox.room().await;
        }
    }
}
