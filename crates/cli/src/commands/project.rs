//! `project`.

use crate::output::Output;
use crate::values::one_of;
use anyhow::Result;
use rackshare_api::request::{NewProject, ProjectUpdate};
use rackshare_api::{Client, Role};

#[derive(clap::Subcommand, Debug)]
#[command(after_help = "\
Examples:
  rackshare project create physics --description 'Department of Physics'
  rackshare project add-member physics alice --role admin")]
pub(crate) enum Command {
    /// Make a project (operators)
    Create {
        /// Its name
        name: String,
        /// What it is, for people
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
    },
    /// List your projects; an operator sees all
    List,
    /// Show a project and its members
    Show {
        /// Its name or id
        project: String,
    },
    /// Change a project's description
    Update {
        /// Its name or id
        project: String,
        /// What it is, for people
        #[arg(long, value_name = "TEXT")]
        description: String,
    },
    /// Delete a project (operators)
    Delete {
        /// Its name or id
        project: String,
        /// Also end its leases, and delete its networks, images and volumes
        #[arg(long)]
        force: bool,
    },
    /// Give a user a role in a project, or change it
    AddMember {
        /// The project's name or id
        project: String,
        /// The user's name or id
        user: String,
        /// A viewer reads, a member also leases, an admin also manages members and tokens
        #[arg(long, default_value = "member", value_parser = one_of::<Role>(Role::WORDS))]
        role: Role,
    },
    /// Take a user out of a project
    RemoveMember {
        /// The project's name or id
        project: String,
        /// The user's name or id
        user: String,
    },
}

impl Command {
    pub(super) async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Create { name, description } => {
                out.show(&client.create_project(&NewProject { name, description }).await?)
            }
            Self::List => out
                .list(&client.projects().await?, "No projects. An operator makes one with `rackshare project create`."),
            Self::Show { project } => out.show(&client.project(&project).await?),
            Self::Update { project, description } => {
                out.show(&client.update_project(&project, &ProjectUpdate { description: Some(description) }).await?)
            }
            Self::Delete { project, force } => {
                client.delete_project(&project, force).await?;
                out.deleted("project", &project)
            }
            Self::AddMember { project, user, role } => out.show(&client.set_member(&project, &user, role).await?),
            Self::RemoveMember { project, user } => out.show(&client.remove_member(&project, &user).await?),
        }
    }
}
