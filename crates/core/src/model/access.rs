use crate::{Digest, Name, NetworkId, ProjectId, TokenId, UserId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

words! {
    /// A viewer reads. A member also leases, boots and wires. An admin also manages members, tokens and sharing.
    Role { Viewer = "viewer", Member = "member", Admin = "admin" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    pub id: ProjectId,
    pub name: Name,
    pub description: String,
    pub boot_network: NetworkId,
    pub created: Timestamp,
    /// Its latest, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turn_downs: Vec<super::TurnDown>,
}
record!(Project, ProjectId, "project", |project| Some(&project.name));

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub id: UserId,
    pub name: Name,
    pub operator: bool,
    pub roles: BTreeMap<ProjectId, Role>,
}
record!(User, UserId, "user", |user| Some(&user.name));

/// What a token's bearer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Grant {
    Operator,
    Provisioner,
    /// Whatever the user is at the time of each request.
    User {
        user: UserId,
    },
    Project {
        project: ProjectId,
        role: Role,
    },
}

/// It is removed when it expires or is revoked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: TokenId,
    pub name: Name,
    pub digest: Digest,
    pub grant: Grant,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    /// The user who made it, or made the token that made it. It goes when they lose the right to have made it.
    pub sponsor: Option<UserId>,
    /// Made by `serve` for its own use.
    pub local: bool,
}
record!(Token, TokenId, "token", |token| Some(&token.name));
