//! `lease`.

use crate::output::Output;
use crate::seed::SeedFiles;
use crate::values::{When, parse_seconds};
use crate::wait;
use anyhow::Result;
use clap::ArgGroup;
use jiff::Timestamp;
use rackshare_api::Client;
use rackshare_api::request::{LeaseUpdate, NewLease, NodeGroup};

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Book nodes: all that are asked for, or none
    Create(Create),
    /// List present and future leases; an operator sees every project's
    List {
        /// Ended ones too
        #[arg(long)]
        all: bool,
    },
    /// Show a lease, and where each of its nodes stands
    Show {
        /// Its name or id
        lease: String,
    },
    /// Move a lease's start or end
    #[command(group = ArgGroup::new("change").required(true).multiple(true))]
    #[command(after_help = "Examples:\n  rackshare lease update run1 --end '2027-03-01 18:00'\n  \
                            rackshare lease update run1 --end +2h    # two hours from now")]
    Update {
        /// Its name or id
        lease: String,
        /// The new start, while it is pending
        #[arg(long, group = "change", value_name = "TIME")]
        start: Option<When>,
        /// The new end
        #[arg(long, group = "change", value_name = "TIME")]
        end: Option<When>,
    },
    /// Wait until a lease's nodes are handed over and, with an image, SSH answers
    Wait {
        /// Its name or id
        lease: String,
    },
    /// Give the nodes back, or cancel a pending lease; volumes are kept
    #[command(visible_alias = "delete")]
    End {
        /// Its name or id
        lease: String,
        /// Return when the nodes are free again
        #[arg(long)]
        wait: bool,
    },
}

#[derive(clap::Args, Debug)]
#[command(group = ArgGroup::new("which").required(true), group = ArgGroup::new("until").required(true))]
#[command(group = ArgGroup::new("seed").args(["ssh_key", "user_data"]).multiple(true).requires("image"))]
#[command(after_help = "\
A time is now, +2h, '2027-03-01 09:00' in your time zone, or RFC 3339. A duration is like 90m, 4h or 7d.

Examples:
  rackshare lease create run1 --nodes 2 --for 4h --image debian --wait
  rackshare lease create big --nodes 4 --filter 'cpus >= 32' --start '2027-03-01 09:00' --for 7d
  rackshare lease create mine --node n1 n2 --end +90m")]
pub(crate) struct Create {
    /// A name for the lease
    name: String,
    /// This many nodes, chosen by the site
    #[arg(long, group = "which", value_name = "N")]
    nodes: Option<u32>,
    /// Choose among the nodes that match, like 'cpus >= 32 and gpu = "A100"'
    #[arg(long, conflicts_with = "node", value_name = "EXPR")]
    filter: Option<String>,
    /// These very nodes
    #[arg(long, group = "which", num_args = 1.., value_delimiter = ',')]
    node: Vec<String>,
    /// When it starts
    #[arg(long, value_name = "TIME", default_value = "now")]
    start: When,
    /// When it ends
    #[arg(long, group = "until", value_name = "TIME")]
    end: Option<When>,
    /// How long it lasts
    #[arg(long = "for", group = "until", value_name = "DURATION", value_parser = parse_seconds)]
    duration: Option<u32>,
    /// Boot each node from a volume of its own, cloned from this image
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    seed: SeedFiles,
    /// Return when the nodes are handed over and, with an image, SSH answers
    #[arg(long)]
    wait: bool,
}

impl Create {
    fn request(self) -> Result<NewLease> {
        let now = Timestamp::now();
        Ok(NewLease {
            name: self.name,
            project: None,
            // The site's own clock says when now is.
            start: (self.start != When::Now).then(|| self.start.resolve(now)).transpose()?,
            end: self.end.map(|end| end.resolve(now)).transpose()?,
            duration_s: self.duration,
            nodes: vec![NodeGroup { count: self.nodes, filter: self.filter, names: self.node, ..NodeGroup::default() }],
            ssh_keys: self.seed.ssh_keys(self.image.is_some())?,
            user_data: self.seed.user_data()?,
            image: self.image,
            ..NewLease::default()
        })
    }
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create(create) => {
                let wait = create.wait;
                let lease = client.create_lease(&create.request()?).await?;
                out.show(&if wait { wait::lease_ready(client, lease).await? } else { lease })
            }
            Self::List { all } => {
                out.list(&client.leases(all).await?, "No leases. Make one with `rackshare lease create`.")
            }
            Self::Show { lease } => out.show(&client.lease(&lease).await?),
            Self::Update { lease, start, end } => {
                let now = Timestamp::now();
                let resolve = |when: Option<When>| when.map(|when| when.resolve(now)).transpose();
                out.show(
                    &client
                        .update_lease(
                            &lease,
                            &LeaseUpdate { start: resolve(start)?, end: resolve(end)?, ..LeaseUpdate::default() },
                        )
                        .await?,
                )
            }
            Self::Wait { lease } => out.show(&wait::lease_ready(client, client.lease(&lease).await?).await?),
            Self::End { lease, wait } => {
                let lease = client.end_lease(&lease).await?;
                let lease = if wait { wait::lease_cleaned(client, lease).await? } else { lease };
                let nodes = if lease.settled { "given back" } else { "being cleaned" };
                out.say(&lease, format_args!("The lease {} has ended, and its nodes are {nodes}.", lease.name))
            }
        }
    }
}
