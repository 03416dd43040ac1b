//! Trying again, without flooding the log.

use std::fmt::Display;
use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(25);
/// For calls to the site, so that work resumes soon after it is back.
pub(crate) const SITE_DELAY: Duration = Duration::from_secs(1);
/// How long the site may take to start a feed or a stream, which the client leaves unlimited.
pub(crate) const SITE_PATIENCE: Duration = Duration::from_secs(30);
/// For disks and legs, whose faults usually wait for an operator.
pub(crate) const LOCAL_DELAY: Duration = Duration::from_secs(5);

pub(crate) struct Retry {
    doing: String,
    delay: Duration,
    longest_delay: Duration,
    last_error: Option<String>,
}

impl Retry {
    /// `doing` completes "cannot …".
    pub(crate) fn new(doing: impl Into<String>, longest_delay: Duration) -> Self {
        Self { doing: doing.into(), delay: FIRST_DELAY, longest_delay, last_error: None }
    }

    /// Logs the error unless it is the same as the last one, and says whether it was news.
    pub(crate) fn failed(&mut self, error: &dyn Display) -> bool {
        let error = error.to_string();
        let is_news = self.last_error.as_ref() != Some(&error);
        if is_news {
            tracing::warn!("cannot {}, and will keep trying: {error}", self.doing);
            self.last_error = Some(error);
        }
        is_news
    }

    pub(crate) fn succeeded(&mut self) {
        if self.last_error.take().is_some() {
            tracing::info!("can {} again", self.doing);
        }
        self.delay = FIRST_DELAY;
    }

    pub(crate) async fn pause(&mut self) {
        tokio::time::sleep(self.delay).await;
        self.delay = self.longest_delay.min(self.delay * 2);
    }

    pub(crate) async fn until_done<T, E: Display, F>(mut self, mut attempt: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, E>>,
    {
        loop {
            match attempt().await {
                Ok(value) => {
                    self.succeeded();
                    return value;
                }
                Err(error) => self.failed(&error),
            };
            self.pause().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_error_is_not_news() {
        let mut retry = Retry::new("test", SITE_DELAY);
        assert_eq!(["refused", "refused", "down"].map(|error| retry.failed(&error)), [true, false, true]);
        retry.succeeded();
        assert!(retry.failed(&"down"));
    }
}
