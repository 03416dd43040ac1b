//! One task for each record that has work outstanding, and none for the others.

use crate::engine::Engine;
use rackshare_core::State;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;

/// Doubles from a second up to `longest`, less up to a quarter, so that what failed together is not retried together.
pub(crate) fn backoff(failures: u32, longest: Duration) -> Duration {
    Duration::from_secs(1 << failures.min(20)).min(longest).mul_f64(rand::random_range(0.75..=1.0))
}

struct Running {
    nudge: Arc<Notify>,
    /// There is news that the task may have ended without seeing.
    again: bool,
}

/// `news` names the records that have new work between two states; after a start, the first is empty. `errand` does a
/// record's work until none is left, and is nudged when more comes. A record never has two at once.
pub(crate) async fn run<K: Copy + Ord + Send + 'static, F: Future<Output = ()> + Send + 'static>(
    engine: Engine,
    news: impl Fn(&State, &State) -> Vec<K>,
    errand: impl Fn(K, Arc<Notify>) -> F,
) {
    let (mut snapshots, mut seen) = (engine.watch(), Arc::new(State::default()));
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::<K, Running>::new());
    loop {
        let due = tokio::select! {
            Some(ended) = tasks.join_next() => {
                let key = ended.expect("an errand crashed");
                running.remove(&key).filter(|task| task.again).map(|_| key).into_iter().collect()
            }
            changed = snapshots.changed() => {
                if changed.is_err() {
                    return;
                }
                let before = std::mem::replace(&mut seen, snapshots.borrow_and_update().clone());
                news(&before, &seen)
            }
        };
        for key in due {
            if let Some(task) = running.get_mut(&key) {
                task.again = true;
                task.nudge.notify_one();
            } else {
                let nudge = Arc::new(Notify::new());
                let work = errand(key, nudge.clone());
                running.insert(key, Running { nudge, again: false });
                tasks.spawn(async move {
                    work.await;
                    key
                });
            }
        }
    }
}
