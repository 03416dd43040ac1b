//! Webhooks in the form of the Standard Webhooks specification, with its symmetric signatures.

use super::Undelivered;
use super::resolver::Resolver;
use crate::engine::Engine;
use crate::{Failure, Keys};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use rackshare_core::model::{About, Notice};
use rackshare_core::{Sealed, Secret, SubscriptionId};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use ring::hmac;
use serde_json::json;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OnceCell, Semaphore};
use url::Url;

/// A lookup takes a thread for as long as a tenant's name server likes.
const CHECKS_AT_ONCE: usize = 16;

pub(crate) fn secret(keys: &Keys, subscription: SubscriptionId) -> Secret {
    Secret(format!("whsec_{}", BASE64_STANDARD.encode(keys.webhook_key(subscription))))
}

fn signature(key: &[u8], id: &str, timestamp: i64, body: &str) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{timestamp}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

fn payload(project: &str, notice: &Notice) -> String {
    let detail = &notice.detail;
    let (noun, data) = match &notice.about {
        About::Lease { lease, lease_name, start, end, nodes } => (
            "lease",
            json!({
                "id": lease, "name": lease_name, "project": project, "start": start, "end": end, "nodes": nodes,
                "detail": detail,
            }),
        ),
        About::Disk { disk, disk_name, kind, more } => (
            "scan",
            json!({"id": disk, "name": disk_name, "project": project, "kind": kind, "detail": detail, "more": more}),
        ),
    };
    // The specification's types have no dashes.
    let kind = format!("{noun}.{}", notice.event).replace('-', "_");
    json!({"type": kind, "timestamp": notice.at, "data": data}).to_string()
}

/// The innermost cause, which has no URL in it.
fn cause(error: reqwest::Error) -> Undelivered {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    Undelivered::because(cause.to_string().chars().filter(|c| !c.is_control()).take(300).collect::<String>())
}

pub(super) struct Webhooks {
    engine: Engine,
    resolver: Resolver,
    checks: Arc<Semaphore>,
    /// Made on first use, since it loads the system's certificates.
    client: OnceCell<reqwest::Client>,
}

impl Webhooks {
    pub(super) fn new(engine: Engine) -> Self {
        let checks = Arc::new(Semaphore::new(CHECKS_AT_ONCE));
        Self { resolver: Resolver::new(engine.clone()), engine, checks, client: OnceCell::new() }
    }

    pub(super) async fn check(&self, origin: &str) -> Result<(), Failure> {
        let url = Url::parse(origin).map_err(|_| Failure::Bug)?;
        let resolver = self.resolver.clone();
        let check = async {
            let turn = self.checks.clone().acquire_owned().await;
            // In a task, so that the turn lasts as long as the lookup even if the caller hangs up.
            tokio::spawn(async move { (resolver.permitted(url.host_str().unwrap_or_default()).await, turn).0 }).await
        };
        let late = |_| Failure::conflict("the webhook's host could not be looked up in time; try again");
        let found = tokio::time::timeout(super::TIMEOUT, check).await.map_err(late)?.map_err(|_| Failure::Bug)?;
        found.map(drop).map_err(|why| Failure::invalid(why.to_string()))
    }

    async fn client(&self) -> reqwest::Result<&reqwest::Client> {
        let build = || async {
            rackshare_api::crypto_provider();
            reqwest::Client::builder()
                .dns_resolver(self.resolver.clone())
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                // A connection that was kept would not be checked again.
                .pool_max_idle_per_host(0)
                .user_agent(concat!("rackshare/", env!("CARGO_PKG_VERSION")))
                .build()
        };
        self.client.get_or_try_init(build).await
    }

    /// The answer's body is never read.
    pub(super) async fn post(&self, url: &Sealed, project: &str, notice: &Notice) -> Result<(), Undelivered> {
        let keys = &self.engine.world.keys;
        let url = keys.open(notice.subscription.0, url).and_then(|url| Url::parse(&url.0).ok());
        let url = url.ok_or_else(|| Undelivered::because("its URL cannot be read; make the subscription again"))?;
        // The client asks its resolver only about names.
        if url.domain().is_none() {
            self.resolver.permitted(url.host_str().unwrap_or_default()).await.map_err(Undelivered::because)?;
        }
        let (id, now, body) = (notice.id.to_string(), self.engine.now().as_second(), payload(project, notice));
        let request = (self.client().await.map_err(cause)?.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", signature(keys.webhook_key(notice.subscription).as_ref(), &id, now, &body))
            .header("webhook-id", id)
            .header("webhook-timestamp", now)
            .body(body);
        let answer = request.send().await.map_err(cause)?;
        let status = answer.status();
        if status.is_success() {
            return Ok(());
        }
        let cure =
            if status.is_redirection() { "; redirects are not followed, so subscribe the final URL" } else { "" };
        let asked = answer.headers().get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Err(Undelivered {
            reason: format!("the webhook answered {}{cure}", status.as_u16()),
            pause: (status != StatusCode::GONE).then(|| Duration::from_secs(asked.unwrap_or(0))),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_that_of_the_reference_libraries() {
        let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        assert_eq!(
            signature(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }
}
