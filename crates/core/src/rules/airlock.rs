//! A node proves its boot while it is alone in its berth. Until an attestable one has, nothing that its stage claims
//! counts, and no lease gets it.

use crate::model::{Berth, BerthStep, Expected, Judgement, Lease, LeasePhase, Machine, Node, Verdict};
use crate::refusal::{Result, refuse};
use crate::{BerthId, NodeId, ProjectId, State, Txn};
use jiff::SignedDuration;
use rackshare_facts::Hardware;
use std::sync::Arc;

/// For a stage that is up already. A TPM can take half a minute to make a key.
const EXAMINATION_PATIENCE: SignedDuration = SignedDuration::from_secs(120);
const REFUSED: &str = "its attestation was refused: ";
pub(super) const NO_POLICY: &str = "no_policy";

/// What a provisioner says of a stage's boot.
#[derive(Clone, Debug)]
pub struct Examination {
    pub edition: u64,
    pub expected: Expected,
    pub verdict: Verdict,
    /// What a node that is refused says it is.
    pub hardware: Option<Arc<Hardware>>,
    /// In JSON.
    pub evidence: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    Enough,
    Awaited,
    /// It owes one, and is not attestable any more.
    Impossible,
}

impl Machine {
    pub(super) fn is_held_for_refusal(&self) -> bool {
        self.upkeep.hold.as_ref().is_some_and(|hold| hold.starts_with(REFUSED))
    }
}

impl State {
    pub(super) fn proof(&self, berth: &Berth) -> Proof {
        let (scrutiny, is_counted) = (&berth.scrutiny, berth.step == BerthStep::Warm);
        match self.is_attestable(&self.nodes[berth.node]) {
            true if scrutiny.passed => Proof::Enough,
            true => Proof::Awaited,
            false if is_counted => Proof::Enough,
            // Its evidence is what a first boot is approved from.
            false if scrutiny.expected.is_some() && !scrutiny.examined => Proof::Awaited,
            false if self.machines[berth.node].upkeep.owes_proof => Proof::Impossible,
            false => Proof::Enough,
        }
    }

    /// Whether it is in the stage, and its chores are done and count.
    pub(super) fn is_proven_warm(&self, node: NodeId) -> bool {
        self.machines[node].is_warm() && self.berth_of(node).is_none_or(|berth| self.proof(berth) == Proof::Enough)
    }

    pub(super) fn is_lent_attested(&self, lease: &Lease, node: NodeId) -> bool {
        self.contract_of(lease, node).is_some_and(|contract| contract.terms.attest)
    }

    /// False if the lease, or the offer that it has the node under, requires what the node cannot prove.
    pub fn is_attested_enough(&self, lease: &Lease, node: &Node) -> bool {
        !(lease.attest == Some(true) || self.is_lent_attested(lease, node.id)) || self.is_attestable(node)
    }

    pub(super) fn takes_airlock(&self, lease: &Lease, node: NodeId) -> bool {
        self.is_attestable(&self.nodes[node]) && (lease.attest != Some(false) || self.is_lent_attested(lease, node))
    }

    /// Whether the node has yet to pass before this lease gets it.
    pub fn awaits_airlock(&self, lease: &Lease, node: NodeId) -> bool {
        let has_passed = || self.machines[node].is_warm() && self.berth_of(node).is_some_and(|it| it.scrutiny.passed);
        lease.phase == LeasePhase::Active
            && self.takes_airlock(lease, node)
            && self.machines[node].upkeep.cleared_for != Some(lease.id)
            && !has_passed()
    }

    /// Says so, where the planner could only say that there are too few nodes.
    pub(super) fn require_attestable_nodes(&self) -> Result<()> {
        if !self.nodes.iter().any(|node| self.is_attestable(node)) {
            refuse!(
                DoesNotFit,
                "no node here is attestable, which takes a TPM, UEFI and an approved boot of its model; \
                 `rackshare attest status` shows what each lacks, and an operator approves boots"
            );
        }
        Ok(())
    }
}

impl Txn<'_> {
    /// Its berth follows what is on record of the node.
    pub(super) fn expect_tpm(&mut self, node: NodeId) {
        let expected = self.nodes[node].expected();
        if let Some(berth) = self.berth_of(node).filter(|it| it.scrutiny.expected != expected).map(|it| it.id) {
            self.edit(berth, |Berth { scrutiny, .. }: &mut Berth| {
                (scrutiny.expected, scrutiny.examined, scrutiny.passed) = (expected, false, false)
            });
        }
    }

    /// For a stage that has no chores left, whose silence nothing else would notice.
    pub(super) fn await_examination(&mut self, node: NodeId) {
        self.expect_tpm(node);
        let is_idle = |berth: &Berth| berth.step == BerthStep::Warm || berth.scrutiny.claims.is_some();
        if self.berth_of(node).is_some_and(|berth| is_idle(berth) && self.proof(berth) == Proof::Awaited) {
            self.wake_in(node, EXAMINATION_PATIENCE.min(self.settings.boot_stall));
        }
    }

    pub(super) fn forget_pass(&mut self, node: NodeId) {
        if let Some(berth) = self.berth_of(node).map(|berth| berth.id) {
            self.edit(berth, |berth: &mut Berth| berth.scrutiny.passed = false);
        }
        self.edit_machine(node, |machine| machine.upkeep.cleared_for = None);
    }

    /// A node whose lease wants it off keeps its pass for that lease, as long as nobody else has a hand on it.
    pub(super) fn leave_airlock(&mut self, node: NodeId) {
        let has_passed = self.machines[node].is_warm() && self.berth_of(node).is_some_and(|it| it.scrutiny.passed);
        let lease = self.waiting_lease(node).filter(|_| has_passed).map(|lease| lease.id);
        self.edit_machine(node, |machine| machine.upkeep.cleared_for = lease);
        self.leave_stage(node);
    }

    pub(super) fn examined(&mut self, berth: &Berth, examination: Examination) {
        let Examination { edition, expected, verdict, hardware, evidence } = examination;
        if edition != self.trust_edition() || berth.scrutiny.expected.as_ref() != Some(&expected) {
            return;
        }
        let passed = self.note_verdict(berth.node, verdict.clone(), evidence);
        self.edit(berth.id, |berth: &mut Berth| (berth.scrutiny.examined, berth.scrutiny.passed) = (true, passed));
        if passed {
            self.edit(berth.id, |berth: &mut Berth| berth.scrutiny.passed_by = Some(edition));
        }
        match verdict {
            // It may only have waited in a stage that is no longer approved, so a fresh boot decides.
            Verdict::Refused { message, .. } if let Some(passed_by) = berth.scrutiny.passed_by => {
                self.discount(berth);
                if passed_by == edition {
                    // This could go on for ever, so it is counted.
                    return self.stay_failed(berth.node, &format!("it passed, and was then refused: {message}"));
                }
                self.log(None, "node.cold", &berth.node_name, format!("it no longer passes: {message}"));
                self.leave_stage(berth.node);
            }
            Verdict::Refused { message, .. } => self.refuse_node(berth.id, &message, hardware),
            _ if berth.step == BerthStep::Warm => self.edit_machine(berth.node, |machine| machine.wake = None),
            _ => {}
        }
    }

    /// Whether it is a pass by a boot that is approved.
    pub(super) fn note_verdict(&mut self, node: NodeId, verdict: Verdict, evidence: Option<String>) -> bool {
        let approval = match (&verdict, self.nodes[node].examinable_model()) {
            (Verdict::Passed { variant }, Some(model)) => {
                self.approvals_of(&model).find(|approval| approval.name.as_str() == variant).map(|it| it.id)
            }
            _ => None,
        };
        let judgement = Judgement { at: self.this_second(), verdict, approval };
        self.edit_machine(node, |machine| machine.upkeep.judgement = Some(judgement.into()));
        self.evidence.push((node, evidence));
        approval.is_some()
    }

    pub(super) fn refuse_unprovable(&mut self, berth: &Berth) {
        let message = format!(
            "it was lent on condition that it passes afterwards, and it is no longer attestable; approve a boot of its \
             model, or waive that with `rackshare node disable {0}` and `rackshare node enable {0}`",
            berth.node_name
        );
        let verdict = Verdict::Refused { reason: NO_POLICY.into(), message: message.clone() };
        let judgement = Judgement { at: self.this_second(), verdict, approval: None };
        self.edit_machine(berth.node, |machine| machine.upkeep.judgement = Some(judgement.into()));
        self.refuse_node(berth.id, &message, berth.scrutiny.claims.as_ref().map(|claims| claims.hardware.clone()));
    }

    /// Nothing that the stay claimed counts, so the node needs another.
    fn discount(&mut self, berth: &Berth) {
        self.edit_machine(berth.node, |Machine { upkeep, .. }| {
            upkeep.disks = berth.scrutiny.disks_before.unwrap_or(upkeep.disks);
            // Whoever had it last, what runs on it now is nobody's.
            (upkeep.user, upkeep.cleared_for) = (Some(ProjectId::SITE), None);
        });
    }

    fn refuse_node(&mut self, berth: BerthId, message: &str, hardware: Option<Arc<Hardware>>) {
        let berth = self.berths[berth].clone();
        let node = berth.node;
        let changes = hardware.and_then(|hardware| self.discovered_unproven(node, &hardware));
        let why = format!("{REFUSED}{message}{}", changes.map(|changes| format!("; {changes}")).unwrap_or_default());
        self.log(self.nodes[node].owner, "node.attest-refused", &berth.node_name, message);
        self.leave_stage(node);
        self.discount(&berth);
        self.edit_machine(node, |Machine { upkeep, .. }| {
            upkeep.failed = false;
            upkeep.hold.get_or_insert(why.clone());
        });
        self.quarantine(node, why);
    }
}
