//! `network`.

use crate::output::Output;
use crate::wait;
use anyhow::Result;
use rackshare_api::Client;
use rackshare_api::request::{Attach, NewNetwork};
use rackshare_api::view::Node;

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare network create data
  rackshare network attach data n1 --tagged --wait
  rackshare network share data chemistry")]
pub(crate) enum Command {
    /// Make an isolated layer-2 network
    Create {
        /// Its name
        name: String,
        /// Open it to every project (operators)
        #[arg(long)]
        provider: bool,
        /// Use this VLAN (operators)
        #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u16).range(1..=4094))]
        vlan: Option<u16>,
        /// The largest IP packet that its nodes' ports pass, like 9000 [default: what they have]
        #[arg(long)]
        mtu: Option<u16>,
    },
    /// Give a project a VLAN that is in production; it gets no DHCP, and is never dealt out (operators)
    Register {
        /// A name for it
        name: String,
        /// The VLAN
        #[arg(long, value_name = "ID")]
        vlan: u16,
        /// Open it to every project
        #[arg(long)]
        provider: bool,
        /// The largest IP packet that its nodes' ports pass, like 9000 [default: what they have]
        #[arg(long)]
        mtu: Option<u16>,
    },
    /// List the networks that you can use
    List {
        /// Boot networks too
        #[arg(long)]
        all: bool,
    },
    /// Show a network
    Show {
        /// Its name or id
        network: String,
    },
    /// Delete a network
    Delete {
        /// Its name or id
        network: String,
    },
    /// Put a leased node on a network
    Attach {
        #[command(flatten)]
        link: Link,
        /// Carry it with an 802.1Q tag, beside the NIC's other networks
        #[arg(long)]
        tagged: bool,
        /// The NIC, like nic2 [default: the first that can take it]
        #[arg(long)]
        nic: Option<String>,
    },
    /// Take a node off a network
    Detach(Link),
    /// Let another project attach its nodes
    Share(Share),
    /// Stop sharing a network with a project
    Unshare(Share),
}

#[derive(clap::Args, Debug)]
pub(crate) struct Link {
    /// The network's name or id
    network: String,
    /// The node's name or id
    node: String,
    /// Return when the switch has confirmed it
    #[arg(long)]
    wait: bool,
}

impl Link {
    async fn report(&self, client: &Client, out: Output, node: Node, change: &str) -> Result<()> {
        let node = if self.wait { wait::networks(client, node).await? } else { node };
        let verb = if node.status.as_ref().is_some_and(|status| status.networks_pending) { "is being" } else { "is" };
        out.say(&node, format_args!("{} {verb} {change} {}.", node.name, self.network))
    }
}

#[derive(clap::Args, Debug)]
pub(crate) struct Share {
    /// The network's name or id
    network: String,
    /// The other project's name or id
    project: String,
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, provider, vlan, mtu } => out.show(
                &client.create_network(&NewNetwork { name, provider, vlan, mtu, ..NewNetwork::default() }).await?,
            ),
            Self::Register { name, vlan, provider, mtu } => {
                let network = NewNetwork { name, project: None, provider, vlan: Some(vlan), existing: true, mtu };
                out.show(&client.create_network(&network).await?)
            }
            Self::List { all } => {
                out.list(&client.networks(all).await?, "No networks. Make one with `rackshare network create`.")
            }
            Self::Show { network } => out.show(&client.network(&network).await?),
            Self::Delete { network } => {
                client.delete_network(&network).await?;
                out.deleted("network", &network)
            }
            Self::Attach { link, tagged, nic } => {
                let node = client.attach(&link.network, &link.node, &Attach { tagged, nic }).await?;
                link.report(client, out, node, "attached to").await
            }
            Self::Detach(link) => {
                link.report(client, out, client.detach(&link.network, &link.node).await?, "detached from").await
            }
            Self::Share(share) => out.show(&client.share_network(&share.network, &share.project, true).await?),
            Self::Unshare(share) => out.show(&client.share_network(&share.network, &share.project, false).await?),
        }
    }
}
