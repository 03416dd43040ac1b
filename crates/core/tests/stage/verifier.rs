//! The rack's provisioner as a verifier. A boot is approved by the name that its server has for it.

use crate::rack::{Rack, Server};
use rackshare_core::model::{Berth, Verdict};
use rackshare_core::request::NodeSpec;
use rackshare_core::{BerthNews, Examination, Learned, Result};

pub(crate) const MODEL: &str = "Acme R1";
/// Its stage claims its chores, and does none.
pub(crate) const ROOTKIT: &str = "rootkit";

pub(crate) fn with_tpm(spec: &mut NodeSpec, server: &mut Server) {
    (server.hardware.vendor, server.hardware.model) = ("Acme".into(), "R1".into());
    (server.hardware.tpm_key, server.boot) = (Some(format!("0010{:0>32}", &spec.name[1..])), "v1".into());
}

impl Rack {
    /// Each boots `v1`, which is approved.
    pub(crate) fn attested(count: usize) -> Self {
        let mut rack = Self::new();
        (0..count).for_each(|_| rack.enrol(with_tpm));
        rack.approve("n1", "v1").unwrap();
        rack
    }

    pub(crate) fn approve(&mut self, node: &str, name: &str) -> Result<()> {
        let (node, variant) = (self.node(node).id, serde_json::json!({}));
        let learned = Learned { node, model: MODEL.into(), name: name.into(), variant, uncertified: false };
        self.run(|txn, actor| txn.approve_boot(actor, learned).map(drop))
    }

    pub(crate) fn withdraw(&mut self, name: &str) -> Result<()> {
        self.run(|txn, actor| txn.withdraw_boot(actor, MODEL, name))
    }

    pub(crate) fn is_examination_due(&self, berth: &Berth) -> bool {
        let due = berth.scrutiny.expected.clone().map(|expected| (self.state.trust_edition(), expected));
        due.is_some_and(|due| self.examined.get(&berth.id) != Some(&due))
            && !self.servers[berth.node_name.as_str()].is_never_examined
    }

    pub(crate) fn examination(&self, berth: &Berth) -> Examination {
        let (server, expected) = (&self.servers[berth.node_name.as_str()], berth.scrutiny.expected.clone().unwrap());
        let approved: Vec<_> = self.state.approvals_of(&expected.model).map(|it| it.name.to_string()).collect();
        let refused =
            |reason: &str| Verdict::Refused { reason: reason.into(), message: format!("it booted {}", server.boot) };
        let verdict = match approved.contains(&server.boot) {
            _ if approved.is_empty() => Verdict::Unjudged { flaw: None },
            _ if server.needs_maker && self.state.makers.is_empty() => refused("unknown_maker"),
            true => Verdict::Passed { variant: server.boot.clone() },
            false => refused("changed_firmware"),
        };
        let (edition, hardware) = (self.state.trust_edition(), Some(server.hardware.clone().into()));
        Examination { edition, expected, verdict, hardware, evidence: Some("{}".into()) }
    }

    pub(crate) fn examine(&mut self, berth: &Berth) {
        let examination = self.examination(berth);
        self.examined.insert(berth.id, (examination.edition, examination.expected.clone()));
        self.server(berth.node_name.as_str()).has_passed = matches!(examination.verdict, Verdict::Passed { .. });
        self.report(|txn| txn.berth_reported(berth.id, BerthNews::Examined(examination.into())));
    }

    /// Whatever is handed over where attestation is due has passed since it was last powered on or held.
    pub(crate) fn check_hand_overs(&mut self) {
        for machine in self.state.machines.iter() {
            let node = &self.state.nodes[machine.id];
            let Some(server) = self.servers.get_mut(node.name.as_str()) else { continue };
            let before = std::mem::replace(&mut server.holder, machine.holder());
            if let Some(lease) = machine.holder().filter(|holder| before != Some(*holder)) {
                let is_due = self.state.leases[lease].attest.unwrap_or(self.state.is_attestable(node));
                assert!(std::mem::take(&mut server.has_passed) || !is_due, "{} is handed over unproven", node.name);
            }
        }
    }
}
