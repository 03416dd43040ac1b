//! `rackshare provisioner`, and what `serve` shares with it.

use crate::config::Config;
use anyhow::Context;
use rackshare_cli::Global;
use rackshare_provisioner::Provisioner;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(
    after_help = "It finds its site as every command does. Its token comes from `rackshare token create --provisioner`."
)]
pub(crate) struct Flags {
    /// Where its disks are kept
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// A TOML file with a [provisioner] table
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// Unless it is configured, the portal is a free port on loopback, and the same one again after a restart so that
/// exported URLs keep working.
pub(crate) fn bind_portal(data: &Path, config: &rackshare_provisioner::Config) -> anyhow::Result<TcpListener> {
    if let Some(address) = config.portal {
        return TcpListener::bind(address).with_context(|| format!("cannot listen on {address} for the iSCSI portal"));
    }
    let note = data.join("portal-port");
    let earlier = std::fs::read_to_string(&note).ok().and_then(|port| port.parse().ok());
    let choices = [earlier.unwrap_or(0), 0].map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let portal = TcpListener::bind(&choices[..])?;
    if earlier.is_none() {
        let port = portal.local_addr()?.port().to_string();
        let written = std::fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data)
            .and_then(|()| std::fs::write(&note, port));
        written.with_context(|| format!("cannot use {}", data.display()))?;
    }
    Ok(portal)
}

pub(crate) fn run(global: &Global, flags: &Flags) -> anyhow::Result<()> {
    let config = Config::read(flags.config.as_deref())?.provisioner;
    let client = global.client()?;
    let portal = bind_portal(&flags.data, &config)?;
    crate::daemon::run(async |stop| Ok(Provisioner::open(&flags.data, config, portal)?.run(client, stop).await?))
}
