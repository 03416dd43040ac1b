//! Delivers the messages that the core queues: each subscription's in order and at least once, and apart from all
//! others.

mod guard;
mod mail;
mod rate;
mod resolver;
mod webhook;

pub use guard::WebhookConfig;
pub use mail::{SmtpConfig, SmtpTls};
pub(crate) use webhook::secret as webhook_secret;

use crate::engine::Engine;
use crate::{Failure, errands};
use jiff::SignedDuration;
use rackshare_core::model::{Notice, Subscription, Target};
use rackshare_core::{State, SubscriptionId};
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(24);

/// Why a message was not delivered.
struct Undelivered {
    /// For the project to read.
    reason: String,
    /// The least time until another try. None if there is to be none.
    pause: Option<Duration>,
}

impl Undelivered {
    fn because(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), pause: Some(Duration::ZERO) }
    }
}

fn is_given_up(notice: &Notice, now: jiff::Timestamp, failure: &Undelivered) -> bool {
    failure.pause.is_none() || now.duration_since(notice.at) >= GIVE_UP_AFTER
}

pub(crate) struct Notices {
    engine: Engine,
    webhooks: webhook::Webhooks,
    mailer: mail::Mailer,
}

impl Notices {
    pub(crate) fn new(engine: Engine) -> Self {
        let mailer = mail::Mailer::new(engine.world.config.smtp.clone());
        Self { webhooks: webhook::Webhooks::new(engine.clone()), mailer, engine }
    }

    /// Refuses a new subscription that nothing would be sent to. Its target is not contacted.
    pub(crate) async fn check(&self, subscription: &Subscription) -> Result<(), Failure> {
        match &subscription.target {
            Target::Email { address } => self.mailer.check(address),
            Target::Webhook { origin, .. } => self.webhooks.check(origin).await,
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let news = |before: &State, state: &State| {
            state.notices.changed_since(&before.notices).filter_map(|(_, new)| Some(new?.subscription)).collect()
        };
        // A new message does not cut a pause short, or a tenant could set the pace of retries.
        errands::run(self.engine.clone(), news, |id, _| self.clone().deliver_all(id)).await;
    }

    fn next_for(&self, id: SubscriptionId) -> Option<(Arc<Subscription>, String, Arc<Notice>)> {
        let state = self.engine.snapshot();
        let (subscription, notice) = (state.subscriptions.get(id)?, state.notices_for(id).next()?);
        Some((subscription.clone(), state.project_name(subscription.project).into(), notice.clone()))
    }

    async fn deliver_all(self: Arc<Self>, id: SubscriptionId) {
        let mut failures = 0;
        while let Some((subscription, project, notice)) = self.next_for(id) {
            let failure = self.deliver(&subscription, &project, &notice).await.err();
            let done = failure.as_ref().is_none_or(|failure| is_given_up(&notice, self.engine.now(), failure));
            let (reason, pause) = failure.map(|failure| (failure.reason, failure.pause)).unzip();
            if done || reason != subscription.failure {
                self.engine.report(move |txn| txn.notice_tried(notice.id, reason, done)).await;
            }
            if done {
                failures = 0;
            } else {
                let asked = pause.flatten().unwrap_or_default().min(LONGEST_RETRY);
                tokio::time::sleep(errands::backoff(failures, LONGEST_RETRY).max(asked)).await;
                failures += 1;
            }
        }
    }

    async fn deliver(&self, subscription: &Subscription, project: &str, notice: &Notice) -> Result<(), Undelivered> {
        let attempt = async {
            match &subscription.target {
                Target::Email { address } => self.mailer.send(subscription, address, project, notice).await,
                Target::Webhook { url, .. } => self.webhooks.post(url, project, notice).await,
            }
        };
        let late = |_| Undelivered::because(format_args!("there was no answer within {} s", TIMEOUT.as_secs()));
        tokio::time::timeout(TIMEOUT, attempt).await.map_err(late)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackshare_core::model::{About, LeaseEvent};
    use rackshare_core::{LeaseId, Name, NoticeId};
    use uuid::Uuid;

    pub(super) fn notice(detail: &str) -> Notice {
        let at = jiff::Timestamp::UNIX_EPOCH;
        Notice {
            id: NoticeId(Uuid::from_u128(1)),
            subscription: SubscriptionId(Uuid::from_u128(2)),
            at,
            event: LeaseEvent::Degraded,
            detail: detail.into(),
            about: About::Lease {
                lease: LeaseId(Uuid::from_u128(3)),
                lease_name: Name::parse("run1").unwrap(),
                start: at,
                end: at,
                nodes: Vec::new(),
            },
        }
    }

    #[test]
    fn a_message_is_given_up_a_day_after_its_event() {
        let (notice, failure) = (notice(""), Undelivered::because("down"));
        let after = |seconds| is_given_up(&notice, notice.at + SignedDuration::from_secs(seconds), &failure);
        assert_eq!([0, 86_399, 86_400].map(after), [false, false, true]);
    }
}
