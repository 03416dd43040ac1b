//! How one boot differs from another.

use crate::{Measurement, Part, Reason, Variant};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;

/// It displays as plain words. What they say of the new boot is its log's word; what they say of the old is approved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub enum Difference {
    Changed {
        old: Measurement,
        new: Measurement,
    },
    Added {
        new: Measurement,
    },
    Missing {
        old: Measurement,
    },
    /// The same digest under another description.
    Relabelled {
        old: Measurement,
        new: Measurement,
    },
}

impl Difference {
    pub fn part(&self) -> Part {
        match self {
            Self::Changed { old, .. } | Self::Missing { old } | Self::Relabelled { old, .. } => old.part,
            Self::Added { new } => new.part,
        }
    }

    pub(crate) fn reason(&self) -> Reason {
        match (self, self.part()) {
            (Self::Relabelled { .. }, _) => Reason::EditedLog,
            (_, Part::Firmware) => Reason::ChangedFirmware,
            (_, Part::Settings) => Reason::ChangedSettings,
            (_, Part::CommandLine) => Reason::ChangedCommandLine,
            (_, Part::Kernel | Part::Initramfs | Part::Image | Part::BootLoader) => Reason::ChangedStage,
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = |one: &Measurement| format!("event {} in PCR {}", one.event, one.pcr);
        let digest = |one: &Measurement| one.sha256.map_or("text".into(), |digest| format!("{digest:.16}"));
        write!(f, "{}: ", self.part())?;
        match self {
            Self::Changed { old, new } if old.reads_same(new) => {
                write!(f, "{old} has changed from {} to {} ({})", digest(old), digest(new), place(new))
            }
            Self::Changed { old, new } => write!(f, "{old} is replaced by what is logged as {new} ({})", place(new)),
            Self::Added { new } => write!(f, "something more is measured, logged as {new} ({})", place(new)),
            Self::Missing { old } => write!(f, "{old} is missing from PCR {}", old.pcr),
            Self::Relabelled { old, new } => write!(f, "{old} is logged as {new} ({})", place(new)),
        }
    }
}

/// Takes out the first that fits.
fn take<'a>(from: &mut Vec<&'a Measurement>, fits: impl Fn(&Measurement) -> bool) -> Option<&'a Measurement> {
    from.iter().position(|one| fits(one)).map(|at| from.remove(at))
}

/// Of one PCR. It is empty only if the two are alike in order too.
fn compare(mut old: Vec<&Measurement>, mut new: Vec<&Measurement>) -> Vec<Difference> {
    let changed = |old: &Measurement, new: &Measurement| Difference::Changed { old: old.clone(), new: new.clone() };
    let first_unlike = old.iter().zip(&new).find(|(old, new)| !old.measures_same(new)).map(|(old, new)| (*old, *new));
    if first_unlike.is_none() && old.len() == new.len() {
        let relabelled = old.into_iter().zip(new).filter(|(old, new)| !old.reads_same(new));
        return relabelled.map(|(old, new)| Difference::Relabelled { old: old.clone(), new: new.clone() }).collect();
    }
    old.retain(|old| take(&mut new, |new| old.measures_same(new)).is_none());
    if let (Some((old, new)), true) = (first_unlike, old.is_empty() && new.is_empty()) {
        return vec![changed(old, new)];
    }
    let mut found = Vec::new();
    for old in old {
        let counterpart = take(&mut new, |new| old.reads_same(new))
            .or_else(|| take(&mut new, |new| (old.subject, old.part) == (new.subject, new.part)));
        found.push(counterpart.map_or_else(|| Difference::Missing { old: old.clone() }, |new| changed(old, new)));
    }
    found.extend(new.into_iter().map(|new| Difference::Added { new: new.clone() }));
    found
}

impl Variant {
    /// What a reviewer approves in going from this to `new`, the likeliest cause first.
    pub fn differences(&self, new: &Self) -> Vec<Difference> {
        let pcrs: BTreeSet<u32> = self.measurements().iter().chain(new.measurements()).map(|one| one.pcr).collect();
        let mut found: Vec<_> = pcrs.into_iter().flat_map(|pcr| compare(self.of_pcr(pcr), new.of_pcr(pcr))).collect();
        found.sort_by_key(|difference| (matches!(difference, Difference::Relabelled { .. }), difference.part()));
        found
    }

    fn of_pcr(&self, pcr: u32) -> Vec<&Measurement> {
        self.measurements().iter().filter(|one| one.pcr == pcr).collect()
    }
}
