//! What the site has been told of a berth, kept to be told again.

use crate::Locked;
use crate::outbox::Outbox;
use rackshare_api::provisioning::{BerthNews, Report};
use std::sync::Mutex;
use uuid::Uuid;

pub(super) struct News {
    berth: Uuid,
    outbox: Outbox,
    /// The latest on each topic, oldest first.
    told: Mutex<Vec<BerthNews>>,
}

#[derive(PartialEq)]
enum Topic {
    Leg,
    Agent,
    Verdict,
    Chores,
}

fn topic(news: &BerthNews) -> Topic {
    match news {
        BerthNews::Open | BerthNews::Unserved { .. } | BerthNews::Closed => Topic::Leg,
        BerthNews::Present { .. } | BerthNews::Gone => Topic::Agent,
        BerthNews::Examined(_) => Topic::Verdict,
        BerthNews::Done { .. } | BerthNews::Failed { .. } => Topic::Chores,
    }
}

impl News {
    pub(super) fn new(berth: Uuid, outbox: Outbox) -> Self {
        Self { berth, outbox, told: Mutex::default() }
    }

    pub(super) fn tell(&self, news: BerthNews) {
        let mut told = self.told.locked();
        told.retain(|earlier| topic(earlier) != topic(&news));
        told.push(news.clone());
        self.outbox.push(Report::Berth { berth: self.berth, news });
    }

    /// In the first order, so that the site ends on the latest.
    pub(super) fn repeat(&self, is_result_awaited: bool) {
        let mut told = self.told.locked();
        told.retain(|news| is_result_awaited || !matches!(news, BerthNews::Done { .. }));
        told.iter().for_each(|news| self.outbox.push(Report::Berth { berth: self.berth, news: news.clone() }));
    }
}
