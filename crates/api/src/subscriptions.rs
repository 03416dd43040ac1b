//! Subscriptions to lease events: their view, which is part of `view`, and their routes.

use crate::client::Result;
use crate::request::NewSubscription;
use crate::view::views;
use crate::{Client, LeaseEvent, Secret};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

views! {
    pub struct Subscription {
        pub id: Uuid,
        pub name: String,
        pub project: String,
        pub email: Option<String>,
        /// Only its scheme, host and port, since the rest is often a secret.
        pub webhook: Option<String>,
        pub events: Vec<LeaseEvent>,
        /// How many messages are not delivered yet.
        pub waiting: usize,
        /// Why the last delivery failed, if it did.
        pub problem: Option<String>,
        /// What a webhook's messages are signed with. Only its creation shows it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub secret: Option<Secret>,
    }
}

impl Client {
    pub async fn subscriptions(&self) -> Result<Vec<Subscription>> {
        self.list("subscriptions", &(), usize::MAX).await
    }

    pub async fn subscription(&self, subscription: &str) -> Result<Subscription> {
        self.call(Method::GET, &["subscriptions", subscription]).await
    }

    pub async fn create_subscription(&self, request: &NewSubscription) -> Result<Subscription> {
        self.submit(Method::POST, &["subscriptions"], request).await
    }

    pub async fn delete_subscription(&self, subscription: &str) -> Result<()> {
        self.call(Method::DELETE, &["subscriptions", subscription]).await
    }
}
