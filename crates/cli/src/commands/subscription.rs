//! `subscription`.

use crate::output::{Fields, Output, View, note};
use crate::values::one_of;
use crate::views::listed;
use anyhow::{Context, Result};
use rackshare_api::request::NewSubscription;
use rackshare_api::view::Subscription;
use rackshare_api::{Client, LeaseEvent, Secret};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare subscription create team --email team@example.org --on before-end,degraded
  rackshare subscription create ci --webhook https://ci.example.org/leases
  rackshare subscription create chat --webhook - < secret-url.txt")]
pub(crate) enum Command {
    /// Have the events of the project's leases and scans sent to an address or a webhook
    #[command(group = clap::ArgGroup::new("target").required(true))]
    Create {
        /// A name for the subscription
        name: String,
        /// Send e-mail to this address
        #[arg(long, value_name = "ADDRESS", group = "target")]
        email: Option<String>,
        /// Post signed JSON to this URL; `-` reads it from standard input, for one that holds a secret
        #[arg(long, value_name = "URL", group = "target")]
        webhook: Option<String>,
        /// The events to send [default: all]
        #[arg(long, value_name = "EVENTS", value_delimiter = ',', value_parser = one_of::<LeaseEvent>(LeaseEvent::WORDS))]
        on: Vec<LeaseEvent>,
    },
    /// List subscriptions
    List,
    /// Show a subscription, and why its last delivery failed
    Show {
        /// Its name or id
        name: String,
    },
    /// Delete a subscription, with its undelivered messages
    Delete {
        /// Its name or id
        name: String,
    },
}

fn given_or_read(url: String) -> Result<Secret> {
    if url != "-" {
        return Ok(Secret(url));
    }
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).context("cannot read the webhook's URL from standard input")?;
    Ok(Secret(line.trim().into()))
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, email, webhook, on } => {
                let webhook = webhook.map(given_or_read).transpose()?;
                let request = NewSubscription { name, project: None, email, webhook, events: on };
                let subscription = client.create_subscription(&request).await?;
                if subscription.secret.is_some() && !out.json {
                    note("Give the secret to the receiver, to check signatures with. It is not shown again.");
                }
                out.show(&subscription)
            }
            Self::List => out.list(
                &client.subscriptions().await?,
                "No subscriptions. Make one with `rackshare subscription create`.",
            ),
            Self::Show { name } => out.show(&client.subscription(&name).await?),
            Self::Delete { name } => {
                client.delete_subscription(&name).await?;
                out.deleted("subscription", &name)
            }
        }
    }
}

impl View for Subscription {
    const COLUMNS: &[&str] = &["name", "project", "to", "events", "waiting", "problem"];

    fn fields(&self) -> Fields {
        vec![
            ("name", self.name.clone()),
            ("id", self.id.to_string()),
            ("project", self.project.clone()),
            ("to", listed(self.email.iter().chain(&self.webhook))),
            ("events", listed(&self.events)),
            ("waiting", self.waiting.to_string()),
            ("problem", listed(&self.problem)),
            ("secret", listed(self.secret.iter().map(|secret| &secret.0))),
        ]
    }
}
