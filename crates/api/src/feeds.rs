//! The site's feeds of advisories.

use crate::Client;
use crate::client::Result;
use rackshare_findings::FeedSummary;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

impl Client {
    pub async fn feeds(&self) -> Result<Vec<FeedSummary>> {
        self.list("feeds", &(), usize::MAX).await
    }

    /// Replaces the feed of the same release. It may take any time, since a compiled feed is large.
    pub async fn put_feed(&self, compiled: Vec<u8>) -> Result<FeedSummary> {
        let request = self.request(Method::PUT, &["feeds", "content"])?;
        self.decode(self.send(request.header(CONTENT_TYPE, "application/octet-stream").body(compiled)).await?).await
    }
}
