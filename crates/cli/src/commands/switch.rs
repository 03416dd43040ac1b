//! `switch`.

use super::faults::FaultFlags;
use crate::output::{Output, note, table};
use crate::terminal::{confirm, is_interactive, read_secret};
use anyhow::{Context, Result, ensure};
use rackshare_api::request::{NewSwitch, SwitchUpdate};
use rackshare_api::{Client, Secret};
use std::path::PathBuf;

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
These commands are for operators.

Examples:
  rackshare switch add sw1 sim://
  rackshare switch add tor1 nxos://10.0.0.2 --user rackshare --password-stdin --vlans 100-199 --uplinks Po1
  rackshare switch check tor1 Eth1/48
  rackshare switch fault sw1 --ignore")]
pub(crate) enum Command {
    /// Add a switch; nothing on it but its uplinks' VLANs changes until a node is enabled
    #[command(alias = "create")]
    Add {
        /// Its name, as the inventory's switch column has it
        name: String,
        /// sim://, ovs://BRIDGE[?socket=PATH], or KIND://HOST[:PORT] with one of dell-os9, dell-os10, nxos, eos, junos,
        /// cumulus, sonic and brocade
        url: String,
        #[command(flatten)]
        settings: Settings,
        /// Pin whatever host key it presents, without asking
        #[arg(long, conflicts_with = "host_key")]
        trust_host_key: bool,
    },
    /// List switches
    List,
    /// Show a switch, with its uplinks and its nodes' ports as read from the device
    Show {
        /// Its name or id
        switch: String,
    },
    /// Change a switch's address or settings
    #[command(override_usage = "rackshare switch update [OPTIONS] <SWITCH> [URL]")]
    Update {
        /// Its name or id
        switch: String,
        /// Its new address
        #[arg(required_unless_present = "Settings")]
        url: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Try the driver on one spare port, put the port back, and write a transcript for a bug report
    Check {
        /// Its name or id
        switch: String,
        /// A port that is shut, and is no node's and no uplink
        port: String,
        /// Where the transcript goes; it holds no address, login or configuration
        #[arg(long, value_name = "FILE", default_value = "switch-check.txt")]
        transcript: PathBuf,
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

#[derive(clap::Args, Debug)]
pub(crate) struct Settings {
    /// The VLANs that Rackshare may use, like 100-199,300; a new sim:// switch has 100-999, any other none
    #[arg(long, value_name = "RANGES")]
    vlans: Option<String>,
    /// How many of them may be in use at once; 0 is no limit
    #[arg(long, value_name = "COUNT")]
    most_vlans: Option<u16>,
    /// The trunks that must carry those in use, like Po1,Eth1/47: uplinks, a peer link, the provisioner's port
    #[arg(long, value_name = "PORTS")]
    uplinks: Option<String>,
    /// Ports that nodes may be cabled to of which only the BMC is known, like Eth1/1,Eth1/2
    #[arg(long, value_name = "PORTS")]
    spare_ports: Option<String>,
    /// The port-channel ids that bonds may take, like 100-147
    #[arg(long, value_name = "RANGE")]
    port_channels: Option<String>,
    /// The other switch of its MLAG, vPC or VLT pair
    #[arg(long, value_name = "SWITCH")]
    peer: Option<String>,
    /// Whom to log in as
    #[arg(long)]
    user: Option<String>,
    /// Read the password from standard input
    #[arg(long)]
    password_stdin: bool,
    /// Log in with this SSH private key, which has no passphrase
    #[arg(long, value_name = "FILE", conflicts_with = "password_stdin")]
    private_key: Option<PathBuf>,
    /// The fingerprint of its SSH host key, like SHA256:…
    #[arg(long, value_name = "FINGERPRINT")]
    host_key: Option<String>,
}

impl Settings {
    async fn read(self) -> Result<SwitchUpdate> {
        let Self {
            vlans,
            most_vlans,
            uplinks,
            spare_ports,
            port_channels,
            peer,
            user,
            password_stdin,
            private_key,
            host_key,
        } = self;
        let password = if password_stdin { Some(read_secret("switch's password").await?) } else { None };
        let read =
            |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
        let private_key = private_key.map(read).transpose()?.map(Secret);
        let ports = |list: String| list.split(',').filter(|port| !port.is_empty()).map(Into::into).collect();
        Ok(SwitchUpdate {
            url: None,
            vlans,
            user,
            password,
            private_key,
            host_key,
            uplinks: uplinks.map(ports),
            spare_ports: spare_ports.map(ports),
            most_vlans,
            port_channels,
            peer,
        })
    }
}

/// What the switch presents to the site, once the operator has agreed to it.
async fn agreed_host_key(client: &Client, url: &str, trust: bool) -> Result<Option<String>> {
    let Some(fingerprint) = client.switch_host_key(url).await?.fingerprint else { return Ok(None) };
    ensure!(
        trust || is_interactive(),
        "the switch presents the host key {fingerprint}; if its console shows the same, give that with --host-key"
    );
    note(format_args!("The switch presents the host key {fingerprint}."));
    ensure!(trust || confirm("Does its console show the same?").await?, "the switch was not added");
    Ok(Some(fingerprint))
}

async fn add(client: &Client, name: String, url: String, mut settings: Settings, trust: bool) -> Result<NewSwitch> {
    if settings.host_key.is_none() && settings.user.is_some() {
        settings.host_key = agreed_host_key(client, &url, trust).await?;
    }
    Ok(NewSwitch::new(name, url, settings.read().await?))
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Add { name, url, settings, trust_host_key } => {
                out.show(&client.add_switch(&add(client, name, url, settings, trust_host_key).await?).await?)
            }
            Self::List => out.list(&client.switches().await?, "No switches. Add one with `rackshare switch add`."),
            Self::Show { switch } => out.show(&client.switch(&switch).await?),
            Self::Update { switch, url, settings } => {
                out.show(&client.update_switch(&switch, &SwitchUpdate { url, ..settings.read().await? }).await?)
            }
            Self::Check { switch, port, transcript } => {
                let check = client.check_switch(&switch, &port).await?;
                out.either(&check, || table(&check.steps))?;
                let place = transcript.display();
                std::fs::write(&transcript, &check.transcript).with_context(|| format!("cannot write {place}"))?;
                ensure!(
                    check.steps.iter().all(|step| step.failure.is_none()),
                    "the check failed; {place} has the transcript"
                );
                note(format_args!("The transcript is in {place}."));
                Ok(())
            }
            Self::Delete { switch } => {
                client.delete_switch(&switch).await?;
                out.deleted("switch", &switch)
            }
            Self::Fault { switch, faults } => out.show(&client.set_switch_faults(&switch, &faults.into()).await?),
        }
    }
}
