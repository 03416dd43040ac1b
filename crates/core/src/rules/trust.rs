//! What verifiers judge by: the approved boots of each hardware model, and the authorities of TPM makers.

use crate::model::{Approval, Edition, Maker, Node, Verdict};
use crate::refusal::{Result, quoted, refuse, suggestion};
use crate::table::under;
use crate::{Actor, EditionId, Name, NodeId, State, Txn};
use std::collections::BTreeSet;
use std::sync::Arc;

const MOST_OF_A_MODEL: usize = 32;
/// Every provisioner is sent all of them with each change.
const MOST_APPROVALS: usize = 512;
const VARIANT_BYTES: usize = 256 << 10;
const MOST_MAKERS: usize = 1024;
const CERTIFICATE_BYTES: usize = 16 << 10;
const LEAST_DIGITS: usize = 8;
const UNKNOWN_MAKER: &str = "unknown_maker";
/// The refusals that another approved boot can cure.
const UNAPPROVED: [&str; 7] = [
    "changed_firmware",
    "changed_settings",
    "changed_stage",
    "changed_command_line",
    "edited_log",
    "not_covered",
    super::airlock::NO_POLICY,
];

/// A boot to approve, which the site has learned from a node's evidence.
#[derive(Clone, Debug)]
pub struct Learned {
    pub node: NodeId,
    pub model: String,
    pub name: String,
    pub variant: serde_json::Value,
    pub uncertified: bool,
}

/// One that the site has read.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub subject: String,
    pub sha256: String,
    pub pem: String,
}

impl State {
    pub fn trust_edition(&self) -> u64 {
        self.editions.iter().next().map_or(0, |edition| edition.number)
    }

    /// The oldest first.
    pub fn approvals_of(&self, model: &str) -> impl Iterator<Item = &Arc<Approval>> + use<'_> {
        under(&self.index.approvals, model.to_owned()).map(|id| &self.approvals[id])
    }

    pub fn require_policy(&self, model: &str) -> Result<()> {
        if self.approvals_of(model).next().is_none() {
            let like = suggestion(model, self.approvals.iter().map(|approval| approval.model.as_str()));
            let cure = if like.is_empty() { "; `rackshare attest policy` lists the models" } else { &like };
            refuse!(NotFound, "no boot of the model {} is approved{cure}", quoted(model));
        }
        Ok(())
    }

    pub fn is_attestable(&self, node: &Node) -> bool {
        !self.approvals.is_empty()
            && node.examinable_model().is_some_and(|model| self.approvals_of(&model).next().is_some())
    }

    /// The examinable nodes of a model, or of all.
    fn examinable(&self, model: Option<&str>) -> BTreeSet<NodeId> {
        let is_meant = |own: String| model.is_none_or(|model| own == model);
        self.nodes.iter().filter(|node| node.examinable_model().is_some_and(is_meant)).map(|node| node.id).collect()
    }
}

impl Txn<'_> {
    pub fn approve_boot(&mut self, actor: &Actor, learned: Learned) -> Result<Arc<Approval>> {
        actor.require_operator()?;
        let Learned { node, model, name, variant, uncertified } = learned;
        let name = Name::parse(&name)?;
        let Some(node) = self.nodes.get(node).filter(|it| it.examinable_model().as_ref() == Some(&model)).cloned()
        else {
            refuse!(Conflict, "the node was changed meanwhile; try again");
        };
        if self.approvals_of(&model).any(|known| known.name == name) {
            refuse!(NameTaken, "{} has a boot called {name} already; choose another name", quoted(&model));
        }
        if self.approvals_of(&model).count() >= MOST_OF_A_MODEL || self.approvals.iter().count() >= MOST_APPROVALS {
            refuse!(
                Conflict,
                "a model has at most {MOST_OF_A_MODEL} approved boots, and a site {MOST_APPROVALS}; \
                 `rackshare attest withdraw` one first"
            );
        }
        if variant.to_string().len() > VARIANT_BYTES {
            refuse!(Invalid, "a boot's measurements are at most {} KiB", VARIANT_BYTES >> 10);
        }
        let proviso = if uncertified { ", with TPMs that no maker certifies" } else { "" };
        self.log(None, "attest.approve", &name, format!("for {model}, as {} booted{proviso}", node.name));
        let (id, by, at) = (self.fresh(), self.author.clone(), self.this_second());
        let approval = self.put(Approval { id, model, name, variant: variant.into(), uncertified, by, at });
        let nodes = self.examinable(Some(&approval.model));
        self.accept_firmware(&node);
        self.retry_refused(&nodes, |reason| UNAPPROVED.contains(&reason) || (uncertified && reason == UNKNOWN_MAKER));
        self.trust_changed(&nodes);
        Ok(approval)
    }

    pub fn withdraw_boot(&mut self, actor: &Actor, model: &str, name: &str) -> Result<()> {
        actor.require_operator()?;
        self.require_policy(model)?;
        let Some(approval) = self.approvals_of(model).find(|it| it.name.as_str() == name).cloned() else {
            let known = super::some_of(self.approvals_of(model).map(|approval| &approval.name));
            refuse!(NotFound, "{} has no approved boot {}; it has {known}", quoted(model), quoted(name));
        };
        self.log(None, "attest.withdraw", name, format!("for {model}"));
        self.remove::<Approval>(approval.id);
        self.trust_narrowed(Some(model));
        Ok(())
    }

    /// One that is trusted already stays as it is.
    pub fn add_makers(&mut self, actor: &Actor, certificates: Vec<Certificate>) -> Result<Vec<Arc<Maker>>> {
        actor.require_operator()?;
        let (before, mut makers) = (self.makers.iter().count(), Vec::new());
        for Certificate { subject, sha256, pem } in certificates {
            let known = self.makers.iter().find(|maker| maker.sha256 == sha256).cloned();
            if let Some(known) = known {
                makers.push(known);
                continue;
            }
            if pem.len() > CERTIFICATE_BYTES {
                refuse!(Invalid, "a certificate is at most {} KiB in PEM", CERTIFICATE_BYTES >> 10);
            }
            if self.makers.iter().count() >= MOST_MAKERS {
                refuse!(Conflict, "a site trusts at most {MOST_MAKERS} makers' certificates; add only those it needs");
            }
            self.log(None, "attest.maker-add", &sha256, &subject);
            let (id, by, at) = (self.fresh(), self.author.clone(), self.this_second());
            makers.push(self.put(Maker { id, subject, sha256, pem, by, at }));
        }
        if self.makers.iter().count() > before {
            let nodes = self.examinable(None);
            self.retry_refused(&nodes, |reason| reason == UNKNOWN_MAKER);
            self.trust_changed(&nodes);
        }
        Ok(makers)
    }

    /// By its certificate's SHA-256, or the start of that.
    pub fn remove_maker(&mut self, actor: &Actor, digits: &str) -> Result<()> {
        actor.require_operator()?;
        let is_meant = |maker: &&Arc<Maker>| digits.len() >= LEAST_DIGITS && maker.sha256.starts_with(digits);
        let found: Vec<_> = self.makers.iter().filter(is_meant).cloned().collect();
        let [maker] = &found[..] else {
            refuse!(
                NotFound,
                "{} names no single maker; give at least {LEAST_DIGITS} digits of a SHA-256 from `rackshare attest maker list`",
                quoted(digits)
            );
        };
        self.log(None, "attest.maker-remove", &maker.sha256, &maker.subject);
        self.remove::<Maker>(maker.id);
        self.trust_narrowed(None);
        Ok(())
    }

    fn retry_refused(&mut self, nodes: &BTreeSet<NodeId>, may_be_cured: impl Fn(&str) -> bool) {
        for &node in nodes {
            let machine = &self.machines[node];
            let verdict = machine.upkeep.judgement.as_ref().map(|judgement| &judgement.verdict);
            if machine.is_held_for_refusal()
                && matches!(verdict, Some(Verdict::Refused { reason, .. }) if may_be_cured(reason))
            {
                self.clean_again(node);
            }
        }
    }

    /// Whatever has passed must pass again.
    fn trust_narrowed(&mut self, model: Option<&str>) {
        let nodes = self.examinable(model);
        nodes.iter().for_each(|node| self.forget_pass(*node));
        self.trust_changed(&nodes);
        let waiting: Vec<_> = nodes.iter().filter_map(|node| self.waiting_lease(*node)).collect();
        waiting.iter().for_each(|lease| self.heal_soon(lease.id));
    }

    fn trust_changed(&mut self, nodes: &BTreeSet<NodeId>) {
        self.put(Edition { id: EditionId::ONLY, number: self.trust_edition() + 1 });
        nodes.iter().for_each(|node| self.await_examination(*node));
        self.nodes_changed(nodes);
    }
}
