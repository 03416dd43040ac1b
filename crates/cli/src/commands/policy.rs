//! `policy`.

use crate::output::Output;
use crate::values::{one_of, parse_seconds};
use anyhow::Result;
use rackshare_api::request::PolicyUpdate;
use rackshare_api::{Client, Limit};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
With --project it is that project's policy, which comes before the site's. `policy show` explains each limit.

Examples:
  rackshare policy set max_duration=7d max_nodes=16
  rackshare policy set max_nodes=64 max_duration=none --project physics
  rackshare policy unset max_nodes --project physics")]
pub(crate) enum Command {
    /// Show the limits that you book within; an operator sees the site's
    Show,
    /// Set limits; leases that exist keep their terms (operators)
    Set {
        /// A number, or for a time a duration; `none` lifts the site's limit for a project
        #[arg(required = true, value_name = "LIMIT=VALUE", value_parser = parse_limit)]
        limits: Vec<(Limit, Option<u32>)>,
    },
    /// Remove limits; a project then has the site's again (operators)
    Unset {
        /// The limits' names
        #[arg(required = true, value_name = "LIMIT", value_parser = one_of::<Limit>(Limit::WORDS))]
        limits: Vec<Limit>,
    },
}

fn parse_limit(text: &str) -> Result<(Limit, Option<u32>), String> {
    let (name, value) = text.split_once('=').ok_or("write it like max_nodes=16, max_duration=7d or max_leases=none")?;
    let limit: Limit = name.parse().map_err(|_| format!("the limits are {}", Limit::WORDS.join(", ")))?;
    let value = match value {
        "none" => None,
        "0" => Some(0),
        _ if limit.is_time() => Some(parse_seconds(value).map_err(|error| error.to_string())?),
        _ => Some(value.parse().map_err(|_| format!("{limit} is a whole number, or none"))?),
    };
    Ok((limit, value))
}

/// The project of a tenant who has only one.
async fn own_project(client: &Client) -> Result<Option<String>> {
    let identity = client.whoami().await?;
    let only = !identity.operator && identity.projects.len() == 1;
    Ok(identity.projects.into_keys().next().filter(|_| only))
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output, project: Option<String>) -> Result<()> {
        let update = match self {
            Self::Show => {
                let project = if project.is_some() { project } else { own_project(client).await? };
                return out.show(&client.policy(project.as_deref()).await?);
            }
            Self::Set { limits } => PolicyUpdate { set: limits.into_iter().collect(), unset: Vec::new() },
            Self::Unset { limits } => PolicyUpdate { unset: limits, ..PolicyUpdate::default() },
        };
        out.show(&client.update_policy(project.as_deref(), &update).await?)
    }
}
