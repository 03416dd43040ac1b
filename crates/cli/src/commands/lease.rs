//! `lease`. Making one is in `booking`.

use super::booking::Create;
use super::lease_export::{Bmc, Export};
use crate::global::Site;
use crate::output::{Output, note};
use crate::values::{When, parse_duration, parse_setting};
use crate::wait;
use anyhow::Result;
use clap::ArgGroup;
use jiff::Timestamp;
use rackshare_api::request::LeaseUpdate;
use rackshare_api::view::Lease;
use rackshare_api::{Client, Credits};
use std::time::Duration;

const QUOTE: &str = "This is a quote. Nothing was booked or changed.";

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Book nodes, VLANs, addresses and other resources: all that is asked for, or nothing
    Create(Box<Create>),
    /// List present and future leases; an operator sees every project's
    List {
        /// Ended ones too
        #[arg(long)]
        all: bool,
    },
    /// Show a lease, and where each of its parts stands
    Show {
        /// Its name or id
        lease: String,
    },
    /// Change a lease's times, size or name
    Update(Update),
    /// Give some of a lease's nodes back early; their volumes are kept
    Release {
        /// Its name or id
        lease: String,
        /// The nodes to give back
        #[arg(required = true, value_name = "NODE", value_delimiter = ',')]
        nodes: Vec<String>,
    },
    /// Exchange a bad node for another that matches; its volume, networks and addresses follow
    Replace {
        /// The lease's name or id
        lease: String,
        /// The node to be rid of
        node: String,
        /// Return when the new node is handed over and, with a volume, SSH answers
        #[arg(long)]
        wait: bool,
    },
    /// Reject a node that your own verifier does not believe; the lease gets another, or else releases it
    TurnDown {
        /// The lease's name or id
        lease: String,
        /// The node to be rid of
        node: String,
        /// What is wrong with it, for the site's operators
        #[arg(long, value_name = "TEXT")]
        reason: String,
        /// Return when the new node is handed over and, with a volume, SSH answers
        #[arg(long)]
        wait: bool,
    },
    /// Wait until a lease's parts are handed over and, with an image or a volume, SSH answers
    Wait {
        /// Its name or id
        lease: String,
    },
    /// Show the address, user and password of the Redfish endpoint that controls a lease's nodes
    Bmc {
        /// Its name or id
        lease: String,
        /// Make a new password; the old one and its sessions stop working
        #[arg(long)]
        rotate: bool,
    },
    /// Write a lease's nodes as Ironic, MAAS, Ansible or ssh takes them
    Export(Export),
    /// Give everything back, or cancel a pending lease; volumes are kept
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
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(after_help = "\
Examples:
  rackshare lease update run1 --extend 2h    # two hours more
  rackshare lease update run1 --end +2h      # two hours from now
  rackshare lease update run1 --nodes 6 --wait")]
pub(crate) struct Update {
    /// Its name or id
    lease: String,
    /// The new start, while it is pending; the end stays
    #[arg(long, group = "change", value_name = "TIME")]
    start: Option<When>,
    /// The new end
    #[arg(long, group = "change", value_name = "TIME")]
    end: Option<When>,
    /// Move the end this much later
    #[arg(long, group = "change", conflicts_with = "end", value_name = "DURATION", value_parser = parse_duration)]
    extend: Option<Duration>,
    /// How many nodes it is to have
    #[arg(long, group = "change", value_name = "N")]
    nodes: Option<u32>,
    /// And more if they are free, up to this many in all
    #[arg(long, requires = "nodes", value_name = "N")]
    max_nodes: Option<u32>,
    /// Which group that is for, as `lease show` numbers them
    #[arg(long, requires = "nodes", value_name = "N")]
    group: Option<u32>,
    /// A new name
    #[arg(long, group = "change")]
    name: Option<String>,
    /// Snapshot each node's volume at the end
    #[arg(long, group = "change")]
    snapshot: bool,
    /// Take no snapshots at the end
    #[arg(long, group = "change", conflicts_with = "snapshot")]
    no_snapshot: bool,
    /// Set a label, or with no value remove it; may be repeated
    #[arg(long, group = "change", value_name = "KEY=VALUE", value_parser = parse_setting)]
    label: Vec<(String, String)>,
    /// The most that added time or nodes may cost, for a node and an hour
    #[arg(long, group = "change", value_name = "PRICE")]
    max_price: Option<Credits>,
    /// Accept further nodes that their lender can take back, with notice
    #[arg(long, group = "change")]
    recallable: bool,
    /// Replace the further programs that a watched lease's nodes may run
    #[arg(long, group = "change", value_name = "FILE")]
    allow: Option<std::path::PathBuf>,
    /// Change nothing, and show what the lease would be and cost
    #[arg(long, visible_alias = "quote", conflicts_with = "wait")]
    dry_run: bool,
    /// Return when everything is handed over
    #[arg(long)]
    wait: bool,
}

impl Update {
    async fn apply(self, client: &Client) -> Result<Lease> {
        let now = Timestamp::now();
        let resolve = |when: Option<When>| when.map(|when| when.resolve(now)).transpose();
        let mut update = LeaseUpdate {
            name: self.name,
            start: resolve(self.start)?,
            end: resolve(self.end)?,
            nodes: self.nodes,
            group: self.group,
            snapshot: (self.snapshot || self.no_snapshot).then_some(self.snapshot),
            max: self.max_nodes,
            labels: None,
            max_price: self.max_price,
            recallable: self.recallable,
            allow: self.allow.as_deref().map(crate::seed::read_exactly).transpose()?,
            dry_run: self.dry_run,
        };
        if let Some(more) = self.extend {
            update.end = Some(When::After(more).resolve(client.lease(&self.lease).await?.end)?);
        }
        if !self.label.is_empty() {
            let labels = update.labels.insert(client.lease(&self.lease).await?.labels);
            for (key, value) in self.label {
                _ = if value.is_empty() { labels.remove(&key) } else { labels.insert(key, value) };
            }
        }
        Ok(client.update_lease(&self.lease, &update).await?)
    }
}

impl Command {
    pub(super) async fn run(self, site: &Site, out: Output) -> Result<()> {
        let client = &site.client()?;
        let show = async |lease, wait| out.show(&if wait { wait::lease_ready(client, lease).await? } else { lease });
        match self {
            Self::Create(create) => {
                let (wait, dry_run) = (create.wait, create.dry_run);
                let lease = client.create_lease(&create.request()?).await?;
                dry_run.then(|| note(QUOTE));
                show(lease, wait).await
            }
            Self::List { all } => {
                out.list(&client.leases(all).await?, "No leases. Make one with `rackshare lease create`.")
            }
            Self::Show { lease } => out.show(&client.lease(&lease).await?),
            Self::Update(update) => {
                let (wait, dry_run) = (update.wait, update.dry_run);
                let lease = update.apply(client).await?;
                dry_run.then(|| note(QUOTE));
                show(lease, wait).await
            }
            Self::Release { lease, nodes } => out.show(&client.release_nodes(&lease, nodes).await?),
            Self::Replace { lease, node, wait } => show(client.replace_node(&lease, &node).await?, wait).await,
            Self::TurnDown { lease, node, reason, wait } => {
                show(client.turn_down_node(&lease, &node, &reason).await?, wait).await
            }
            Self::Wait { lease } => show(client.lease(&lease).await?, true).await,
            Self::Bmc { lease, rotate } => out.show(&Bmc::fetch(client, &lease, rotate).await?),
            Self::Export(export) => export.run(client, site, out).await,
            Self::End { lease, wait } => {
                let lease = client.end_lease(&lease).await?;
                let lease = if wait { wait::lease_cleaned(client, lease).await? } else { lease };
                let rest = match (lease.settled, lease.nodes.is_empty()) {
                    (_, true) => "",
                    (true, _) => ", and its nodes are given back",
                    (false, _) => ", and its nodes are being cleaned",
                };
                out.say(&lease, format_args!("The lease {} has ended{rest}.", lease.name))
            }
        }
    }
}
