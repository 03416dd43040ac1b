//! The boots that are approved for one hardware model.

use crate::log::EventLog;
use crate::refusal::quoted;
use crate::{Difference, Format, Reason, Refusal, Variant};
use serde::{Deserialize, Serialize};

/// The default approves nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    format: Format,
    pub model: String,
    /// A boot must match one of them whole: parts of two do not make a third.
    pub variants: Vec<Variant>,
}

impl Policy {
    pub fn new(model: &str, variants: Vec<Variant>) -> Self {
        Self { format: Format, model: model.into(), variants }
    }

    /// The variant that differs least from a boot, and how.
    pub fn nearest(&self, boot: &Variant) -> Option<(&Variant, Vec<Difference>)> {
        let compared = self.variants.iter().map(|variant| (variant, variant.differences(boot)));
        compared.min_by_key(|(_, differences)| differences.len())
    }

    /// The variant that a log matches, once a quote has vouched for it.
    pub(crate) fn judge(&self, log: &EventLog) -> Result<&Variant, Refusal> {
        let (nearest, differences) = self.nearest(&Variant::observe(log)?).ok_or_else(|| {
            Reason::NoPolicy.because("no boot is approved for this hardware; learn one from a known-good node")
        })?;
        let Some((first, rest)) = differences.split_first() else {
            // The policy's file may have been edited since it was learned.
            return nearest.check_coverage().map(|()| nearest);
        };
        let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
        Err(first.reason().because(format!("not the approved boot {}: {first}{more}", quoted(&nearest.name))))
    }
}
