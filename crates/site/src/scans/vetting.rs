//! A provisioner passes on what a tenant's disk says, so nothing of it is stored as it came.

use crate::Failure;
use crate::engine::to_json;
use rackshare_api::provisioning::MOST_OBSERVED_BYTES;
use rackshare_findings::Observed;

/// In characters.
const WORD: usize = 256;
pub(super) const SENTENCE: usize = 1000;
const PATH: usize = 4096;

/// One line, of at most so many characters.
pub(super) fn plain(text: &mut String, most: usize) {
    if text.len() > most || text.contains(char::is_control) {
        *text = text.chars().take(most).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect();
    }
}

pub(super) fn vet(mut observed: Observed) -> Result<Observed, Failure> {
    if to_json(&observed).len() > MOST_OBSERVED_BYTES {
        return Err(Failure::TooLarge(MOST_OBSERVED_BYTES >> 20));
    }
    if let Some(it) = &mut observed.inventory.distribution {
        [&mut it.id, &mut it.version, &mut it.name].into_iter().for_each(|text| plain(text, WORD));
    }
    for it in &mut observed.inventory.packages {
        let texts = [&mut it.name, &mut it.version, &mut it.architecture, &mut it.source, &mut it.source_version];
        texts.into_iter().chain(&mut it.module).for_each(|text| plain(text, WORD));
    }
    for finding in &mut observed.findings {
        plain(&mut finding.rule, WORD);
        plain(&mut finding.message, SENTENCE);
        finding.path.iter_mut().chain([&mut finding.subject]).for_each(|text| plain(text, PATH));
    }
    observed.not_scanned.iter_mut().for_each(|gap| plain(&mut gap.reason, SENTENCE));
    Ok(observed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rackshare_findings::Gap;

    fn with_gaps(reason: &str, count: usize) -> Observed {
        Observed { not_scanned: vec![Gap { check: None, reason: reason.into() }; count], ..Observed::default() }
    }

    #[test]
    fn texts_become_short_lines_and_too_much_is_refused() {
        let reason = |text: &str| vet(with_gaps(text, 1)).unwrap().not_scanned.remove(0).reason;
        assert_eq!(reason("a\x1b[2J\nß"), "a\u{fffd}[2J\u{fffd}ß");
        assert_eq!(reason(&"ß".repeat(5000)), "ß".repeat(SENTENCE));
        assert!(matches!(vet(with_gaps(&"x".repeat(1000), 4200)), Err(Failure::TooLarge(4))));
    }
}
