//! Plans are named by their content, so that any number of scans share one copy.

use crate::id::Id;
use crate::model::{Filing, Instructions};
use crate::refusal::{Result, refuse};
use crate::request::ScanOptions;
use crate::rules::DISK_KEY_BYTES;
use crate::{PlanId, ProjectId, Txn};
use sha2::{Digest, Sha256};

const MOST_PLANS: usize = 100;
const MOST_DOCUMENTS: usize = 1000;
const DOCUMENTS_MIB: usize = 4;

impl Txn<'_> {
    /// The caller must go on to store something that needs the plan.
    pub(super) fn file_plan(&mut self, project: ProjectId, options: &ScanOptions) -> Result<PlanId> {
        let ScanOptions { plan, since, disk_key } = options;
        if plan.checks.is_empty() {
            refuse!(Invalid, "a scan needs at least one check");
        }
        let sizes = || plan.rules.iter().chain(&plan.yara).map(|document| document.name.len() + document.text.len());
        if sizes().count() > MOST_DOCUMENTS || sizes().sum::<usize>() > DOCUMENTS_MIB << 20 {
            refuse!(Invalid, "a scan takes at most {MOST_DOCUMENTS} files of rules, with {DOCUMENTS_MIB} MiB in all");
        }
        if disk_key.as_ref().is_some_and(|key| !(1..=DISK_KEY_BYTES).contains(&key.0.len())) {
            refuse!(Invalid, "a disk key has 1 to {DISK_KEY_BYTES} bytes");
        }
        let key = disk_key.as_ref().map(|key| self.sealer.seal(project.0, key));
        let json = serde_json::to_string(&Instructions { plan: plan.clone(), since: *since, key });
        let json = json.expect("it is plain data");
        let hash = Sha256::new().chain_update(project.0).chain_update(&json).finalize();
        let id = PlanId(uuid::Uuid::from_slice(&hash[..16]).expect("it has 16 bytes"));
        let plans = &self.index.scans.plans;
        if !plans.contains_key(&(project, id)) {
            if plans.range((project, PlanId::MIN)..=(project, PlanId::MAX)).count() >= MOST_PLANS {
                refuse!(
                    Conflict,
                    "a project's waiting scans and its schedules have at most {MOST_PLANS} different sets of rules and \
                     options; wait for some to end"
                );
            }
            self.filings.push(Filing::Plan(id, Some(json)));
        }
        Ok(id)
    }

    pub(super) fn drop_plan_if_unused(&mut self, project: ProjectId, plan: PlanId) {
        if !self.index.scans.plans.contains_key(&(project, plan)) {
            self.filings.push(Filing::Plan(plan, None));
        }
    }
}
