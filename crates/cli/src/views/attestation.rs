//! Verdicts, approved boots and TPM makers.

use super::{duration, listed, time};
use crate::output::{Fields, View, table};
use jiff::Timestamp;
use rackshare_api::view::{Approval, BootMeasurement, BootReview, Lease, Maker, NodeAttestation};
use serde::Serialize;

/// A row of `attest status`.
#[derive(Serialize)]
pub(crate) struct Status {
    pub node: String,
    #[serde(flatten)]
    pub attestation: Option<NodeAttestation>,
}

fn verdict(attestation: &NodeAttestation) -> String {
    format!("{:?}", attestation.verdict).to_lowercase()
}

fn remark(attestation: &NodeAttestation) -> String {
    let no_policy = (!attestation.attestable).then_some("no boot of its model is approved");
    let cut_off = attestation.cut_off.then_some("its ports are shut");
    [attestation.message.as_deref().or(no_policy), cut_off].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

impl View for Status {
    const COLUMNS: &[&str] = &["node", "model", "tpm", "verdict", "variant", "age", "message"];

    fn fields(&self) -> Fields {
        let node = ("node", self.node.clone());
        let Some(it) = &self.attestation else {
            return vec![node, ("message", "the boot stage has not found a TPM and UEFI in it".into())];
        };
        let age = |at| duration(Timestamp::now().duration_since(at).as_secs().max(0).unsigned_abs());
        vec![
            node,
            ("model", it.model.clone()),
            ("tpm", it.tpm.clone()),
            ("verdict", verdict(it)),
            ("variant", listed(&it.variant)),
            ("age", listed(it.at.map(age))),
            ("message", remark(it)),
        ]
    }
}

pub(super) fn node_fields(it: &NodeAttestation) -> Fields {
    let details = [it.variant.clone(), it.watched.then(|| "watched".into()), Some(remark(it))];
    let details = details.into_iter().flatten().filter(|detail| !detail.is_empty());
    vec![("attestation", listed(std::iter::once(verdict(it)).chain(details))), ("tpm", it.tpm.clone())]
}

/// What it asked for.
pub(super) fn of_lease(lease: &Lease) -> String {
    let flags = lease.safeguards.iter().flat_map(|it| {
        let allow = it.allow_sha256.is_some();
        let secrets = [(it.payload, "payload"), (it.disk_key, "disk key")];
        secrets.into_iter().chain([
            (it.wireguard, "WireGuard"),
            (it.watch, "watched"),
            (allow, "allow-list"),
            (it.cut_off, "cut-off"),
        ])
    });
    let level = lease.attest.map(|required| if required { "required" } else { "skipped" });
    listed(level.into_iter().chain(flags.filter(|(is_set, _)| *is_set).map(|(_, flag)| flag)))
}

impl View for Approval {
    const COLUMNS: &[&str] = &["model", "name", "tpms", "approved", "by"];

    fn fields(&self) -> Fields {
        vec![
            ("model", self.model.clone()),
            ("name", self.name.clone()),
            ("tpms", if self.uncertified { "uncertified" } else { "certified" }.into()),
            ("approved", time(self.at)),
            ("by", listed(&self.by)),
        ]
    }
}

impl View for Maker {
    const COLUMNS: &[&str] = &["sha256", "subject", "added", "by"];

    fn fields(&self) -> Fields {
        vec![
            ("sha256", format!("{:.16}", self.sha256)),
            ("subject", self.subject.clone()),
            ("added", time(self.at)),
            ("by", listed(&self.by)),
        ]
    }
}

impl View for BootMeasurement {
    const COLUMNS: &[&str] = &["pcr", "part", "sha256", "description"];

    fn fields(&self) -> Fields {
        vec![
            ("pcr", self.pcr.to_string()),
            ("part", self.part.clone()),
            ("sha256", listed(&self.sha256)),
            ("description", self.description.clone()),
        ]
    }
}

impl View for BootReview {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        let mut fields = vec![
            ("node", self.node.clone()),
            ("model", self.model.clone()),
            ("tpm", self.tpm.clone()),
            ("warning", listed(&self.uncertified)),
            ("digest", self.digest.clone()),
            (if self.differences.is_empty() { "approved as" } else { "nearest" }, listed(&self.nearest)),
        ];
        fields.extend(self.differences.iter().map(|difference| ("differs", difference.clone())));
        fields.extend(self.left_out.iter().map(|(why, count)| ("left out", format!("{why} ({count})"))));
        fields
    }

    fn parts(&self) -> String {
        if self.differences.is_empty() { table(&self.measurements) } else { String::new() }
    }
}
