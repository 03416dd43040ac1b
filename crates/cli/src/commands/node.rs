//! `node`. What changes the inventory is in `inventory` and `enrolment`.

use super::faults::FaultFlags;
use super::{console, enrolment, inventory, maintenance};
use crate::output::{Output, print};
use crate::seed::SeedFiles;
use crate::values::one_of;
use crate::wait;
use anyhow::Result;
use rackshare_api::request::BootRequest;
use rackshare_api::{BootDevice, Client, InstallTarget, PowerAction};

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// List nodes
    #[command(after_help = r#"Examples:
  rackshare node list --filter 'state = "free" and memory_gb / cpus >= 4'
  rackshare node list --filter 'gpu = "A100" or rack in ["r1", "r2"]'"#)]
    List {
        /// Only those that match: by properties, name, owner and state
        #[arg(long, value_name = "EXPR")]
        filter: Option<String>,
    },
    /// Show a node and, if it is yours, its power, networks and boot
    Show {
        /// Its name or id
        node: String,
    },
    /// Boot a leased node from an image or a volume; what it runs is shut down first
    #[command(group = clap::ArgGroup::new("disk").required(true))]
    #[command(after_help = "Examples:\n  rackshare node boot n1 --image debian --wait\n  \
                            rackshare node boot n2 --volume run1-n1 --ssh-key ~/.ssh/id_ed25519.pub")]
    Boot {
        /// Its name or id
        node: String,
        /// Boot a new volume cloned from this image
        #[arg(long, group = "disk")]
        image: Option<String>,
        /// Boot this volume
        #[arg(long, group = "disk")]
        volume: Option<String>,
        #[command(flatten)]
        seed: SeedFiles,
        /// Copy the system to a local disk, and run from that
        #[arg(long, value_name = "WHERE", value_parser = crate::values::one_of::<InstallTarget>(InstallTarget::WORDS))]
        install: Option<InstallTarget>,
        /// Return when SSH answers
        #[arg(long)]
        wait: bool,
    },
    /// Switch a node on or off
    Power {
        /// Its name or id
        node: String,
        /// `off` cuts the power at once; `shutdown` and `reboot` first ask the system to stop
        #[arg(value_parser = one_of::<PowerAction>(PowerAction::WORDS))]
        action: PowerAction,
        /// Return before the BMC has confirmed it
        #[arg(long)]
        no_wait: bool,
    },
    /// Choose what a leased node starts from, until its lease ends
    BootDevice {
        /// Its name or id
        node: String,
        /// It applies from the next start on
        #[arg(value_parser = one_of::<BootDevice>(BootDevice::WORDS))]
        device: BootDevice,
        /// Return before the BMC has confirmed it
        #[arg(long)]
        no_wait: bool,
    },
    /// Open a node's serial console; leave it with Ctrl-]
    Console {
        /// Its name or id
        node: String,
        /// Print its recent output and return
        #[arg(long)]
        log: bool,
    },
    /// Add and update nodes from spreadsheets and other tools' inventories (operators)
    Import(inventory::Import),
    /// Write the nodes as CSV or JSON that `import` reads back (operators)
    Export(inventory::Export),
    /// Change a node's owner, BMC, NICs or properties (operators)
    Update(enrolment::Update),
    /// Show the certificates of Redfish BMCs, and trust them from now on (operators)
    Pin(super::pin::Pin),
    /// Take nodes under management: clean them, which cuts their power and resets their ports (operators)
    Enable {
        #[command(flatten)]
        selection: enrolment::Selection,
        /// Erase what their local disks hold now; only for nodes of the pool
        #[arg(long)]
        erase_disks: bool,
        /// Do not ask on a terminal
        #[arg(long, short)]
        yes: bool,
    },
    /// Take running nodes under management as they are, and record that as their home (operators)
    Adopt(enrolment::Selection),
    /// Take nodes whose hardware, BIOS settings or BMC accounts have changed as they now are (operators)
    AcceptHardware(enrolment::Selection),
    /// Try the BMCs' credentials, and compare the cabling with what the switches hear (operators)
    Check(super::survey::Check),
    /// Let a node pass to other projects although it has links that the site does not control (its owner)
    AcceptLinks {
        /// Its name or id
        node: String,
        /// Take that back
        #[arg(long)]
        revoke: bool,
    },
    /// Join a leased node's NICs in an LACP bond; the first link also works alone, for booting
    Bond {
        /// Its name or id
        node: String,
        /// The NICs [default: all on the first one's switch or its pair]
        #[arg(value_name = "NIC", value_delimiter = ',')]
        nics: Vec<String>,
    },
    /// Take a bond apart; its first NIC keeps the networks
    Unbond {
        /// Its name or id
        node: String,
    },
    /// Make nodes unmanaged again, leaving their hardware as it is (operators)
    Disable {
        #[command(flatten)]
        selection: enrolment::Selection,
        /// Although their ports are not confirmed shut: for a node that is unplugged, or a switch that is gone
        #[arg(long)]
        force: bool,
    },
    /// Claim nodes for maintenance, now or later; leases in the way move to others (operators)
    Maintain(maintenance::Maintain),
    /// Try a quarantined node's cleaning again now, or clean a free one (operators)
    Clean {
        /// Its name or id
        node: String,
        /// Erase what its local disks hold now; only for a node of the pool
        #[arg(long)]
        erase_disks: bool,
    },
    /// Take a node out of the inventory (operators)
    Delete {
        /// Its name or id
        node: String,
    },
    /// Make a sim:// BMC misbehave; with no flag it behaves again (operators)
    Fault {
        /// The node's name or id
        node: String,
        #[command(flatten)]
        faults: FaultFlags,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List { filter: None } => {
                out.list(&client.nodes(None).await?, "No nodes. An operator adds them with `rackshare node import`.")
            }
            Self::List { filter } => out.list(&client.nodes(filter.as_deref()).await?, "No node matches."),
            Self::Show { node } => out.show(&client.node(&node).await?),
            Self::Boot { node, image, volume, seed, install, wait } => {
                let (ssh_keys, user_data) = (seed.ssh_keys(image.is_some())?, seed.user_data()?);
                let node =
                    client.boot_node(&node, &BootRequest { image, volume, ssh_keys, user_data, install }).await?;
                out.show(&if wait { wait::boot(client, node).await? } else { node })
            }
            Self::Power { node, action, no_wait } => {
                let node = client.set_power(&node, action).await?;
                let node = if no_wait { node } else { wait::power(client, node).await? };
                match node.status.as_ref().filter(|status| !status.power_pending).and_then(|status| status.power) {
                    Some(power) => out.say(&node, format_args!("{} is {power}.", node.name)),
                    None => out.say(&node, format_args!("The BMC of {} is being told: {action}.", node.name)),
                }
            }
            Self::BootDevice { node, device, no_wait } => {
                let node = client.set_boot_device(&node, device).await?;
                let node = if no_wait { node } else { wait::power(client, node).await? };
                out.say(&node, format_args!("From its next start, the boot device of {} is {device}.", node.name))
            }
            Self::Console { node, log: false } => console::attach(client, &node).await,
            Self::Console { node, log: true } => {
                let log = client.console_log(&node).await?;
                if out.json {
                    return out.say(&serde_json::json!({"name": node, "log": String::from_utf8_lossy(&log)}), "");
                }
                print(&log)
            }
            Self::Import(import) => import.run(client, out).await,
            Self::Export(export) => export.run(client, out).await,
            Self::Update(update) => update.run(client, out).await,
            Self::Pin(pin) => pin.run(client, out).await,
            Self::Enable { selection, erase_disks, yes } => selection.enable(client, out, erase_disks, yes).await,
            Self::AcceptHardware(selection) => selection.accept_hardware(client, out).await,
            Self::Adopt(selection) => selection.adopt(client, out).await,
            Self::Check(check) => check.run(client, out).await,
            Self::AcceptLinks { node, revoke } => out.show(&client.accept_links(&node, !revoke).await?),
            Self::Bond { node, nics } => {
                let bond = rackshare_api::request::NewBond { nics };
                out.show(&wait::networks(client, client.set_bond(&node, Some(&bond)).await?).await?)
            }
            Self::Unbond { node } => out.show(&wait::networks(client, client.set_bond(&node, None).await?).await?),
            Self::Disable { selection, force } => selection.disable(client, out, force).await,
            Self::Maintain(maintain) => maintain.run(client, out).await,
            Self::Clean { node, erase_disks } => {
                let node = client.clean_node(&node, erase_disks).await?;
                out.say(&node, format_args!("Cleaning {0} has begun; `rackshare node show {0}` follows it.", node.name))
            }
            Self::Delete { node } => {
                client.delete_node(&node).await?;
                out.deleted("node", &node)
            }
            Self::Fault { node, faults } => out.show(&client.set_bmc_faults(&node, &faults.into()).await?),
        }
    }
}
