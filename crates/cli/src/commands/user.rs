//! `user`.

use crate::output::Output;
use anyhow::Result;
use rackshare_api::Client;
use rackshare_api::request::{NewUser, UserUpdate};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare user create alice
  rackshare project add-member physics alice
  rackshare token create --user alice")]
pub(crate) enum Command {
    /// Make a user (operators)
    Create {
        /// The user's name
        name: String,
        /// Let the user run the site
        #[arg(long)]
        operator: bool,
    },
    /// List users
    List,
    /// Show a user's projects and roles
    Show {
        /// The user's name or id
        user: String,
    },
    /// Make a user an operator, or no longer one (operators)
    Update {
        /// The user's name or id
        user: String,
        /// Whether the user may run the site
        #[arg(long, required = true, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
        operator: Option<bool>,
    },
    /// Delete a user, and revoke the user's tokens (operators)
    Delete {
        /// The user's name or id
        user: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, operator } => out.show(&client.create_user(&NewUser { name, operator }).await?),
            Self::List => {
                out.list(&client.users().await?, "No users. An operator makes one with `rackshare user create`.")
            }
            Self::Show { user } => out.show(&client.user(&user).await?),
            Self::Update { user, operator } => out.show(&client.update_user(&user, &UserUpdate { operator }).await?),
            Self::Delete { user } => {
                client.delete_user(&user).await?;
                out.deleted("user", &user)
            }
        }
    }
}
