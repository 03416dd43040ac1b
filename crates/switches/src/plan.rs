//! What can safely be sent next, given what the switch was last seen to have.
//!
//! A round's commands are sent without waiting for answers, so any of them may be rejected while the rest run, and the
//! line may drop after any. A round therefore holds only steps that leave an open port within its old and new VLANs
//! whichever of them run. Anything else takes three rounds: shut, change, open, each after a reading.

use crate::Batch;
use crate::config::{Config, Mode, Step, VlanSet, Vlans};
use crate::dialects::Speech;
use rackshare_core::PortName;
use rackshare_core::model::{Interface, PortBond, PortState};

pub(crate) struct Member {
    /// As the caller spells it.
    pub name: PortName,
    pub port: Interface,
    pub wanted: PortState,
}

/// What succeeds or fails together.
pub(crate) enum Job {
    /// One port, or all the members of one bond.
    Ports(Vec<Member>),
    Uplink(PortName, Interface),
}

/// Or why there can be none.
type Steps = Result<Vec<Step>, String>;

pub(crate) struct Planner<'a> {
    pub speech: &'a dyn Speech,
    pub batch: &'a Batch,
    pub config: &'a Config,
}

impl Job {
    pub(crate) fn ports(&self) -> Vec<(&PortName, &Interface)> {
        match self {
            Self::Ports(members) => members.iter().map(|member| (&member.name, &member.port)).collect(),
            Self::Uplink(name, uplink) => vec![(name, uplink)],
        }
    }
}

impl Planner<'_> {
    /// There are no steps once the job is done.
    pub(crate) fn next(&self, job: &Job) -> Steps {
        if let Some((_, missing)) = job.ports().into_iter().find(|(_, port)| !self.config.links.contains_key(port)) {
            return Err(format!("the switch has no {missing}"));
        }
        let (needed, steps) = match job {
            Job::Uplink(_, uplink) => (self.batch.in_use.clone(), self.trunk(uplink)?),
            Job::Ports(members) if members[0].wanted.carries_all() => (VlanSet::new(), self.ports(members)?),
            Job::Ports(members) => (Vlans::of(&members[0].wanted).all(), self.ports(members)?),
        };
        let lacking: VlanSet =
            needed.difference(&self.config.vlans).copied().filter(|vlan| self.batch.ours.contains(*vlan)).collect();
        Ok((!lacking.is_empty()).then_some(Step::Create(lacking)).into_iter().chain(steps).collect())
    }

    /// For a job that has failed: shuts each port that passes anything it should not.
    pub(crate) fn give_up(&self, job: &Job) -> Vec<Step> {
        let Job::Ports(members) = job else { return Vec::new() };
        let leaks = |member: &&Member| {
            let allowed = Vlans::of(&member.wanted).all();
            self.config.state(&member.port).filter(|_| self.uplink_of(&member.port).is_none()).is_some_and(|seen| {
                let foreign = seen.vlans().any(|vlan| !allowed.contains(&vlan)) || seen.oddity != member.wanted.oddity;
                seen.enabled && (foreign || !member.wanted.enabled)
            })
        };
        members.iter().filter(leaks).map(|member| Step::Enable(member.port.clone(), false)).collect()
    }

    /// A bond without a number, like `peerlink`, is one whether or not it was named.
    fn is_uplink(&self, link: &Interface) -> bool {
        let is_named = |name: &PortName| self.speech.dialect().recognise(name.as_str()).as_ref() == Some(link);
        (link.is_bond() && link.bond_id().is_none()) || self.batch.uplinks.iter().any(is_named)
    }

    /// The uplink that the port is a member of.
    fn uplink_of(&self, port: &Interface) -> Option<&Interface> {
        self.config.links.get(port)?.bond.as_ref().filter(|bond| self.is_uplink(bond))
    }

    /// What the ports that are no uplinks have, open or shut, once the batch is done.
    fn vlans_behind_uplinks(&self) -> VlanSet {
        let in_batch: Vec<_> =
            self.batch.ports.keys().filter_map(|name| self.speech.dialect().recognise(name.as_str())).collect();
        let is_other = |port: &&Interface| {
            !port.is_bond() && !in_batch.contains(port) && !self.is_uplink(port) && self.uplink_of(port).is_none()
        };
        self.batch.vlans_of_ports(self.config.links.keys().filter(is_other).filter_map(|port| self.config.state(port)))
    }

    fn trunk(&self, uplink: &Interface) -> Steps {
        let link = self.config.link(uplink);
        if let Some(bond) = link.bond {
            return Err(format!("it is a member of {bond}; name that as the uplink"));
        }
        if !matches!(link.mode, Mode::Trunk | Mode::OtherTrunk) {
            return Err("it is not a trunk; make it one".into());
        }
        let (add, remove) = self.batch.uplink_changes(&self.config.state(uplink).unwrap_or_default());
        if let Some(native) = link.vlans.native.or(link.untagged).filter(|native| add.contains(native)) {
            return Err(format!("VLAN {native} is its native VLAN; take that out of the switch's range"));
        }
        let mut remove = &remove - &link.fixed;
        if !remove.is_empty() {
            remove = &remove - &self.vlans_behind_uplinks();
        }
        let idle = add.is_empty() && remove.is_empty();
        Ok(if idle { Vec::new() } else { vec![Step::Trunk { uplink: uplink.clone(), add, remove }] })
    }

    fn bond_with(&self, id: u16) -> Interface {
        let existing = self.config.links.keys().find(|link| link.bond_id() == Some(id));
        existing.cloned().unwrap_or_else(|| self.speech.dialect().bond(id))
    }

    fn bond_mtu(&self, bond: &Interface) -> u16 {
        self.config.link(bond).mtu.unwrap_or(self.speech.new_bond_mtu())
    }

    /// An MTU is only ever raised: a lower one would outlast the lease, and on Linux become the whole bridge's.
    fn raise(&self, had: Option<u16>, wanted: Option<u16>) -> Option<u16> {
        wanted.filter(|_| self.speech.sets_mtu() && had < wanted)
    }

    fn check_bond(&self, bond: &Interface, wanted: PortBond, members: &[Member]) -> Result<(), String> {
        let is_ours = |port: &Interface| members.iter().any(|member| member.port == *port);
        let shared = |port: &PortState| (Vlans::of(port), port.mtu, port.bond.map(|bond| bond.across_pair));
        let in_spanning_tree = members.iter().find(|member| self.config.link(&member.port).in_spanning_tree);
        if let Some((other, _)) = self.config.members(bond).find(|(port, _)| !is_ours(port)) {
            Err(format!("{bond} has another member, {other}"))
        } else if self.is_uplink(bond) {
            Err(format!("{bond} is an uplink"))
        } else if let Some(Member { port, .. }) = in_spanning_tree {
            Err(format!("{port} cannot join a bond while spanning tree names it; delete that entry"))
        } else if !self.speech.sets_bond_mtu() && members[0].wanted.mtu > Some(self.bond_mtu(bond)) {
            Err(format!("this driver cannot raise the MTU of {bond}; set it by hand"))
        } else if members.iter().any(|member| shared(&member.wanted) != shared(&members[0].wanted)) {
            Err(format!("the members of {bond} are to have different settings"))
        } else if wanted.across_pair && !self.config.link(bond).paired && !self.speech.can_pair(self.config) {
            Err("this driver cannot make a bond across a pair of switches here".into())
        } else {
            self.config.link(bond).oddity.map_or(Ok(()), |oddity| Err(format!("{bond} is {oddity}")))
        }
    }

    fn ports(&self, members: &[Member]) -> Steps {
        for Member { port, .. } in members {
            if let Some(uplink) = self.uplink_of(port) {
                return Err(format!("{port} is a member of the uplink {uplink}; correct the node's port"));
            }
        }
        let wanted = &members[0].wanted;
        let seen = |member: &Member| self.config.state(&member.port).unwrap_or_default();
        let mtu = self.raise(seen(&members[0]).mtu, wanted.mtu);
        if mtu.is_none() && members.iter().all(|member| seen(member).fulfils(&member.wanted)) {
            return Ok(Vec::new());
        }
        if let Some(oddity) = members.iter().find_map(|member| seen(member).oddity.or(member.wanted.oddity.clone())) {
            return Err(format!("it is {oddity}, which has to be changed by hand"));
        }
        let bond = wanted.bond.map(|bond| self.bond_with(bond.id));
        if let Some((bond, wanted)) = bond.as_ref().zip(wanted.bond) {
            self.check_bond(bond, wanted, members)?;
        }
        let carrier = bond.as_ref().unwrap_or(&members[0].port);
        let (had, vlans) = (self.config.link(carrier), Vlans::of(wanted));
        let misplaced =
            |member: &Member| !PortState { bond: seen(member).bond, ..member.wanted.clone() }.fulfils(&member.wanted);
        let regroup = members.iter().any(misplaced) || (bond.is_some() && mtu.is_some());
        if had.parked && vlans.is_empty() && !regroup && members.iter().any(|member| member.wanted.enabled) {
            return match had.in_spanning_tree {
                true => Err(format!("{carrier} cannot be open without a VLAN while spanning tree names it")),
                false => Ok(vec![Step::Unpark(carrier.clone())]),
            };
        }
        let switch = |enabled: bool, all: bool| {
            let due = move |member: &&Member| {
                (all || member.wanted.enabled == enabled) && self.config.link(&member.port).enabled != enabled
            };
            members.iter().filter(due).map(move |member| Step::Enable(member.port.clone(), enabled))
        };
        let carry = (had.vlans != vlans).then(|| Step::Carry(carrier.clone(), vlans.clone()));
        let live = !regroup && (carry.is_none() || self.speech.changes_safely(self.config, &had, &vlans));
        let change = carry.into_iter().chain(mtu.map(|mtu| Step::Mtu(carrier.clone(), mtu)));
        if live {
            let may_open = had.vlans.all().is_subset(&vlans.all());
            let asleep = bond.as_ref().filter(|_| !had.enabled && members.iter().any(|member| member.wanted.enabled));
            let open = asleep.map(|bond| Step::Enable(bond.clone(), true)).into_iter().chain(switch(true, false));
            return Ok(switch(false, false).chain(change).chain(open.filter(|_| may_open)).collect());
        }
        Ok(match switch(false, true).collect::<Vec<_>>() {
            shut if !shut.is_empty() => shut,
            _ if regroup => self.regroup(members, bond.as_ref()),
            _ => change.collect(),
        })
    }

    /// Takes shut ports out of the bonds that they are in, and puts them in the one that is wanted, if any.
    fn regroup(&self, members: &[Member], bond: Option<&Interface>) -> Vec<Step> {
        let wanted = &members[0].wanted;
        let raise =
            |port: &Interface, mtu| self.raise(self.config.link(port).mtu, mtu).map(|mtu| Step::Mtu(port.clone(), mtu));
        let mut steps = Vec::new();
        for Member { port, .. } in members {
            steps.extend(self.config.link(port).bond.map(|bond| Step::Leave { port: port.clone(), bond }));
        }
        let Some((bond, shape)) = bond.zip(wanted.bond) else {
            let port = &members[0].port;
            steps.push(Step::Carry(port.clone(), Vlans::of(wanted)));
            steps.extend(raise(port, wanted.mtu));
            return steps;
        };
        if !self.config.link(bond).vlans.is_empty() {
            steps.push(Step::Carry(bond.clone(), Vlans::default()));
        }
        let boots = |member: &Member| member.wanted.bond.is_some_and(|bond| bond.boots);
        // Both switches of a pair must agree on falling back, and the link that boots may be on the other.
        let fallback = shape.across_pair || members.iter().any(boots);
        steps.push(Step::Bond { bond: bond.clone(), paired: shape.across_pair, fallback });
        steps.push(Step::Carry(bond.clone(), Vlans::of(wanted)));
        let had = self.bond_mtu(bond);
        steps.extend(self.raise(Some(had), wanted.mtu).map(|mtu| Step::Mtu(bond.clone(), mtu)));
        for member in members {
            steps.push(Step::Carry(member.port.clone(), Vlans::default()));
            steps.extend(raise(&member.port, wanted.mtu.map(|mtu| mtu.max(had))));
            steps.push(Step::Join { port: member.port.clone(), bond: bond.clone(), boots: boots(member) });
        }
        steps
    }

    /// Clears the bonds that lose their last member between this configuration and `after`. They are kept where they
    /// can be, with whatever else an operator has set on them.
    pub(crate) fn retire_bonds(&self, after: &Config) -> Vec<Step> {
        let emptied = |bond: &&Interface| self.config.members(bond).count() > 0 && after.members(bond).count() == 0;
        let retire = |bond: &Interface| match self.speech.keeps_empty_bonds() {
            true => vec![Step::Enable(bond.clone(), false), Step::Carry(bond.clone(), Vlans::default())],
            false => vec![Step::Dissolve(bond.clone())],
        };
        let bonds = self.config.links.keys().filter(|link| link.is_bond());
        bonds.filter(emptied).filter(|bond| !self.is_uplink(bond)).flat_map(retire).collect()
    }
}
