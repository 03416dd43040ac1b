//! The flags of every command, and which site they lead to.

use crate::output::Output;
use crate::profile::Profile;
use anyhow::{Context, Result};
use rackshare_api::{Client, Fingerprint, Secret, Trust};

// The ids are unlike any field's name, because clap silently merges a subcommand's argument with a global of its id.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct Global {
    /// The site's address [default: that of `rackshare login`]
    #[arg(id = "site-url", long = "url", value_name = "URL", env = "RACKSHARE_URL")]
    #[arg(global = true, hide_env_values = true, help_heading = HEADING)]
    url: Option<String>,
    /// Your token; other users can read arguments, so prefer the variable
    #[arg(id = "site-token", long = "token", value_name = "TOKEN", env = "RACKSHARE_TOKEN", value_parser = secret)]
    #[arg(global = true, hide_env_values = true, help_heading = HEADING)]
    token: Option<Secret>,
    /// Trust only the certificate with this SHA-256
    #[arg(id = "site-fingerprint", long = "fingerprint", value_name = "HEX", env = "RACKSHARE_FINGERPRINT")]
    #[arg(global = true, hide_env_values = true, help_heading = HEADING)]
    fingerprint: Option<String>,
    /// The project to act in; a token for one project needs none
    #[arg(id = "site-project", long = "project", value_name = "PROJECT", env = "RACKSHARE_PROJECT")]
    #[arg(global = true, hide_env_values = true, help_heading = HEADING)]
    project: Option<String>,
    /// Print one JSON value on standard output
    #[arg(long, global = true, help_heading = HEADING)]
    pub json: bool,
}

const HEADING: &str = "Global options";

fn secret(text: &str) -> Result<Secret, std::convert::Infallible> {
    Ok(Secret(text.into()))
}

/// A variable that is set to nothing is as good as unset.
fn stated(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// All that it takes to call a site.
pub(crate) struct Site {
    pub(crate) url: String,
    pub(crate) token: Secret,
    pub(crate) pin: Option<Fingerprint>,
    pub(crate) project: Option<String>,
}

impl Site {
    pub(crate) fn client(&self) -> Result<Client> {
        let trust = self.pin.map_or(Trust::System, Trust::Pinned);
        Ok(Client::new(&self.url, &self.token, trust)?.in_project(self.project.clone()))
    }

    /// The variables that lead another `rackshare` to the same site.
    pub(crate) fn environment(&self) -> [(&'static str, String); 4] {
        [
            ("RACKSHARE_URL", self.url.clone()),
            ("RACKSHARE_TOKEN", self.token.0.clone()),
            ("RACKSHARE_FINGERPRINT", self.pin.map(|pin| pin.to_string()).unwrap_or_default()),
            ("RACKSHARE_PROJECT", self.project.clone().unwrap_or_default()),
        ]
    }
}

/// One spelling for each address, so that a saved login is found again.
pub(crate) fn canonical(url: &str) -> Result<String> {
    Ok(Client::parse_url(url)?.as_str().trim_end_matches('/').into())
}

impl Global {
    /// From the flags, then the environment, then the saved profile. What was saved for a site goes to no other.
    pub fn client(&self) -> Result<Client> {
        self.site()?.client()
    }

    /// The same site, as the project that another token is for.
    pub fn client_with(&self, token: Secret) -> Result<Client> {
        Self { token: Some(token), project: None, ..self.clone() }.client()
    }

    pub(crate) fn site(&self) -> Result<Site> {
        let (url, token, pin) = (self.url()?, self.token(), self.pin()?);
        let complete = token.is_some() && url.as_ref().is_some_and(|url| pin.is_some() || url.starts_with("http://"));
        let mut profile = if complete { Profile::default() } else { Profile::load()? };
        let url = url.or(profile.current).context(
            "no site is chosen; run `rackshare login URL`, or set RACKSHARE_URL and RACKSHARE_TOKEN \
             (`rackshare serve` writes both to client.env in its data folder)",
        )?;
        let saved = profile.sites.remove(&url).unwrap_or_default();
        let pin = pin.or(saved.pin()?);
        let token = token.or(saved.token).with_context(|| {
            format!("there is no token for {url}; run `rackshare login {url}`, or set RACKSHARE_TOKEN")
        })?;
        Ok(Site { url, token, pin, project: self.project() })
    }

    pub(crate) fn url(&self) -> Result<Option<String>> {
        stated(&self.url).map(canonical).transpose()
    }

    pub(crate) fn token(&self) -> Option<Secret> {
        self.token.clone().filter(|token| !token.0.is_empty())
    }

    pub(crate) fn pin(&self) -> Result<Option<Fingerprint>> {
        Ok(stated(&self.fingerprint).map(str::parse).transpose()?)
    }

    pub(crate) fn project(&self) -> Option<String> {
        stated(&self.project).map(Into::into)
    }

    pub fn output(&self) -> Output {
        Output { json: self.json }
    }
}
