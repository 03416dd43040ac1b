//! Figures as people read them.

use crate::{Policy, PolicyResult, Results, rounded};

pub(super) fn grouped(number: impl Into<i128>) -> String {
    let number: i128 = number.into();
    let digits = number.unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if number < 0 { "−" } else { "" }, groups.join(","))
}

pub(super) fn time(seconds: f64) -> String {
    match seconds {
        ..90.0 => format!("{seconds:.0} s"),
        ..5400.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} d", seconds / 86_400.0),
    }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.*}%", if share > 0.0 && share < 0.01 { 3 } else { 1 }, 100.0 * share)
}

/// Such as `−62%`.
pub(super) fn change(new: f64, old: f64) -> String {
    match rounded(100.0 * (crate::ratio(new, old) - 1.0)) {
        _ if old == 0.0 && new > 0.0 => format!("+{}", time(new)),
        _ if old == 0.0 => "0%".into(),
        percent => format!("{}{}%", if percent > 0 { "+" } else { "" }, grouped(percent)),
    }
}

/// Static silos, and the last policy that shares.
pub(super) fn headline(results: &Results) -> Option<(&PolicyResult, Policy, &PolicyResult)> {
    let (policy, shared) = results.policies.last_key_value().filter(|(policy, _)| **policy != Policy::Static)?;
    Some((results.policies.get(&Policy::Static)?, *policy, shared))
}

pub(super) fn verdict(results: &Results) -> Option<String> {
    let (alone, policy, shared) = headline(results)?;
    let losers = shared.clusters.iter().filter(|it| it.worse_off == Some(true)).map(|it| it.name.as_str());
    let losers = match losers.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "No owner is worse off.".into(),
        names => format!("Worse off: {names}."),
    };
    Some(format!(
        "Under the {} policy a job waits {} on average, against {} in static silos. {} of on-demand requests are refused, \
         against {}. {losers}",
        policy.name(),
        time(shared.mean_wait_s),
        time(alone.mean_wait_s),
        percent(shared.refused_share),
        percent(alone.refused_share),
    ))
}
