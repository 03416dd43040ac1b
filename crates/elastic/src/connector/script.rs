//! Any other cluster, through a program of its administrator's.

use super::{Connector, Survey};
use crate::program::Program;
use anyhow::{Context, Result};
use async_trait::async_trait;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    command: Program,
}

impl Script {
    async fn tell(&self, verb: &str, node: &str) -> Result<()> {
        self.command.run(&[verb, node]).await.map(drop)
    }
}

#[async_trait]
impl Connector for Script {
    async fn survey(&self) -> Result<Survey> {
        serde_json::from_str(&self.command.run(&["survey"]).await?).context("what `survey` printed is not a survey")
    }

    async fn admit(&self, node: &str) -> Result<()> {
        self.tell("admit", node).await
    }

    async fn drain(&self, node: &str) -> Result<()> {
        self.tell("drain", node).await
    }

    async fn preempt(&self, node: &str) -> Result<()> {
        self.tell("preempt", node).await
    }

    async fn park(&self, node: &str) -> Result<()> {
        self.tell("park", node).await
    }
}
