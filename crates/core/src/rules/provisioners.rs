//! Which provisioner serves what. All of a project's exports are at one, because its boot network has one leg.

use crate::model::{Disk, Export, ExportState, LeaseEvent, LeasePhase, Phase, Provisioner, Room};
use crate::refusal::{Result, quoted, refuse};
use crate::table::under;
use crate::{Actor, ExportId, ProjectId, ProvisionerId, State, Txn};
use std::collections::BTreeSet;

const MOST_PROVISIONERS: usize = 256;

impl State {
    pub fn exports_at(&self, provisioner: ProvisionerId) -> usize {
        self.index.posts.get(&provisioner).map_or(0, |count| *count as usize)
    }

    pub(crate) fn provisioner_of(&self, project: ProjectId) -> Option<ProvisionerId> {
        let serving = under(&self.index.served, project).find_map(|id| self.exports[id].provisioner);
        serving.or_else(|| {
            let able = self.provisioners.iter().filter(|provisioner| !provisioner.lost);
            able.min_by_key(|it| (!it.legs, !it.gateway, self.exports_at(it.id))).map(|provisioner| provisioner.id)
        })
    }

    /// The worst that any provisioner has told.
    pub fn room(&self) -> Room {
        self.provisioners.iter().filter(|it| !it.lost).map(|it| it.room).max().unwrap_or_default()
    }
}

impl Txn<'_> {
    /// A number above every earlier one of this volume. It follows the clock, so that it still is after the database
    /// was restored from a backup.
    pub(super) fn next_epoch(&mut self, volume: crate::DiskId) -> u64 {
        let now = self.now.as_microsecond().unsigned_abs();
        self.edit(volume, |volume: &mut Disk| volume.epoch = now.max(volume.epoch + 1)).epoch
    }

    /// Gives an export to its project's provisioner, which fences any that had it before.
    pub(super) fn post(&mut self, id: ExportId) {
        let (provisioner, epoch) =
            (self.provisioner_of(self.exports[id].project), self.next_epoch(self.exports[id].volume));
        self.edit(id, |export: &mut Export| (export.provisioner, export.epoch) = (provisioner, epoch));
    }

    /// Only the store that has this site's disks can say that one was closed or deleted.
    pub fn admit_provisioner(&mut self, actor: &Actor, mut new: Provisioner) -> Result<()> {
        actor.require_provisioner()?;
        let plain =
            |text: &str| text.len() <= 300 && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_[]".contains(c));
        if !plain(&new.portal) || !plain(&new.name) {
            refuse!(Invalid, "a provisioner's name is a host's, and its portal is written as host:port");
        }
        let others: Vec<_> = self.provisioners.iter().filter(|known| known.store() != new.store()).cloned().collect();
        if let Some(other) = others.first().filter(|_| self.disks.iter().next().is_some()) {
            refuse!(
                Conflict,
                "this site's disks are in the store {}, not in {}; start the provisioner on that data directory or pool",
                other.store(),
                new.store()
            );
        }
        others.iter().for_each(|other| self.remove::<Provisioner>(other.id));
        match self.provisioners.get(new.id).cloned() {
            // That it reaches the site does not show that it reaches its store.
            Some(known) => (new.room, new.lost) = (known.room, known.lost),
            None if self.provisioners.iter().count() >= MOST_PROVISIONERS => refuse!(
                Conflict,
                "a site has at most {MOST_PROVISIONERS} provisioners; `rackshare storage forget` those that are gone"
            ),
            None => {}
        }
        let is_hash = |hash: &String| hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit());
        if !new.stages.values().all(is_hash) {
            refuse!(Invalid, "a boot stage is named by its SHA-256, in hexadecimal");
        }
        let had_stage = self.has_stage();
        self.doubt_standings_at(new.id);
        self.put(new);
        if self.has_stage() && !had_stage {
            let free = self.machines.iter().filter(|machine| machine.phase == Phase::Free && !machine.maintenance);
            let unseen: Vec<_> = free.map(|machine| machine.id).filter(|node| self.needs_stage(*node)).collect();
            unseen.into_iter().for_each(|node| self.begin_cleaning(node));
        }
        self.index.stage_queue.clone().into_iter().for_each(|node| self.advance(node));
        self.post_strays();
        self.restart_waits();
        Ok(())
    }

    /// The caller has heard from another of the pool all the while.
    pub fn provisioners_lost(&mut self, silent: &[ProvisionerId]) {
        for &id in silent {
            if self.provisioners.get(id).is_some_and(|known| known.pool.is_some() && !known.lost) {
                let lost = self.edit(id, |provisioner: &mut Provisioner| provisioner.lost = true);
                let detail = format!("it fell silent, so its {} exports go to others", self.exports_at(id));
                self.log(None, "provisioner.lost", &lost.name, detail);
            }
        }
        self.post_strays();
        self.restart_waits();
    }

    /// Those of lost provisioners, and those that were opened before there was any.
    fn post_strays(&mut self) {
        self.abandon_berths();
        let is_stray = |export: &Export| {
            export.state != ExportState::Reserved && export.provisioner.is_none_or(|id| self.provisioners[id].lost)
        };
        let strays: Vec<_> = self.exports.iter().filter(|export| is_stray(export)).map(|export| export.id).collect();
        // All first, or each would follow its project's others to where they were.
        for &id in &strays {
            self.edit(id, |export: &mut Export| export.provisioner = None);
        }
        let is_shared = self.provisioners.iter().any(|provisioner| provisioner.pool.is_some());
        for id in strays {
            if is_shared {
                self.post(id);
            } else {
                // There is nobody to fence, and its epoch tells the store whether its guest has lost writes.
                let provisioner = self.provisioner_of(self.exports[id].project);
                self.edit(id, |export: &mut Export| export.provisioner = provisioner);
            }
        }
    }

    pub fn forget_provisioner(&mut self, actor: &Actor, reference: &str) -> Result<()> {
        actor.require_operator()?;
        let named = |known: &Provisioner| known.name == reference || known.id.to_string() == reference;
        let found: Vec<_> = self.provisioners.iter().filter(|known| named(known)).cloned().collect();
        if found.is_empty() {
            refuse!(
                NotFound,
                "there is no provisioner {}; `rackshare storage list` shows those there are",
                quoted(reference)
            );
        }
        if !found.iter().any(|known| known.lost) {
            refuse!(Conflict, "{reference} is in service; stop it, and wait until another has taken over");
        }
        for gone in found.iter().filter(|known| known.lost) {
            self.remove::<Provisioner>(gone.id);
            self.log(None, "provisioner.forget", &gone.name, "");
        }
        self.abandon_berths();
        Ok(())
    }

    /// From a provisioner whose store answers. Operators are told of each change, and holders when their writes are at stake.
    pub fn space_seen(&mut self, id: ProvisionerId, free: u64, total: u64) {
        let Some(known) = self.provisioners.get(id).cloned() else { return };
        if known.lost {
            self.log(None, "provisioner.back", &known.name, "");
            self.edit(id, |provisioner: &mut Provisioner| provisioner.lost = false);
            self.post_strays();
        }
        let before = self.room();
        self.edit(id, |provisioner: &mut Provisioner| provisioner.room = known.room.next(free, total));
        let room = self.room();
        if room == before {
            return;
        }
        self.log(
            None,
            &format!("storage.{room}"),
            &known.name,
            format!("{} of {} MiB are free", free >> 20, total >> 20),
        );
        let (event, detail) = match (before, room) {
            (_, Room::Full) => (LeaseEvent::Degraded, "the disk store is full, so writes to its volumes wait or fail"),
            (Room::Full, _) => (LeaseEvent::Healed, "the disk store has room again"),
            _ => return,
        };
        let holders = self.exports.iter().filter_map(|export| self.machines.get(export.node()?)?.holder());
        for lease in holders.collect::<BTreeSet<_>>() {
            let lease = self.leases[lease].clone();
            debug_assert_eq!(lease.phase, LeasePhase::Active);
            self.announce(&lease, event, detail);
        }
    }
}
