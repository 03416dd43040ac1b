//! `resource` and `address`. An address is a resource of a built-in kind.

use crate::output::{Output, note};
use anyhow::Result;
use rackshare_api::request::{AddressMapping, NewResources};
use rackshare_api::{ADDRESS, Client};
use std::net::Ipv4Addr;

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare resource add licence seat1 seat2
  rackshare lease create run1 --nodes 1 --resource licence --for 4h")]
pub(crate) enum Command {
    /// Add resources of a kind in the site's configuration (operators)
    Add {
        /// Their kind
        kind: String,
        /// Their names
        #[arg(required = true, value_name = "NAME", value_delimiter = ',')]
        names: Vec<String>,
    },
    /// List resources, and which of them you hold
    List {
        /// Only those of this kind
        #[arg(long)]
        kind: Option<String>,
    },
    /// Show a resource
    Show {
        /// Its name or id
        resource: String,
    },
    /// Forget a resource that no lease has (operators)
    Delete {
        /// Its name or id
        resource: String,
    },
}

async fn add(client: &Client, out: Output, kind: String, names: Vec<String>) -> Result<()> {
    let request = NewResources { kind, names };
    let added = client.add_resources(&request).await?;
    out.say(&added, format_args!("Added {} of the kind {}.", added.len(), request.kind))
}

async fn list(client: &Client, out: Output, kind: Option<&str>, if_none: &str) -> Result<()> {
    let mut resources = client.resources(kind).await?;
    resources.sort_by_cached_key(|resource| (resource.kind.clone(), resource.name.parse::<Ipv4Addr>().ok()));
    out.list(&resources, if_none)
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add { kind, names } => add(client, out, kind, names).await,
            Self::List { kind } => {
                let if_none = "No resources. An operator adds them with `rackshare resource add`.";
                list(client, out, kind.as_deref(), if_none).await
            }
            Self::Show { resource } => out.show(&client.resource(&resource).await?),
            Self::Delete { resource } => {
                client.delete_resource(&resource).await?;
                out.deleted("resource", &resource)
            }
        }
    }
}

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare address add 203.0.113.10-203.0.113.20
  rackshare lease create web --nodes 1 --addresses 1 --image debian --for 1d
  rackshare address map 203.0.113.10 n1 --port 22 --port 53/udp")]
pub(crate) enum AddressCommand {
    /// Add public IPv4 addresses for projects to lease (operators)
    Add {
        /// An address, FIRST-LAST, or a prefix like 203.0.113.16/28
        #[arg(required = true, value_name = "RANGE", value_delimiter = ',')]
        ranges: Vec<String>,
    },
    /// List public addresses, and where yours lead
    List,
    /// Show an address
    Show {
        /// The address
        address: Ipv4Addr,
    },
    /// Lead a leased address to one of your nodes, with these ports open and no others
    Map {
        /// The address
        address: Ipv4Addr,
        /// The node's name or id
        node: String,
        /// A port to open, like 22, 53/udp or 6000-6010/tcp; may be repeated
        #[arg(long, value_delimiter = ',')]
        port: Vec<String>,
    },
    /// Lead an address nowhere; it stays in its lease
    Unmap {
        /// The address
        address: Ipv4Addr,
    },
    /// Forget an address that no lease has (operators)
    Delete {
        /// The address
        address: Ipv4Addr,
    },
}

impl AddressCommand {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add { ranges } => add(client, out, ADDRESS.into(), ranges).await,
            Self::List => {
                let if_none = "No public addresses. An operator adds them with `rackshare address add`.";
                list(client, out, Some(ADDRESS), if_none).await
            }
            Self::Show { address } => out.show(&client.resource(&address.to_string()).await?),
            Self::Map { address, node, port: ports } => {
                let mapped = client.map_address(&address.to_string(), &AddressMapping { node, ports }).await?;
                if mapped.ports.is_empty() {
                    note("No port is open, so the address serves only to go out. Open one with --port.");
                }
                out.show(&mapped)
            }
            Self::Unmap { address } => out.show(&client.unmap_address(&address.to_string()).await?),
            Self::Delete { address } => {
                client.delete_resource(&address.to_string()).await?;
                out.deleted("address", &address.to_string())
            }
        }
    }
}
