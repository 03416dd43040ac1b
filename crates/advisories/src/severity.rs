//! Ratings, in the distributions' words and as CVSS vectors.

use rackshare_findings::Severity;

/// None for such as `not yet assigned`.
pub(crate) fn of_word(word: &str) -> Option<Severity> {
    // Debian marks a guess with stars.
    match word.trim_end_matches('*').to_ascii_lowercase().as_str() {
        "unimportant" | "negligible" | "none" | "low" => Some(Severity::Low),
        "moderate" | "medium" => Some(Severity::Medium),
        "important" | "high" => Some(Severity::High),
        "critical" => Some(Severity::Critical),
        _ => None,
    }
}

pub(crate) fn of_vector(vector: &str) -> Option<Severity> {
    of_word(vector.parse::<cvss::Cvss>().ok()?.severity().as_str())
}

/// AlmaLinux and Rocky Linux begin a summary with it: `Important: kernel security update`.
pub(crate) fn of_summary(summary: &str) -> Option<Severity> {
    of_word(summary.split_once(": ")?.0)
}

/// Red Hat gives it only as a link to its definition.
pub(crate) fn of_references(json: &str) -> Option<Severity> {
    of_word(json.split_once("/security/updates/classification/#")?.1.split('"').next()?)
}
