//! Turning a request into a lease: every part is checked and placed, or nothing is.

use super::placement::{does_not_fit, explain, instant, parts_keeping};
use super::some_of;
use crate::calendar::{Part, Plan, Wish};
use crate::model::{
    Bound, Choice, Disk, DiskKind, Extra, Group, Kit, Lease, LeaseBoot, LeasePhase, Link, NetworkKind, Pool, Project,
    Role, Same, Title, Unit,
};
use crate::refusal::{Result, quoted, refuse};
use crate::request::{NewLease, NodeGroup, NodeSpec, ResourcePart, VlanPart};
use crate::txn::whole_second;
use crate::{Actor, Credits, Filter, Name, OfferId, Refusal, Txn, Vlan};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A start this far back still means now: clocks differ, and people type whole minutes.
const LATE_START: SignedDuration = SignedDuration::from_mins(5);
const HORIZON_YEARS: i64 = 100;
const MOST_PARTS: usize = 32;
/// Each is judged against every node while other requests wait.
pub(super) const FILTER_BYTES: usize = 2048;
const LABEL_BYTES: usize = 16 << 10;

/// The least and the most that a part wants, beyond what it names.
pub(super) type Wanted = (usize, usize);

fn wanted(count: Option<u32>, max: Option<u32>, names: &[String]) -> Result<Wanted> {
    match (count, max, names) {
        (None, None, [_, ..]) => Ok((0, 0)),
        (Some(least @ 1..), max, []) if max.is_none_or(|max| max >= least) => {
            Ok((least as usize, max.unwrap_or(least) as usize))
        }
        (Some(0), _, []) => refuse!(Invalid, "a part of a lease has a count of at least 1; leave it out otherwise"),
        (Some(least), Some(max), []) => refuse!(Invalid, "the most, {max}, is below the least, {least}"),
        _ => refuse!(
            Invalid,
            "each part of a lease has either names, or a count of at least 1 and perhaps a greater max"
        ),
    }
}

pub(super) fn checked_labels(labels: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    if labels.iter().map(|(key, value)| key.len() + value.len() + 8).sum::<usize>() > LABEL_BYTES {
        refuse!(Invalid, "a lease's labels are at most {} KiB", LABEL_BYTES >> 10);
    }
    Ok(labels.clone())
}

pub(super) fn asked_end(request: &NewLease, start: Timestamp) -> Result<Timestamp> {
    match (request.end, request.duration_s) {
        (Some(_), None) if request.earliest => {
            refuse!(Invalid, "a lease that starts as early as it can needs a duration, not an end")
        }
        (Some(end), None) => Ok(end),
        (None, Some(seconds)) => Ok(instant(start.as_second() + i64::from(seconds))),
        _ => refuse!(Invalid, "give either an end or a duration"),
    }
}

impl Txn<'_> {
    pub(super) fn start_time(&self, asked: Option<Timestamp>) -> Result<Timestamp> {
        let now = self.this_second();
        let start = asked.map_or(now, whole_second);
        if start < now - LATE_START {
            refuse!(Invalid, "the start, {start}, is in the past; it is {now}");
        }
        self.require_near("start", start.max(now))
    }

    fn require_near(&self, what: &str, time: Timestamp) -> Result<Timestamp> {
        if time > self.now + SignedDuration::from_hours(HORIZON_YEARS * 8766) {
            refuse!(Invalid, "the {what}, {time}, is more than {HORIZON_YEARS} years away");
        }
        Ok(time)
    }

    pub(super) fn end_time(&self, start: Timestamp, end: Timestamp) -> Result<Timestamp> {
        let end = whole_second(end);
        if end <= start {
            refuse!(Invalid, "the end, {end}, is not after the start, {start}");
        }
        if end <= self.now {
            refuse!(Invalid, "the end, {end}, is in the past; `rackshare lease end` ends a lease now");
        }
        self.require_near("end", end)
    }

    /// With no parts yet.
    pub(super) fn blank_lease(&mut self, project: &Project, name: Name, start: Timestamp, end: Timestamp) -> Lease {
        Lease {
            name,
            id: self.fresh(),
            project: project.id,
            project_name: project.name.clone(),
            start,
            end,
            phase: LeasePhase::Pending,
            groups: Vec::new(),
            boot: None,
            created: self.this_second(),
            extras: Vec::new(),
            links: Vec::new(),
            data: Vec::new(),
            bios: Default::default(),
            turnaround_s: self.limit(project.id, crate::model::Limit::Turnaround).unwrap_or(0),
            snapshot: false,
            shunned: Vec::new(),
            alarms: Default::default(),
            usage: Default::default(),
            labels: Default::default(),
            no_boot_service: false,
            bmc: None,
            max_price: None,
            recallable: false,
            spent: Credits::ZERO,
            recalled: Vec::new(),
            attest: None,
            safeguards: None,
        }
    }

    pub fn create_lease(&mut self, actor: &Actor, request: &NewLease) -> Result<Arc<Lease>> {
        match &request.emergency {
            Some(right) => self.create_emergency_lease(actor, right, request),
            None => self.book(actor, request, None),
        }
    }

    pub(super) fn book(&mut self, actor: &Actor, request: &NewLease, right: Option<OfferId>) -> Result<Arc<Lease>> {
        let project = self.home(actor, request.project.as_deref(), Role::Member)?;
        let actor = &actor.scoped_to(project.id);
        let start = self.start_time(request.start)?;
        let end = asked_end(request, start)?;
        let name = self.unused_name::<Lease>(project.id, "lease", &request.name, |_| true)?;
        let blank = self.blank_lease(&project, name, start, self.end_time(start, end)?);
        let mut lease = Lease {
            boot: self.lease_boot(actor, project.id, request)?,
            data: self.booked_data(actor, &request.data)?,
            bios: self.booked_bios(request)?,
            snapshot: request.snapshot,
            labels: checked_labels(&request.labels)?,
            no_boot_service: super::own_provisioner::opts_out(request)?,
            max_price: request.max_price.map(Credits::checked_price).transpose()?,
            recallable: request.recallable,
            attest: request.attest.or(request.is_attested().then_some(true)),
            safeguards: self.safeguards(project.id, request)?,
            ..blank
        };
        let mut parts = self.draft_parts(actor, &mut lease, request)?;
        if lease.attest == Some(true) && !lease.groups.is_empty() {
            self.require_attestable_nodes()?;
        }
        self.require_bootable(&lease)?;
        lease.turnaround_s = self.turnaround(&lease);
        parts.iter_mut().for_each(|part| (part.is_new, part.wish) = (true, Wish { right, ..lease.wish() }));
        let plan = self.fit(&mut lease, &mut parts, request.earliest)?;
        self.adopt(&mut lease, plan);
        self.hand_out_volumes(actor, &mut lease, &request.volumes)?;
        self.check_disks(&lease)?;
        self.require_guardable_disks(&lease)?;
        self.arm_reminder(&mut lease);
        self.log_new_lease(&lease);
        self.set_allow_list(&lease, request.allow.as_deref())?;
        let lease = self.put(lease);
        let lease = self.conclude(lease, Credits::ZERO, true)?;
        if let Some(most) = request.max_cost.filter(|most| *most < self.cost(&lease)) {
            refuse!(
                Conflict,
                "it would cost {} credits, which is more than {most}; get another quote",
                self.cost(&lease)
            );
        }
        self.start_if_due(&lease)
    }

    pub(super) fn log_new_lease(&mut self, lease: &Lease) {
        let extras = lease.extras.iter().flat_map(|extra| &extra.units).map(|unit| &unit.name);
        let held = some_of(lease.nodes().map(|node| &node.name).chain(extras));
        self.log(
            Some(lease.project),
            "lease.create",
            &lease.name,
            format!("{held} from {} to {}", lease.start, lease.end),
        );
    }

    /// With `earliest`, the lease is moved to the first time at which it fits.
    fn fit(&self, lease: &mut Lease, parts: &mut [Part], earliest: bool) -> Result<Plan> {
        let allowed = |lease: &Lease| self.check_terms(lease, None).and_then(|()| self.require_lasting_networks(lease));
        allowed(lease)?;
        let quota = self.apply_quotas(lease, parts);
        if let Some(plan) = Plan::without_search(self, parts, lease.span()).filter(|_| quota.is_ok()) {
            return Ok(plan);
        }
        let (span, mut planner) = (lease.span(), self.planner(lease, parts));
        let refusal = match quota
            .and_then(|()| planner.plan(span).map_err(|misfit| does_not_fit(&explain(lease, parts, &misfit), "")))
        {
            Ok(plan) => return Ok(plan),
            Err(refusal) => refusal,
        };
        let later = self.times_over_quota(lease, parts).and_then(|barred| planner.earliest(span, barred));
        let is_refused = refusal.ground == crate::Ground::DoesNotFit && !(earliest && later.is_some());
        let terms = is_refused.then(|| self.what_would_sell(lease, parts)).flatten();
        let why = refusal.message.trim_end_matches("; ");
        let Some((start, plan)) = later else {
            let cure = terms.as_deref().unwrap_or("it fits at no later time either, so ask for less");
            return Err(Refusal { message: format!("{why}; {cure}"), ..refusal });
        };
        let why = terms.map_or(why.into(), |terms| format!("{why}; {terms}"));
        (lease.start, lease.end) = (instant(start), instant(start + lease.end.as_second() - span.start));
        match self.end_time(lease.start, lease.end).and_then(|_| allowed(lease)) {
            Ok(()) if earliest => Ok(plan),
            Ok(()) => {
                let message =
                    format!("{why}; the earliest start that fits is {} (--start earliest takes it)", lease.start);
                Err(Refusal { message, earliest: Some(lease.start), ..refusal })
            }
            Err(rule) => {
                Err(Refusal { message: format!("{why}; it would fit from {}, but {rule}", lease.start), ..refusal })
            }
        }
    }

    pub(super) fn lease_boot(
        &self,
        actor: &Actor,
        project: crate::ProjectId,
        request: &NewLease,
    ) -> Result<Option<LeaseBoot>> {
        if request.image.is_none() && request.volumes.is_empty() {
            if !request.data.is_empty() {
                refuse!(Invalid, "data volumes go to nodes that boot from the network; name an image or a volume");
            }
            if request.install.is_some() {
                refuse!(Invalid, "name the image or volume to install");
            }
            if !request.ssh_keys.is_empty() || request.user_data.is_some() {
                refuse!(Invalid, "SSH keys and user data go to an image; name one, or give them to `node boot` later");
            }
            return Ok(None);
        }
        if request.nodes.is_empty() {
            refuse!(Invalid, "an image or a volume needs a node to boot on; ask for one too");
        }
        let image = request.image.as_ref().map(|image| self.usable_image(actor, project, image)).transpose()?;
        let install = request.install.is_some();
        if install && !request.data.is_empty() {
            refuse!(Invalid, "a system on a local disk has no session for data volumes; leave out one or the other");
        }
        if install && request.snapshot {
            refuse!(
                Invalid,
                "a system on a local disk no longer writes to its volume, so there is nothing to snapshot"
            );
        }
        let first =
            request.volumes.first().map(|volume| self.find_disk(actor, DiskKind::Volume, volume)).transpose()?;
        let chosen_for = image.iter().chain(&first).next().filter(|disk| install || disk.system.is_some());
        Ok(Some(LeaseBoot {
            chosen_for: chosen_for.map(|disk| disk.id),
            image: image.map(|image| image.id),
            seed: crate::model::Seed { install, ..self.seed(project, &request.ssh_keys, request.user_data.as_ref())? },
        }))
    }

    /// Gives the lease its parts, with only the units that they name.
    fn draft_parts(&mut self, actor: &Actor, lease: &mut Lease, request: &NewLease) -> Result<Vec<Part>> {
        if !(1..=MOST_PARTS).contains(&(request.nodes.len() + request.vlans.len() + request.resources.len()))
            || request.networks.len() > MOST_PARTS
        {
            refuse!(
                Invalid,
                "a lease has 1 to {MOST_PARTS} parts (groups of nodes, VLANs, resources), and at most as many networks"
            );
        }
        if request.nodes.iter().filter_map(|group| group.filter.as_ref()).map(String::len).sum::<usize>() > FILTER_BYTES
        {
            refuse!(
                Invalid,
                "a lease's filters are at most {FILTER_BYTES} bytes together; a long list of nodes goes in its names"
            );
        }
        let mut of_extras = Vec::new();
        for part in &request.vlans {
            of_extras.push(self.draft_vlan(lease, part)?);
        }
        for part in &request.resources {
            of_extras.push(self.draft_resources(lease, part)?);
        }
        for link in &request.networks {
            let network = self.booked_network(actor, lease, &link.network)?;
            if lease.links.iter().any(|earlier| earlier.network == network) {
                refuse!(Invalid, "the network {} is named twice", link.network);
            }
            lease.links.push(Link { network, tagged: link.tagged });
        }
        let of_groups = request.nodes.iter().map(|group| self.draft_group(lease, group)).collect::<Result<Vec<_>>>()?;
        let mut seen = BTreeSet::new();
        if !lease.units().all(|unit| seen.insert(unit)) {
            refuse!(Invalid, "a node, VLAN or resource is named twice");
        }
        let wishes = parts_keeping(lease, 0).into_iter().zip(of_groups.into_iter().chain(of_extras));
        Ok(wishes.map(|(part, (least, most))| Part { least, most, ..part }).collect())
    }

    fn draft_group(&self, lease: &mut Lease, group: &NodeGroup) -> Result<Wanted> {
        if group.like.is_some() {
            refuse!(Invalid, "a group that is like an earlier lease takes nothing else");
        }
        let wanted = wanted(group.count, group.max, &group.names)?;
        if !group.names.is_empty() && (group.filter.is_some() || group.same.is_some()) {
            refuse!(Invalid, "nodes that are named take no filter, and no property to be the same in");
        }
        Filter::new(group.filter.as_deref(), self)?;
        if let Some(own) = group.same.as_ref().filter(|property| NodeSpec::is_built_in(property)) {
            refuse!(
                Invalid,
                "nodes can be the same in a property of the inventory, like model, but not in their {own}"
            );
        }
        group.same.iter().try_for_each(|property| self.require_property(property))?;
        let nodes = group.names.iter().map(|name| self.named_node(lease, name)).collect::<Result<_>>()?;
        lease.groups.push(Group {
            choice: if group.names.is_empty() { Choice::Filter { filter: group.filter.clone() } } else { Choice::Name },
            nodes,
            same: group.same.clone().map(|property| Same { property, value: None }),
        });
        Ok(wanted)
    }

    fn named_node(&self, lease: &Lease, reference: &str) -> Result<Bound> {
        let node = self.nodes.find(reference)?;
        let (name, machine) = (node.name.clone(), &self.machines[node.id]);
        if !machine.is_bookable() {
            refuse!(DoesNotFit, "{name} is {}; choose another, or ask an operator", machine.state());
        }
        let is_anothers = node.owner.is_some_and(|owner| owner != lease.project);
        if is_anothers
            && !self.offers_of(node.id).any(|it| it.project == lease.project || self.is_offered_to(it, lease.project))
        {
            refuse!(DoesNotFit, "{name} belongs to another project, which has not offered it");
        }
        let is_own_recallable = |title: &Arc<Title>| {
            let contract = &self.contracts[title.contract];
            contract.buyer == lease.project
                && title.time.overlaps(lease.own_time())
                && self.offers.get(title.offer).is_some_and(|offer| offer.terms.recall_notice_s.is_some())
        };
        if !lease.recallable && self.titles_on(node.id).any(is_own_recallable) {
            refuse!(DoesNotFit, "{name} is sublet on recallable terms then; --recallable books that time back");
        }
        if !is_anothers && !node.is_open_to(lease.project) {
            refuse!(DoesNotFit, "{name} has a link that the site does not control; an operator can accept that");
        }
        if !self.is_attested_enough(lease, &node) {
            refuse!(DoesNotFit, "{name} is not attestable; `rackshare attest status {name}` shows what it lacks");
        }
        if node.cabled().count() < lease.nics_needed() {
            refuse!(DoesNotFit, "{name} has too few NICs for so many native networks; ask for them tagged");
        }
        if !machine.takes_bios(lease.bios.keys()) {
            refuse!(DoesNotFit, "{name} is not known to have those BIOS settings; `rackshare node show` lists its own");
        }
        Ok(Bound::new(node.id, name))
    }

    fn draft_vlan(&mut self, lease: &mut Lease, part: &VlanPart) -> Result<Wanted> {
        let name = Name::parse(&part.network)?;
        let standing =
            self.networks.named(&name).any(|network| network.project == lease.project && network.lease.is_none());
        if standing || lease.extras.iter().filter_map(|extra| extra.network.as_ref()).any(|(_, other)| *other == name) {
            refuse!(NameTaken, "the network {name} exists already in {}; choose another name", lease.project_name);
        }
        let vlan = part.vlan.map(|id| self.given_vlan(id)).transpose()?;
        if let Some(vlan) = vlan.filter(|vlan| self.index.standing_vlans.contains_key(vlan)) {
            refuse!(DoesNotFit, "VLAN {vlan} is in use, with no end; choose another");
        }
        let unit = |vlan: Vlan| Unit { id: vlan.unit(), name: Name::joined(&vlan.to_string(), "") };
        let network = Some((self.fresh(), name));
        lease.extras.push(Extra {
            pool: Pool::Vlans,
            named: vlan.is_some(),
            units: vlan.map(unit).into_iter().collect(),
            network,
        });
        Ok(if vlan.is_some() { (0, 0) } else { (1, 1) })
    }

    fn draft_resources(&self, lease: &mut Lease, part: &ResourcePart) -> Result<Wanted> {
        let kinds: BTreeSet<_> = self.resources.iter().map(|resource| &resource.kind).collect();
        let Some(&kind) = kinds.iter().find(|kind| kind.as_str() == part.kind) else {
            refuse!(
                NotFound,
                "this site has no resource of the kind {}; `rackshare resource list` shows those there are",
                quoted(&part.kind)
            );
        };
        let unit = |name: &String| match self.resources.find(name)? {
            resource if resource.kind != *kind => {
                refuse!(Invalid, "{name} is of the kind {}, not {kind}", resource.kind)
            }
            resource if !resource.is_bookable() => {
                refuse!(DoesNotFit, "{name} could not be taken back from its last lease; choose another")
            }
            resource => Ok(Unit { id: resource.id.0, name: resource.name.clone() }),
        };
        let units: Vec<_> = part.names.iter().map(unit).collect::<Result<_>>()?;
        lease.extras.push(Extra {
            pool: Pool::Resources { kind: kind.clone() },
            named: !units.is_empty(),
            units,
            network: None,
        });
        wanted(part.count, part.max, &part.names)
    }

    /// One of the lease's own, or one that exists.
    fn booked_network(&self, actor: &Actor, lease: &Lease, reference: &str) -> Result<crate::NetworkId> {
        if let Some((id, _)) =
            lease.extras.iter().filter_map(|extra| extra.network.as_ref()).find(|(_, name)| name.as_str() == reference)
        {
            return Ok(*id);
        }
        let network = self.find_network(actor, reference)?;
        if network.kind == NetworkKind::Boot {
            refuse!(Invalid, "every node joins the boot network by itself; leave it out");
        }
        Ok(network.id)
    }

    /// Refuses a volume that another lease will be running from during this one, or reading while this one runs from it.
    pub(super) fn require_no_other_writer(&self, lease: &Lease, volume: &Disk) -> Result<()> {
        let overlaps = |other: &Lease| other.id != lease.id && other.start < lease.end && lease.start < other.end;
        let reads = |other: &Lease| other.data.iter().any(|disk| disk.volume == volume.id);
        let writes_too = !reads(lease);
        let uses = |other: &Lease| self.volumes_of(other).any(|used| used == volume.id) || (writes_too && reads(other));
        match self.open_leases(lease.project).find(|other| overlaps(other) && uses(other)).map(|other| &**other) {
            None => Ok(()),
            Some(Lease { name, start, end, .. }) => refuse!(
                Conflict,
                "the lease {name} has the volume {} from {start} to {end}; choose another time, or boot a snapshot",
                volume.name
            ),
        }
    }

    /// One to a node, in order.
    fn hand_out_volumes(&self, actor: &Actor, lease: &mut Lease, volumes: &[String]) -> Result<()> {
        if volumes.len() > lease.nodes().count() {
            refuse!(Invalid, "there are more volumes than nodes, and each node boots one");
        }
        let mut chosen = Vec::new();
        for reference in volumes {
            let volume = self.own_disk(actor, DiskKind::Volume, reference, Role::Member)?;
            super::disks::require_not_failed(&volume)?;
            self.require_no_other_writer(lease, &volume)?;
            if chosen.contains(&volume.id) {
                refuse!(Invalid, "the volume {} is named twice, and only one node can write it", volume.name);
            }
            chosen.push(volume.id);
        }
        for (node, volume) in lease.nodes_mut().zip(chosen) {
            node.kit = Some(Kit { volume: Some(volume), ..Kit::default() }.into());
        }
        Ok(())
    }
}
