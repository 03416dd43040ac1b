//! The provisioner against a scripted site, with real initiators and boot clients.

mod gateway;
mod initiator;
mod legs;
mod network;
mod orders;
mod site;
mod talk;

use std::time::Duration;

/// Only a failing test waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

async fn in_time<T>(waiting_for: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("timed out waiting for {waiting_for}"))
}

async fn eventually(waiting_for: &str, mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    in_time(waiting_for, poll).await;
}
