//! Fetching an image from the web. Only the command line does this: a site never follows a tenant's address.

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use rackshare_image::sparse::at_most;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_RANGE, DATE, ETAG, HeaderName, IF_RANGE, LAST_MODIFIED, RANGE};
use reqwest::{RequestBuilder, Response, StatusCode, Url};
use std::time::Duration;

const SILENCE: Duration = Duration::from_secs(60);

/// A failure that another try may get past.
#[derive(Debug, thiserror::Error)]
#[error("cannot fetch {place}: {cause}")]
pub(super) struct Outage {
    place: String,
    cause: String,
}

pub(super) struct Download {
    http: reqwest::Client,
    url: Url,
    response: Response,
    unread: Bytes,
    /// The bytes still to come, if the server said how many there are.
    left: Option<u64>,
    pub(super) length: Option<u64>,
}

/// Without what may be secret in it.
fn place(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn outage(url: &Url, error: &dyn std::error::Error) -> Outage {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Outage { place: place(url), cause: cause.to_string() }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// What changes with the file's bytes, as RFC 9110 has it: a strong tag, or a date from before the answer's second.
fn validator(response: &Response) -> Option<&str> {
    match header(response, ETAG) {
        Some(tag) => Some(tag).filter(|tag| !tag.starts_with("W/")),
        None => header(response, LAST_MODIFIED).filter(|time| header(response, DATE).is_some_and(|now| now != *time)),
    }
}

async fn send(request: RequestBuilder, url: &Url) -> Result<Response> {
    let response =
        request.header(ACCEPT_ENCODING, "identity").send().await.map_err(|it| outage(url, &it.without_url()))?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        bail!(Outage { place: place(url), cause: format!("its server answers {status}") });
    }
    Ok(response)
}

impl Download {
    pub(super) async fn start(url: Url) -> Result<Self> {
        rackshare_api::crypto_provider();
        let builder = reqwest::Client::builder().user_agent(concat!("rackshare/", env!("CARGO_PKG_VERSION")));
        // A redirect must not take the encryption away.
        let http = builder.https_only(url.scheme() == "https").connect_timeout(SILENCE).build()?;
        let first = tokio::time::timeout(SILENCE, send(http.get(url.clone()), &url));
        let response = first.await.map_err(|silence| outage(&url, &silence))??;
        let (status, length) = (response.status(), response.content_length());
        ensure!(
            status == StatusCode::OK,
            "cannot fetch {}: its server answers {status}; check the address",
            place(&url)
        );
        ensure!(length != Some(0), "{} is empty", place(&url));
        Ok(Self { http, url, response, unread: Bytes::new(), left: length, length })
    }

    /// The same only for the same bytes. None if the server does not vouch for that.
    pub(super) fn identity(&self) -> Option<String> {
        let (asked, found) = (&self.url, place(self.response.url()));
        Some(format!("{asked} {found} {:?} {}", self.length, validator(&self.response)?))
    }

    /// False if the server will not send the rest of this very file.
    pub(super) async fn seek(&mut self, offset: u64) -> Result<bool> {
        let Some(version) = validator(&self.response) else { return Ok(false) };
        if self.length == Some(offset) {
            self.left = Some(0);
            return Ok(true);
        }
        let request =
            self.http.get(self.url.clone()).header(RANGE, format!("bytes={offset}-")).header(IF_RANGE, version);
        let rest = tokio::time::timeout(SILENCE, send(request, &self.url));
        let rest = rest.await.map_err(|silence| outage(&self.url, &silence))??;
        let range = header(&rest, CONTENT_RANGE).and_then(|range| range.strip_prefix(&format!("bytes {offset}-")));
        let length = range.and_then(|range| range.split_once('/')?.1.parse::<u64>().ok());
        let is_rest = rest.status() == StatusCode::PARTIAL_CONTENT
            && length.is_some_and(|length| length > offset && self.length.is_none_or(|known| known == length))
            && validator(&rest) == Some(version)
            && place(rest.url()) == place(self.response.url());
        if is_rest {
            (self.response, self.left) = (rest, length.map(|length| length - offset));
        }
        Ok(is_rest)
    }

    /// At most `most` bytes, or None at the end.
    pub(super) async fn next(&mut self, most: u64) -> Result<Option<Bytes>, Outage> {
        if self.left == Some(0) {
            return Ok(None);
        }
        while self.unread.is_empty() {
            let chunk = tokio::time::timeout(SILENCE, self.response.chunk()).await;
            match chunk.map_err(|it| outage(&self.url, &it))?.map_err(|it| outage(&self.url, &it.without_url()))? {
                Some(chunk) => self.unread = chunk,
                None if self.left.is_none() => return Ok(None),
                None => return Err(Outage { place: place(&self.url), cause: "its server stopped early".into() }),
            }
        }
        let bytes = self.unread.split_to(at_most(most.min(self.left.unwrap_or(most)), self.unread.len()));
        self.left = self.left.map(|left| left - bytes.len() as u64);
        Ok(Some(bytes))
    }
}
