//! Spreading out what would otherwise all happen at once.

use std::time::Duration;
use tokio::sync::Mutex;
use tokio::time::Instant;

pub(super) struct Stagger {
    interval: Duration,
    next: Mutex<Instant>,
}

impl Stagger {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, next: Mutex::new(Instant::now()) }
    }

    /// In the order of arrival, and at once after a pause. One who gives up waiting delays nobody.
    pub(super) async fn turn(&self) {
        let mut next = self.next.lock().await;
        tokio::time::sleep_until(*next).await;
        *next = Instant::now() + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_first_goes_at_once_and_the_others_in_turn() {
        let (stagger, began) = (Stagger::new(Duration::from_secs(10)), Instant::now());
        let go = async || {
            stagger.turn().await;
            began.elapsed().as_secs()
        };
        let (first, impatient, second, third) =
            tokio::join!(biased; go(), tokio::time::timeout(Duration::from_secs(1), go()), go(), go());
        assert_eq!((first, impatient.ok(), second, third), (0, None, 10, 20));
        tokio::time::sleep(Duration::from_secs(100)).await;
        assert_eq!(go().await, 120);
    }
}
