//! `warm`.

use crate::output::Output;
use anyhow::Result;
use rackshare_api::Client;
use rackshare_api::request::WarmPoolSetting;

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare warm set any --nodes 4
  rackshare warm set gpus --nodes 1 --filter 'gpus > 0'")]
pub(crate) enum Command {
    /// Keep so many free nodes of a kind waiting in the boot stage; the rest are off (operators)
    #[command(alias = "create", alias = "update")]
    Set {
        /// A name for the pool
        name: String,
        /// How many
        #[arg(long, value_name = "N")]
        nodes: u32,
        /// Of those that match, like 'model = "R650"'
        #[arg(long, value_name = "EXPR")]
        filter: Option<String>,
    },
    /// List the pools, with how many nodes are warm
    List,
    /// Show the boot stage's hashes, and how many nodes are in it or wait for it
    Status,
    /// Stop keeping a pool's nodes warm (operators)
    Delete {
        /// The pool's name
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Set { name, nodes, filter } => {
                out.show(&client.set_warm_pool(&name, &WarmPoolSetting { nodes, filter }).await?)
            }
            Self::List => {
                out.list(&client.stage().await?.pools, "No pools. An operator adds one with `rackshare warm set`.")
            }
            Self::Status => out.show(&client.stage().await?),
            Self::Delete { name } => {
                client.delete_warm_pool(&name).await?;
                out.deleted("warm pool", &name)
            }
        }
    }
}
