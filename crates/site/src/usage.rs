//! Adding leases up into a report of use and lead time.

use jiff::Timestamp;
use rackshare_api::view::{LeadTimes, Usage, UsageReport};
use rackshare_core::model::{Lease, LeaseUsage};
use std::collections::BTreeMap;
use std::ops::Range;

const HOUR: f64 = 3600.0;
const DAY_S: i64 = 86_400;

#[derive(Default)]
struct Sum {
    held_s: f64,
    powered_s: f64,
    leads_s: Vec<i64>,
}

impl Sum {
    fn usage(mut self) -> Usage {
        self.leads_s.sort_unstable();
        let [now, day, week, all] =
            [60, DAY_S, 7 * DAY_S, i64::MAX].map(|bound| self.leads_s.partition_point(|lead| *lead < bound) as u64);
        Usage {
            leases: all,
            node_hours: self.held_s / HOUR,
            used_node_hours: self.powered_s / HOUR,
            used_share: (self.held_s > 0.0).then(|| self.powered_s / self.held_s),
            median_lead_s: self.leads_s.get(self.leads_s.len() / 2).copied(),
            lead: LeadTimes { on_demand: now, within_a_day: day - now, within_a_week: week - day, longer: all - week },
        }
    }
}

pub(crate) struct Tally {
    period: Range<Timestamp>,
    now: Timestamp,
    projects: BTreeMap<String, Sum>,
    total: Sum,
}

impl Tally {
    pub(crate) fn new(period: Range<Timestamp>, now: Timestamp) -> Self {
        Self { period, now, projects: BTreeMap::new(), total: Sum::default() }
    }

    /// `used` is all that the lease has used up to now.
    pub(crate) fn add(&mut self, lease: &Lease, used: LeaseUsage) {
        let ran_until = lease.end.min(self.now);
        let within = ran_until.min(self.period.end).duration_since(lease.start.max(self.period.start));
        if !within.is_positive() {
            return;
        }
        let share = within.div_duration_f64(ran_until.duration_since(lease.start));
        for sum in [self.projects.entry(lease.project_name.to_string()).or_default(), &mut self.total] {
            sum.held_s += used.held_s as f64 * share;
            sum.powered_s += used.powered_s as f64 * share;
            sum.leads_s.push(lease.start.duration_since(lease.created).as_secs());
        }
    }

    pub(crate) fn report(self, enabled_nodes: Option<usize>) -> UsageReport {
        let elapsed = self.period.end.min(self.now).duration_since(self.period.start).as_secs_f64();
        let capacity = enabled_nodes.map(|nodes| nodes as f64 * elapsed).filter(|capacity| *capacity > 0.0);
        UsageReport {
            from: self.period.start,
            to: self.period.end,
            utilisation: capacity.map(|capacity| self.total.held_s / capacity),
            projects: self.projects.into_iter().map(|(name, sum)| (name, sum.usage())).collect(),
            total: self.total.usage(),
        }
    }
}
