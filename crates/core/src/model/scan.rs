use crate::{DiskId, FeedId, Name, Owned, PlanId, ProjectId, ProvisionerId, ScanId, ScheduleId, Sealed};
use jiff::Timestamp;
use rackshare_findings::{Check, FeedSummary, Plan};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// How many scans one provisioner is given at a time.
pub const SCANS_AT_ONCE: usize = 8;

words! {
    /// What a volume's changes are told from.
    #[derive(Default)]
    Since {
        /// The image that it was cloned from.
        #[default]
        Image = "image",
        LastScan = "last-scan",
    }
}

/// One that is not done. It goes when its result is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scan {
    pub id: ScanId,
    /// Who asks, which need not own an image.
    pub project: ProjectId,
    pub disk: DiskId,
    pub plan: PlanId,
    pub requested: Timestamp,
    pub step: ScanStep,
}
record!(Scan, ScanId, "scan");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum ScanStep {
    /// The lowest turn goes first.
    Waiting {
        turn: u64,
    },
    Running {
        provisioner: ProvisionerId,
        deadline: Timestamp,
    },
    /// It stays until the project's next scan of the disk has ended.
    Failed {
        reason: String,
    },
}

impl Scan {
    pub fn provisioner(&self) -> Option<ProvisionerId> {
        match self.step {
            ScanStep::Running { provisioner, .. } => Some(provisioner),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.step, ScanStep::Failed { .. })
    }
}

/// What a [`PlanId`] stands for. Only the database keeps it, for as long as a scan or a schedule needs it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instructions {
    pub plan: Plan,
    pub since: Since,
    /// Sealed for the project.
    pub key: Option<Sealed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanSchedule {
    pub id: ScheduleId,
    pub name: Name,
    pub project: ProjectId,
    /// None for whichever volumes the project has at the time.
    pub disk: Option<DiskId>,
    pub every_s: u32,
    pub next: Timestamp,
    pub plan: PlanId,
    /// These two repeat the plan's, for listings.
    pub checks: BTreeSet<Check>,
    pub since: Since,
}
record!(ScanSchedule, ScheduleId, "scan schedule", |schedule| Some(&schedule.name));

impl Owned for ScanSchedule {
    fn project(&self) -> ProjectId {
        self.project
    }
}

/// One release's advisories, which only the database keeps. Each upload has another id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Feed {
    pub id: FeedId,
    pub summary: FeedSummary,
}
record!(Feed, FeedId, "feed");

/// A project's latest result for a disk, with what it is looked up by. The core does not read its texts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FiledResult {
    pub project: ProjectId,
    pub disk: DiskId,
    pub scan: ScanId,
    /// Whose feed its packages are matched against, and which upload of that they last were.
    pub release: Option<String>,
    pub feed: Option<FeedId>,
    /// The ids and aliases of its vulnerabilities, in upper case. None unless all its packages were matched.
    pub advisories: Option<BTreeSet<String>>,
    /// Both are JSON.
    pub summary: String,
    pub record: String,
}

/// A change to what is too large for the state. It commits with the command that made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filing {
    /// [`Instructions`] in JSON, or that they are needed no more.
    Plan(PlanId, Option<String>),
    Feed(FeedId, Option<Vec<u8>>),
    Result(Box<FiledResult>),
    DropResultsOfDisk {
        disk: DiskId,
        kept_for: Vec<ProjectId>,
    },
    DropResultsOfProject(ProjectId),
}
