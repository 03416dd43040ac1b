//! `login` and `logout`, and deciding which certificate to believe.

use crate::Global;
use crate::global::{Site, canonical};
use crate::output::note;
use crate::profile::{self, Profile};
use crate::terminal::{confirm, is_interactive, read_secret};
use anyhow::{Context, Result, bail, ensure};
use rackshare_api::{Client, ClientError, Fingerprint, Secret, Trust, presented_fingerprint};

#[derive(clap::Args, Debug)]
#[command(after_help = "\
The token comes from --token-stdin, --token, RACKSHARE_TOKEN or a hidden prompt. A certificate that the system does \
not trust is pinned.

Examples:
  rackshare login https://rackshare.example:8440
  rackshare login https://rackshare.example:8440 --fingerprint 5f1c… --token-stdin < token.txt")]
pub(crate) struct Login {
    /// The site's address
    #[arg(value_name = "URL")]
    address: String,
    /// Read the token from standard input
    #[arg(long)]
    token_stdin: bool,
}

impl Login {
    pub(super) async fn run(self, global: &Global) -> Result<()> {
        let url = canonical(&self.address)?;
        let mut profile = Profile::load()?;
        let pin = match global.pin()? {
            _ if url.starts_with("http://") => None,
            Some(pin) => Some(pin),
            None => choose_pin(&url, profile.sites.get(&url)).await?,
        };
        let token = match global.token() {
            Some(token) if !self.token_stdin => token,
            _ if self.token_stdin || is_interactive() => read_secret("token").await?,
            _ => bail!("a token is needed; give it with --token-stdin or in RACKSHARE_TOKEN"),
        };
        let site = Site { url, token, pin, project: None };
        let identity = site.client()?.whoami().await?;
        let login = profile::Login { token: Some(site.token), fingerprint: pin.map(|pin| pin.to_string()) };
        profile.sites.insert(site.url.clone(), login);
        profile.current = Some(site.url.clone());
        profile.save()?;
        if let Some(other) = global.url()?.filter(|other| *other != site.url) {
            note(format_args!("RACKSHARE_URL leads to {other}, and comes before this login until it is unset."));
        }
        global.output().say(&identity, format_args!("Logged in to {} as {}.", site.url, identity.name))
    }
}

async fn system_trusts(url: &str) -> bool {
    let Ok(client) = Client::new(url, &Secret(String::new()), Trust::System) else { return false };
    !matches!(client.health().await, Err(ClientError::Unreachable { .. }))
}

/// `known` is the last login to this address, if there was one.
async fn choose_pin(url: &str, known: Option<&profile::Login>) -> Result<Option<Fingerprint>> {
    let presented = presented_fingerprint(&Client::parse_url(url)?)
        .await
        .with_context(|| format!("no HTTPS answer from {url}; check the address"))?;
    let pinned = known.map(profile::Login::pin).transpose()?.flatten();
    if pinned == Some(presented) {
        return Ok(pinned);
    }
    if system_trusts(url).await {
        if pinned.is_some() {
            note("The site has a new certificate, which this system trusts. The old pin is dropped.");
        }
        return Ok(None);
    }
    if known.is_some() {
        let before = pinned.map_or("one that this system trusted".into(), |pin| pin.to_string());
        let change = format!("certificate of {url} has changed from {before} to {presented}");
        ensure!(
            is_interactive(),
            "the {change}; if its operator confirms that, log in with --fingerprint and the new one"
        );
        note(format_args!("Warning: the {change}. Somebody may be posing as the site."));
    } else {
        note(format_args!("This system does not know the certificate of {url}. Its SHA-256 fingerprint is"));
        note(format_args!("  {presented}"));
    }
    if is_interactive() {
        ensure!(confirm("Is that the fingerprint that the site's operator gave you?").await?, "nothing was saved");
    } else {
        note("Pinning it unchecked. Compare it with the one that the site's operator gave you.");
    }
    Ok(Some(presented))
}

pub(super) fn logout(global: &Global) -> Result<()> {
    let mut profile = Profile::load()?;
    let url = global.url()?.or(profile.current.clone());
    let token = url.as_ref().and_then(|url| profile.sites.get_mut(url)?.token.take());
    let outcome = serde_json::json!({"url": url, "logged_out": token.is_some()});
    let Some(url) = url.filter(|_| token.is_some()) else {
        return global.output().say(&outcome, "No login was saved.");
    };
    profile.current.take_if(|current| *current == url);
    profile.save()?;
    global.output().say(&outcome, format_args!("Logged out of {url}. The token works until it expires or is revoked."))
}
