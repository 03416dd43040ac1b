//! `rackshare serve`: a site and its provisioner in one process, which still speak only through the API.

use crate::config::Config;
use crate::provisioner::bind_portal;
use anyhow::Context;
use rackshare_api::{Client, Secret, Trust};
use rackshare_provisioner::Provisioner;
use rackshare_site::{Endpoint, Site};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const DEFAULT_PORT: u16 = 8440;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Where everything is kept. DIR/client.env has the site's address and an operator's token
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// Any address but loopback gets HTTPS. Port 0 picks a free one [default: 127.0.0.1:8440]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<SocketAddr>,
    /// A TOML file of settings, all of them optional
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Bound before anything else, so that the lab can take them into its namespace.
pub(crate) struct Listeners {
    api: TcpListener,
    portal: Option<TcpListener>,
    /// For this process's own calls, when it is no longer in the network that `api` is in.
    pub inner: Option<TcpListener>,
}

impl Listeners {
    pub(crate) fn bind(flags: &Flags, config: &Config, default_port: u16) -> anyhow::Result<Self> {
        let address = flags.listen.or(config.listen).unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
        let api = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        let portal =
            (!config.external_provisioner).then(|| bind_portal(&flags.data, &config.provisioner)).transpose()?;
        Ok(Self { api, portal, inner: None })
    }
}

fn client(endpoint: &Endpoint, token: &Secret) -> anyhow::Result<Client> {
    Ok(Client::new(&endpoint.url, token, endpoint.fingerprint.map_or(Trust::System, Trust::Pinned))?)
}

/// Serves until stopped. `prepare` runs as an operator before the site is announced as ready.
pub(crate) async fn serve(
    flags: &Flags,
    config: Config,
    listeners: Listeners,
    stop: CancellationToken,
    prepare: impl AsyncFnOnce(Client) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut site = Site::open(&flags.data, config.site).await?;
    let client_env = std::path::absolute(flags.data.join("client.env"))?;
    // It says that the site is ready, which an earlier run's does not.
    let _ = std::fs::remove_file(&client_env);
    let public = site.listen(listeners.api)?;
    let inner = listeners.inner.map_or(Ok(public.clone()), |listener| site.listen(listener))?;
    let token = site.operator_token().await?;

    let mut provisioner = JoinSet::new();
    if let Some(portal) = listeners.portal {
        let client = client(&inner, &site.provisioner_token().await?)?;
        provisioner.spawn(Provisioner::open(&flags.data, config.provisioner, portal)?.run(client, stop.clone()));
        // If it is refused, its log says why, and the site is still of use without it.
        let _ = tokio::time::timeout(Duration::from_secs(5), site.provisioner_connected()).await;
    }

    let announce = async {
        prepare(client(&inner, &token)?).await?;
        let pin =
            public.fingerprint.map(|fingerprint| format!("RACKSHARE_FINGERPRINT={fingerprint}\n")).unwrap_or_default();
        let lines = format!("RACKSHARE_URL={}\nRACKSHARE_TOKEN={}\n{pin}", public.url, token.0);
        rackshare_site::write_private(&client_env, lines.as_bytes())
            .with_context(|| format!("cannot write {}", client_env.display()))?;
        if let Some(fingerprint) = public.fingerprint {
            tracing::info!("its certificate's fingerprint is {fingerprint}");
        }
        tracing::info!("ready at {}; to use it as an operator: set -a; . {}; set +a", public.url, client_env.display());
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        failed = announce => failed,
        crash = site.crashed() => Err(crash.into()),
        Some(ended) = provisioner.join_next() => ended?.context("the provisioner stopped"),
    };
    // The provisioner first, which flushes the disks.
    stop.cancel();
    let flushed = provisioner.join_next().await;
    site.stop().await;
    flushed.transpose()?.transpose()?;
    outcome
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    let config = Config::read(flags.config.as_deref())?;
    let listeners = Listeners::bind(flags, &config, DEFAULT_PORT)?;
    crate::daemon::run(async |stop| serve(flags, config, listeners, stop, async |_| Ok(())).await)
}
