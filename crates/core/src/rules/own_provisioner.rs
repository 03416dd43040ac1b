//! For tenants who bring their own provisioner: declining the boot service, and the login to a lease's Redfish endpoint.

use crate::model::{BmcAccess, Grant, Lease, LeasePhase, Node, Role, Token};
use crate::refusal::{Result, quoted, refuse};
use crate::request::NewLease;
use crate::{Actor, Digest, LeaseId, NodeId, State, TokenId, Txn, UserId};
use jiff::Timestamp;
use std::sync::Arc;

/// What a password of the Redfish endpoint stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BmcLogin {
    pub lease: LeaseId,
    pub edition: u64,
}

pub(super) fn opts_out(request: &NewLease) -> Result<bool> {
    if request.no_boot_service && (request.image.is_some() || !request.volumes.is_empty()) {
        refuse!(Invalid, "images and volumes are booted by the boot service; leave them out, or keep the service");
    }
    if request.no_boot_service && request.networks.iter().all(|link| link.tagged) {
        refuse!(Invalid, "without the boot service, nodes boot on a network of yours; name one that is not tagged");
    }
    Ok(request.no_boot_service)
}

impl State {
    /// Whatever leads a node to the provisioner asks this: the boot network, and the disks and addresses that use it.
    pub(super) fn require_boot_service(&self, node: NodeId) -> Result<()> {
        match self.machines[node].holder().map(|lease| &self.leases[lease]) {
            Some(lease) if lease.no_boot_service => refuse!(
                Conflict,
                "the lease {} has no boot service, so {} gets no boot network, volumes or public addresses; \
                 create a lease without --no-boot-service for those",
                lease.name,
                self.nodes[node].name
            ),
            _ => Ok(()),
        }
    }

    /// The one login that opens a lease's endpoint at this time.
    pub fn bmc_login(&self, lease: LeaseId, now: Timestamp) -> Option<BmcLogin> {
        let open = |lease: &&Arc<Lease>| lease.phase != LeasePhase::Ended && now.max(self.clock) < lease.end;
        Some(BmcLogin { lease, edition: self.leases.get(lease).filter(open)?.bmc.as_ref()?.edition })
    }

    /// A login has its lease's nodes only, and only while the lease holds them.
    pub fn bmc_nodes(&self, login: BmcLogin) -> impl Iterator<Item = &Arc<Node>> {
        self.held_by(login.lease).map(|machine| &self.nodes[machine.id])
    }

    pub fn bmc_node(&self, login: BmcLogin, name: &str) -> Result<Arc<Node>> {
        match self.nodes.matching(name).into_iter().find(|node| self.machines[node.id].holder() == Some(login.lease)) {
            Some(node) => Ok(node.clone()),
            None => refuse!(NotFound, "the lease holds no node {}; /redfish/v1/Systems lists its nodes", quoted(name)),
        }
    }
}

impl Txn<'_> {
    /// For a member who is about to be shown the password.
    pub fn disclose_bmc(&mut self, actor: &Actor, reference: &str, rotate: bool) -> Result<BmcLogin> {
        let lease = self.find_lease(actor, reference)?;
        actor.require(lease.project, Role::Member)?;
        if lease.phase == LeasePhase::Ended {
            refuse!(Conflict, "the lease {} has ended, and its Redfish endpoint with it", lease.name);
        }
        if rotate {
            self.rotate_bmc(&lease, "");
        } else {
            self.log(Some(lease.project), "lease.bmc", &lease.name, "the password was shown");
        }
        let mut access = self.leases[lease.id].bmc.clone().unwrap_or_default();
        access.known_to.extend(actor.user.as_ref().map(|user| user.id).or(actor.token.sponsor));
        let login = BmcLogin { lease: lease.id, edition: access.edition };
        self.edit(lease.id, |lease: &mut Lease| lease.bmc = Some(access));
        Ok(login)
    }

    fn rotate_bmc(&mut self, lease: &Lease, why: &str) {
        let edition = lease.bmc.as_ref().map_or(0, |access| access.edition + 1);
        self.edit(lease.id, |lease: &mut Lease| lease.bmc = Some(BmcAccess { edition, ..BmcAccess::default() }));
        self.log(Some(lease.project), "lease.bmc-rotate", &lease.name, why);
    }

    /// Who leaves a project keeps no way to its nodes.
    pub(super) fn rotate_baseless_bmcs(&mut self) {
        let is_member = |user: UserId, lease: &Lease| {
            let user = self.users.get(user);
            user.is_some_and(|user| user.operator || user.roles.get(&lease.project) >= Some(&Role::Member))
        };
        let exposed = |lease: &&Arc<Lease>| {
            lease.phase != LeasePhase::Ended
                && lease.bmc.iter().flat_map(|access| &access.known_to).any(|user| !is_member(*user, lease))
        };
        for lease in self.leases.iter().filter(exposed).cloned().collect::<Vec<_>>() {
            self.as_site(|txn| txn.rotate_bmc(&lease, "somebody who knew the password is no longer a member"));
        }
    }

    /// Runs commands on one of the lease's nodes, as a member of its project. The login is checked against this very
    /// state, so that none slips in after a rotation or the lease's end.
    pub fn through_bmc<T>(
        &mut self,
        login: BmcLogin,
        node: &str,
        commands: impl FnOnce(&mut Self, &Actor, &Node) -> Result<T>,
    ) -> Result<T> {
        if self.bmc_login(login.lease, self.now) != Some(login) {
            refuse!(Unauthenticated, "the lease has ended, or its password was rotated");
        }
        let (lease, node) = (self.leases[login.lease].clone(), self.bmc_node(login, node)?);
        // It is never stored, so it opens nothing else.
        let token = Token {
            id: TokenId(lease.id.0),
            name: lease.name.clone(),
            digest: Digest(String::new()),
            grant: Grant::Project { project: lease.project, role: Role::Member },
            created: lease.created,
            expires: Some(lease.end),
            sponsor: None,
            local: false,
        };
        self.author = format!("redfish:{}", lease.name);
        commands(self, &Actor { token: token.into(), user: None, scope: Some(lease.project) }, &node)
    }
}
