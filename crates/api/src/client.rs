//! Carrying requests to a site. The calls themselves are in `routes`.

use crate::provisioning::{HEARTBEAT, Work};
use crate::view::{Page, Problem};
use crate::{STREAM_PROTOCOL, Secret, Trust, tls};
use reqwest::header::{CONNECTION, ETAG, HeaderValue, IF_NONE_MATCH, UPGRADE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;
use std::time::Duration;
use url::{Host, Url};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For every call but transfers and streams. The site holds none for as long.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

pub type Stream = reqwest::Upgraded;
pub(crate) type Result<T> = std::result::Result<T, ClientError>;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("{}{}", .0.detail, .0.problems.iter().map(|problem| format!("\n  {problem}")).collect::<String>())]
    Refused(Box<Problem>),
    #[error("no answer from the site at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("the server at {url} gave an answer that is not Rackshare's ({what}); check the address")]
    Foreign { url: String, what: String },
    #[error("{0:?} is not a site's address; write it like https://rackshare.example:8440")]
    BadUrl(String),
    #[error("{0} would carry the token unencrypted; use https://")]
    Unencrypted(String),
    #[error("a certificate's fingerprint is 64 hexadecimal digits, as `rackshare serve` prints it")]
    BadFingerprint,
    #[error("the token holds characters that no token has; copy it again")]
    BadToken,
    #[error("{0:?} is not a name")]
    BadName(String),
}

/// Cloning is cheap, and clones share their connections.
#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    authorization: HeaderValue,
    project: Option<String>,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

impl Client {
    pub fn parse_url(url: &str) -> Result<Url> {
        match Url::parse(url) {
            Ok(base) if base.scheme() == "http" && !is_loopback(&base) => Err(ClientError::Unencrypted(url.into())),
            Ok(base) if matches!(base.scheme(), "http" | "https") => Ok(base),
            _ => Err(ClientError::BadUrl(url.into())),
        }
    }

    pub fn new(url: &str, token: &Secret, trust: Trust) -> Result<Self> {
        let base = Self::parse_url(url)?;
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", token.0.trim())).map_err(|_| ClientError::BadToken)?;
        authorization.set_sensitive(true);
        tls::crypto_provider();
        let mut builder =
            reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback(&base) {
            builder = builder.no_proxy();
        }
        builder = match trust {
            Trust::Pinned(fingerprint) => builder.tls_backend_preconfigured(tls::pinned(Some(fingerprint))),
            // Loading the system's authorities would be most of a call's time.
            Trust::System if base.scheme() == "http" => builder.tls_certs_only([]),
            Trust::System => builder,
        };
        let http = builder.build().map_err(|error| unreachable(&base, &error))?;
        Ok(Self { http, base, authorization, project: None })
    }

    /// Names are looked up in this project, and new things go into it.
    pub fn in_project(self, project: Option<String>) -> Self {
        Self { project, ..self }
    }

    /// Each part of the path is escaped, so a name cannot lead to another route.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        if let Some(part) = path.iter().find(|part| matches!(**part, "" | "." | "..")) {
            return Err(ClientError::BadName(part.to_string()));
        }
        let mut url = self.base.clone();
        url.path_segments_mut().expect("HTTP addresses have a path").pop_if_empty().push("v1").extend(path);
        let request = self.http.request(method, url).header(reqwest::header::AUTHORIZATION, &self.authorization);
        Ok(request.query(&[("project", &self.project)]))
    }

    pub fn url(&self) -> &Url {
        &self.base
    }

    pub(crate) fn broken(&self, error: &dyn std::error::Error) -> ClientError {
        unreachable(&self.base, error)
    }

    pub(crate) fn foreign(&self, what: impl ToString) -> ClientError {
        ClientError::Foreign { url: self.base.to_string(), what: what.to_string() }
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.broken(&error))?;
        let status = response.status();
        if status.is_success() || matches!(status, StatusCode::NOT_MODIFIED | StatusCode::SWITCHING_PROTOCOLS) {
            return Ok(response);
        }
        Err(response.json().await.map_or_else(|_| self.foreign(status), ClientError::Refused))
    }

    pub(crate) async fn decode<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let body = response.bytes().await.map_err(|error| self.broken(&error))?;
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| self.foreign(error))
    }

    pub(crate) async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.decode(self.send(request.timeout(REPLY_TIMEOUT)).await?).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, method: Method, path: &[&str]) -> Result<T> {
        self.fetch(self.request(method, path)?).await
    }

    pub(crate) async fn submit<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: &(impl Serialize + ?Sized),
    ) -> Result<T> {
        self.fetch(self.request(method, path)?.json(body)).await
    }

    pub(crate) async fn bytes(&self, path: &[&str]) -> Result<bytes::Bytes> {
        let response = self.send(self.request(Method::GET, path)?.timeout(REPLY_TIMEOUT)).await?;
        response.bytes().await.map_err(|error| self.broken(&error))
    }

    /// Page after page, until there are `most`.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        noun: &str,
        query: &(impl Serialize + ?Sized),
        most: usize,
    ) -> Result<Vec<T>> {
        let (mut items, mut after) = (Vec::new(), None);
        while items.len() < most {
            let request = self.request(Method::GET, &[noun])?.query(query).query(&[("after", &after)]);
            let page: Page<T> = self.fetch(request.query(&[("limit", (most - items.len()).min(5000))])).await?;
            items.extend(page.items);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        Ok(items)
    }

    pub(crate) async fn stream(&self, path: &[&str]) -> Result<Stream> {
        let request = self.request(Method::GET, path)?.header(CONNECTION, "upgrade").header(UPGRADE, STREAM_PROTOCOL);
        self.send(request).await?.upgrade().await.map_err(|error| self.broken(&error))
    }

    pub(crate) fn follow<T>(&self, noun: &'static str, reference: &str) -> Follower<T> {
        Follower { client: self.clone(), noun, reference: reference.into(), version: None, view: PhantomData }
    }
}

fn unreachable(base: &Url, error: &dyn std::error::Error) -> ClientError {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    ClientError::Unreachable { url: base.to_string(), cause: cause.to_string() }
}

/// Follows one thing as it changes, without polling.
pub struct Follower<T> {
    client: Client,
    noun: &'static str,
    reference: String,
    version: Option<HeaderValue>,
    view: PhantomData<T>,
}

impl<T: DeserializeOwned> Follower<T> {
    /// The first call answers at once, and each later one when the thing differs. It can be called again after an error.
    pub async fn next(&mut self) -> Result<T> {
        loop {
            let mut request = self.client.request(Method::GET, &[self.noun, &self.reference])?.timeout(REPLY_TIMEOUT);
            if let Some(version) = &self.version {
                request = request.header(IF_NONE_MATCH, version).header("prefer", "wait=50");
            }
            let response = self.client.send(request).await?;
            if response.status() != StatusCode::NOT_MODIFIED {
                let version = response.headers().get(ETAG).cloned().ok_or_else(|| self.client.foreign("no ETag"))?;
                let view = self.client.decode(response).await?;
                self.version = Some(version);
                return Ok(view);
            }
        }
    }
}

/// A provisioner's orders, a line at a time.
pub struct WorkFeed {
    pub(crate) client: Client,
    pub(crate) response: Response,
    pub(crate) unread: Vec<u8>,
}

impl WorkFeed {
    /// An error means that the feed is dead, and a new one is needed. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Work> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..].iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=searched + end).collect();
                return serde_json::from_slice(&line).map_err(|error| self.client.foreign(error));
            }
            searched = self.unread.len();
            match tokio::time::timeout(3 * HEARTBEAT, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) => self.unread.extend_from_slice(&chunk),
                Ok(Ok(None)) => return Err(self.client.broken(&std::io::Error::other("it closed the connection"))),
                Ok(Err(error)) => return Err(self.client.broken(&error)),
                Err(silence) => return Err(self.client.broken(&silence)),
            }
        }
    }
}
