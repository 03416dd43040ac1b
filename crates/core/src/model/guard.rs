use super::Expected;
use crate::{DiskId, LeaseId, Name, Sealed};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use utoipa::ToSchema;

/// What a lease asks for that only a start verified by the stage can give. Its secrets are sealed for the project.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Safeguards {
    pub payload: Option<Sealed>,
    pub disk_key: Option<Sealed>,
    pub wireguard: bool,
    pub watch: bool,
    pub cut_off: bool,
}

/// What a lease's nodes may run beside their image's programs. It is too large to be written with each change of the lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllowList {
    pub id: LeaseId,
    pub text: Arc<str>,
}
record!(AllowList, LeaseId, "allow-list");

/// Only a node that has passed has peers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Standing {
    /// It is starting, or its verifier is.
    #[default]
    Unproven,
    Passed,
    /// It has stopped answering. It passes again if it proves all that it ran meanwhile.
    Silent,
    /// Until its next attempt.
    Failed {
        reason: String,
        message: String,
    },
}

impl Standing {
    pub fn is_alarm(&self) -> bool {
        matches!(self, Self::Silent | Self::Failed { .. })
    }
}

/// A seat whose every start is verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub lease: LeaseId,
    pub expected: Expected,
    pub safeguards: Arc<Safeguards>,
    /// Whose programs a watched node may run.
    pub image: Option<DiskId>,
    pub run: Run,
}

/// What is known of one attempt of a guarded node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Only provisioners read it.
    pub record: Option<String>,
    pub standing: Standing,
    pub since: Option<Timestamp>,
    /// The export's when that was told. A provisioner that has taken over does not vouch for it.
    pub epoch: u64,
    /// Its tenant was told of an alarm, and not yet that it passes again.
    pub alarmed: bool,
    /// It was ordered to stop.
    pub stopping: bool,
}

impl Run {
    /// That is final for its attempt.
    pub fn has_failed(&self) -> bool {
        matches!(self.standing, Standing::Failed { .. })
    }
}

/// A held node's ports are shut after an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CutOff {
    Holds,
    /// Its tenant has ordered a new start.
    UntilOff,
}

/// A tenant's own verifier has rejected a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TurnDown {
    pub at: Timestamp,
    pub node: Name,
    pub reason: String,
}
