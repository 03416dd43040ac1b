//! What every long-running command needs: a log, a runtime, and a way to be stopped.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Runs `work` with a token that SIGINT, SIGTERM and SIGHUP cancel.
pub(crate) fn run(work: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let level = std::env::var("RACKSHARE_LOG").map_or(Ok(LevelFilter::INFO), |level| level.parse());
    let level = level.map_err(|_| anyhow::anyhow!("RACKSHARE_LOG is one of off, error, warn, info and debug"))?;
    // The libraries' own debug lines can hold what was sent, secrets too.
    let ours = Targets::new().with_target("rackshare", level).with_default(level.min(LevelFilter::WARN));
    // It complains of every node that is off, and of any junk that one sends.
    let ours = ours.with_target("boringtun", LevelFilter::OFF);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(ours).init();

    // Each disk layer, session and console takes a descriptor, and the usual soft limit is 1024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum.map(|most| most.min(1 << 16)), maximum })?;

    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let (mut signals, stop) = (signal(kind)?, stop.clone());
            tokio::spawn(async move { signals.recv().await.inspect(|()| stop.cancel()) });
        }
        work(stop).await
    });
    runtime.shutdown_timeout(std::time::Duration::from_secs(2));
    outcome
}
