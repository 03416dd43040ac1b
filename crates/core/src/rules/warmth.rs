//! Who gets the stage's VLANs: nodes that need cleaning, then those of coming leases, then the warm pools.

use crate::index::Due;
use crate::model::{BerthStep, Lease, Phase, WarmPool};
use crate::refusal::{Result, refuse};
use crate::request::WarmPoolSetting;
use crate::{Actor, Filter, Name, NodeId, State, Txn};
use std::collections::BTreeSet;
use std::sync::Arc;

const MOST_POOLS: usize = 64;

impl Lease {
    /// Whether this node of it could start by a kexec. BIOS settings take a power cycle.
    pub(super) fn wants_warm(&self, node: NodeId) -> bool {
        let has_volume = || self.nodes().any(|it| it.id == node && it.kit.iter().any(|kit| kit.volume.is_some()));
        self.bios.is_empty() && (self.boot.is_some() || has_volume())
    }
}

impl State {
    fn filter_of(&self, pool: &WarmPool) -> Option<Filter> {
        Filter::new(pool.filter.as_deref(), self).ok()
    }

    /// The free nodes in the stage, the longest there first.
    fn free_in_stage(&self) -> impl Iterator<Item = NodeId> {
        let moored = self.berths.iter().filter(|berth| berth.step != BerthStep::Closing);
        moored.map(|berth| berth.node).filter(|node| self.machines[*node].phase == Phase::Free)
    }

    /// Those that wait warm and match, whatever they were warmed for.
    pub fn warm_in(&self, pool: &WarmPool) -> usize {
        let Some(filter) = self.filter_of(pool) else { return 0 };
        let counts = |node: &NodeId| self.machines[*node].is_warm() && filter.matches(&self.nodes[*node], self);
        self.free_in_stage().filter(counts).count()
    }
}

impl Txn<'_> {
    pub fn set_warm_pool(&mut self, actor: &Actor, name: &str, setting: &WarmPoolSetting) -> Result<Arc<WarmPool>> {
        actor.require_operator()?;
        let name = Name::parse(name)?;
        Filter::new(setting.filter.as_deref(), self)?;
        let known = self.warm_pools.named(&name).next().map(|pool| pool.id);
        if known.is_none() && self.warm_pools.iter().count() >= MOST_POOLS {
            refuse!(Conflict, "a site has at most {MOST_POOLS} warm pools; delete one first");
        }
        let id = known.unwrap_or_else(|| self.fresh());
        let detail = format!("{} nodes {}", setting.nodes, setting.filter.as_deref().unwrap_or_default());
        self.log(None, "warm.set", &name, detail.trim_end());
        Ok(self.put(WarmPool { id, name, filter: setting.filter.clone(), nodes: setting.nodes }))
    }

    pub fn delete_warm_pool(&mut self, actor: &Actor, name: &str) -> Result<()> {
        actor.require_operator()?;
        let pool = self.warm_pools.find(name)?;
        self.log(None, "warm.delete", &pool.name, "");
        self.remove::<WarmPool>(pool.id);
        Ok(())
    }

    /// A node has that long to reach the stage.
    pub(super) fn arm_warming(&self, lease: &mut Lease) {
        let at = lease.start - self.settings.boot_stall;
        let may_need_it = lease.boot.is_some() || !self.approvals.is_empty();
        lease.alarms.warm = (may_need_it && self.now < at && self.has_stage()).then_some(at);
    }

    /// In the order of their leases' starts.
    fn soon_needed(&self) -> Vec<NodeId> {
        let horizon = self.now + self.settings.boot_stall;
        let due = self.index.due.iter().take_while(|(at, _)| *at <= horizon);
        let starting = due.filter_map(|(_, due)| if let Due::LeaseStart(id) = due { Some(*id) } else { None });
        let places = starting.map(|id| &self.leases[id]).flat_map(|lease| lease.nodes().map(move |it| (lease, it.id)));
        let gains =
            |lease: &Lease, node| (lease.boot.is_some() && lease.bios.is_empty()) || self.takes_airlock(lease, node);
        places.filter(|(lease, node)| gains(lease, *node)).map(|(_, node)| node).collect()
    }

    /// For a node whose chores are done.
    pub(super) fn may_stay_warm(&self, node: NodeId) -> bool {
        let has_room = |pool: &Arc<WarmPool>| {
            let Some(filter) = self.filter_of(pool) else { return false };
            let matches = |node: &NodeId| filter.matches(&self.nodes[*node], self);
            matches(&node) && self.free_in_stage().filter(matches).count() < pool.nodes as usize
        };
        match self.waiting_lease(node) {
            Some(lease) => lease.wants_warm(node),
            None if self.nodes[node].home.is_some() => false,
            None => self.soon_needed().contains(&node) || self.warm_pools.iter().any(has_room),
        }
    }

    /// The nodes that should wait warm, the most needed first. Those that do already are chosen before others.
    fn wanted_warm(&self) -> Vec<NodeId> {
        let is_awaited = |node: &NodeId| self.waiting_lease(*node).is_some();
        let mut wanted: Vec<_> = self.free_in_stage().filter(is_awaited).chain(self.soon_needed()).collect();
        let booked: BTreeSet<_> = wanted.iter().copied().collect();
        for pool in self.warm_pools.iter() {
            let Some(filter) = self.filter_of(pool) else { continue };
            let candidates = self.free_in_stage().chain(self.index.cold.iter().copied());
            let suits = |node: &NodeId| !booked.contains(node) && filter.matches(&self.nodes[*node], self);
            wanted.extend(candidates.filter(suits).take(pool.nodes as usize));
        }
        wanted
    }

    /// Runs after every command that changed something, so that no rule has to remember it.
    pub(crate) fn tend_stage(&mut self) {
        if self.settings.observe_only || !self.has_stage() {
            return;
        }
        let overdue = self.index.unerased.iter().copied().filter(|node| self.erasure_is_due(&self.nodes[*node]));
        overdue.collect::<Vec<_>>().into_iter().for_each(|node| self.begin_cleaning(node));

        let wanted = self.wanted_warm();
        let kept: BTreeSet<_> = wanted.iter().collect();
        let moored = self.berths.iter().filter(|berth| berth.step != BerthStep::Closing).map(|berth| berth.node);
        let unwanted = moored.filter(|node| {
            let machine = &self.machines[*node];
            machine.maintenance || (machine.phase == Phase::Free && !kept.contains(node))
        });
        unwanted.collect::<Vec<_>>().into_iter().for_each(|node| self.leave_stage(node));

        let closed = self.index.stage_queue.iter().copied().filter(|node| self.machines[*node].maintenance);
        closed.collect::<Vec<_>>().into_iter().for_each(|node| self.advance(node));

        if !self.index.stage_queue.is_empty() || wanted.iter().any(|node| self.index.cold.contains(node)) {
            self.deal_berths(&wanted);
        }
    }

    fn deal_berths(&mut self, wanted: &[NodeId]) {
        let live: Vec<_> =
            self.berths.iter().filter(|it| !self.provisioners[it.provisioner].lost).map(|it| it.step).collect();
        let mut room = self.most_berths().saturating_sub(live.len());
        let mut queue: Vec<_> = self.index.stage_queue.iter().copied().collect();
        if room > 0 {
            queue.sort_by_cached_key(|node| {
                self.claims_after(*node, self.now).next().map_or(i64::MAX, |it| it.span().start)
            });
        }
        // The switches on which no VLAN was found.
        let mut full = BTreeSet::new();
        for node in queue {
            let is_next = !self.machines[node].upkeep.uncabled || self.index.probing.is_empty();
            let switch = self.nodes[node].ports().next().map(|port| port.switch.clone());
            if !is_next || full.contains(&switch) || self.stage_obstacle(&self.nodes[node]).is_some() {
                continue;
            }
            if room > 0 && self.moor(node) {
                room -= 1;
            } else if full.insert(switch) && room == 0 {
                break;
            }
        }
        if full.is_empty() {
            for node in wanted {
                room -= usize::from(room > 0 && self.index.cold.contains(node) && self.moor(*node));
            }
        } else if !live.contains(&BerthStep::Closing) {
            // The least needed of those that only wait gives way.
            let only_waits =
                |node: &&NodeId| self.machines[**node].phase == Phase::Free && self.machines[**node].is_warm();
            wanted.iter().rfind(only_waits).into_iter().for_each(|node| self.leave_stage(*node));
        }
    }
}
