//! `switch`.

use super::faults::FaultFlags;
use crate::output::Output;
use anyhow::Result;
use rackshare_api::Client;
use rackshare_api::request::{NewSwitch, SwitchUpdate};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
These commands are for operators.

Examples:
  rackshare switch add sw1 sim://
  rackshare switch add tor1 ovs://br0 --vlans 100-199,300
  rackshare switch fault sw1 --ignore")]
pub(crate) enum Command {
    /// Add a switch; nothing on it changes until a node is enabled
    #[command(alias = "create")]
    Add {
        /// Its name, as the inventory's switch column has it
        name: String,
        /// sim://, or ovs://BRIDGE with an optional ?socket=PATH
        url: String,
        /// The VLANs that Rackshare may use, like 100-199,300 [default: 100-999 for sim://, else none]
        #[arg(long, value_name = "RANGES")]
        vlans: Option<String>,
    },
    /// List switches
    List,
    /// Show a switch, with its nodes' ports as read from the device
    Show {
        /// Its name or id
        switch: String,
    },
    /// Change a switch's address or VLANs
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    #[command(override_usage = "rackshare switch update [OPTIONS] <SWITCH> [URL] [--vlans <RANGES>]")]
    Update {
        /// Its name or id
        switch: String,
        /// Its new address
        #[arg(group = "change")]
        url: Option<String>,
        /// The VLANs that Rackshare may use, like 100-199,300
        #[arg(long, group = "change", value_name = "RANGES")]
        vlans: Option<String>,
    },
    /// Forget a switch
    Delete {
        /// Its name or id
        switch: String,
    },
    /// Make a sim:// switch misbehave; with no flag it behaves again
    Fault {
        /// Its name or id
        switch: String,
        #[command(flatten)]
        faults: FaultFlags,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add { name, url, vlans } => {
                out.show(&client.add_switch(&NewSwitch { name, url, vlans, ..Default::default() }).await?)
            }
            Self::List => out.list(&client.switches().await?, "No switches. Add one with `rackshare switch add`."),
            Self::Show { switch } => out.show(&client.switch(&switch).await?),
            Self::Update { switch, url, vlans } => {
                out.show(&client.update_switch(&switch, &SwitchUpdate { url, vlans, ..Default::default() }).await?)
            }
            Self::Delete { switch } => {
                client.delete_switch(&switch).await?;
                out.deleted("switch", &switch)
            }
            Self::Fault { switch, faults } => out.show(&client.set_switch_faults(&switch, &faults.into()).await?),
        }
    }
}
