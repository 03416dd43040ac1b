//! The boot stage, and what it found in nodes and images.

use super::listed;
use crate::output::{Fields, View, table};
use indicatif::DecimalBytes;
use rackshare_api::facts::Firmware;
use rackshare_api::view::{NodeStage, Stage, System, WarmPool};

impl View for WarmPool {
    const COLUMNS: &[&str] = &["name", "nodes", "warm", "filter"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("nodes", self.nodes.to_string()),
            ("warm", self.warm.to_string()),
            ("filter", listed(&self.filter)),
        ]
    }
}

impl View for Stage {
    const COLUMNS: &[&str] = &[];

    fn fields(&self) -> Fields {
        let builds =
            self.builds.iter().map(|build| ("stage", format!("{} sha256:{}", build.architecture, build.sha256)));
        let none = self.builds.is_empty().then(|| ("stage", "no provisioner serves one".into()));
        let counts =
            [("nodes", format!("{} of at most {}", self.nodes, self.most_nodes)), ("queue", self.queue.to_string())];
        builds.chain(none).chain(counts).collect()
    }

    fn parts(&self) -> String {
        table(&self.pools)
    }
}

pub(super) fn node_fields(stage: &NodeStage) -> Fields {
    let disks = stage.found.iter().flat_map(|found| &found.disks);
    let disks = listed(disks.map(|disk| format!("{} ({} {})", disk.id, DecimalBytes(disk.bytes), disk.kind)));
    vec![
        ("stage", listed(stage.step)),
        ("problem", listed(&stage.problem)),
        ("local disks", listed(stage.local_disks.as_ref().map(|content| format!("{content}: {disks}")))),
    ]
}

pub(super) fn system_fields(system: &System) -> Fields {
    let loader = |firmware: &Firmware| match firmware {
        Firmware::Bios => "BIOS",
        Firmware::Uefi => "UEFI",
        Firmware::SecureBoot => "Secure Boot",
    };
    vec![
        ("system", system.name.clone()),
        ("architecture", listed(system.architecture)),
        ("kernel", listed(&system.kernel)),
        ("loaders", listed(system.loaders.iter().map(loader))),
        ("lacks", system.lacks.join("; ")),
    ]
}
