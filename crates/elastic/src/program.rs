//! Running other programs: with no shell, for a limited time, and without the site's token.

use anyhow::{Context, Result, bail, ensure};
use rackshare_api::Secret;
use serde::Deserialize;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const PATIENCE: Duration = Duration::from_secs(60);
const OUTPUT_BYTES: u64 = 1 << 30;
const QUOTED_BYTES: usize = 500;
pub(crate) const TOKEN: &str = "RACKSHARE_TOKEN";

/// A program and its first arguments.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct Program(Vec<String>);

impl TryFrom<Vec<String>> for Program {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        if words.is_empty() { Err("a command is a list of words, with the program first") } else { Ok(Self(words)) }
    }
}

async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.expect("it is piped").take(OUTPUT_BYTES).read_to_end(&mut bytes).await?;
    ensure!((bytes.len() as u64) < OUTPUT_BYTES, "it printed more than 1 GiB");
    Ok(bytes)
}

impl Program {
    pub(crate) fn named(name: &str, wrapper: &[String]) -> Self {
        Self([wrapper, &[name.into()]].concat())
    }

    /// What it prints.
    pub(crate) async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.run_with(arguments, "", None).await
    }

    pub(crate) async fn run_with(&self, arguments: &[&str], input: &str, token: Option<&Secret>) -> Result<String> {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).args(arguments).env_remove(TOKEN).envs(token.map(|token| (TOKEN, &token.0)));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let run = async {
            let mut child = command.spawn()?;
            // Its status says what there is to say about a program that does not read.
            let _ = child.stdin.take().expect("it is piped").write_all(input.as_bytes()).await;
            let (printed, said) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
            let status = child.wait().await?;
            if !status.success() {
                let said = String::from_utf8_lossy(&said);
                let said = token.map_or_else(|| said.to_string(), |token| said.replace(&token.0, "…"));
                let tail = &said[said.ceil_char_boundary(said.len().saturating_sub(QUOTED_BYTES))..];
                bail!("{status}: {}", tail.trim().replace(char::is_control, " "));
            }
            Ok(String::from_utf8_lossy(&printed).into_owned())
        };
        let outcome = tokio::time::timeout(PATIENCE, run).await.context("it took more than a minute").flatten();
        // The configured arguments are left out, in case one is a secret.
        outcome.with_context(|| format!("`{} {}` failed", self.0[0], arguments.join(" ")))
    }
}
