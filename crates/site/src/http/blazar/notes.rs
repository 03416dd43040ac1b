//! What Blazar's clients expect back and the core has no field for. It is kept in one of the lease's labels.

use super::invalid;
use super::reservation::Reservation;
use crate::engine::to_json;
use rackshare_core::model::{Lease, LeasePhase};
use rackshare_core::{Actor, Name, Result, State};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const LABEL: &str = "blazar";
const LONGEST_NAME: usize = 255;
/// Leaves room in one of our names for a suffix.
const LONGEST_STEM: usize = 90;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Notes {
    /// Blazar's name, and ours that it stands for, so that renaming through our own API shows here too.
    #[serde(skip_serializing_if = "Option::is_none")]
    alias: Option<(String, String)>,
    pub reservations: Vec<Reservation>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

impl Notes {
    pub(super) fn of(lease: &Lease) -> Self {
        lease.labels.get(LABEL).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub(super) fn label(&self) -> (String, String) {
        (LABEL.into(), to_json(self))
    }

    pub(super) fn hide(&self, lease: &Lease) -> bool {
        self.deleted && lease.phase == LeasePhase::Ended
    }

    pub(super) fn name<'a>(&'a self, lease: &'a Lease) -> &'a str {
        match &self.alias {
            Some((theirs, ours)) if ours == lease.name.as_str() => theirs,
            _ => lease.name.as_str(),
        }
    }

    pub(super) fn set_name(&mut self, theirs: String, ours: &str) -> Result<()> {
        if !(1..=LONGEST_NAME).contains(&theirs.chars().count()) || theirs.contains(char::is_control) {
            return Err(invalid(format!("a lease's name is 1 to {LONGEST_NAME} characters, on one line")));
        }
        self.alias = (theirs != ours).then(|| (theirs, ours.into()));
        Ok(())
    }
}

/// The nearest to any text that is one of our names.
pub(super) fn stem(text: &str) -> String {
    let words =
        text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-@+".contains(c)).filter(|word| !word.is_empty());
    let joined = words.collect::<Vec<_>>().join("-");
    match joined.trim_start_matches(|c: char| !c.is_ascii_alphanumeric()) {
        "" => "unnamed".into(),
        stem => format!("{stem:.LONGEST_STEM$}"),
    }
}

/// Blazar lets a project's leases share a name, and we do not.
pub(super) fn free_name(state: &State, actor: &Actor, theirs: &str) -> Result<String> {
    let stem = stem(theirs);
    let is_taken = state.leases.named(&Name::parse(&stem)?).any(|lease| actor.acts_in(lease.project));
    Ok(if is_taken { format!("{stem}-{:.8}", Uuid::new_v4().to_string()) } else { stem })
}
