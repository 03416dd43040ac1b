//! Clears auctions' rounds as they come due, off the writer. A round that a crash broke off is simply cleared again.

use super::Engine;
use super::reconcile::backoff;
use crate::Failure;
use rackshare_core::MarketId;
use std::time::Duration;

/// How often a round is worked out when its nodes keep failing or being withdrawn meanwhile.
const TRIES: u32 = 3;
/// Sleeping counts elapsed time and rounds follow the wall clock, which can be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) async fn run(engine: Engine) {
    let (mut snapshots, mut failures) = (engine.watch(), 0);
    loop {
        let next = snapshots.borrow_and_update().next_round();
        let wait = next.map(|(due, _)| Duration::try_from(due.duration_since(engine.now())).unwrap_or_default());
        match (next, wait) {
            (Some((_, market)), Some(Duration::ZERO)) => match clear(&engine, market).await {
                Ok(()) => failures = 0,
                Err(_) => {
                    tokio::time::sleep(backoff(failures)).await;
                    failures += 1;
                }
            },
            _ => {
                let sleep = wait.map_or(Duration::MAX, |wait| wait.min(LONGEST_SLEEP));
                if let Ok(Err(_)) = tokio::time::timeout(sleep, snapshots.changed()).await {
                    return;
                }
            }
        }
    }
}

/// It fails only if the database does.
async fn clear(engine: &Engine, market: MarketId) -> Result<(), Failure> {
    engine.report(move |txn| txn.begin_round(market)).await;
    // One core is left to the API.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).max(1);
    for attempt in 1..=TRIES {
        let (state, now) = (engine.snapshot(), engine.now());
        let committed = match tokio::task::spawn_blocking(move || state.clear_round(market, now, threads)).await {
            Ok(None) => return Ok(()),
            Ok(Some(cleared)) => engine.write(move |txn| txn.commit_round(&cleared, attempt == TRIES)).await,
            Err(_) => Err(Failure::Bug),
        };
        match committed {
            Err(Failure::Refused(refusal)) => tracing::info!("clearing a round again, since {refusal}"),
            Err(Failure::Bug) => break,
            other => return other,
        }
    }
    tracing::error!("a round of the market {market} could not be cleared; its bids stay open");
    engine.report(move |txn| txn.abandon_round(market)).await;
    Ok(())
}
