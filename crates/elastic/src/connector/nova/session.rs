//! Calls to Nova, with a token from Keystone that is renewed when it is refused.

use super::Settings;
use anyhow::{Context, Result, bail, ensure};
use reqwest::header::HeaderValue;
use reqwest::{Certificate, Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::Mutex;
use url::Url;

/// From here on, a cell that is down gives records that lack keys. Before, its hosts and servers would seem gone.
const MICROVERSION: &str = "compute 2.69";

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    #[serde(rename = "type")]
    kind: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

pub(super) struct Session {
    http: reqwest::Client,
    pub settings: Settings,
    /// Nova's address, and the token.
    login: Mutex<Option<(String, HeaderValue)>>,
}

fn address(base: &str, path: &[&str]) -> Result<Url> {
    let mut url = rackshare_api::Client::parse_url(base).ok().context("OpenStack's addresses must be https:// URLs")?;
    url.path_segments_mut().expect("HTTP addresses have a path").pop_if_empty().extend(path);
    Ok(url)
}

impl Session {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        address(&settings.auth_url, &[])?;
        rackshare_api::crypto_provider();
        let mut http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(60));
        if let Some(file) = &settings.ca_file {
            http = http.tls_certs_only(Certificate::from_pem_bundle(crate::config::read(file)?.as_bytes())?);
        }
        Ok(Self { http: http.redirect(reqwest::redirect::Policy::none()).build()?, settings, login: Mutex::default() })
    }

    async fn log_in(&self) -> Result<(String, HeaderValue)> {
        let Settings { auth_url, credential_id, secret_file, region, interface, .. } = &self.settings;
        let credential = json!({"id": credential_id, "secret": crate::config::read(secret_file)?.trim()});
        let identity = json!({"methods": ["application_credential"], "application_credential": credential});
        let request = self.http.post(address(auth_url, &["auth", "tokens"])?);
        // Keystone's own words for a refusal can quote the request.
        let response = request.json(&json!({"auth": {"identity": identity}})).send().await?.error_for_status()?;
        let mut token = response.headers().get("x-subject-token").context("it gave no token")?.clone();
        token.set_sensitive(true);
        let catalog = response.json::<Issued>().await?.token.catalog;
        let endpoints = catalog.into_iter().filter(|service| service.kind == "compute").flat_map(|it| it.endpoints);
        let mut endpoints =
            endpoints.filter(|it| it.interface == *interface && (region.is_none() || it.region_id == *region));
        match (endpoints.next(), endpoints.next()) {
            (Some(endpoint), None) => Ok((endpoint.url, token)),
            _ => bail!("its catalog has no compute endpoint, or several; set `region` and `interface`"),
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Response> {
        let mut login = self.login.lock().await;
        loop {
            let is_fresh = login.is_none();
            let (base, token) = match &*login {
                Some(login) => login,
                None => &*login.insert(self.log_in().await.context("cannot log in to Keystone")?),
            };
            let mut request = self.http.request(method.clone(), address(base, path)?).query(query);
            if let Some(body) = &body {
                request = request.json(body);
            }
            let response =
                request.header("x-auth-token", token).header("openstack-api-version", MICROVERSION).send().await?;
            if is_fresh || response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            *login = None;
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<T> {
        Ok(self.send(Method::GET, path, query, None).await?.error_for_status()?.json().await?)
    }

    pub(super) async fn put(&self, path: &[&str], body: Value) -> Result<()> {
        self.send(Method::PUT, path, &[], Some(body)).await?.error_for_status()?;
        Ok(())
    }

    /// A server that is gone, or busy with something else, is no error: the next look shows what is left to do.
    pub(super) async fn act(&self, server: &str, action: Value) -> Result<()> {
        let status = self.send(Method::POST, &["servers", server, "action"], &[], Some(action.clone())).await?.status();
        let is_fine = status.is_success() || matches!(status, StatusCode::NOT_FOUND | StatusCode::CONFLICT);
        ensure!(is_fine, "Nova answered {status} to {action} for the server {server}");
        Ok(())
    }
}
