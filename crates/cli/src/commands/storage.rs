//! `storage`.

use crate::output::Output;
use anyhow::Result;
use rackshare_api::Client;

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// List the provisioners, with their exports and the space left in their store
    List,
    /// Forget a provisioner that is gone for good
    Forget {
        /// Its name or id
        provisioner: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => out.list(&client.storage().await?.provisioners, "No provisioner has ever connected."),
            Self::Forget { provisioner } => {
                client.forget_provisioner(&provisioner).await?;
                out.deleted("provisioner", &provisioner)
            }
        }
    }
}
