//! `token`.

use crate::output::{Output, note};
use crate::values::{one_of, parse_seconds};
use crate::views::time;
use anyhow::{Context, Result};
use rackshare_api::request::NewToken;
use rackshare_api::{Client, Role};

#[derive(clap::Subcommand, Debug)]
pub(crate) enum Command {
    /// Make a token for a project (--project), a user, an operator or a provisioner
    #[command(after_help = "\
Only the token goes to standard output. It is shown this once.

Examples:
  rackshare token create --project physics
  rackshare token create --project physics --role viewer --name dashboard --expires 30d
  rackshare token create --user alice")]
    Create {
        /// For this user, with the user's roles
        #[arg(long, group = "holder")]
        user: Option<String>,
        /// For running the site
        #[arg(long, group = "holder")]
        operator: bool,
        /// For `rackshare provisioner`
        #[arg(long, group = "holder")]
        provisioner: bool,
        /// The role of a project's token [default: admin]
        #[arg(long, group = "holder", value_parser = one_of::<Role>(Role::WORDS))]
        role: Option<Role>,
        /// A label for listings and the audit trail
        #[arg(long)]
        name: Option<String>,
        /// How long it works [default: 90d]
        #[arg(long, value_name = "DURATION", value_parser = parse_seconds)]
        expires: Option<u32>,
    },
    /// List the tokens that you manage
    List,
    /// Show a token, without its secret
    Show {
        /// Its name or id
        name: String,
    },
    /// Stop a token from working, at once
    #[command(visible_alias = "delete")]
    Revoke {
        /// Its name or id
        name: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output, project: Option<String>) -> Result<()> {
        match self {
            Self::Create { user, operator, provisioner, role, name, expires } => {
                // With the project in it, the site refuses `--project P --operator`, which is no token for P.
                let request = NewToken { name, project, role, user, operator, provisioner, lifetime_s: expires };
                let token = client.create_token(&request).await?;
                let secret = token.token.as_ref().context("the site did not send the new token")?;
                if !out.json {
                    let until = token.expires.map_or("it is revoked".into(), time);
                    note(format_args!("The token {} works until {until}. It is not shown again.", token.name));
                }
                out.say(&token, &secret.0)
            }
            Self::List => out.list(&client.tokens().await?, "No tokens."),
            Self::Show { name } => out.show(&client.token(&name).await?),
            Self::Revoke { name } => {
                client.revoke_token(&name).await?;
                out.deleted("token", &name)
            }
        }
    }
}
