//! Telling projects of their leases and scans. The core queues the messages; delivering them is the site's work.

use crate::model::{About, Lease, LeaseEvent, Notice, Role, Subscription, Target};
use crate::refusal::{Result, refuse};
use crate::request::NewSubscription;
use crate::table::under;
use crate::{Actor, DiskId, NoticeId, ProjectId, State, SubscriptionId, Txn};
use std::sync::Arc;

const MOST_SUBSCRIPTIONS: usize = 20;
/// For one target that does not answer. The oldest message gives way.
const MOST_WAITING: usize = 500;
/// Further ones are only counted, in the last.
const MOST_WAITING_OF_SCANS: usize = 50;

fn email(address: &str) -> Result<Target> {
    let plain =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-+'=".contains(c));
    match address.split_once('@') {
        Some((local, domain)) if plain(local) && plain(domain) && address.len() <= 254 => {
            Ok(Target::Email { address: address.into() })
        }
        _ => refuse!(Invalid, "that is not an e-mail address; write it like name@example.org"),
    }
}

impl State {
    pub fn find_subscription(&self, actor: &Actor, reference: &str) -> Result<Arc<Subscription>> {
        self.resolve(actor, "subscription", reference, |_| true)
    }

    /// In the order that they were made.
    pub fn notices_for(&self, subscription: SubscriptionId) -> impl Iterator<Item = &Arc<Notice>> {
        under(&self.index.notices, subscription).map(|id| &self.notices[id])
    }
}

impl Txn<'_> {
    /// Where a webhook may lead is checked by the site, which can resolve names.
    pub fn subscribe(&mut self, actor: &Actor, request: &NewSubscription) -> Result<Arc<Subscription>> {
        let project = self.home(actor, request.project.as_deref(), Role::Admin)?.id;
        let name = self.unused_name::<Subscription>(project, "subscription", &request.name, |_| true)?;
        if under(&self.index.subscriptions, project).count() >= MOST_SUBSCRIPTIONS {
            refuse!(Conflict, "a project has at most {MOST_SUBSCRIPTIONS} subscriptions; delete one first");
        }
        let id: SubscriptionId = self.fresh();
        let target = match (&request.email, &request.webhook) {
            (Some(address), None) => email(address)?,
            (None, Some(text)) => match url::Url::parse(&text.0) {
                Ok(url) if matches!(url.scheme(), "http" | "https") && text.0.len() <= 2000 => {
                    Target::Webhook { url: self.sealer.seal(id.0, text), origin: url.origin().ascii_serialization() }
                }
                _ => refuse!(Invalid, "a webhook is an https:// or http:// URL of at most 2000 bytes"),
            },
            _ => refuse!(Invalid, "give either an e-mail address or a webhook"),
        };
        let all = LeaseEvent::WORDS.iter().filter_map(|word| word.parse().ok());
        let events = if request.events.is_empty() { all.collect() } else { request.events.iter().copied().collect() };
        self.log(Some(project), "subscription.create", &name, "");
        Ok(self.put(Subscription { id, name, project, target, events, failure: None }))
    }

    pub fn unsubscribe(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        let subscription = self.find_subscription(actor, reference)?;
        actor.require(subscription.project, Role::Admin)?;
        self.log(Some(subscription.project), "subscription.delete", &subscription.name, "");
        self.drop_subscription(subscription.id);
        Ok(())
    }

    fn drop_subscription(&mut self, id: SubscriptionId) {
        under(&self.index.notices, id).collect::<Vec<_>>().into_iter().for_each(|notice| self.remove::<Notice>(notice));
        self.remove::<Subscription>(id);
    }

    pub(super) fn drop_subscriptions_of(&mut self, project: ProjectId) {
        under(&self.index.subscriptions, project)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.drop_subscription(id));
    }

    /// In the audit trail, and to the project's subscribers.
    pub(super) fn announce(&mut self, lease: &Lease, event: LeaseEvent, detail: &str) {
        self.as_site(|txn| txn.log(Some(lease.project), &format!("lease.{event}"), &lease.name, detail));
        self.notify(lease, event, detail);
    }

    pub(super) fn notify(&mut self, lease: &Lease, event: LeaseEvent, detail: &str) {
        for subscription in self.subscribers(lease.project, event) {
            let about = About::Lease {
                lease: lease.id,
                lease_name: lease.name.clone(),
                start: lease.start,
                end: lease.end,
                nodes: lease.nodes().map(|node| node.name.clone()).collect(),
            };
            self.queue_notice(subscription, event, detail, about);
        }
    }

    /// Like [`Self::announce`]. One advisory can concern every disk, which must not crowd out what is said of leases.
    pub(crate) fn announce_scan(&mut self, project: ProjectId, disk: DiskId, event: LeaseEvent, detail: &str) {
        let (disk_name, kind) = (self.disks[disk].name.clone(), self.disks[disk].kind);
        self.as_site(|txn| txn.log(Some(project), &format!("scan.{event}"), &disk_name, detail));
        for subscription in self.subscribers(project, event) {
            let is_of_scan = |notice: &&Arc<Notice>| matches!(notice.about, About::Disk { .. });
            let last = self.notices_for(subscription).filter(is_of_scan).nth(MOST_WAITING_OF_SCANS - 1).map(|it| it.id);
            match last {
                Some(last) => drop(self.edit(last, |notice: &mut Notice| {
                    if let About::Disk { more, .. } = &mut notice.about {
                        *more += 1;
                    }
                })),
                None => {
                    let about = About::Disk { disk, disk_name: disk_name.clone(), kind, more: 0 };
                    self.queue_notice(subscription, event, detail, about);
                }
            }
        }
    }

    fn subscribers(&self, project: ProjectId, event: LeaseEvent) -> Vec<SubscriptionId> {
        under(&self.index.subscriptions, project).filter(|id| self.subscriptions[*id].events.contains(&event)).collect()
    }

    fn queue_notice(&mut self, subscription: SubscriptionId, event: LeaseEvent, detail: &str, about: About) {
        let waiting: Vec<_> = under(&self.index.notices, subscription).collect();
        if waiting.len() >= MOST_WAITING {
            self.remove::<Notice>(waiting[0]);
        }
        // Just after the last, so that they are delivered in order also within one millisecond.
        let fresh: NoticeId = self.fresh();
        let id = waiting.last().map_or(fresh, |last| fresh.max(NoticeId(uuid::Uuid::from_u128(last.0.as_u128() + 1))));
        self.put(Notice { id, subscription, at: self.this_second(), event, detail: detail.into(), about });
    }

    /// From the deliverer. With `done` the message goes, delivered or given up; `failure` is shown to the project.
    pub fn notice_tried(&mut self, id: NoticeId, failure: Option<String>, done: bool) {
        let Some(notice) = self.notices.get(id).cloned() else { return };
        let subscription =
            self.edit(notice.subscription, |subscription: &mut Subscription| subscription.failure = failure);
        if done {
            self.remove::<Notice>(id);
            if let Some(failure) = &subscription.failure {
                let detail = match &notice.about {
                    About::Lease { lease_name, .. } => format!("{} of {lease_name}: {failure}", notice.event),
                    // Operators read this.
                    About::Disk { .. } => format!("a message about a scan: {failure}"),
                };
                self.log(Some(subscription.project), "subscription.undelivered", &subscription.name, detail);
            }
        }
    }
}
