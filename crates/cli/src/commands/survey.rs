//! `node check` and `plan`.

use crate::output::{Fields, Output, View, counted, note, table};
use anyhow::{Result, ensure};
use rackshare_api::Client;
use rackshare_api::request::NodeSelection;
use rackshare_api::view::{Cabling, NodeCheck, PlannedChange};

#[derive(clap::Args, Debug)]
pub(crate) struct Check {
    /// The nodes' names or ids [default: all]
    #[arg(value_name = "NODE", value_delimiter = ',', conflicts_with = "filter")]
    nodes: Vec<String>,
    /// The nodes that match, like 'rack = "r1"'
    #[arg(long, value_name = "EXPR")]
    filter: Option<String>,
}

impl Check {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        let selection = NodeSelection { nodes: self.nodes, filter: self.filter, ..NodeSelection::default() };
        let nodes = client.check_nodes(&selection).await?.nodes;
        out.list(&nodes, "No node matches.")?;
        let failed = nodes.iter().filter(|node| !node.problems.is_empty()).count();
        ensure!(failed == 0, "the check found problems with {}", counted(failed, "node"));
        Ok(())
    }
}

impl View for NodeCheck {
    const COLUMNS: &[&str] = &["name", "bmc", "power", "boot mode", "resets", "health", "cables", "problems"];

    fn fields(&self) -> Fields {
        let bmc = self.bmc.clone().unwrap_or_default();
        let cables = [(Cabling::Confirmed, "confirmed"), (Cabling::Unknown, "not heard"), (Cabling::Wrong, "wrong")];
        let cables = cables.into_iter().filter_map(|(verdict, word)| {
            let count = self.cables.iter().filter(|cable| cable.verdict == verdict).count();
            (count > 0).then(|| format!("{count} {word}"))
        });
        vec![
            ("name", self.name.clone()),
            ("bmc", if self.bmc.is_some() { bmc.protocol } else { "no answer".into() }),
            ("power", bmc.power.map(|power| power.to_string()).unwrap_or_default()),
            ("boot mode", bmc.boot_mode.map(|mode| mode.to_string()).unwrap_or_default()),
            ("resets", bmc.reset_types.join(", ")),
            ("health", bmc.health.map(|health| health.to_string()).unwrap_or_default()),
            ("cables", cables.collect::<Vec<_>>().join(", ")),
            ("problems", self.problems.join("; ")),
        ]
    }
}

impl View for PlannedChange {
    const COLUMNS: &[&str] = &["node", "what", "from", "to"];

    fn fields(&self) -> Fields {
        vec![
            ("node", self.node.clone()),
            ("what", self.device.clone()),
            ("from", self.from.clone()),
            ("to", self.to.clone()),
        ]
    }
}

pub(super) async fn plan(client: &Client, out: Output) -> Result<()> {
    let plan = client.plan().await?;
    if plan.observe_only {
        note(format_args!("The site only observes, so it makes no change."));
    }
    out.either(&plan, || match plan.changes.is_empty() {
        true => "The hardware is as it should be.\n".into(),
        false => format!("{}\n", table(&plan.changes)),
    })
}
